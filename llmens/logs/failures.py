"""Which of the members' sampled episodes failed, and where.

An ending is judged by the rewards, since termination is the goal in some tasks and the loss in others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llmens.logs.parquet import read_part, read_table, table_parts
from llmens.situations.formula import Variable
from llmens.situations.regions import find_region, in_words, within
from llmens.situations.variables import Floats, variable_values

PENALTY, EARLY_END, TIME_LIMIT = "penalty", "early end", "time limit"

_KEYS = ["method", "episode"]
_PLAY_STATES = 4_000
_PLAY_VALUES = 2_000_000
_USUAL_REWARDS = 200_000
_UNUSUAL = 3.0  # widths of the central 90% of the rewards
_SIGNIFICANT = 0.01
_FEWEST_FOR_A_TREND = 4
_AT_HORIZON = 3
_BOUNDS = 3
_FEWEST_GOOD_ENDINGS = 10  # fewer do not count for as much as ordinary play
_NAMED = 3


def failure_kinds(episodes: pd.DataFrame, usual_rewards: Floats) -> NDArray[np.str_]:
    """Return how each episode failed, or "" unless the logs show that it did.

    `episodes` has the columns agent, steps, score, truncated and last_reward. `usual_rewards` are those of other steps.
    """
    steps, scores, last = (episodes[name].to_numpy() for name in ("steps", "score", "last_reward"))
    terminated = ~episodes["truncated"].to_numpy()
    low, high = np.quantile(usual_rewards, [0.05, 0.95]) if len(usual_rewards) else (0.0, 0.0)
    margin = _UNUSUAL * (high - low) if len(usual_rewards) else np.inf  # an episode's only reward is never unusual
    penalty, bonus = terminated & (last < low - margin), terminated & (last > high + margin)
    plain, longest = ~(penalty | bonus), steps == steps.max()
    # Some environments report their own time limit as a termination.
    has_horizon = longest.sum() >= _AT_HORIZON and steps.max() - 1 not in steps
    timed_out = plain & (~terminated | (longest & has_horizon))
    ended, slope = plain & ~timed_out, _trend(episodes[plain])
    # A faster runner may fall sooner and score more. While steps pay, that does not make falling a success.
    is_contradicted = (low >= 0 and slope < 0) or (high <= 0 and low < 0 < slope)
    scores_most = ended.any() and timed_out.any() and scores[ended].mean() > scores[timed_out].mean()
    if is_contradicted or (slope > 0 and scores_most):
        slope = 0
    success = bonus | (ended & (slope < 0))

    def is_below_success(rows: NDArray[np.bool_]) -> bool:
        return bool(rows.any() and success.any() and scores[rows].mean() < scores[success].mean())

    early_end = ended & (slope > 0 or (slope == 0 and is_below_success(ended)))
    # Where lasting pays, reaching the limit is the best that can happen, whatever some last step paid.
    too_slow = timed_out & (slope <= 0 and is_below_success(timed_out))
    return np.select([penalty, early_end, too_slow], [PENALTY, EARLY_END, TIME_LIMIT], "")


def _trend(episodes: pd.DataFrame) -> int:
    """Return 1 if longer episodes clearly score more, -1 if they clearly score less, and otherwise 0.

    Each agent's episodes are compared with its own first, since agents also differ in their reward a step.
    """
    from scipy.stats import spearmanr

    pooled = episodes[["steps", "score"]]
    for table in (pooled - pooled.groupby(episodes["agent"]).transform("mean"), pooled):
        if len(table) >= _FEWEST_FOR_A_TREND and not any(np.allclose(table[one], table[one].mean()) for one in table):
            correlation, p_value = spearmanr(table["steps"], table["score"])
            if p_value < _SIGNIFICANT:
                return int(np.sign(correlation))
    return 0


@dataclass(frozen=True)
class Endings:
    """The episodes that the members of the first repeat played alone."""

    episodes: pd.DataFrame
    """It has the columns of `episodes`, and agent, last_reward, failure (as `failure_kinds`) and last_state."""
    play: pd.DataFrame
    """Snapshots drawn uniformly from all of them: method, episode, step and state."""
    step_reward: float | None
    """The reward of every step but an episode's last, if all have the same."""

    @classmethod
    def read(cls, sample: Path) -> Self:
        episodes = read_table(sample, "episodes").to_pandas().query("repeat == 0").sort_values(_KEYS)
        total, last_steps, usual, extremes = int(episodes["steps"].sum()), [], [], set[float]()
        for part in _first_repeat(sample, "steps"):
            steps = read_part(part, [*_KEYS, "agent", "reward"]).to_pandas()
            is_last = ~steps.duplicated(_KEYS, keep="last")
            last_steps.append(steps[is_last].rename(columns={"reward": "last_reward"}))
            if len(rewards := steps.loc[~is_last, "reward"].to_numpy()):
                usual.append(rewards[:: 1 + total // _USUAL_REWARDS])
                extremes |= {float(rewards.min()), float(rewards.max())}
        last_states, play = [], []
        logged = sum(len(read_part(part, ["step"])) for part in _first_repeat(sample, "moments"))
        for part in _first_repeat(sample, "moments"):
            moments = read_part(part, [*_KEYS, "step", "state"]).to_pandas()
            last_states.append(moments.drop_duplicates(_KEYS, keep="last").drop(columns="step"))
            wanted = min(_PLAY_STATES, _PLAY_VALUES // max(len(moments["state"].iloc[0]), 1))
            play.append(moments.sample(frac=min(1.0, wanted / logged), random_state=0))
        last_state = pd.concat(last_states).rename(columns={"state": "last_state"})
        episodes = episodes.merge(pd.concat(last_steps), on=_KEYS).merge(last_state, on=_KEYS)
        episodes["failure"] = failure_kinds(episodes, np.concatenate([[], *usual]))
        return cls(episodes, pd.concat(play, ignore_index=True), extremes.pop() if len(extremes) == 1 else None)

    def of_pool(self, variables: Sequence[Variable]) -> list[str]:
        """Return a sentence for each way in which the members fail, or one that says why none is known."""
        if sentences := self._sentences(self.episodes, variables):
            return sentences
        count = len(self.episodes)
        if self.episodes["steps"].nunique() == 1:
            steps = self.episodes["steps"].iloc[0]
            return [f"All {count} episodes last {steps:,} step{'s' * bool(steps > 1)}, so no ending is a failure."]
        return [f"None of the {count} episodes ends in a way that the rewards show to be a failure."]

    def of_members(self, variables: Sequence[Variable]) -> list[str]:
        """Return the sentences of each member. There are none if nobody fails."""
        if not (self.episodes["failure"] != "").any():
            return []
        return [
            sentence
            for agent, own in self.episodes.groupby("agent")
            for sentence in self._sentences(own, variables) or [f"{agent} fails in none of its {len(own)} episodes."]
        ]

    def who_fails(self, failed: pd.DataFrame) -> str:
        """Return the subject and verb for these rows of `episodes`, as in "All 4 agents fail"."""
        agents, pool = sorted(set(failed["agent"])), self.episodes["agent"].nunique()
        if len(agents) == 1:
            return f"{agents[0]} fails"
        if len(agents) == pool:
            return "Both agents fail" if pool == 2 else f"All {pool} agents fail"
        if len(agents) > _NAMED:
            return f"{len(agents)} of the {pool} agents fail"
        return f"{', '.join(agents[:-1])} and {agents[-1]} fail"

    def _sentences(self, episodes: pd.DataFrame, variables: Sequence[Variable]) -> list[str]:
        sentences = []
        for kind, failed in episodes[episodes["failure"] != ""].groupby("failure"):
            count = f"{len(failed)} of {len(episodes)} episodes {_how(str(kind), failed)}"
            if place := self._place(failed, variables):
                clause, there, share = place
                sentences.append(
                    f"{self.who_fails(failed[there])} when {clause}: {count}, "
                    f"{'all' if there.all() else there.sum()} of them in such a state. "
                    f"Such states are {f'{share:.0%}' if share >= 0.01 else 'under 1%'} of play."
                )
            else:
                sentences.append(f"{self.who_fails(failed)}: {count}.")
        return sentences

    def _place(
        self, failed: pd.DataFrame, variables: Sequence[Variable]
    ) -> tuple[str, NDArray[np.bool_], float] | None:
        """Find what tells these last states from ordinary play and from good endings.

        Return it in words, which of the episodes it covers, and its share of play.
        """
        if not variables:
            return None
        good = self.episodes.loc[self.episodes["failure"] == "", "last_state"].tolist()
        play = self.play["state"].tolist()
        ours = variable_values(variables, failed["last_state"].tolist())
        others = variable_values(variables, play + good)
        repeats = [1] * len(play) + [len(play) // max(len(good), _FEWEST_GOOD_ENDINGS)] * len(good)
        region = find_region(ours, {name: np.repeat(values, repeats) for name, values in others.items()}, _BOUNDS)
        if not region:
            return None
        return in_words(region), within(region, ours), float(within(region, others)[: len(play)].mean())


def failure_sentences(sample: Path, variables: Sequence[Variable]) -> list[str]:
    """Say how the pool fails, and then how each member does."""
    endings = Endings.read(sample)
    return list(dict.fromkeys([*endings.of_pool(variables), *endings.of_members(variables)]))


def _first_repeat(sample: Path, table: str) -> list[Path]:
    return [part for part in table_parts(sample, table) if part.name.startswith("r0-")]


def _how(kind: str, failed: pd.DataFrame) -> str:
    ending = "s" * (len(failed) == 1)
    if kind == PENALTY:
        return f"end{ending} with a penalty (a reward of {failed['last_reward'].median():z.3g})"
    if kind == TIME_LIMIT:
        return f"run{ending} out of time before the goal"
    return f"end{ending} early (after a median of {failed['steps'].median():,.0f} steps)"
