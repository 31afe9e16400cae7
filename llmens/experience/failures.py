"""Where the members' sampled episodes end, and which of them failed.

Only `info["is_success"]` tells a failure. Termination is the goal in some tasks and the loss in others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from llmens.experience.parquet import read_part, read_table, table_parts
from llmens.rules.formula import Variable
from llmens.situations.regions import find_region, in_words, within
from llmens.situations.variables import variable_values

_KEYS = ["method", "episode"]
_PLAY_STATES = 4_000
_PLAY_VALUES = 2_000_000
_BOUNDS = 3
_FEWEST_SUCCESSES = 10  # fewer do not count for as much as ordinary play


@dataclass(frozen=True)
class Endings:
    """The episodes that the members of the first repeat played alone."""

    episodes: pd.DataFrame
    """It has the columns of `episodes`, and agent, last_reward, last_state, succeeded and failed."""
    play: pd.DataFrame
    """Snapshots drawn uniformly from all of them: method, episode, step and state."""
    step_reward: float | None
    """The reward of every step but an episode's last, if all have the same."""

    @classmethod
    def read(cls, sample: Path) -> Self:
        episodes = read_table(sample, "episodes").to_pandas().query("repeat == 0").sort_values(_KEYS)
        last_steps, extremes = [], set[float]()
        for part in table_parts(sample, "steps", repeat=0):
            steps = read_part(part, [*_KEYS, "agent", "reward"]).to_pandas()
            is_last = ~steps.duplicated(_KEYS, keep="last")
            last_steps.append(steps[is_last].rename(columns={"reward": "last_reward"}))
            if len(rewards := steps.loc[~is_last, "reward"]):
                extremes |= {float(rewards.min()), float(rewards.max())}
        last_states, play, parts = [], [], table_parts(sample, "moments", repeat=0)
        logged = sum(len(read_part(part, ["step"])) for part in parts)
        for part in parts:
            moments = read_part(part, [*_KEYS, "step", "state"]).to_pandas()
            last_states.append(moments.drop_duplicates(_KEYS, keep="last").drop(columns="step"))
            wanted = min(_PLAY_STATES, _PLAY_VALUES // max(len(moments["state"].iloc[0]), 1))
            play.append(moments.sample(frac=min(1.0, wanted / logged), random_state=0))
        last_state = pd.concat(last_states).rename(columns={"state": "last_state"})
        episodes = episodes.merge(pd.concat(last_steps), on=_KEYS).merge(last_state, on=_KEYS)
        episodes["succeeded"] = episodes["success"].eq(True)
        # An episode that llmens cut might still have succeeded.
        episodes["failed"] = episodes["success"].eq(False) & episodes["cut"].ne(True)
        return cls(episodes, pd.concat(play, ignore_index=True), extremes.pop() if len(extremes) == 1 else None)

    @property
    def tell_success(self) -> bool:
        return bool((self.episodes["succeeded"] | self.episodes["failed"]).any())

    def of_pool(self, variables: Sequence[Variable]) -> list[str]:
        return self._sentences(self.episodes, "the", variables)

    def of_members(self, variables: Sequence[Variable]) -> list[str]:
        members = self.episodes.groupby("agent")
        sentences = [one for agent, own in members for one in self._sentences(own, f"{agent}'s", variables)]
        return sentences if len(members) > 1 else []

    def _sentences(self, episodes: pd.DataFrame, whose: str, variables: Sequence[Variable]) -> list[str]:
        """Count the episodes that end in each way, and say where the failures or else the terminations happen."""

        def count(rows: pd.DataFrame, words: str, place: str = "") -> list[str]:
            return [f"{len(rows)} of {whose} {len(episodes)} episodes {words}.{place}"] if len(rows) else []

        if self.tell_success:
            failed, succeeded = episodes["failed"], episodes["succeeded"]
            return [
                *count(episodes[failed], "failed", self._place(episodes[failed], variables)),
                *count(episodes[succeeded], "succeeded"),
                *count(episodes[~failed & ~succeeded], "ended without telling success from failure"),
            ]
        sentences, terminated = [], episodes[~episodes["truncated"]]
        for _, own in terminated.groupby(np.sign(terminated["last_reward"])):
            steps, reward = own["steps"].median(), own["last_reward"].median()
            words = f"terminated, at a median of step {steps:,.0f} and with a median last reward of {reward:z.3g}"
            sentences += count(own, words, self._place(own, variables))
        return sentences + count(episodes[episodes["truncated"]], "ran until a limit on steps")

    def _place(self, ended: pd.DataFrame, variables: Sequence[Variable]) -> str:
        """Say what tells these episodes' last states from ordinary play and from successes, if anything does."""
        if not variables or ended.empty:
            return ""
        good = self.episodes.loc[self.episodes["succeeded"], "last_state"].tolist()
        play = self.play["state"].tolist()
        ours = variable_values(variables, ended["last_state"].tolist())
        others = variable_values(variables, play + good)
        repeats = [1] * len(play) + [len(play) // max(len(good), _FEWEST_SUCCESSES)] * len(good)
        region = find_region(ours, {name: np.repeat(values, repeats) for name, values in others.items()}, _BOUNDS)
        if not region:
            return ""
        there, share = within(region, ours), within(region, others)[: len(play)].mean()
        return (
            f" {'All' if there.all() else there.sum()} of these ended when {in_words(region)}. "
            f"Such states are {f'{share:.0%}' if share >= 0.01 else 'under 1%'} of play."
        )
