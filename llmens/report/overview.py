"""Tables that set many studies side by side. The report shows them as HTML, and `llmens redraw` as Markdown."""

from collections import Counter
from collections.abc import Iterable
from importlib.resources import files
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from llmens.experience.names import SHUFFLED, parse_name, shuffled_control
from llmens.methods.committees import PAPER_BASELINES
from llmens.methods.registry import method_of
from llmens.report.comparison import PairedScores, Verdict, gain_of, in_order, leads_of, verdict_of
from llmens.report.results import BESIDE_SELECTED, Results, are_pairs, ensembles_of, level_over_studies, with_shares
from llmens.report.text import MISSING, decimals_for, number, span

_BASELINES = [method.name for method in PAPER_BASELINES]
PAPER_RULES = ("llm_ens", "llm_ens:student", "llm_ens:rules")
"""The paper's rule on named situations, from the labeller nearest to the paper's to the furthest."""
_ABLATIONS = {"search:rules": ["search:first_rules"], "fused": ["fused_plain"]}
"""What these methods would be without a model's revisions, and without its variables."""


class Table(NamedTuple):
    """A table in plain text, which each format escapes in its own way. Backticks in the caption mark code."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]


def overview_tables(results: Results) -> list[Table]:
    """Return the tables that have rows. The first is always that of gains."""
    return [table for build in (_gains, _against_controls, _pairs, _beside_paper) if (table := build(results)).rows]


def _gains(results: Results) -> Table:
    gains, rows = results.over_studies, []
    references = [method for method in BESIDE_SELECTED if method in set(gains["method"])]
    for study, own in gains.set_index("method").groupby("study", sort=False):
        decimals, selected = decimals_for(own["mean"]), own.loc["selected"]
        means = own["mean"].apply(number, decimals=decimals)
        gain = number(selected["gain"], decimals, signed=True) + _in_percent(selected["share"], " ({})")
        bounds = span(selected["gain_low"], selected["gain_high"], decimals, signed=True)
        differs = selected["gain"] or selected["gain_high"]
        rows.append(
            [
                *(study, str(selected["n"]), *means[["random", "best_single", "selected"]]),
                *((gain, bounds, selected["verdict"]) if differs else ("none", MISSING, "baseline")),
                *(f"{means[one]}, {own.at[one, 'verdict']}" if one in means else MISSING for one in references),
            ]
        )
    caption = f"{_gains_in_words(gains)} A method's intervals hold together at 95% over the studies."
    header = ["Study", "n", "random", "best_single", "selected", "Gain", "Interval", "Verdict", *references]
    return Table("Gains over the best single agent", caption, header, rows)


def _gains_in_words(gains: pd.DataFrame) -> str:
    selected = gains[gains["method"] == "selected"]
    counts, shares = Counter(selected["verdict"]), selected["share"].dropna()
    words = f"`selected` is `better` in {counts['better']} of {len(selected)} and `worse` in {counts['worse']}."
    if shares.empty:
        return words
    among = f", over the {len(shares)} whose best agent scores clearly above 0" if len(shares) < len(selected) else ""
    return f"{words} Its median gain is {_in_percent(shares.median())}{among}."


def _against_controls(results: Results) -> Table:
    """Count the studies in which a method beats each of its rivals, on the seeds that both played."""
    scores = {study.study: PairedScores(_with_own_controls(study.episodes)) for study in results.studies}
    rows = []
    for method in in_order(method for own in scores.values() for method in own.table):
        for rival in _compared_with(method):
            leads = leads_of(scores.values(), method, rival)
            level = level_over_studies(leads)
            if gains := [gain_of(lead, results.seed, level) for lead in leads]:
                signs = [sum(gain.mean > 0 for gain in gains), sum(gain.mean == 0 for gain in gains)]
                against = SHUFFLED if rival == shuffled_control(method) else rival
                rows.append([method, against, *_verdict_counts(map(verdict_of, gains)), *map(str, signs)])
    caption = "The number of studies with each verdict, paired by seed. A row's verdicts hold together at 95%."
    if unknown := [study for study, own in scores.items() if _has_only_bare_control(set(own.table))]:
        caption += (
            " A table is held only against its own shuffled labels. The file does not say which table "
            f"`{SHUFFLED}` plays in {', '.join(unknown).replace('`', '')}, so it is not used there."
        )
    header = ["Method", "Against", *get_args(Verdict), "Higher mean", "Equal"]
    return Table("One method against another", caption, header, rows)


def _compared_with(method: str) -> list[str]:
    """List a method's controls, after the baselines. A control of its own family, such as on clusters, has none."""
    family, controls_of = parse_name(method).family, method_of(method).controls
    if not controls_of(method) or method in controls_of(family):
        return []
    best = ["best_single"] * (method != "selected")  # the table of gains has that comparison
    return [*best, *_BASELINES * (family == PAPER_RULES[0]), *controls_of(method), *_ABLATIONS.get(method, [])]


def _has_only_bare_control(methods: set[str]) -> bool:
    return SHUFFLED in methods and not any(shuffled_control(method) in methods for method in methods)


def _with_own_controls(episodes: pd.DataFrame) -> pd.DataFrame:
    """Give `shuffled_labels` the name of its table's control, where a study has no other such control.

    It plays the best table on named situations, which the episodes identify only if there was one such table.
    """
    methods = set(episodes["method"])
    controls = [own for method in methods if (own := shuffled_control(method)) in _compared_with(method)]
    if len(controls) == 1 and _has_only_bare_control(methods):
        return episodes.replace({"method": {SHUFFLED: controls[0]}})
    return episodes


def _pairs(results: Results) -> Table:
    rows = []
    for study in results.studies:
        if are_pairs(study.subset_rows):
            by_method = with_shares(study.subset_rows).groupby("method")
            for method in ensembles_of(study.subset_rows):
                cells = by_method.get_group(method)
                counts = [*_verdict_counts(cells["verdict"]), str((cells["gain"] == 0).sum())]
                ends = [_in_percent(share) or MISSING for share in np.quantile(cells["share"], [0, 1])]
                rows.append([study.study, method, *counts, *ends])
    caption = "The number of pairs with each verdict, against the member that did better in validation."
    return Table(
        "Pairs", caption, ["Study", "Method", *get_args(Verdict), "Equal", "Lowest gain", "Highest gain"], rows
    )


def _beside_paper(results: Results) -> Table:
    """A study has a row if it is of one of the paper's games, and played the paper's rule."""
    with (files("llmens.report") / "llm_ens_table1.csv").open(encoding="utf-8") as file:
        published = pd.read_csv(file, comment="#").pivot(index="game", columns="method", values="mean")
    methods, rows = ["best_single", *_BASELINES, "llm_ens"], []
    for study in results.studies:
        game, scores = study.env_id.removeprefix("ALE/").removesuffix("-v5"), study.scores.table
        rule = next((rule for rule in PAPER_RULES if rule in scores), None)
        if game in published.index and rule:
            shared = scores.assign(llm_ens=scores[rule]).filter(items=methods).dropna()
            means = [(ours, published.at[game, method]) for method, ours in shared.mean().reindex(methods).items()]
            decimals = int(np.nanmax(np.abs(means)) < 100)
            cells = [" / ".join(number(mean, decimals) for mean in pair) for pair in means]
            rows.append([study.study, str(len(shared)), *cells, rule])
    caption = "Our mean, on the n seeds that the whole row played / that of Table 1 of the LLM-Ens paper."
    return Table("Beside the paper", caption, ["Study", "n", *methods, "Ours is"], rows)


def _verdict_counts(verdicts: Iterable[Verdict]) -> list[str]:
    counts = Counter(verdicts)
    return [str(counts[verdict]) for verdict in get_args(Verdict)]


def _in_percent(share: float, form: str = "{}") -> str:
    return form.format(f"{share:+z.0%}") if np.isfinite(share) else ""
