"""The report as one HTML page that needs neither script nor network, and its figures as SVG files."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from llmens.core.files import write_text
from llmens.core.statistics import interval_decimals
from llmens.core.version import __version__
from llmens.methods.registry import method_of
from llmens.report import score_figures, table, text
from llmens.report.across import across_studies, human_normalised
from llmens.report.comparison import PairedScores
from llmens.report.conclusion import Conclusion
from llmens.report.overview import overview_tables
from llmens.report.plotting import as_svg, report_style
from llmens.report.results import Results, StudyResults
from llmens.report.situation_figures import timeline_figure
from llmens.report.situation_part import condition_part, labeller_parts
from llmens.report.study_data import StudyData
from llmens.report.subset_figures import subsets_caption, subsets_figure

_PHASES = ("check", "screen", "sample", "search", "validate", "reference", "test", "export")


def write_page(
    folder: Path, studies: Sequence[StudyData], results: Results, conclusions: Mapping[str, Conclusion]
) -> None:
    judged, rows = list(zip(studies, results.studies, strict=True)), results.rows
    pools = {data.study: _scores_by_pool(data, own) for data, own in judged}
    across = across_studies(pools, results.seed) if len(studies) > 1 else None
    with report_style():
        sections = [_study(folder, data, own, conclusions[data.study]) for data, own in judged]
        overall = {}
        if across and across.methods:
            ensembles = set(rows.loc[rows["role"] == "ensemble", "method"])
            overall["summary"] = _embed(folder, score_figures.summary_figure(across), "summary")
            overall["profiles"] = _embed(folder, score_figures.profiles_figure(across, ensembles), "profiles")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("llmens.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"number": text.number, "span": text.span, "counted": text.counted, "zip": zip}
    templates.globals |= {"method_of": method_of, "missing": pd.isna, "version": __version__}
    templates.globals |= {"interval_decimals": interval_decimals}
    templates.filters["with_code"] = _with_code
    page = templates.get_template("page.html.jinja").render(
        studies=sections,
        conclusions=conclusions,
        blocks=table.blocks(rows),
        caption=table.caption(rows),
        tables=overview_tables(results) if across else [],
        across=across,
        overall=overall,
    )
    write_text(folder / "index.html", page)


def _scores_by_pool(data: StudyData, results: StudyResults) -> pd.DataFrame:
    """Pair the scores of all but single agents. Repeats of files and functions are one pool, and count once."""
    episodes = results.episodes[results.episodes["family"] != "agent"]
    scores = PairedScores(episodes if data.trained else episodes.assign(repeat=0)).table
    return scores[:1] if data.same_episode else scores


def _study(folder: Path, data: StudyData, results: StudyResults, conclusion: Conclusion) -> dict[str, Any]:
    def picture(figure: Figure, *name: str) -> dict[str, Any]:
        return _embed(folder, figure, data.study, *name)

    rows, subsets, scores = results.rows, results.subset_rows, results.scores.by_episode
    shown = table.without_weak_agents(rows)
    means = rows.set_index("method")["mean_return"]
    curves = data.thinned_curves()
    methods = [entry for entry in conclusion.ranking if not entry.is_control]
    return {
        "data": data,
        "objective": results.scores.objective,
        "conclusion": conclusion,
        "methods": methods,
        "controls": [entry for entry in conclusion.ranking if entry.is_control],
        "hidden_agents": len(rows) - len(shown),
        "repeats": len(data.choices),
        "selected": next(entry for entry in methods if entry.is_selected),
        "episodes": len(scores),
        "comparisons": results.comparisons,
        "decimals": results.decimals,
        "human": {method: human_normalised(data, means[method]) for method in ("best_single", "selected")},
        "gains": picture(score_figures.gains_figure(methods, width=6.2), "gains"),
        "narrow_gains": picture(score_figures.gains_figure(methods, width=3.6), "narrow_gains"),
        "histograms": picture(score_figures.histograms_figure(scores, shown), "histograms"),
        "histograms_caption": score_figures.HISTOGRAMS_CAPTION,
        "all_histograms": picture(score_figures.histograms_figure(scores, rows), "all_histograms")
        if len(shown) < len(rows)
        else None,
        "subsets": picture(subsets_figure(subsets), "subsets") if len(subsets) else None,
        "subsets_caption": subsets_caption(subsets) if len(subsets) else None,
        "labellers": labeller_parts(data, picture),
        "conditions": condition_part(data, results),
        "timelines": {
            method: picture(timeline_figure(steps), "timeline", str(method))
            for method, steps in data.timeline.groupby("method")
        },
        "curves": picture(score_figures.curves_figure(curves), "learning_curves") if len(curves) else None,
        "costs": _costs(data.costs),
    }


def _costs(costs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each method, the costliest first, with its steps in each phase and its LLM calls."""
    steps = costs.pivot_table("steps", "method", "phase", "sum", fill_value=0)
    phases = sorted(steps.columns[steps.any()], key=lambda phase: [*_PHASES, phase].index(phase))
    table = steps[phases].assign(**{"all": steps.sum(axis=1), "LLM calls": costs.groupby("method")["llm_calls"].sum()})
    return table.sort_values("all", ascending=False, kind="stable")


def _with_code(message: str) -> Markup:
    """Escape a message, and set the `code` in it as code."""
    parts = re.split(r"`([^`]+)`", message)
    return Markup().join(Markup("<code>{}</code>").format(one) if place % 2 else one for place, one in enumerate(parts))


def _embed(folder: Path, figure: Figure, *name: str) -> dict[str, Any]:
    """Save a figure, and return it as a data URL. In an <img>, an SVG can run nothing and its ids cannot clash."""
    svg = as_svg(figure)
    write_text(folder / "figures" / ".".join([*(quote(part.replace(":", "-"), safe="") for part in name), "svg"]), svg)
    address = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return {"address": address, "pixels": int(figure.get_figwidth() * 96)}
