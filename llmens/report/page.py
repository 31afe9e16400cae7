"""The report as one HTML page that needs neither script nor network, and its figures as SVG files."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from llmens.core.files import write_text
from llmens.methods.choices import Choices
from llmens.methods.tables import TableSpec
from llmens.report import score_figures, table, text
from llmens.report.across import across_studies, human_normalised
from llmens.report.answer import Answer
from llmens.report.canvas import as_svg, house_style
from llmens.report.comparison import PairedScores, paired_scores
from llmens.report.exports import thinned_curves
from llmens.report.findings import Findings, situation_names
from llmens.report.methods import group_of, in_order
from llmens.report.results import corrected_comparisons
from llmens.report.situation_figures import reward_grid, rewards_figure, timeline_figure
from llmens.report.subset_figures import subsets_caption, subsets_figure
from llmens.report.subsets import of_whole_pool, with_subset


class Picture(NamedTuple):
    address: str
    """A data URL. Inside an <img>, an SVG can run nothing and its ids cannot clash with another's."""
    pixels: int


class Duties(NamedTuple):
    """Who acts in each situation of one labeller, for the pool of one repeat."""

    repeat: int
    actors: dict[str, list[str]]
    """By method."""
    intervals: dict[str, int]


def write_page(
    folder: Path, findings: Sequence[Findings], results: pd.DataFrame, answers: Mapping[str, Answer], seed: int
) -> None:
    scores = {found.study: PairedScores(found.episodes) for found in findings}
    # Repeats of files and functions are one pool, and count once.
    pools = {
        found.study: scores[found.study].table if found.trained else paired_scores(found.episodes.assign(repeat=0))
        for found in findings
    }
    across = across_studies(pools, seed) if len(findings) > 1 else None
    with house_style():
        studies = [
            _study(folder, found, results[results["study"] == found.study], scores[found.study]) for found in findings
        ]
        overall = {}
        if across and across.methods:
            overall["summary"] = _picture(folder, score_figures.summary_figure(across), "summary")
            overall["profiles"] = _picture(folder, score_figures.profiles_figure(across), "profiles")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("llmens.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"number": text.number, "span": text.span, "counted": text.counted, "zip": zip}
    templates.globals |= {"group_of": group_of, "missing": pd.isna}
    page = templates.get_template("page.html.jinja").render(
        studies=studies,
        answers=answers,
        blocks=table.blocks(of_whole_pool(results)),
        caption=table.caption(of_whole_pool(results)),
        across=across,
        overall=overall,
    )
    write_text(folder / "index.html", page)


def _study(folder: Path, findings: Findings, results: pd.DataFrame, scores: PairedScores) -> dict[str, Any]:
    def picture(figure: Figure, *name: str) -> Picture:
        return _picture(folder, figure, findings.study, *name)

    subsets, results = with_subset(results), of_whole_pool(results)
    shown = table.leading(results)
    by_method = {row.method: row for row in shown.itertuples()}
    curves = thinned_curves(findings)
    labellers = []
    for labeller in sorted(findings.situations["labeller"].unique()):
        names = situation_names(findings, labeller)
        cells = findings.reward_distribution.query("labeller == @labeller and repeat == 0").dropna(subset="mean")
        grid = reward_grid(cells, names) if len(cells) else None
        labellers.append(
            {
                "name": labeller,
                "situations": findings.situations.query("labeller == @labeller").sort_values("situation"),
                "rewards": None if grid is None else picture(rewards_figure(grid), "rewards", labeller),
                "hidden_agents": 0 if grid is None else cells["agent"].nunique() - grid.shape[1],
                "duties": _duties(findings.choices, labeller),
            }
        )
    costs = {row.method: row for row in findings.costs.itertuples()}
    return {
        "findings": findings,
        "repeats": len(findings.choices),
        "coverage": _coverage(findings),
        "results": by_method,
        "comparisons": max(corrected_comparisons(scores), 1),
        "decimals": text.decimals_for(results["mean"]),
        "human": {method: human_normalised(findings, by_method[method].mean) for method in ("best_single", "selected")},
        "gains": picture(score_figures.gains_figure(shown), "gains"),
        "histograms": picture(score_figures.histograms_figure(scores.table[list(by_method)]), "histograms"),
        "histograms_caption": score_figures.HISTOGRAMS_CAPTION,
        "all_histograms": picture(score_figures.histograms_figure(scores.table), "all_histograms")
        if len(shown) < len(results)
        else None,
        "subsets": picture(subsets_figure(subsets), "subsets") if len(subsets) else None,
        "subsets_caption": subsets_caption(subsets) if len(subsets) else None,
        "labellers": labellers,
        "timelines": {
            method: picture(timeline_figure(steps), "timeline", str(method))
            for method, steps in findings.timeline.groupby("method")
        },
        "curves": picture(score_figures.curves_figure(curves), "learning_curves") if len(curves) else None,
        "costs": [costs[method] for method in by_method if method in costs],
    }


def _coverage(findings: Findings) -> str:
    """Say what a study's intervals cover."""
    repeats, words = len(findings.choices), "They say nothing of how another training run would turn out"
    if repeats == 1:
        return f"the test episodes of one pool. {words}{'; the parameter repeats would' if findings.trained else ''}."
    if not findings.trained:
        return f"the test episodes of one pool, and the choices that its {repeats} repeats made differently. {words}."
    if findings.untrained:
        return (
            f"test episodes, and the training of {text.counted(len(findings.trained), 'member')} in {repeats} repeats. "
            "The files and functions are the same in each, so their training is not covered."
        )
    return f"test episodes and training seeds, from {repeats} repeats, each with its own pool."


def _duties(choices: list[Choices], labeller: str) -> list[Duties]:
    tables = []
    for repeat, choice in enumerate(choices):
        recipes = {
            method: recipe
            for method in in_order(choice.recipes)
            if isinstance(recipe := choice.recipes[method], TableSpec) and recipe.labeller == labeller
        }
        actors = {
            method: [recipe.actors[index].in_words for index in recipe.table] for method, recipe in recipes.items()
        }
        tables.append(Duties(repeat, actors, {method: recipe.interval for method, recipe in recipes.items()}))
    return tables


def _picture(folder: Path, figure: Figure, *name: str) -> Picture:
    svg = as_svg(figure)
    write_text(folder / "figures" / ".".join([*(quote(part.replace(":", "-"), safe="") for part in name), "svg"]), svg)
    return Picture(
        f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}", int(figure.get_figwidth() * 96)
    )
