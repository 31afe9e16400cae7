"""A study's subsets: each is judged against its own best member."""

import pandas as pd

from llmens.methods.subsets import JOINER
from llmens.report.comparison import PairedScores, count_comparisons
from llmens.report.methods import group_of, in_order, join_method, split_method
from llmens.report.results import results_table


def of_whole_pool(table: pd.DataFrame) -> pd.DataFrame:
    return table[~_in_subset(table)]


def with_subset(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of subsets, with the method's own name in `method` and a column `subset`."""
    rows = table[_in_subset(table)]
    names = [split_method(method) for method in rows["method"]]
    return rows.assign(method=[method for method, _ in names], subset=[subset for _, subset in names])


def study_results(study: str, env_id: str, episodes: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The rows of `results` for the whole pool and each subset. Over subsets, a method's verdicts hold together."""
    subsets, random = with_subset(episodes).groupby("subset"), episodes[episodes["method"] == "random"]
    tables = [results_table(study, env_id, of_whole_pool(episodes), seed)]
    scores = [PairedScores(own) for _, own in subsets]
    pools = {
        method: count_comparisons(own.lead(method) for own in scores if method in own.table)
        for method in {method for own in scores for method in own.table}
    }
    for subset, own in subsets:
        table = results_table(study, env_id, pd.concat([own, random]), seed, pools)
        table = table[table["method"] != "random"]
        tables.append(table.assign(method=[join_method(method, str(subset)) for method in table["method"]]))
    return pd.concat(tables, ignore_index=True)


def are_pairs(results: pd.DataFrame) -> bool:
    """`results` comes from `with_subset`, here and below."""
    return bool(results["subset"].str.contains(JOINER, regex=False).any())


def ensembles_of(results: pd.DataFrame) -> list[str]:
    """Those that played in every subset."""
    counts = results["method"].value_counts()
    return [method for method in in_order(counts.index[counts == counts.max()]) if group_of(method) == "Ensembles"]


def _in_subset(table: pd.DataFrame) -> pd.Series:
    return table["method"].isin([method for method in table["method"].unique() if split_method(method)[1]])
