"""Digests of the source code that each stage runs, so that in the checkout an edit to it makes the stage stale."""

from pathlib import Path

import llmens_tasks
from llmens.core.files import digest, file_digest
from llmens.workspace.paths import Workspace
from llmens.workspace.stage_graph import STAGES


def code_digests(workspace: Workspace) -> dict[str, str]:
    """Return a digest for each stage, or none outside the checkout, where the package's version stands for its code.

    The report's code counts for `report` alone. A stage that runs again still reuses its stored members and replies.
    """
    root = workspace.lasting_root
    if Path(llmens_tasks.__file__).resolve().parent != root / "tasks":
        return {}
    files = sorted(
        path.relative_to(root) for folder in ("llmens", "tasks") for path in (root / folder).rglob("[!.]*.*")
    )
    digests = {path: file_digest(root / path) for path in files if "__pycache__" not in path.parts}
    of_stages = [one for path, one in digests.items() if "report" not in path.with_suffix("").parts]
    return dict.fromkeys(STAGES, digest(of_stages)) | {"report": digest(list(digests.values()))}
