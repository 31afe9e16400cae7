"""Figures of scores: gains, histograms, learning curves, and the summary over studies."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from llmens.core.statistics import Interval
from llmens.experience.names import AGENT_PREFIX, shuffled_control
from llmens.report.across import CrossStudySummary, performance_profile
from llmens.report.plotting import ACCENT, BAD, FAINT, GOOD, GRID, INK, PALETTE, draw_intervals, name_rows, new_figure
from llmens.report.ranking import BASELINE, Entry
from llmens.report.text import decimals_for, natural_key, shortened

HISTOGRAMS_CAPTION = (
    "Test episodes of single agents (amber), ensembles (blue), and random play and references (grey). A tick marks "
    "each mean, and the dashed line that of the best single agent on the same seeds."
)

_ROLE_COLOURS = {"baseline": "#eab566", "ensemble": "#9db7f0", "control": "#b9c0cc"}
_VERDICT_COLOURS = {"better": GOOD, "worse": BAD, "unclear": FAINT, BASELINE: INK}
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
_OUTLIER_RATIO = 4
_BINS = 40
_PROFILED_RIVALS = 4


def gains_figure(entries: Sequence[Entry], width: float) -> Figure:
    """Draw each entry's gain and interval. A figure as narrow as a phone has the names above the intervals."""
    entries = [entry for entry in entries if entry.method != "random"]  # it lies so far off, and is in the table
    is_narrow = width < 5
    figure = new_figure(0.7 + (0.33 if is_narrow else 0.215) * len(entries), width)
    axes = figure.subplots()
    colours = [_VERDICT_COLOURS[entry.verdict] for entry in entries]
    draw_intervals(axes, [Interval(0, 0, 0) if one.is_baseline else one.gain for one in entries], colours, 0)
    name_rows(axes, [entry.title for entry in entries], width=44 if is_narrow else 36)
    [selected] = [row for row, entry in enumerate(entries) if entry.is_selected]
    shift = 0.2 * is_narrow
    axes.axhspan(selected - 0.5 - shift, selected + 0.5 - shift, color=ACCENT, alpha=0.08, linewidth=0)
    axes.get_yticklabels()[selected].set_fontweight("bold")
    if is_narrow:
        for row, label in enumerate(axes.get_yticklabels()):
            name = axes.text(0.01, row - 0.27, label.get_text(), size=8, transform=axes.get_yaxis_transform())
            name.set(weight=label.get_fontweight(), bbox=None if row == selected else _BACKING, in_layout=False)
        axes.set(yticks=[], ylim=(len(entries) - 0.6, -0.8))
    # A method that fails badly must not squeeze those that matter together.
    gains = [entry.gain for entry in entries]
    reach = 2 * max(max(gain.mean for gain in gains), float(np.median([abs(gain.mean) for gain in gains])))
    decimals = max(decimals_for(gain.mean for gain in gains) - 1, 0)
    _limit(axes, max(reach, 2 * abs(gains[selected].mean)), enumerate(gains), f"{{:+,.{decimals}f}}")
    axes.set_xlabel("gain over the best single agent")
    return figure


def studies_figure(results: pd.DataFrame) -> Figure:
    """Draw each study's gains of `selected` and its references, as shares of the best agent's score."""
    results = results[~results["method"].isin(["random", "best_single"])]
    studies = list(results["study"].unique())
    styles = {"selected": (ACCENT, 0.0), "trained_longer": (PALETTE[1], 0.24), "lookahead": (FAINT, -0.24)}
    figure = new_figure(1.1 + 0.36 * len(studies))
    axes = figure.subplots()
    axes.axvline(0, color=INK, linewidth=0.8)
    shares = results[["gain", "gain_low", "gain_high"]].div(results["best"].abs(), axis=0)
    rows = results["study"].map(studies.index) + [styles[method][1] for method in results["method"]]
    for method, own in shares.groupby(results["method"], sort=False):
        colour = styles[method][0]
        axes.plot(own["gain"], rows[own.index], "o", color=colour, markersize=5, label=method, zorder=3)
        axes.hlines(rows[own.index], own["gain_low"], own["gain_high"], colour, linewidth=1.6)
    for study in results.loc[results["best"].isna() & (results["method"] == "selected"), "study"]:
        axes.text(0, studies.index(study), "  no share: the best agent scores about 0", va="center", size=8)
    reach = _reach_without_outliers(shares["gain"].abs().groupby(results["study"]).max().dropna())
    _limit(axes, reach, zip(rows, map(Interval._make, shares.to_numpy()), strict=True), "{:+,.0%}")
    name_rows(axes, studies)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes.set_xlabel("gain over the best single agent, as a share of the size of its score")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    return figure


def _reach_without_outliers(sizes: Iterable[float]) -> float:
    """Return how far an axis need go, if up to a quarter of the values may lie far beyond all others."""
    ordered = sorted((size for size in sizes if size > 0), reverse=True)
    for count in range(max(len(ordered) // 4, len(ordered) > 2), 0, -1):
        if ordered[count - 1] > _OUTLIER_RATIO * ordered[count]:
            return 1.5 * ordered[count]
    return 3 * max(ordered, default=0)


def _limit(axes: Axes, reach: float, rows: Iterable[tuple[float, Interval]], form: str) -> None:
    """End the x axis within `reach` of 0. A mean beyond that is written at the edge, and a wide interval runs off."""
    if not reach > 0:
        return
    rows = [(row, gain) for row, gain in rows if math.isfinite(gain.mean)]
    shown = [part for _, gain in rows if abs(gain.mean) <= reach for part in gain if math.isfinite(part)]
    low, high = max(min([0, *shown]), -reach), min(max([0, *shown]), reach)
    margin, beyond = 0.04 * (high - low) or reach, [(row, gain.mean) for row, gain in rows if abs(gain.mean) > reach]
    room = [5 * margin if any(mean * side > 0 for _, mean in beyond) else margin for side in (-1, 1)]
    axes.set_xlim(low - room[0], high + room[1])
    for row, mean in beyond:
        text, side = (f"{form.format(mean)} \u25b6", "right") if mean > 0 else (f"\u25c0 {form.format(mean)}", "left")
        apart = round(row) + 1.7 * (row - round(row))  # the marks of one study lie closer than a line of text is high
        axes.text(
            axes.get_xlim()[int(mean > 0)], apart, text, ha=side, va="center", size=8, bbox=_BACKING, in_layout=False
        )


def histograms_figure(scores: pd.DataFrame, results: pd.DataFrame) -> Figure:
    """Draw the scores of each method that has a row in `results`, all on the same bins."""
    scores = scores[list(results["method"])]
    colours = results.set_index("method")["role"].map(_ROLE_COLOURS).to_dict()
    colours |= {"selected": ACCENT, "random": _ROLE_COLOURS["control"]}
    edges = np.histogram_bin_edges(scores.stack().dropna().to_numpy(), _BINS)
    columns = 1 if scores.shape[1] <= 8 else 2 if scores.shape[1] <= 60 else 3
    rows = math.ceil(scores.shape[1] / columns)
    figure = new_figure(0.8 + rows * (0.36 if columns < 3 else 0.2))
    for column, axes in enumerate(figure.subplots(1, columns, squeeze=False)[0]):
        methods = scores.columns[column * rows : (column + 1) * rows]
        for row, method in enumerate(methods):
            counts, _ = np.histogram(scores[method].dropna(), edges)
            heights = row + 0.4 - 0.85 * np.append(counts, 0) / counts.max()
            axes.fill_between(edges, row + 0.4, heights, step="post", color=colours[method], linewidth=0.4)
        places = np.arange(len(methods))
        axes.vlines(scores[methods].mean(), places - 0.45, places + 0.4, INK, lw=1, label="mean")
        best = [scores["best_single"][scores[method].notna()].mean() for method in methods]
        axes.vlines(best, places - 0.5, places + 0.5, INK, lw=0.7, linestyle=(0, (3, 3)), label="best_single")
        names = methods.str.removeprefix(AGENT_PREFIX).str.replace(shuffled_control(""), "shuffled:")
        name_rows(axes, names, width=(36, 28, 22)[columns - 1])
        axes.set(ylim=(rows - 0.4, -0.6), xlabel="score")
        axes.grid(axis="x")
    return figure


def curves_figure(curves: pd.DataFrame) -> Figure:
    """Draw learning curves. Only the agents that end highest get a colour and a name."""
    figure = new_figure(3.2)
    axes = figure.subplots()
    by_agent = dict(iter(curves.groupby("agent")))
    named = sorted(curves.groupby("agent")["score"].last().nlargest(len(PALETTE)).index, key=natural_key)
    for agent in sorted(by_agent.keys() - set(named)):
        axes.plot(by_agent[agent]["step"], by_agent[agent]["score"], color=GRID, linewidth=0.7)
    lines = [
        axes.plot(by_agent[agent]["step"], by_agent[agent]["score"], ".-", color=colour, markersize=3, lw=1.3)[0]
        for agent, colour in zip(named, PALETTE, strict=False)
    ]
    axes.legend(lines, [shortened(agent, 36) for agent in named], loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="training steps", ylabel="score in training")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid()
    return figure


def summary_figure(across: CrossStudySummary) -> Figure:
    methods = {method: summary for method, summary in across.methods.items() if method != "best_single"}
    figure = new_figure(0.9 + 0.22 * len(methods))
    left, right = figure.subplots(1, 2, sharey=True)
    colours = [ACCENT if method == "selected" else FAINT for method in methods]
    draw_intervals(left, [summary.iqm for summary in methods.values()], colours, 1)
    draw_intervals(right, [summary.improvement for summary in methods.values()], colours, 0.5)
    name_rows(left, methods)
    left.set_xlabel("interquartile mean of normalised scores")
    right.set(xlabel="probability of improvement", xlim=(-0.02, 1.02))
    return figure


def profiles_figure(across: CrossStudySummary, ensembles: set[str]) -> Figure:
    """Draw the performance profiles of `selected`, `best_single` and the ensembles of highest interquartile mean."""
    rivals = [method for method in across.methods if method in ensembles and method != "selected"]
    rivals = sorted(rivals, key=lambda method: -across.methods[method].iqm.mean)[:_PROFILED_RIVALS]
    runs = {method: across.methods[method].runs for method in ["selected", "best_single", *rivals]}
    every = np.concatenate(list(runs.values()))
    margin = max(0.1 * float(np.ptp(every)), 0.05)
    thresholds = np.unique([every.min() - margin, *every, every.max() + margin])
    figure = new_figure(3.2)
    axes = figure.subplots()
    styles = [(ACCENT, 3.5, "-"), (INK, 1.2, "--"), *((colour, 1.3, "-") for colour in PALETTE[1:])]
    for (method, scores), (colour, width, dashes) in zip(runs.items(), styles, strict=False):
        shares = performance_profile(scores, thresholds)
        axes.step(thresholds, shares, where="post", color=colour, linewidth=width, linestyle=dashes, label=method)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="normalised score", ylabel="pools that score higher")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    return figure
