"""Where the gain of a learnt method came from: the pool, or only the steps that it learnt from."""

import math
from typing import NamedTuple

from llmens.core.statistics import Interval
from llmens.report.comparison import interval_of, verdict_of
from llmens.report.results import StudyResults
from llmens.report.study_data import StudyData
from llmens.report.text import number, span


class SourceOfGain(NamedTuple):
    brief: str
    """Whether the pool helped or only the extra steps did, and the control to use if it scores more."""
    full: str
    """The same with its figures. It is empty if no control played."""


def source_of_gain(data: StudyData, results: StudyResults, decimals: int) -> SourceOfGain:
    """Compare `selected` with the controls that got the same steps with one member.

    The pool gets the credit only if `selected` beats every control, so the intervals need no correction.
    """
    steps = max(choice.learnt_steps for choice in data.choices)
    longer_steps = max(choice.longer_steps for choice in data.choices)
    controls = {
        "fused_single": "the same learning on the best member alone",
        "trained_longer": f"the best member trained on for {longer_steps:,} steps",
    }
    leads = {name: _lead(results, name) for name in controls if name in results.scores.table}
    if not leads:
        untested = (
            f"It learnt from {steps:,} further steps. Whether the pool helped, or only those steps, was not tested; "
            "`evaluate.learning_controls` tests it."
        )
        return SourceOfGain(untested * bool(steps), "")
    details = [
        f"Against {controls[name]} ({name}), selected scores {number(lead.mean, decimals, signed=True)} "
        f"({span(lead.low, lead.high, decimals, signed=True) if math.isfinite(lead.low) else 'too few episodes'}, "
        f"{verdict_of(lead)})."
        for name, lead in leads.items()
    ]
    answer, advice = [_answer(results, leads, steps)] * bool(steps), []
    best = min(leads, key=lambda name: leads[name].mean)
    if leads[best].mean < 0 and best in data.choices[0].recipes:
        how = "is clearly better than" if verdict_of(leads[best]) == "worse" else "has a higher mean than"
        advice.append(f"{best} {how} selected. To use it, run `llmens export {data.study} DIR --method {best}`.")
    return SourceOfGain(" ".join(answer + advice), " ".join(answer + details + advice))


def _lead(results: StudyResults, control: str) -> Interval:
    """Return the lead of `selected` in the repeats in which the control played."""
    return interval_of(results.scores.lead("selected", control).dropna(), results.seed)


def _answer(results: StudyResults, leads: dict[str, Interval], steps: int) -> str:
    verdicts = {verdict_of(lead) for lead in leads.values()}
    if results.rows.set_index("method").at["selected", "verdict"] != "better":
        return f"The test shows no clear gain from the {steps:,} steps of learning on the pool."
    if verdicts == {"better"}:
        return f"The pool helped: with the same {steps:,} steps of learning, the best agent alone did clearly worse."
    if "worse" in verdicts:
        return f"The pool did not help, only the extra steps did: the best agent alone got further in {steps:,} steps."
    return f"The extra steps may explain the gain: given {steps:,} steps too, the best agent is not clearly behind."
