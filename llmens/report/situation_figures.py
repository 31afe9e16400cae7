"""Figures of situations: who earns most in each, and who acted when."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from llmens.report.plotting import ACCENT, FAINT, INK, PALETTE, WIDTH, name_cells, name_rows, new_figure
from llmens.report.text import MISSING, natural_key, shortened

_AGENTS_ACROSS = 12
_SHADES = LinearSegmentedColormap.from_list("reward", ["#eef2fb", "#8fadf0"]).with_extremes(bad="white")
_UNLABELLED = "(no label)"


def reward_grid(cells: pd.DataFrame, names: dict[int, str]) -> pd.DataFrame:
    """Arrange one labeller's mean rewards as [situation, agent], with NaN where a cell was never visited.

    A large pool keeps every agent that is best somewhere, and fills up with those that rank highest overall.
    """
    grid = cells.pivot(index="situation", columns="agent", values="mean").reindex(list(names)).astype("float64")
    winners = set(grid.dropna(how="all").idxmax(axis=1))
    others = grid.rank(axis=1, pct=True).mean().drop(list(winners)).nlargest(max(_AGENTS_ACROSS - len(winners), 0))
    return grid[sorted([*winners, *others.index], key=natural_key)].set_axis(list(names.values()))


def rewards_figure(grid: pd.DataFrame) -> Figure:
    """Draw a `reward_grid`. Cells are shaded within each situation, since that is where agents are compared."""
    situations, agents = grid.shape
    labels = [shortened(agent, 26) for agent in grid.columns]
    width = min(WIDTH, 3.2 + 1.3 * agents)
    figure = new_figure(0.6 + 0.34 * situations + 0.048 * max(map(len, labels)), width)
    axes = figure.subplots()
    lowest, highest = grid.min(axis=1), grid.max(axis=1)
    shades = grid.sub(lowest, axis=0).div((highest - lowest).replace(0, 1), axis=0)
    corners = np.arange(agents + 1) - 0.5, np.arange(situations + 1) - 0.5
    axes.pcolormesh(*corners, shades.to_numpy(), cmap=_SHADES, vmin=0, vmax=1, edgecolors="white", linewidth=1.5)
    digits, size = (3, 8) if agents <= _AGENTS_ACROSS else (2, 5.5)
    for (row, column), mean in np.ndenumerate(grid.to_numpy()):
        best = mean == highest.iloc[row] > lowest.iloc[row]
        text = MISSING if np.isnan(mean) else f"{mean:z,.0f}" if abs(mean) >= 100 else f"{mean:z.{digits}g}"
        weight = "bold" if best else "normal"
        axes.text(column, row, text, ha="center", va="center", size=size, weight=weight, in_layout=False)
        if best:
            axes.add_patch(Rectangle((column - 0.48, row - 0.46), 0.96, 0.92, fill=False, edgecolor=ACCENT, lw=1.2))
    name_cells(axes, grid.index, labels)
    return figure


def timeline_figure(steps: pd.DataFrame) -> Figure:
    """Draw one episode of a method: the situation, who acted, and the score so far."""
    steps = steps.sort_values("step")
    tracks = {"situation": steps["situation"].fillna(_UNLABELLED), "who acts": steps["agent"]}
    heights = [0.35 + 0.2 * values.nunique() for values in tracks.values()] + [1.3]
    figure = new_figure(sum(heights) + 0.9)
    *strips, score = figure.subplots(3, sharex=True, height_ratios=heights)
    for axes, (title, values), colour in zip(strips, tracks.items(), (PALETTE[1], ACCENT), strict=True):
        _draw_track(axes, steps["step"], values, colour)
        axes.set_title(title, fontweight="bold")
    score.plot(steps["step"] + 1, steps["reward"].cumsum(), color=INK, linewidth=1.2)
    score.set_title("score so far", fontweight="bold")
    score.set(xlabel="step", xlim=(steps["step"].min(), steps["step"].max() + 1))
    score.grid()
    return figure


def _draw_track(axes: Axes, steps: pd.Series, values: pd.Series, colour: str) -> None:
    stretches = pd.DataFrame({"value": values, "step": steps}).groupby((values != values.shift()).cumsum())
    bars = stretches.agg(value=("value", "first"), start=("step", "min"), length=("step", "size"))
    names = sorted(values.unique(), key=natural_key)
    for row, name in enumerate(names):
        own = bars.loc[bars["value"] == name, ["start", "length"]].to_numpy().tolist()
        axes.broken_barh(own, (row - 0.36, 0.72), facecolor=FAINT if name == _UNLABELLED else colour)
    name_rows(axes, names)
    axes.grid()
