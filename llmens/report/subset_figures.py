"""Figures of subsets: heat maps of pairs, and score against the size of the pool."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from llmens.report.plotting import ACCENT, INK, PALETTE, WIDTH, name_cells, new_figure
from llmens.report.results import are_pairs, ensembles_of, with_shares
from llmens.report.text import decimals_for, natural_key, number, shortened
from llmens.selection.subsets import JOINER

_MEMBERS_SIDE_BY_SIDE = 8
_DASHES = ("-", "--", ":")


def subsets_figure(results: pd.DataFrame) -> Figure:
    """Draw the `subset_rows` of one study."""
    return _pairs_figure(results) if are_pairs(results) else _sizes_figure(results)


def subsets_caption(results: pd.DataFrame) -> str:
    if not are_pairs(results):
        return (
            "Each pool holds the members of the smaller ones, and makes its own choices. Bands are the 95% intervals "
            "of selected and of the best member."
        )
    return (
        "The gain of each pair over its better member: red above 0, blue below. A cell in brackets is unclear, "
        "after correcting for the pairs of its map that do not play just as their better member does."
    )


def short_names(names: Sequence[str]) -> list[str]:
    """Drop the words that all the names have in the same place, since the members of a grid differ in little."""
    words = [name.split("_") for name in names]
    if len({len(own) for own in words}) > 1:
        return list(names)
    varying = [len(set(column)) > 1 for column in zip(*words, strict=True)]
    return [" ".join(word for word, varies in zip(own, varying, strict=True) if varies) for own in words]


def _pairs_figure(results: pd.DataFrame) -> Figure:
    """Draw each ensemble's heat map on one scale: red for a gain over the pair's better member, blue for a loss."""
    methods = ensembles_of(results)
    results = with_shares(results)[results["method"].isin(methods)]
    members = sorted({member for pair in results["subset"] for member in pair.split(JOINER)}, key=natural_key)
    in_points = results["share"].isna().any()
    spans = results[["gain", "gain_low", "gain_high"]].mul(1 if in_points else 100 / results["best"], axis=0)
    gains = spans["gain"]
    decimals, unit = (decimals_for(gains), "") if in_points else (0, "%")
    texts = [number(gain, decimals, signed=bool(gain)) + unit for gain in gains]
    # The scale takes in the intervals, or a map of nothing but noise would be drawn in full colour.
    cells = results.assign(shade=gains / (spans.abs().max().max() or 1), text=texts)
    columns = min(len(methods), 2 if len(members) <= _MEMBERS_SIDE_BY_SIDE else 1)
    rows = math.ceil(len(methods) / columns)
    figure = new_figure(rows * (1.2 + 0.36 * len(members)), min(WIDTH, columns * (2 + 0.6 * len(members))))
    for place, method in enumerate(methods, 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw_pairs(axes, cells[cells["method"] == method], members)
        axes.set_title(method, fontweight="bold")
    return figure


def _draw_pairs(axes: Axes, cells: pd.DataFrame, members: list[str]) -> None:
    """Draw each pair once, below the diagonal."""
    shades = np.full((len(members) - 1, len(members) - 1), np.nan)
    for cell in cells.itertuples():
        column, later = sorted(members.index(member) for member in cell.subset.split(JOINER))
        shades[later - 1, column] = cell.shade
        clear = cell.verdict != "unclear"
        style = {"weight": "bold" if clear else "normal", "size": 8 if len(members) <= 14 else 6}
        text = cell.text if clear else f"({cell.text})"
        axes.text(column, later - 1, text, ha="center", va="center", in_layout=False, **style)  # type: ignore[arg-type]
    corners = np.arange(len(members)) - 0.5
    # The ends of the colour map are too dark to read text on.
    axes.pcolormesh(corners, corners, shades, cmap="RdBu_r", vmin=-1.6, vmax=1.6, edgecolors="white", linewidth=1.5)
    names = [shortened(name, 26) for name in short_names(members)]
    name_cells(axes, names[1:], names[:-1])


def _sizes_figure(results: pd.DataFrame) -> Figure:
    results = results.assign(size=results["subset"].astype(int)).sort_values("size")
    others = [method for method in ensembles_of(results) if method != "selected"]
    colours = PALETTE[1:]
    styles = {"selected": (ACCENT, 2.6, "-"), "best_single": (INK, 1.4, "--")} | {
        method: (colours[index % len(colours)], 1.2, _DASHES[index // len(colours) % len(_DASHES)])
        for index, method in enumerate(others)
    }
    figure = new_figure(max(3.2, 0.6 + 0.2 * len(styles)))
    axes = figure.subplots()
    for method, (colour, width, dashes) in styles.items():
        own = results[results["method"] == method]
        axes.plot(own["size"], own["mean"], marker=".", color=colour, linewidth=width, linestyle=dashes, label=method)
        if method not in others:
            low, high = own[["ci_low", "ci_high"]].to_numpy(float).T
            axes.fill_between(own["size"], low, high, color=colour, alpha=0.1, linewidth=0)
    sizes = results["size"].unique()
    axes.set(xscale="log", xlabel="members", ylabel="mean test score")
    axes.set_xticks(sizes, [str(size) for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes.grid()
    return figure
