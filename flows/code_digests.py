"""Digests of the source code that each stage runs, so that in the checkout an edit to it makes the stage stale."""

import ast
import re
from functools import cache
from pathlib import Path

import llmens
import llmens_tasks
from llmens.core.files import digest, file_digest
from llmens.study.stages import STAGES
from llmens.study.workspace import Workspace

_PACKAGES = {package.__name__: Path(str(package.__file__)).resolve().parent for package in (llmens, llmens_tasks)}


def code_digests(workspace: Workspace) -> dict[str, str]:
    """Return a digest for each stage, or none outside the checkout, where the package's version stands for its code."""
    if _PACKAGES["llmens"].parent != workspace.lasting_root:
        return {}
    return {stage: digest(sorted(map(file_digest, stage_files(stage)))) for stage in (*STAGES, "report")}


def stage_files(stage: str) -> set[Path]:
    """Return the modules that a stage's tasks import, directly or not, and the data files of their packages.

    The imports of `llmens.config` are not followed, since settings reach a stage through its plan.
    """
    modules = [_PACKAGES["llmens_tasks"] / f"{stage}.py"]
    for module in modules:  # the list grows as it is read
        if module.parent != _PACKAGES["llmens"] / "config":
            modules += _imports(module) - set(modules)
    files = (file for folder in {module.parent for module in modules} for file in folder.rglob("*.*"))
    return {*modules, *(file for file in files if file.suffix not in (".py", ".pyc") and file.name[0] != ".")}


@cache
def _imports(module: Path) -> set[Path]:
    """Return the files of our modules that a module imports, or names in a string such as "llmens.methods.gate"."""
    names: list[str] = []
    for node in ast.walk(ast.parse(module.read_bytes())):
        match node:
            case ast.Import(names=aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(name), names=aliases):
                names += [name, *(f"{name}.{alias.name}" for alias in aliases)]
            case ast.Constant(value=str(text)) if found := re.match(r"llmens(\.\w+)+", text):
                names.append(found[0])
    ours = [parts for name in names if len(parts := name.split(".")) > 1 and parts[0] in _PACKAGES]
    return {path for top, *rest in ours if (path := _PACKAGES[top].joinpath(*rest).with_suffix(".py")).is_file()}
