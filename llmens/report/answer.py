"""A study's answer in one sentence, and its plain text for a terminal."""

import json
import math
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent

import pandas as pd

from llmens.core.errors import without_backticks
from llmens.core.files import read_json, write_json
from llmens.core.settings import Settings, parse
from llmens.core.statistics import Interval
from llmens.report.method_names import phrase_of
from llmens.report.ranking import Entry
from llmens.report.study_data import StudyData
from llmens.report.text import counted, decimals_for, number, one_line, shortened, span
from llmens.situations.labellers.user import is_reference

_FILE = "answer.json"
_LISTED = 5


class Answer(Settings):
    """What a run ends with. The report stores it, so that it can be shown again without the logs."""

    study: str
    sentence: str
    best: list[list[str]]
    """The cells of the table of the best methods, the header first."""
    remarks: list[str]
    notices: list[str]
    method: str
    """The method to use: `selected`, unless that did worse in the test than `best_single`."""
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
        widths = [max(map(len, column)) for column in zip(*self.best, strict=True)]
        layout = "  {:<{w[0]}}  {:>{w[1]}}  {:>{w[2]}}  {:<{w[3]}}  {}"
        table = [layout.format(*map(one_line, row), w=widths).rstrip() for row in self.best]
        remarks = "\n".join(without_backticks(one_line(remark)) for remark in self.remarks)
        return "\n\n".join(filter(None, [one_line(self.sentence), "\n".join(table), remarks]))


def needs_of(data: StudyData, method: str) -> tuple[list[str], list[str]]:
    """Return the functions that a method's export must be loaded with, and the further inputs of its `predict`."""
    spec = data.choices[0].recipes[method].simplest()
    members = spec.needs([*data.untrained, *data.trained])
    functions = [name for name in members if name in data.functions]
    functions += dict.fromkeys(actor.name for actor in spec.actors if actor.function)
    functions += dict.fromkeys(wrapper for name in members for wrapper in data.wrappers.get(name, []))
    functions += filter(is_reference, [spec.for_export().labeller_name or ""])
    reads_emulator = data.env.kind == "atari" and not data.files.keys().isdisjoint(members)
    labels_more = spec.labeller_name and (data.env.kind == "atari" or spec.labeller_name in ("student", "llm"))
    needs_env = bool(data.env.masked or reads_emulator or labels_more)
    return functions, ["env"] * needs_env + ["reward"] * spec.reads_rewards


def _quoted(text: str) -> str:
    """Return a Python literal of exactly this text, without any character that steers a terminal."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def save_answers(report: Path, answers: Iterable[Answer]) -> None:
    write_json(report / _FILE, "answer", {"studies": [answer.model_dump() for answer in answers]})


def load_answers(report: Path) -> list[Answer]:
    """Return each study's answer, or none if the report is missing or older than this file."""
    path = report / _FILE
    return [parse(Answer, one, str(path)) for one in read_json(path, "answer")["studies"]] if path.exists() else []


def closing_text(answers: Sequence[Answer], workspace: str, exported: str | None = None) -> str:
    """Return what a run ends with. `exported` is the folder from which a single study's `selected` can be loaded."""
    lines = []
    for answer in answers:
        lines += [*[f"{answer.study}:"] * (len(answers) > 1), answer.as_text(), ""]
    commands = [f"  {answer.export_command(workspace)}" for answer in answers]
    if exported and answers[0].method == "selected":
        lines += ["To use the policy in Python:", indent(answers[0].python(exported), "  ")]
        return "\n".join(
            [*lines, "To write it as one file that needs only onnxruntime:", f"{commands[0]} --format onnx"]
        )
    if exported:
        lines.append(f"{exported} holds the selected policy. The command below exports the best single agent instead.")
    lines += ["To use the policy, export it (with --format onnx, as one file that needs only onnxruntime):", *commands]
    return "\n".join([*lines, "Then, in Python:", indent(answers[0].python(answers[0].folder), "  ")])


def best_methods(entries: Sequence[Entry]) -> list[list[str]]:
    """Return the cells of a table of the five best methods that are no controls, as `--method` names them."""
    best = [entry for entry in entries if not entry.is_control][:_LISTED]
    decimals = _decimals([entry.score.mean for entry in best], [entry.gain for entry in best if entry.is_selected])
    episodes = max(entry.n for entry in entries)
    rows = [["method", "score", "gain", "verdict", ""]]
    for entry in best:
        gain = "" if entry.is_baseline else number(entry.gain.mean, decimals, signed=True)
        what = shortened(entry.title, 40) + ", selected" * entry.is_selected
        what += f", on {entry.n} of the {episodes} seeds" * (entry.n < episodes)
        rows.append([one_line(entry.method), number(entry.score.mean, decimals), gain, entry.verdict, what])
    return rows


def answer_sentence(data: StudyData, rows: pd.DataFrame, unchanged: bool) -> str:
    """Say in one sentence what was gained, by what, and over which agent.

    `rows` are the results, by method. `unchanged` means that every repeat selected its best single agent as it is.
    """
    selected, best_score = rows.loc["selected"], rows.at["best_single", "mean"]
    gain = Interval(*selected[["gain", "gain_low", "gain_high"]])
    decimals = _decimals([best_score, selected["mean"]], [gain])
    before, after, random = (number(rows.at[one, "mean"], decimals) for one in ("best_single", "selected", "random"))
    names = {data.files.get(name, name) for name in (one.recipes["best_single"].actors[0].name for one in data.choices)}
    best = names.pop() if len(names) == 1 else ""
    below_random = neither_beats_random(rows)
    if unchanged:
        agent = f"{best or 'the best agent of each repeat'} ({before})"
        if below_random:
            return f"No ensemble clearly beat {agent}, which is itself no better than random play ({random})."
        return f"No ensemble clearly beat {agent} in validation: use that agent."

    interval = span(gain.low, gain.high, decimals)
    interval = f"95% interval {interval}" if math.isfinite(gain.high - gain.low) else "too few episodes for an interval"
    figures = f"{before} -> {after} ({number(gain.mean, decimals, signed=True)}, {interval})"
    subject, kind = _subject(data)
    rival = f"the best {kind}, {best}" if best else f"the best {kind} of each repeat"
    if below_random:
        return f"{figures}: neither {subject} nor {rival}{',' * bool(best)} beats random play ({random})."
    if selected["verdict"] == "better":
        return f"{figures}: {subject} beats {rival}."
    if selected["verdict"] == "worse":
        return f"{figures}: {subject} did worse in the test, so use {rival}."
    if gain.low > 0:
        return f"{figures}: {subject} leads {rival}, but is not clearly better than random play ({random})."
    return f"{figures}: {subject} is not clearly better than {rival}."


def neither_beats_random(rows: pd.DataFrame) -> bool:
    """Whether random play scored at least as much as both `best_single` and `selected`."""
    return bool(rows.loc[["best_single", "selected"], "gain"].max() <= rows.at["random", "gain"])


def _subject(data: StudyData) -> tuple[str, str]:
    """Return what was selected, and the word that then stands for an agent."""
    if not data.selected_an_ensemble:
        return "added randomness, with no ensemble,", "agent"
    pool = [*data.untrained, *data.trained]
    size, phrases = max(len(pool), len(data.screening)), set()
    for choice in data.choices:
        used = len(choice.recipes["selected"].simplest().needs(pool))
        agents = f"{used} of " * (0 < used < size) + f"your {counted(size, 'agent')}"
        phrases.add(phrase_of(choice.selected, choice.recipes["selected"], agents))
    if len(phrases) > 1:
        return f"the policy that each of {len(data.choices)} repeats selected", "agent"
    return phrases.pop(), "one"


def _decimals(scores: Sequence[float], gains: Sequence[Interval]) -> int:
    """Show scores with three digits, or with up to two more where a gain or one of its bounds would look like 0."""
    fewest = 0 if max(map(abs, scores)) >= 100 else decimals_for(scores)
    parts = [abs(part) for gain in gains for part in gain if part and math.isfinite(part)]
    return next((one for one in (fewest, fewest + 1) if all(round(part, one) for part in parts)), fewest + 2)
