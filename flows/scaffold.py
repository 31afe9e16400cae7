"""Making a new workspace, in which `dvc repro` works."""

import subprocess
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Template
from ruamel.yaml import YAML

from llmens.core.errors import UserError, did_you_mean
from llmens.core.files import write_text
from llmens.core.typed_files import dump_yaml, parse_yaml
from llmens.workspace.params import overridden, resolve
from llmens.workspace.paths import Workspace
from llmens.workspace.stage_graph import STAGES

_IGNORED = "__pycache__/\n/dvc_plots/\n/data/*\n!/data/inputs/\n"
_INPUTS_NOTE = "Keep your own agents, situations, rules, label sheets and modules here, under git.\n"


def preset(name: str, overrides: Sequence[str] = ()) -> str:
    """Return the text of a preset's `params.yaml`, checked and with the overrides written into it."""
    folder = files("llmens.presets")
    names = sorted(path.name.removesuffix(".yaml") for path in folder.iterdir() if path.name.endswith(".yaml"))
    if name not in names:
        raise UserError(f'no preset "{name}". {did_you_mean(name, names)}')
    text = folder.joinpath(f"{name}.yaml").read_text(encoding="utf-8")
    if overrides:
        text = dump_yaml(overridden(YAML().load(text), overrides))
        resolve(parse_yaml(text, "params.yaml"))
    return text


def dvc_files() -> dict[str, str]:
    """Return the text of `dvc.yaml` and of the template of its learning curves, by their paths in a workspace."""
    stages = Template((files(__package__) / "dvc.yaml.jinja").read_text(), trim_blocks=True, keep_trailing_newline=True)
    curves = (files(__package__) / "line_per_agent.json").read_text()
    return {"dvc.yaml": stages.render(stages=STAGES), ".dvc/plots/line_per_agent.json": curves}


def create_workspace(folder: Path, params: str) -> Workspace:
    workspace = Workspace(folder.resolve())
    workspace.check_is_new()
    workspace.root.mkdir(parents=True, exist_ok=True)
    _init_dvc(workspace.root)  # first, so that a failure leaves nothing that bars another try
    write_text(workspace.inputs / "README.md", _INPUTS_NOTE)
    for name, text in dvc_files().items():
        write_text(workspace.root / name, text)
    for name, lines in ((".gitignore", _IGNORED), (".dvcignore", "__pycache__\n")):
        with (workspace.root / name).open("a", encoding="utf-8") as file:
            file.write(("\n" if file.tell() else "") + lines)
    write_text(workspace.params, params)
    _add_to_git(workspace.root)
    return workspace


def _init_dvc(root: Path) -> None:
    """Set up git and DVC. Inside another git repository the workspace joins it, unless that one ignores it."""
    if (root / ".dvc").is_dir():
        return
    try:
        ignored = subprocess.run(["git", "check-ignore", "--quiet", "dvc.yaml"], cwd=root, capture_output=True)
    except FileNotFoundError:
        raise UserError("git is not installed, and DVC needs it. Install git.") from None
    if ignored.returncode != 1:
        _run(root, "git", "init", "--quiet")
    _run(
        root, sys.executable, "-P", "-m", "dvc", "init", "--quiet", *([] if (root / ".git").exists() else ["--subdir"])
    )
    write_text(root / ".dvc" / "config", "[core]\n    analytics = false\n    check_update = false\n")


def _add_to_git(root: Path) -> None:
    """Stage the new files. Commit them only in a repository with no commit yet, since `dvc exp run` needs one."""
    ours = ["params.yaml", *dvc_files(), ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"]
    ours = [name for name in (*ours, "data/inputs/README.md") if (root / name).exists()]
    _run(root, "git", "add", "--force", *ours)
    if not _succeeds(root, "git", "rev-parse", "--verify", "HEAD"):
        named = all(_succeeds(root, "git", "config", key) for key in ("user.name", "user.email"))
        author = [] if named else ["-c", "user.name=llmens", "-c", "user.email=llmens@localhost"]
        options = ["--quiet", "--no-verify", "--no-gpg-sign", "--message", "Start an llmens workspace"]
        _run(root, "git", *author, "commit", *options, "--", *ours)


def _succeeds(root: Path, *command: str) -> bool:
    return subprocess.run(command, cwd=root, capture_output=True).returncode == 0


def _run(root: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`{' '.join(command)}` failed in {root}: {done.stderr.strip()}")
