"""Bringing the files that an earlier release wrote in a workspace up to date."""

import io
import logging
import os
import shutil
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from llmens.core.errors import UserError
from llmens.core.files import CONTENTS, atomic, file_digest, files_below, is_untouched, read_contents, write_text
from llmens.workspace.paths import Workspace

logger = logging.getLogger(__name__)


def migrate_dvc_yaml(workspace: Workspace, replies_may_be_lost: bool = False) -> None:
    """Make the outputs of our stages persist, and `plan` run every time. The rest of the file is kept.

    Release 0.2 let DVC delete an output before its stage ran. Release 0.1 ran `plan` only after an edit to
    `data/inputs/`. `replies_may_be_lost` says that this is a stage whose LLM replies lay only in its output.
    """
    yaml, deleted = YAML(), []
    yaml.preserve_quotes, yaml.width = True, 120
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        content = yaml.load(workspace.dvc_yaml.read_bytes())
        stages = {(stage := one.get("do", one))["cmd"]: stage for one in content["stages"].values() if _is_ours(one)}
    except (OSError, YAMLError, LookupError, TypeError, AttributeError):  # DVC says what is wrong with such a file
        return
    for outputs in (stage.get("outs", []) for stage in stages.values()):
        deleted += [output for output in outputs if isinstance(output, str)]
        outputs[:] = [{output: {"persist": True}} if isinstance(output, str) else output for output in outputs]
    plan = stages.get("llmens plan", {"always_changed": True})
    if not deleted and "always_changed" in plan:
        return
    if deleted and "DVC_STAGE" in os.environ:  # DVC has read the old file, and follows it to the end of this run
        _back_up_users_files(workspace)
    plan.setdefault("always_changed", True)
    yaml.dump(content, text := io.StringIO())
    write_text(workspace.dvc_yaml, text.getvalue())
    logger.warning("%s was written by an earlier release, and has been updated. Commit it.", workspace.dvc_yaml)
    if deleted and replies_may_be_lost:
        raise UserError("DVC has deleted the LLM's stored replies. Run `dvc checkout`, then the same command again.")


def migrate_params(content: Any) -> Any:
    """Return parameters or a stored plan in which release 0.2's `search.total_steps` has become `budget`."""
    if not isinstance(content, dict):
        return content
    if isinstance(search := content.get("search"), dict) and "total_steps" in search:
        search = dict(search)
        content = {"budget": search.pop("total_steps"), **content, "search": search}
    if isinstance(studies := content.get("studies"), dict):
        content = content | {"studies": {name: migrate_params(own) for name, own in studies.items()}}
    return content


def _is_ours(stage: dict[str, dict[str, object]]) -> bool:
    return str(stage.get("do", stage).get("cmd")).startswith("llmens ")


def _back_up_users_files(workspace: Workspace) -> None:
    for output in (workspace.report, *workspace.studies.glob("*/*/")):
        listed = read_contents(output) or {}
        for name in files_below(output):
            if name != CONTENTS and (output / name).is_file() and not is_untouched(output, name, listed):
                backup = workspace.replaced / f"{output.name}-{file_digest(output / name)[:8]}" / name
                with atomic(backup) as scratch:
                    shutil.copyfile(output / name, scratch)
                logger.warning("DVC may delete %s in this run. It has been copied to %s.", output / name, backup)
