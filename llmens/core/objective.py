"""What policies are judged by: the figure that is maximised, and the limits that a policy must keep.

An episode's measures are its `return`, its `success` (0 or 1), and its total of each `info:KEY`. Its score is the
measure that the objective names, negated where less is better.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import AfterValidator

from llmens.core.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

SUCCESS_KEY = "is_success"
_TAIL_EPISODES = 5  # the fewest in the worst share that give an interval
_ROUNDING = 1e-6  # a total of numbers in float32 may pass a limit by this share of it

Measures = dict[str, float]


def checked_name(name: str) -> str:
    share = re.fullmatch(r"cvar:(0?\.\d+)", name)
    if not (re.fullmatch(r"return|success|-?info:\S.*", name) or (share and float(share[1]) >= 0.001)):
        raise ValueError(
            f"{name!r:.80} is no objective. Use return, success, info:KEY, -info:KEY, or cvar:SHARE with a share from "
            "0.001 to below 1, such as cvar:0.1."
        )
    return name


def is_over(total: float, limit: float) -> bool:
    return _share_above(total, limit) > _ROUNDING


def _share_above(total: float, limit: float) -> float:
    return (total - limit) / (abs(limit) or 1)


ObjectiveName = Annotated[str, AfterValidator(checked_name)]


class Objective(Settings):
    name: ObjectiveName = "return"
    limits: dict[str, float] = {}
    """The most that the mean of an episode's total of each of these keys of `info` may be."""

    @property
    def measure(self) -> str:
        return "return" if self.name.startswith("cvar:") else self.name.removeprefix("-")

    @property
    def sign(self) -> int:
        return -1 if self.name.startswith("-") else 1

    @property
    def share(self) -> float:
        """The worst share of episodes, over which the scores are averaged."""
        return float(self.name.removeprefix("cvar:")) if self.name.startswith("cvar:") else 1.0

    @property
    def keys(self) -> list[str]:
        """The keys of `info` that the environment must report."""
        own = {"return": [], "success": [SUCCESS_KEY]}.get(self.measure, [self.measure.removeprefix("info:")])
        return list(dict.fromkeys([*own, *self.limits]))

    @property
    def fewest_episodes(self) -> int:
        """The fewest episodes that tell anything of the worst share."""
        return math.ceil(_TAIL_EPISODES / self.share) if self.share < 1 else 1

    @property
    def in_words(self) -> str:
        if self.share < 1:
            return f"mean return of the worst {100 * self.share:g}% of episodes"
        total = f"{'negated ' * (self.sign < 0)}mean total of {self.measure.removeprefix('info:')}"
        return {"return": "mean return", "success": "success rate"}.get(self.name, total)

    def reward(self, reward: float, info: Mapping[str, float], succeeded: bool) -> float:
        """Return a step's part of the episode's score. An episode has `succeeded` only at its last step."""
        if (measure := self.measure) == "return":
            return reward
        return float(succeeded) if measure == "success" else self.sign * info.get(measure.removeprefix("info:"), 0.0)

    def terms(self, scores: ArrayLike) -> NDArray[np.float64]:
        """Return a value for each episode, whose mean is the objective. So policies can be paired on any objective.

        For the worst share, these are the shortfalls below a quantile (Rockafellar and Uryasev, 2000). They are taken
        from a quantile one standard error higher, since a tail of a few episodes understates its own spread.
        """
        values = np.asarray(scores, np.float64)
        if self.share == 1 or not len(values):
            return values
        tail, ordered = self.share * len(values), np.sort(values)
        worst_mean = ordered @ np.clip(tail - np.arange(len(values)), 0, 1) / tail
        quantile = ordered[min(math.ceil(tail + math.sqrt(tail)), len(values) - 1)]
        shortfalls = np.minimum(values - quantile, 0) / self.share
        return np.asarray(worst_mean + (shortfalls - shortfalls.mean()))

    def terms_of(self, episodes: Sequence[Mapping[str, float]]) -> NDArray[np.float64]:
        """Return the `terms` of episodes that are given by their measures."""
        return self.terms([self.sign * one.get(self.measure, 0.0) for one in episodes])

    def overshoot(self, episodes: Sequence[Mapping[str, float]]) -> float:
        """Return the largest share of a limit by which the mean of these episodes' measures lies above it."""
        shares = (
            _share_above(float(np.mean([one.get(f"info:{key}", 0.0) for one in episodes])), limit)
            for key, limit in (self.limits.items() if episodes else ())
        )
        return max(shares, default=0.0)

    def excess(self, episodes: Sequence[Mapping[str, float]]) -> float:
        """Return the `overshoot`, or 0 if the episodes keep every limit."""
        return share if (share := self.overshoot(episodes)) > _ROUNDING else 0.0

    def scored(self, episodes: "pd.DataFrame") -> "pd.DataFrame":
        """Add the columns `score`, `objective` and each `limit:KEY` to a table of measures. A missing total is 0."""
        needed = list(dict.fromkeys([self.measure, *(f"info:{key}" for key in self.limits)]))
        measures = episodes.reindex(columns=needed).astype(float).fillna(0)
        limits = {f"limit:{key}": limit for key, limit in self.limits.items()}
        return episodes.assign(**measures, **limits, score=self.sign * measures[self.measure], objective=self.name)

    @classmethod
    def of(cls, episodes: "pd.DataFrame") -> "Objective":
        """Read one study's objective from a table that `scored` gave. Any other table holds returns."""
        first = episodes.iloc[0].dropna()
        limits = {name.removeprefix("limit:"): float(one) for name, one in first.items() if name.startswith("limit:")}
        return cls(name=first.get("objective", "return"), limits=limits)


RETURN = Objective()
