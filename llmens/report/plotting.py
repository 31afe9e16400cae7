"""What all figures share: their look, and a reproducible SVG in which names stay text."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmens.core.statistics import Interval
from llmens.report.text import shortened

WIDTH = 10.0
"""The width of a figure, in inches."""
INK, FAINT, GRID = "#1d2433", "#7a8394", "#e6e9ef"
ACCENT, GOOD, BAD = "#2b5fd9", "#12805c", "#c4432b"
PALETTE = [ACCENT, "#e08a00", GOOD, BAD, "#8456c9", "#1aa3b8", "#c2569a", "#7d6b3a"]

_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": GRID,
    "axes.labelcolor": INK,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "grid.color": GRID,
    "xtick.color": GRID,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "llmens",
}


@contextmanager
def report_style() -> Iterator[None]:
    """Apply the report's style, in place of the user's matplotlibrc, while figures are drawn and saved."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts that matplotlib may lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="tight")


def as_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return text.getvalue()


def name_rows(axes: Axes, names: Iterable[str], width: int = 36) -> None:
    """Label the y axis so that row i, counted from the top, lies at y = i."""
    labels = [shortened(name, width) for name in names]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)


def name_cells(axes: Axes, rows: Iterable[str], columns: Sequence[str]) -> None:
    """Label the rows and columns of a heat map."""
    name_rows(axes, rows)
    axes.set_xticks(range(len(columns)), columns, rotation=35, ha="right", rotation_mode="anchor")
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)


def draw_intervals(axes: Axes, intervals: Sequence[Interval], colours: Sequence[str], reference: float) -> None:
    """Draw one interval in each row. A mean without bounds is a hollow dot."""
    means, lows, highs = zip(*intervals, strict=True)
    known = [row for row, interval in enumerate(intervals) if interval.high - interval.low < float("inf")]
    axes.axvline(reference, color=INK, linewidth=0.8)
    for row in known:
        axes.plot([lows[row], highs[row]], [row, row], color=colours[row], linewidth=2, solid_capstyle="round")
    faces = [colour if row in known else "white" for row, colour in enumerate(colours)]
    axes.scatter(means, range(len(means)), s=28, facecolors=faces, edgecolors=colours, zorder=3)
    axes.grid()
