"""A new workspace in which `dvc repro` works."""

import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from jinja2 import Template

from llmens.errors import UserError, did_you_mean
from llmens.files import write_text
from llmens.workspace import Workspace

_IGNORED = "__pycache__/\n/dvc_plots/\n/data/*\n!/data/inputs/\n"
_INPUTS_NOTE = "Keep your own agents, situations, rules, label sheets and modules here: DVC notices when they change.\n"


def preset(name: str) -> str:
    presets = {path.name.removesuffix(".yaml"): path for path in files("llmens.presets").iterdir()}
    presets = {stem: path for stem, path in sorted(presets.items()) if path.name.endswith(".yaml")}
    if name not in presets:
        raise UserError(f'no preset "{name}". {did_you_mean(name, presets)}')
    return presets[name].read_text(encoding="utf-8")


def dvc_yaml(*, checkout: bool) -> str:
    """In the checkout stages depend on their code; elsewhere the package's version, in each plan, stands for it."""
    template = files(__package__).joinpath("dvc.yaml.jinja").read_text(encoding="utf-8")
    return str(Template(template, trim_blocks=True, keep_trailing_newline=True).render(checkout=checkout))


def create_workspace(folder: Path, params: str) -> Workspace:
    workspace = Workspace(folder.resolve())
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new or empty folder.")
    for name in ("params.yaml", "dvc.yaml", "data"):
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists already, and is left as it is. Name a new or empty folder.")
    workspace.root.mkdir(parents=True, exist_ok=True)
    _init_dvc(workspace.root)  # first, so that a failure leaves nothing that bars another try
    write_text(workspace.inputs / "README.md", _INPUTS_NOTE)
    write_text(workspace.root / "dvc.yaml", dvc_yaml(checkout=False))
    for name, lines in ((".gitignore", _IGNORED), (".dvcignore", "__pycache__\n")):
        with (workspace.root / name).open("a", encoding="utf-8") as file:
            file.write(("\n" if file.tell() else "") + lines)
    write_text(workspace.params, params)
    return workspace


def _init_dvc(root: Path) -> None:
    """Inside another git repository the workspace joins it, unless that one ignores it."""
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


def _run(root: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`{' '.join(command)}` failed in {root}: {done.stderr.strip()}")
