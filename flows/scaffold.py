"""A new workspace in which `dvc repro` works."""

import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from jinja2 import Template

from llmens.core.errors import UserError, did_you_mean
from llmens.core.files import write_text
from llmens.study.workspace import Workspace

_IGNORED = "__pycache__/\n/dvc_plots/\n/data/*\n!/data/inputs/\n"
_INPUTS_NOTE = "Keep your own agents, situations, rules, label sheets and modules here, under git.\n"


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
    _add_to_git(workspace.root)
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


def _add_to_git(root: Path) -> None:
    """`dvc exp run` needs a commit. A repository that has one already is left for its owner to commit to."""
    ours = ["params.yaml", "dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"]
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
