"""Commands that make a workspace or serve its UI."""

import io
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from llmens.config.params import overridden, resolve
from llmens.core.errors import UserError
from llmens.core.files import digest, write_text
from llmens.core.typed_files import parse_yaml, read_text, read_yaml
from llmens.study.workspace import Workspace
from llmens_flows.scaffold import create_workspace, preset
from llmens_flows.server import running_server, start_ui, stop_ui


def init(arguments: Namespace) -> None:
    params = preset(arguments.preset)
    if arguments.set:
        params = _dump(overridden(YAML().load(params), arguments.set))
    resolve(parse_yaml(params, "params.yaml"))
    workspace = create_workspace(arguments.folder, params)
    print(f"Made {workspace.root}. Edit its params.yaml, then run `dvc repro` or `llmens run` there.")


def ensemble(arguments: Namespace) -> None:
    from llmens.study.agent_import import check_copies, import_agents, pool_entries
    from llmens.study.copies import update_copies
    from llmens.study.export import earlier_export
    from llmens_flows import run_commands, study_commands

    sys.path.append(str(Path.cwd()))
    study = re.sub(r"[^a-z0-9_]+", "-", re.sub(r"^.*[:/]|-v\d+$", "", arguments.env).lower()).strip("-") or "study"
    kwargs = overridden({}, arguments.env_kwarg, "--env-kwarg")
    content: dict[str, Any] = {
        "seed": 0,
        "studies": {study: {"env": arguments.env, "env_kwargs": kwargs, "pool": "agents"}},
        "pools": {"agents": pool_entries(arguments.files, overridden({}, arguments.agent_setting, "--agent-setting"))},
        "labellers": ["rules", "cluster"],
    }
    workspace = Workspace(arguments.out.resolve())
    originals = import_agents(
        resolve(overridden(content, arguments.set)).study(study), content["pools"]["agents"], workspace
    )
    earlier_export(workspace.export)
    if not workspace.params.is_file():
        create_workspace(arguments.out, _signed(_dump(content)))
    with workspace.locked():
        if read_yaml(workspace.params) != content:
            typed = read_text(workspace.params)
            if typed != _signed(typed.partition("\n")[2]) or workspace.output(study, "evaluate").exists():
                raise UserError(
                    f"{arguments.out} is a workspace with other settings. Name a new folder, or edit its params.yaml "
                    f"and run `llmens run` and `llmens export {study} ensemble` there."
                )
            write_text(workspace.params, _signed(_dump(content)))
        update_copies(workspace, originals)
        check_copies(resolve(content).study(study), workspace, originals)
    inside = Namespace(workspace=workspace.root, set=[], planned=False, study=study)
    run_commands.run(inside)
    study_commands.export(Namespace(**vars(inside), folder=workspace.export, method="selected"))


def _signed(params: str) -> str:
    """The first line shows that nobody has edited the file, so that a run which failed may be given other settings."""
    return f"# Written by `llmens ensemble` ({digest(params)[:8]}).\n{params}"


def ui(arguments: Namespace) -> None:
    workspace = Workspace.find(arguments.workspace)
    running = running_server(workspace)
    if arguments.stop:
        if not running:
            raise UserError("no Prefect server of this workspace is running.")
        stop_ui(running[1])
        return
    address, server = start_ui(workspace, arguments.port)
    if running or arguments.background:
        print(f"The Prefect UI is at {address} until `llmens ui --stop`.")
        return
    print(f"The Prefect UI is at {address} until Ctrl-C.", flush=True)
    try:
        server.wait()
    finally:
        stop_ui(server)


def _dump(content: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 120
    yaml.representer.ignore_aliases = lambda _: True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(content, text)
    return text.getvalue()
