"""The `results` table: each method's test score, its gain over the best single agent, and a verdict."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from llmens.core.statistics import LEVEL, Interval, corrected_level
from llmens.logs.parquet import SCHEMAS
from llmens.report.comparison import (
    PairedScores,
    Verdict,
    count_comparisons,
    episodes_to_settle,
    interval_of,
    verdict_of,
)


def results_table(
    study: str, env_id: str, episodes: pd.DataFrame, seed: int, pools: Mapping[str, int] | None = None
) -> pd.DataFrame:
    """`episodes` are one study's test episodes, those of `random` and `best_single` among them.

    With `pools`, each method, `selected` too, is corrected for the number of pools that it is compared in.
    """
    scores = PairedScores(episodes)
    if pools is None:
        levels = dict.fromkeys(scores.table, corrected_level(corrected_comparisons(scores))) | {"selected": LEVEL}
    else:
        levels = {method: corrected_level(pools.get(method, 1)) for method in scores.table}
    rows = []
    for method in scores.table:
        played = scores.of(method)
        score = interval_of(played, seed)
        gain, verdict, needed = _judge(method, scores, seed, levels[method])
        rows.append(
            {
                "study": study,
                "env": env_id,
                "method": method,
                "n": played.count(),
                "mean": score.mean,
                "std": played.std(),
                "ci_low": score.low,
                "ci_high": score.high,
                "gain": gain.mean,
                "gain_low": gain.low,
                "gain_high": gain.high,
                "verdict": verdict,
                "episodes_to_settle": needed,
            }
        )
    table = pd.DataFrame(rows, columns=SCHEMAS["results"].names).replace([np.inf, -np.inf], np.nan)
    return table.astype({"episodes_to_settle": "Int64"})


def with_shares(results: pd.DataFrame, pool: str = "study") -> pd.DataFrame:
    """Adds `best`, the best agent's score on each row's seeds, and `share`, the gain over it where it is above 0.

    Both are NaN where that agent's interval holds 0: a share of next to nothing is huge, and of chance size.
    The column `pool` tells whose `best_single` a row is held against.
    """
    near_zero = (results["method"] == "best_single") & (results["ci_low"] <= 0) & (results["ci_high"] >= 0)
    best = results["mean"] - results["gain"]
    best = best.mask(results[pool].isin(results.loc[near_zero, pool]) | (best == 0))
    return results.assign(best=best, share=results["gain"] / best.where(best > 0))


def corrected_comparisons(scores: PairedScores) -> int:
    """Count a pool's comparisons with `best_single`, but for aliases and the primary one, that of `selected`."""
    return count_comparisons(map(scores.lead, scores.table)) - count_comparisons([scores.lead("selected")])


def _judge(method: str, scores: PairedScores, seed: int, level: float) -> tuple[Interval, Verdict, float]:
    """The gain, the verdict and the episodes that would settle it."""
    over_best, over_random = scores.lead(method), scores.lead(method, "random")
    gain = interval_of(over_best, seed, level)
    verdict = verdict_of(gain)
    if verdict == "worse":
        return gain, verdict, math.inf
    needed = [episodes_to_settle(over_best, level)] if verdict == "unclear" else []
    # `better` takes both comparisons, so the second can only lower the rate of false verdicts and needs no correction.
    if gain.mean > 0 and verdict_of(interval_of(over_random, seed, level)) != "better":
        verdict = "unclear"
        needed.append(episodes_to_settle(over_random, level) if over_random.mean() > 0 else math.inf)
    return gain, verdict, max(needed, default=math.inf)
