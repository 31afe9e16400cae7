"""What the answer says beside the objective: the return, the success rate, the limits, and the test environment."""

import math
from collections.abc import Collection, Iterator

import pandas as pd

from llmens.core.objective import Objective, is_over
from llmens.core.statistics import LEVEL, Interval, interval_decimals
from llmens.experience.names import AGENT_PREFIX, BEST, parse_name
from llmens.report.comparison import PairedScores, gain_of, interval_of
from llmens.report.study_data import StudyData
from llmens.report.text import decimals_for, gain_in_words, number, span

SAME_EPISODE = (
    "Every seed gives the same episode, so these scores hold for that one episode only, and there is no "
    "verdict. To get one, let `reset` choose the data or the start with `self.np_random`."
)


def cells_beside(objective: Objective, means: pd.DataFrame) -> pd.DataFrame:
    """Turn the mean measures of each method into the text of the columns that stand beside its score."""
    cells = pd.DataFrame(index=means.index)
    if "return" in means and objective.name != "return":
        cells["return"] = means["return"].apply(number, decimals=decimals_for(means["return"]))
    if "success" in means and objective.name != "success":
        cells["success"] = means["success"].map(_percent)
    for key, limit in objective.limits.items():
        totals = means.get(f"info:{key}", pd.Series(0.0, means.index))
        marks = [f" (over {limit:g})" * is_over(total, limit) for total in totals]
        cells[f"total {key}"] = totals.apply(number, decimals=decimals_for([*totals, limit])) + marks
    return cells


def tested_means(scores: PairedScores) -> pd.DataFrame:
    names = ["return", *["success"] * scores.tells_success, *(f"info:{key}" for key in scores.objective.limits)]
    return scores.episodes.filter(items=names).fillna(0).groupby(scores.episodes["method"]).mean()


def measure_remarks(data: StudyData, scores: PairedScores, seed: int) -> Iterator[str]:
    """Give the figures of the policy to use, and of the one that it was held against, with their intervals."""
    shown = dict.fromkeys([scores.method_to_use, "selected", BEST])
    shown.pop("selected" if data.kept_the_best_member else "", None)
    yield from objective_remarks(scores, shown, seed)
    if scores.tells_success:
        rates = scores.measure("success")
        each = (f"{name} {_with_interval(interval_of(rates.of(name), seed), is_rate=True)}" for name in shown)
        yield f"Success rate: {'; '.join(each)}."
    if data.test_env:
        yield _on_both(data, scores, seed)


def objective_remarks(scores: PairedScores, methods: Collection[str], seed: int) -> Iterator[str]:
    """Name the objective, and give each limit with the intervals of these methods."""
    if scores.objective.name != "return":
        yield f"Each score is the objective, the {scores.objective.in_words}."
    for key, limit in scores.objective.limits.items():
        totals = {method: scores.measure(f"info:{key}").of(method).dropna() for method in methods}
        each = (f"{name} {_standing(own, limit, seed)}" for name, own in totals.items())
        words = f"The limit of {limit:g} on {key}: {'; '.join(each)}."
        if sizes := [len(own) for own in totals.values() if _never_varies(own) and not is_over(own.mean(), limit)]:
            words += f" That is no proof: a higher total in up to about 3 of {min(sizes):,} episodes may not show."
        yield words


def measure_notices(data: StudyData, scores: PairedScores) -> Iterator[str]:
    if scores.excess(method := scores.method_to_use):
        kept = any(not scores.objective.excess([one]) for one in data.choices[0].validate_measures.values())
        cure = "Add an agent that keeps them, or loosen `limits`."
        if kept:
            cure = "Some kept them in validation, so tighten `limits` to leave a margin, or add a safer agent."
        where = f"in the test{' or in validation' * (not kept)}"
        yield f"No policy keeps the limits {where}, so the recommended one breaks them too. {cure}"
    if scores.objective.name != "success" and scores.tells_success:
        before = pd.concat([data.reference, data.members_played])
        groups = [scores.episodes, before] if data.test_env else [pd.concat([scores.episodes, before])]
        yield from [notice for episodes in groups if (notice := _succeeds_less(data, episodes, method))][:1]


def _succeeds_less(data: StudyData, episodes: pd.DataFrame, method: str) -> str:
    """Hold the policy against each member by Fisher's exact test, on all of one environment's episodes of the two."""
    from scipy.stats import fisher_exact  # slow to import

    if episodes.empty or not (episodes["method"] == method).any():
        return ""
    names, best = episodes["method"], AGENT_PREFIX + data.best_member
    ours = episodes.loc[names == method, "success"].fillna(0)
    members = episodes.assign(method=names.replace(BEST, best)).drop_duplicates(["method", "repeat", "seed"])
    own_name = best if method == BEST or (method == "selected" and data.kept_the_best_member) else method
    members = members[[parse_name(name).is_agent and name != own_name for name in members["method"]]]
    rates = members["success"].fillna(0).groupby(members["method"]).agg(["mean", "sum", "size"])
    for name, (rate, successes, size) in rates.sort_values(["mean", "size"], ascending=False).iterrows():
        table = [[ours.sum(), len(ours) - ours.sum()], [successes, size - successes]]
        if fisher_exact(table, "less").pvalue < (1 - LEVEL) / 2 / len(rates):
            member = data.file_of(name.removeprefix(AGENT_PREFIX)) or "the best agent"
            return (
                f"The recommended policy clearly succeeds less often than {member}: in {_percent(ours.mean())} of "
                f"{len(ours):,} episodes, against {_percent(rate)} of {size:,.0f}. To choose by the success rate, set "
                "`objective: success`, or pass `--objective success`."
            )
    return ""


def _on_both(data: StudyData, scores: PairedScores, seed: int) -> str:
    words = f"The test was played on `test_env`, {data.test_env}, where nothing was learnt or tuned."
    if not data.has_reference:
        return f"{words} The budget did not pay for repeating it on `env`."
    reference = PairedScores(data.reference)
    if data.kept_the_best_member:
        means = [own.table[BEST].mean() for own in (scores, reference)]
        there, here = (number(mean, decimals_for(means)) for mean in means)
        return f"{words} The best agent scores {there} there, and {here} on `env`."
    there_gain, here_gain = (gain_of(own.lead("selected"), seed) for own in (scores, reference))
    decimals = decimals_for([there_gain.mean, here_gain.mean])
    there, here = (gain_in_words(gain, decimals) for gain in (there_gain, here_gain))
    words += f" The gain of selected on `env` is {here}. On `test_env` it is {there}."
    least = here_gain.low if math.isfinite(here_gain.low) else here_gain.mean
    most = there_gain.high if math.isfinite(there_gain.high) else there_gain.mean
    lost = "That gain does not carry over" if there_gain.mean <= 0 else "Only part of that gain carries over"
    return words + f" {lost}: selected is overfitted to `env`." * (least > max(most, 0))


def _never_varies(totals: pd.Series) -> bool:
    """Such totals say nothing of a rare higher one, and so never show that a limit is kept."""
    return len(totals) > 3 and totals.nunique() == 1 and not totals.attrs["is_rate"]


def _standing(totals: pd.Series, limit: float, seed: int) -> str:
    total = interval_of(totals, seed)
    if is_over(total.mean, limit):
        return f"breaks it{', though not clearly,' * (total.low <= limit)} with {_with_interval(total)}"
    if _never_varies(totals):
        return f"had {total.mean:zg} in every episode"
    return f"keeps it{', though not clearly,' * (total.high > limit)} with {_with_interval(total)}"


def _with_interval(figure: Interval, *, is_rate: bool = False) -> str:
    mean, low, high = figure = Interval(*(100 * part for part in figure)) if is_rate else figure
    decimals, unit = interval_decimals([figure], 0 if is_rate else decimals_for([mean])), "%" * is_rate
    if not math.isfinite(low) or low == high:
        return number(mean, decimals) + unit + " in every episode" * (low == high)
    return (
        f"{number(mean, decimals)}{unit} (95% interval {span(low, high, decimals).replace(' to', unit + ' to')}{unit})"
    )


def _percent(rate: float) -> str:
    """Only a rate of exactly 0 or 1 looks like one."""
    return f"{rate:.{1 if 0 < rate < 0.01 or 0.99 < rate < 1 else 0}%}"
