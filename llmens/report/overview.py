"""Tables that set many studies side by side, from their test scores alone."""

from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import get_args

import numpy as np
import pandas as pd

from llmens.core.statistics import corrected_level
from llmens.methods.committees import PAPER_BASELINES
from llmens.methods.names import SHUFFLED, shuffled_control
from llmens.report.comparison import PairedScores, Verdict, count_comparisons, interval_of, paired_scores, verdict_of
from llmens.report.methods import in_order
from llmens.report.results import results_table, with_shares
from llmens.report.subsets import are_pairs, ensembles_of, with_subset
from llmens.report.text import MISSING, decimals_for, markdown, number, span

Rows = list[list[str]]
"""Cells in Markdown, the header first."""

_BASELINES = [method.name for method in PAPER_BASELINES]
BESIDE_SELECTED = ("trained_longer", "lookahead")
PAPER_RULES = ("llm_ens", "llm_ens:student", "llm_ens:rules")
"""The paper's rule on named situations, from the labeller nearest to the paper's to the furthest."""


def corrected_results(studies: Mapping[str, pd.DataFrame], seed: int) -> pd.DataFrame:
    """`results` and shares for `selected` and its references. A method's verdicts hold together over the studies."""
    shown = ["random", "best_single", "selected", *BESIDE_SELECTED]
    studies = {study: episodes[episodes["method"].isin(shown)] for study, episodes in studies.items()}
    scores = [PairedScores(episodes) for episodes in studies.values()]
    pools = {method: _over_studies(own.lead(method) for own in scores if method in own.table) for method in shown}
    tables = [results_table(study, own["env"].iloc[0], own, seed, pools) for study, own in studies.items()]
    return with_shares(pd.concat(tables, ignore_index=True))


def gains_table(results: pd.DataFrame) -> Rows:
    references = [method for method in BESIDE_SELECTED if method in set(results["method"])]
    rows = [["Study", "n", "random", "best_single", "selected", "Gain", "Interval", "Verdict", *references]]
    for study, own in results.set_index("method").groupby("study", sort=False):
        decimals, selected = decimals_for(own["mean"]), own.loc["selected"]
        means = own["mean"].map(lambda mean, decimals=decimals: number(mean, decimals))
        gain = number(selected["gain"], decimals, signed=True) + _in_percent(selected["share"], " ({})")
        bounds = span(selected["gain_low"], selected["gain_high"], decimals, signed=True)
        rows.append(
            [
                *(markdown(study), str(selected["n"]), *means[["random", "best_single", "selected"]]),
                *((gain, bounds) if selected["gain"] or selected["gain_high"] else ("none", MISSING)),
                selected["verdict"],
                *(f"{means[one]}, {own.at[one, 'verdict']}" if one in means else MISSING for one in references),
            ]
        )
    return rows


def gains_in_words(results: pd.DataFrame) -> str:
    selected = results[results["method"] == "selected"]
    counts, shares = Counter(selected["verdict"]), selected["share"].dropna()
    words = f"`selected` is `better` in {counts['better']} of {len(selected)} and `worse` in {counts['worse']}."
    if shares.empty:
        return words
    among = f", over the {len(shares)} whose best agent scores clearly above 0" if len(shares) < len(selected) else ""
    return f"{words} Its median gain is {_in_percent(shares.median())}{among}."


def duels_table(studies: Mapping[str, pd.DataFrame], seed: int) -> Rows:
    """In how many studies one method beats another, on the seeds that both played."""
    scores = [PairedScores(_with_own_controls(episodes)) for episodes in studies.values()]
    rows = [["Method", "Against", *get_args(Verdict), "Higher mean", "Equal"]]
    for method in in_order(method for own in scores for method in own.table):
        for rival in _rivals(method):
            leads = [own.lead(method, rival) for own in scores if method in own.table and rival in own.table]
            level = corrected_level(_over_studies(leads))
            gains = [interval_of(lead, seed, level) for lead in leads]
            cells = [*_verdict_counts(map(verdict_of, gains)), sum(gain.mean > 0 for gain in gains)]
            if gains:
                against = SHUFFLED if rival == shuffled_control(method) else rival
                rows.append([markdown(method), against, *map(str, [*cells, sum(gain.mean == 0 for gain in gains)])])
    return rows


def duels_caption(studies: Mapping[str, pd.DataFrame]) -> str:
    caption = "The number of studies with each verdict, paired by seed. A row's verdicts hold together at 95%."
    methods = {study: set(_with_own_controls(episodes)["method"]) for study, episodes in studies.items()}
    unknown = [study for study, own in methods.items() if SHUFFLED in own and not _has_own_controls(own)]
    if not unknown:
        return caption
    return (
        f"{caption} A table is held only against its own shuffled labels. The file does not say which table "
        f"`{SHUFFLED}` plays in {', '.join(map(markdown, unknown))}, so it is not used there."
    )


def pairs_table(results: Mapping[str, pd.DataFrame]) -> Rows:
    """What each heat map comes to, from each study's `results`."""
    rows = [["Study", "Method", *get_args(Verdict), "Equal", "Lowest gain", "Highest gain"]]
    for study, own in results.items():
        pairs = with_subset(own)
        if pairs.empty or not are_pairs(pairs):
            continue
        by_method = with_shares(pairs, "subset").groupby("method")
        for method in ensembles_of(pairs):
            cells = by_method.get_group(method)
            counts = [*_verdict_counts(cells["verdict"]), (cells["gain"] == 0).sum()]
            ends = [_in_percent(share) or MISSING for share in np.quantile(cells["share"], [0, 1])]
            rows.append([markdown(study), markdown(method), *map(str, counts), *ends])
    return rows


def paper_table(studies: Mapping[str, pd.DataFrame]) -> Rows:
    """Each cell has our mean, on the seeds that the whole row played, then the paper's.

    Only the studies of its games that played its rule have a row.
    """
    with (files("llmens.report") / "llm_ens_table1.csv").open(encoding="utf-8") as file:
        published = pd.read_csv(file, comment="#").pivot(index="game", columns="method", values="mean")
    methods = ["best_single", *_BASELINES, "llm_ens"]
    rows = [["Study", "n", *methods, "Ours is"]]
    for study, episodes in studies.items():
        game = episodes["env"].iloc[0].removeprefix("ALE/").removesuffix("-v5")
        scores = paired_scores(episodes)
        rule = next((rule for rule in PAPER_RULES if rule in scores), None)
        if game in published.index and rule:
            shared = scores.assign(llm_ens=scores[rule]).filter(items=methods).dropna()
            means = [(ours, published.at[game, method]) for method, ours in shared.mean().reindex(methods).items()]
            decimals = int(np.nanmax(np.abs(means)) < 100)
            cells = [" / ".join(number(mean, decimals) for mean in pair) for pair in means]
            rows.append([markdown(study), str(len(shared)), *cells, rule])
    return rows


def _over_studies(leads: Iterable[pd.Series]) -> int:
    """Count the studies in which two methods differ."""
    return sum(count_comparisons([lead]) for lead in leads)


def _has_own_controls(methods: set[str]) -> bool:
    return any(shuffled_control(method) in methods for method in methods)


def _with_own_controls(episodes: pd.DataFrame) -> pd.DataFrame:
    """Give `shuffled_labels` the name of its table's control, where a study has no other control.

    It plays the best table on named situations, which the episodes identify only if there was one such table.
    """
    methods = set(episodes["method"])
    tables = [method for method in methods if _is_named_table(method)]
    if len(tables) != 1 or _has_own_controls(methods):
        return episodes
    return episodes.replace({"method": {SHUFFLED: shuffled_control(tables[0])}})


def _is_named_table(method: str) -> bool:
    family, _, labeller = method.partition(":")
    return family in ("llm_ens", "search") and labeller != "cluster"


def _verdict_counts(verdicts: Iterable[Verdict]) -> list[int]:
    counts = Counter(verdicts)
    return [counts[verdict] for verdict in get_args(Verdict)]


def _rivals(method: str) -> list[str]:
    if _is_named_table(method):
        family = method.partition(":")[0]
        baselines = PAPER_BASELINES if family == "llm_ens" else ()
        return ["best_single", *baselines, f"{family}:cluster", shuffled_control(method)]
    if method == "gate":
        return ["best_single", "trained_longer"]
    return ["trained_longer"] if method == "selected" else []


def _in_percent(share: float, form: str = "{}") -> str:
    return form.format(f"{share:+z.0%}") if np.isfinite(share) else ""
