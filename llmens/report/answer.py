"""A study's answer as the report stores it, and its plain text for a terminal."""

import json
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent

from llmens.core.errors import without_backticks
from llmens.core.files import read_json, write_json
from llmens.core.settings import Settings, parse
from llmens.report.text import one_line

_FILE = "answer.json"


class Answer(Settings):
    """What a run ends with. The report stores it, so that it can be shown again without the logs."""

    study: str
    sentence: str
    best: list[list[str]]
    """The cells of the table of the best methods in the test, the header first."""
    validated: list[list[str]] = []
    """The same for validation. There are none if every candidate was tested."""
    remarks: list[str]
    costs: list[str] = []
    """The steps that were played, and what was skipped."""
    notices: list[str]
    """What the user should act on."""
    method: str
    """The method to use: `selected`, unless the test speaks for a member."""
    functions: list[str]
    """The names of the user's code that the policy calls, which `llmens.load` must be given."""
    calls_llm: bool = False
    inputs: list[str]
    """What `predict` needs besides the observation."""

    def python(self, folder: str) -> str:
        """Return the lines that load the policy from a folder and take an action."""
        functions = ", ".join(f"{_quoted(name)}: ..." for name in self.functions)
        loading = _quoted(folder) + f", functions={{{functions}}}" * bool(functions)
        loading += ", llm={...}" * self.calls_llm
        inputs = "".join(f", {name}={name}" for name in self.inputs)
        return f"import llmens\npolicy = llmens.load({loading})\naction, _ = policy.predict(observation{inputs})"

    def export_command(self, workspace: str = ".") -> str:
        """Return the command that writes the policy to `folder`, when it is run where `workspace` starts from."""
        options = ["--method", self.method] * (self.method != "selected") + ["-w", workspace] * (workspace != ".")
        return shlex.join(["llmens", "export", self.study, self.folder, *options])

    @property
    def folder(self) -> str:
        return f"{self.study}_policy"

    def as_text(self) -> str:
        tables = [aligned(rows) for rows in (self.best, self.validated) if rows]
        remarks = "\n".join(without_backticks(one_line(remark)) for remark in self.remarks + self.costs)
        return "\n\n".join(filter(None, [one_line(self.sentence), *tables, remarks]))


def save_answers(report: Path, answers: Iterable[Answer]) -> None:
    write_json(report / _FILE, "answer", {"studies": [answer.model_dump() for answer in answers]})


def load_answers(report: Path) -> list[Answer]:
    """Return each study's answer, or none if the report is missing or older than this file."""
    path = report / _FILE
    return [parse(Answer, one, str(path)) for one in read_json(path, "answer")["studies"]] if path.exists() else []


def closing_text(answers: Sequence[Answer], workspace: str, exported: str | None = None) -> str:
    """Return what a run ends with. `exported` is the folder from which a single study's policy can be loaded."""
    lines = []
    for answer in answers:
        lines += [*[f"{answer.study}:"] * (len(answers) > 1), answer.as_text(), ""]
    commands = [f"  {answer.export_command(workspace)}" for answer in answers]
    if exported:
        lines += ["To use the policy in Python:", indent(answers[0].python(exported), "  ")]
        lines += ["To write it as one file that needs only onnxruntime:", f"{commands[0]} --format onnx"]
    else:
        lines.append("To use the policy, export it (with --format onnx, as one file that needs only onnxruntime):")
        lines += [*commands, "Then, in Python:", indent(answers[0].python(answers[0].folder), "  ")]
    return "\n".join(lines)


def aligned(rows: list[list[str]]) -> str:
    """Lay out a table. Its columns hold numbers, except for the first, the last and the verdict."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust, *(str.ljust if head in ("", "verdict") else str.rjust for head in rows[0][1:])]
    cells = ([pad(one_line(cell), width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(["", *row]).rstrip() for row in cells)


def _quoted(text: str) -> str:
    """Return a Python literal of exactly this text, without any character that steers a terminal."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)
