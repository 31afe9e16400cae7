"""Commands that make a workspace or serve its UI."""

import io
import re
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from llmens.config.params import overridden, resolve
from llmens.config.typed_files import parse_yaml, read_yaml
from llmens.errors import UserError
from llmens.workspace import Workspace
from llmens_flows.scaffold import create_workspace, preset
from llmens_flows.server import running_server, start_ui, stop_ui


def init(arguments: Namespace) -> None:
    params = preset(arguments.preset)
    if arguments.set:
        unshared = _dump(YAML().load(params))  # so that setting one study's key spares those that had an alias of it
        params = _dump(overridden(YAML().load(unshared), arguments.set))
    resolve(parse_yaml(params, "params.yaml"))
    workspace = create_workspace(arguments.folder, params)
    print(f"Made {workspace.root}. Edit its params.yaml, then run `dvc repro` or `llmens run` there.")


def ensemble(arguments: Namespace) -> None:
    from llmens.stages.adoption import adopt_agents
    from llmens_flows import run_commands, study_commands

    sys.path.append(str(Path.cwd()))
    study = re.sub(r"[^a-z0-9_]+", "-", re.sub(r"^.*[:/]|-v\d+$", "", arguments.env).lower()).strip("-") or "study"
    kwargs = overridden({}, arguments.env_kwarg, "--env-kwarg")
    adopted = adopt_agents(arguments.env, kwargs, arguments.files)
    content: dict[str, Any] = {
        "seed": 0,
        "studies": {study: {"env": arguments.env, "env_kwargs": kwargs, "pool": "agents"}},
        "pools": {"agents": adopted.entries},
        "labellers": ["rules", "cluster"],
    }
    resolve(overridden(content, arguments.set))
    workspace = Workspace(arguments.out.resolve())
    resuming = workspace.params.is_file() and read_yaml(workspace.params) == content
    if not resuming:
        if workspace.params.is_file():
            raise UserError(
                f"{arguments.out} is a workspace with other settings. Name a new folder, or edit its params.yaml and "
                f"run `llmens run` and `llmens export {study} ensemble` there."
            )
        create_workspace(arguments.out, _dump(content))
    for source, target in adopted.files:
        (workspace.root / target).parent.mkdir(parents=True, exist_ok=True)
        if source.resolve() != workspace.root / target:
            shutil.copyfile(source, workspace.root / target)
    inside = Namespace(workspace=workspace.root, set=[], planned=False, study=study)
    run_commands.run(inside)
    study_commands.export(Namespace(**vars(inside), folder=workspace.root / "ensemble", method="selected"))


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
