"""Labelled frames that come with llmens, so that `student` needs no LLM on these games."""

from dataclasses import replace
from pathlib import Path

from llmens.errors import UserError
from llmens.situations.label_sheet import LABELS, read_sheet
from llmens.situations.labelled_frames import LabelledFrames

_FOLDER = Path(__file__).with_name("labelled")


def labelled_games() -> list[str]:
    return sorted(path.parent.name for path in _FOLDER.glob(f"*/{LABELS}"))


def has_shipped_labels(env_name: str) -> bool:
    return env_name in labelled_games()


def shipped_labels(env_name: str) -> LabelledFrames:
    if not has_shipped_labels(env_name):
        raise UserError(
            f"llmens ships labelled frames for {', '.join(labelled_games())}, not for {env_name}. "
            "Set student.teacher to llm, or label a sheet from `llmens frames`."
        )
    sheet = read_sheet(_FOLDER / env_name / LABELS)
    return replace(sheet, source=f"{len(sheet.moments)} model-labelled frames of {env_name}, shipped with llmens")
