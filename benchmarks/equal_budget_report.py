"""The table, the targets and the plot of `equal_budget.py`, from its published files alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from equal_budget_tasks import TASKS
from matplotlib import rc_context
from matplotlib.figure import Figure

from llmens.core.statistics import Interval, mean_interval, paired_differences, repeats_interval

REPEATS = 3
RIVALS = ("best", "continued", "continued_equal_time", "scratch", "single")
COLOURS = {"best": "grey", "continued": "C0", "scratch": "C2", "single": "C1", "llmens": "C3"}


def repeats_of(arm: str) -> range:
    """The best member learns nothing, and so is played once."""
    return range(1 if arm == "best" else REPEATS)


def scores_of(episodes: pd.DataFrame, task: str, arm: str) -> np.ndarray:
    """Return [repeats, episodes], with the repeats that have been played."""
    rows = episodes[(episodes["study"] == task) & (episodes["method"] == arm)]
    return rows.pivot(index="repeat", columns="seed", values="score").to_numpy(float)


def interval(scores: np.ndarray) -> Interval:
    """The repeats share their episodes, so the interval is at least that of the episodes' means over the repeats."""
    rng = np.random.default_rng(0)
    by_episode = mean_interval(scores.mean(axis=0), rng)
    by_repeat = repeats_interval(list(scores), rng) if len(scores) > 1 else by_episode
    return Interval(by_episode.mean, min(by_episode.low, by_repeat.low), max(by_episode.high, by_repeat.high))


def gain(episodes: pd.DataFrame, task: str, rival: str) -> Interval | None:
    """Return what `llmens` gains over the rival on the same episodes, or None until both have all their repeats."""
    ours, theirs = scores_of(episodes, task, "llmens"), scores_of(episodes, task, rival)
    if len(ours) < REPEATS or len(theirs) < len(repeats_of(rival)):
        return None
    return interval(paired_differences(ours, theirs))


def verdict(gained: Interval) -> str:
    return "better" if gained.low > 0 else "worse" if gained.high < 0 else "unclear"


def _number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1}f}"


def _cell(scores: np.ndarray, arm: str, gained: Interval | None) -> str:
    if not len(scores):
        return "missing"
    mean, low, high = map(_number, interval(scores))
    if len(scores) < len(repeats_of(arm)):
        return f"{mean} ({len(scores)} of {REPEATS} seeds)"
    return f"{mean} ({low} to {high})" + (f" `{verdict(gained)}`" if gained else "")


def markdown_table(heads: Sequence[str], rows: dict[str, list[str]], caption: str) -> str:
    lines = [f"| Task | {' | '.join(heads)} |", "|---" + "|--:" * len(heads) + "|"]
    return "\n".join([*lines, *(f"| {task} | {' | '.join(cells)} |" for task, cells in rows.items()), "", caption])


def score_table(episodes: pd.DataFrame) -> str:
    arms, rows = ("llmens", *RIVALS), {}
    for task in TASKS:
        gains = {rival: gain(episodes, task, rival) for rival in RIVALS}
        rows[task] = [_cell(scores_of(episodes, task, arm), arm, gains.get(arm)) for arm in arms]
    caption = (
        "Mean scores, with 95% intervals that cover the episodes and the training seeds. "
        "A verdict says how `llmens` compares with that rival on the same episodes."
    )
    return markdown_table([f"`{arm}`" for arm in arms], rows, caption)


def target_table(episodes: pd.DataFrame) -> str:
    specialists = [name for name, task in TASKS.items() if task.specialists]
    targets = [
        ("has a mean above `continued`", "continued", TASKS, "7"),
        ("has a mean above `scratch`", "scratch", TASKS, "7"),
        ("is clearly below `best`", "best", TASKS, "0"),
        ("has a mean above `single`, with specialists", "single", specialists, "2"),
        ("has a mean above `continued_equal_time`", "continued_equal_time", TASKS, "none"),
    ]
    lines = ["| `llmens` | Tasks | Missing | Target |\n|---|--:|--:|--:|"]
    for claim, rival, tasks, target in targets:
        gains = [gained for task in tasks if (gained := gain(episodes, task, rival))]
        count = sum(verdict(gained) == "worse" if rival == "best" else gained.mean > 0 for gained in gains)
        lines.append(f"| {claim} | {count} of {len(gains)} | {len(tasks) - len(gains)} | {target} |")
    return "\n".join(lines)


def cost_table(costs: pd.DataFrame) -> str:
    arms = ("llmens", *RIVALS[1:])
    means = costs.groupby(["study", "method"])[["cpu_seconds", "steps"]].mean()
    cells = {key: f"{seconds:,.0f} s, {steps:,.0f} steps" for key, seconds, steps in means.itertuples()}
    rows = {task: [cells.get((task, arm), "missing") for arm in arms] for task in TASKS}
    caption = "The mean CPU time and steps of a run, without its scoring."
    return markdown_table([f"`{arm}`" for arm in arms], rows, caption)


def draw(episodes: pd.DataFrame, curves: pd.DataFrame, costs: pd.DataFrame, file: Path) -> None:
    """Draw each seed's score against its steps. llmens is a point, since it ships one policy for its budget."""
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    ends = episodes.groupby(["study", "method", "repeat"], as_index=False)["score"].mean().merge(costs)
    points = pd.concat([curves, ends]).sort_values("steps")
    legend = {}
    for task, axes in zip(TASKS, figure.subplots(2, 4, sharex=True).flat, strict=True):
        axes.set(title=task)
        axes.xaxis.set_major_formatter(lambda steps, _: f"{steps / 1000:g}")
        own = points[points["study"] == task]
        start = own[own["method"] == "best"]
        for score in start["score"]:
            legend["best"] = axes.axhline(score, color=COLOURS["best"], linestyle=":")
        for (arm, _), run in own[own["method"].isin(list(COLOURS)[1:])].groupby(["method", "repeat"]):
            line = pd.concat([start, run]) if arm == "continued" else run
            style = {"marker": "o", "linestyle": "", "zorder": 3} if arm in ("llmens", "single") else {"alpha": 0.7}
            [legend[arm]] = axes.plot(line["steps"], line["score"], color=COLOURS[arm], **style)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(COLOURS), frameon=False)
    figure.supxlabel("Thousands of steps. Each line or point is one seed.")
    figure.supylabel("Mean score")
    with rc_context({"svg.hashsalt": "equal_budget", "svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})
