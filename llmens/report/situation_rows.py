"""What the report says of each situation: its definition, its share of play, who is best there, and who fails there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from llmens.core.statistics import corrected_level
from llmens.experience.failures import Endings
from llmens.report.text import counted, decimals_for, number
from llmens.rules.formula import Floats
from llmens.situations.regions import Columns, find_region, in_words

_FEWEST_VALUES = 3
_CLUSTER_BOUNDS = 4
_ROUNDING = 1e-9


class LabelledPlay(NamedTuple):
    """One labeller's view of the members' sampled episodes. NaN stands for no label."""

    play: Floats
    """The situation of each row of `Endings.play`."""
    last: Floats
    """The situation in which each of `Endings.episodes` ends."""
    shares: Floats
    """Each situation's share of the steps."""
    formulas: Sequence[str] = ()
    """Each situation's condition, if the labeller is a set of rules."""


@dataclass(frozen=True)
class SampledPlay:
    """The members' own play in the first repeat."""

    endings: Endings
    values: Columns
    """The variables' values in the rows of `endings.play`."""
    pool_endings: list[str]
    member_endings: list[str]
    labelled: dict[str, LabelledPlay]
    rewards: pd.DataFrame
    """The mean reward and the steps of each labeller, situation, agent and episode."""
    advantages: pd.DataFrame
    """The rows of the view of that name."""

    @property
    def tie(self) -> str | None:
        """Say why mean reward cannot tell the agents apart, if every step pays the same."""
        reward, last = self.endings.step_reward, self.endings.episodes["last_reward"]
        is_same_at_the_end = bool((last == reward).all())
        if reward is None or (reward == 0 and not is_same_at_the_end):  # a reward only at the end does differ
            return None
        differ = " They differ only in how long their episodes last." * bool(reward)
        return (
            f"Every step{'' if is_same_at_the_end else ' but the last of an episode'} pays {reward:zg}, whoever acts, "
            f"so the agents' mean rewards tie in every situation, and say nothing of who should act.{differ}"
        )


class SituationRow(NamedTuple):
    name: str
    description: str = ""
    formula: str = ""
    share: float = np.nan
    best: str = ""
    """The agent that clearly leads, if any."""
    lead: str = ""
    """By how much it leads, or why nobody does."""
    failures: int = 0


def situation_table(
    labeller: str, situations: pd.DataFrame, sampled: SampledPlay | None
) -> tuple[list[SituationRow], str]:
    """Describe a labeller's rows of the view `situations`, and say what "best" means, if the agents can be compared."""
    rows = list(map(SituationRow, situations["name"], situations["description"].fillna("")))
    if sampled is None or labeller not in sampled.labelled:
        return rows, ""
    labelled, failed = sampled.labelled[labeller], sampled.endings.episodes["failed"].to_numpy()
    estimates, measure = _estimates(labeller, sampled)
    for place, row in enumerate(rows):
        formula = labelled.formulas[place] if labelled.formulas and labeller != "tree" else ""  # it is the description
        ranges = _ranges(sampled.values, labelled.play, place) if labeller == "cluster" else ""
        best, lead = clear_leader(estimates[estimates["situation"] == place], len(rows)) if measure else ("", "")
        rows[place] = row._replace(
            description=ranges or row.description,
            formula="" if formula in row.description else formula,
            share=float(labelled.shares[place]),
            best=best,
            lead=lead,
            failures=int((labelled.last[failed] == place).sum()),
        )
    return rows, measure


def clear_leader(estimates: pd.DataFrame, situations: int) -> tuple[str, str]:
    """Return the agent whose interval lies above every other's, if there is one, and its lead in words.

    `estimates` has the columns agent, mean, error and count, and `chosen` where the candidate was picked on other data.
    Two errors are added, which holds however the estimates are correlated.
    """
    known = estimates[(estimates["count"] >= _FEWEST_VALUES) & estimates["error"].notna()]
    if len(known) < 2:
        return "", "Too few visits to compare"
    known = known.sort_values([*{"chosen"} & set(known), "mean"], ascending=False)
    leader, others = known.iloc[0], known.iloc[1:]
    leads, errors = leader["mean"] - others["mean"], leader["error"] + others["error"]
    claims = situations * (1 if leader.get("chosen") else len(known))
    margins = stdtrit(np.minimum(leader["count"], others["count"]) - 1, corrected_level(claims)) * errors
    if not (leads > margins + _ROUNDING * abs(leader["mean"])).all():
        return "", "No clear best"
    lead, margin, agent = min(zip(leads, margins, others["agent"], strict=True))
    decimals, unseen = max(decimals_for([leads.max()]) - 1, 0), len(estimates) - len(known)
    words = f"{number(lead, decimals, signed=True)} ± {number(margin, decimals)} over {agent}"
    words += ", the next best" * (len(others) > 1)
    return leader["agent"], words + f"; too few visits by {counted(unseen, 'other')}" * bool(unseen)


def _estimates(labeller: str, sampled: SampledPlay) -> tuple[pd.DataFrame, str]:
    """Return what the agents are compared by in each situation, and say what it is. Advantages are preferred."""
    if len(own := sampled.advantages[sampled.advantages["labeller"] == labeller]):
        names = {"advantage": "mean", "standard_error": "error", "decisions": "count", "best": "chosen"}
        compared, pool = own["agent"].nunique(), sampled.endings.episodes["agent"].nunique()
        return own.rename(columns=names), (
            f"Best is by advantage: the return that is gained each time an agent takes over for "
            f"{counted(int(own['steps'].iloc[0]), 'step')} there, on held-out episodes of random switching"
            f"{f' among the {compared} best agents' if compared < pool else ''}."
        )
    own = sampled.rewards[sampled.rewards["labeller"] == labeller]
    if sampled.tie or own.empty:
        return own.assign(count=0), ""
    # A mean over steps is a ratio of sums over episodes, which are the independent units.
    cells = own.assign(total=own["mean"] * own["steps"]).groupby(["situation", "agent"])
    sums = cells[["total", "steps"]].transform("sum")
    squares = np.square((own["mean"] - sums["total"] / sums["steps"]) * own["steps"] / sums["steps"])
    count, variance = cells.size(), squares.groupby([own["situation"], own["agent"]]).sum()
    columns = {"mean": cells["total"].sum() / cells["steps"].sum(), "error": np.sqrt(variance * count / (count - 1))}
    return pd.DataFrame(columns | {"count": count}).reset_index(), (
        "Best is by mean reward a step when each agent plays alone, which ignores what comes afterwards."
    )


def _ranges(values: Columns, labels: Floats, situation: int) -> str:
    inside, outside = labels == situation, (labels != situation) & ~np.isnan(labels)
    sides = ({name: column[rows] for name, column in values.items()} for rows in (inside, outside))
    region = find_region(next(sides), next(sides), _CLUSTER_BOUNDS)
    return f"Mostly where {in_words(region)}." if region else ""
