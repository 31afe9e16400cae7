"""`plan`: the parameters, checked and frozen for DVC.

DVC cannot watch a key that may be absent, nor a study's override of a section. So it watches one small file for each
study and stage, and the stage reads its settings from that file. An edit made while it runs is therefore never recorded
as if it had been used. Settings that change no result, such as `runtime` and the caps on the LLM, are frozen in
`params.json`, which DVC does not watch.
"""

import uuid
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llmens.core.errors import UserError
from llmens.core.files import read_json, write_json
from llmens.core.settings import parse
from llmens.core.typed_files import read_yaml
from llmens.llm.settings import LlmSettings
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import StudyPlan

_PARAMS = "params.json"
_STAMPS = ("llmens", "code", "revision")


def freeze(
    workspace: Workspace, content: Any, plans: Sequence[StudyPlan], code: Mapping[str, str], stale: Collection[str]
) -> None:
    """Write the plans. `code` may hold a digest of each stage's source, so that an edit there makes the stage stale.

    The studies whose outputs a replay has shown to be `stale` get a new revision, so that DVC runs them again.
    """
    earlier = read_json(path, "params") if (path := workspace.plan / _PARAMS).is_file() else {}
    revisions = earlier.get("revisions", {}) | {study: uuid.uuid4().hex for study in stale}
    staging_dir = workspace.new_staging_dir(workspace.plan)
    write_json(staging_dir / _PARAMS, "params", {"params": content, "revisions": revisions})
    for study in plans:
        for stage, plan in study:
            stamp = {"llmens": version("llmens")} | ({"code": code[stage]} if code else {})
            stamp |= {"revision": revisions[plan.study]} if plan.study in revisions else {}
            write_json(_path(staging_dir, plan.study, stage), "plan", stamp | plan.model_dump(mode="json"))
    if read_yaml(workspace.params) != content:
        raise UserError("params.yaml was edited while it was being checked. Run the same command again.")
    workspace.publish(staging_dir)


def read_params(workspace: Workspace) -> Any:
    if not (path := workspace.plan / _PARAMS).is_file():
        raise UserError("there is no frozen plan yet. Run `dvc repro`, or leave out --planned.")
    return read_json(path, "params")["params"]


def read_plan(workspace: Workspace, current: StudyPlan, llm: LlmSettings) -> StudyPlan:
    """Read the files that DVC hashes for a study, and take the settings that they leave out from `llm`.

    The user's files are read where they lie, so their hashes must still be those of the `current` plan.
    """
    unwatched = {name: getattr(llm, name) for name, field in LlmSettings.model_fields.items() if field.exclude}
    plans = {}
    for stage, now in current:
        path = _path(workspace.plan, now.study, stage)
        stored = {key: value for key, value in read_json(path, "plan").items() if key not in _STAMPS}
        plans[stage] = plan = parse(type(now), stored, str(path))
        if changed := plan.inputs.items() ^ now.inputs.items():
            raise UserError(
                f"{min(changed)[0].partition('@')[0]}, which {now.study} reads, has changed. Run `dvc repro` again. "
                "If the environment itself writes that file, give its path in a factory and not as an argument."
            )
        if stored.get("llm"):
            plans[stage] = plan.model_copy(update={"llm": plan.llm.as_stored().model_copy(update=unwatched)})
    return StudyPlan(**plans)


def _path(folder: Path, study: str, stage: str) -> Path:
    return folder / ("report" if stage == "report" else "studies") / study / f"{stage}.json"
