"""The page of `controllers.py`, from its published files alone."""

from collections import Counter
from pathlib import Path

import pandas as pd
from equal_budget_report import interval, markdown_table, scores_of, verdict

from llmens.core.statistics import Interval, paired_differences

ARMS = ("best_single", "linear", "controller", "without_llm", "with_llm")
LEADS = (("with_llm", "without_llm"), ("controller", "best_single"), ("controller", "linear"))


def _with_interval(figure: Interval, sign: str = "") -> str:
    decimals = 0 if abs(figure.mean) >= 100 else 1 if abs(figure.mean) >= 10 else 2
    return f"{figure.mean:{sign},.{decimals}f} ({figure.low:,.{decimals}f} to {figure.high:,.{decimals}f})"


def _cost(runs: pd.DataFrame) -> str:
    shipped = [f"`{name}` {count}" for name, count in Counter(runs["shipped"].dropna()).most_common()]
    return ", ".join([f"{runs['steps'].mean():,.0f}", *shipped])


def page(results: Path) -> str:
    episodes, runs = pd.read_csv(results / "controllers.csv"), pd.read_csv(results / "controllers" / "runs.csv")
    scores, leads, costs = {}, {}, {}
    for task in episodes["study"].unique():
        own = {arm: scores_of(episodes, task, arm) for arm in ARMS}
        gains = [interval(paired_differences(own[ours], own[theirs])) for ours, theirs in LEADS]
        scores[task] = [_with_interval(interval(one)) for one in own.values()]
        leads[task] = [f"{_with_interval(gain, '+')} `{verdict(gain)}`" for gain in gains]
        costs[task] = [_cost(runs[(runs["study"] == task) & (runs["method"] == arm)]) for arm in ARMS[1:]]
    names, calls = [f"`{arm}`" for arm in ARMS], runs["llm_calls"].max()
    parts = [
        "# What a model-written controller adds",
        markdown_table(names, scores, "Mean scores, with 95% intervals that cover the episodes and the three seeds."),
        markdown_table(
            [f"`{a}` over `{b}`" for a, b in LEADS], leads, "Gains on the same episodes, each with its own interval."
        ),
        markdown_table(
            names[1:],
            costs,
            "The mean steps of a run, and how often each method was shipped. The steps of `controller` are part of "
            f"those of `with_llm`, and leave out the sample. No run made more than {calls} calls.",
        ),
    ]
    return "\n\n".join(parts) + "\n"
