"""What a gate does, situation by situation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llmens.core.settings import Settings
from llmens.policies.combiners import Array


class Trust(Settings):
    """In one situation. Both lists go by member, the best one first."""

    situation: str
    steps: int
    shares: list[float]
    """Of the steps, those in which the member acts."""
    advantages: list[float]
    """In those steps, how much more the gate expects of its action than of the best member's."""


class GateAccount(Settings):
    members: list[str]
    labeller: str | None
    reward_unit: float
    """The points of a typical reward, in which advantages are counted."""
    situations: list[Trust]


def trust_by_situation(proposal_values: Array, situations: NDArray[np.int64], names: Sequence[str]) -> list[Trust]:
    """`worth` is [steps, members], and `situations` has an index into `names` for each step."""
    acting, advantage = proposal_values.argmax(axis=1), proposal_values.max(axis=1) - proposal_values[:, 0]
    table = []
    for situation in np.unique(situations):
        here = situations == situation
        counts = np.bincount(acting[here], minlength=proposal_values.shape[1])
        totals = np.bincount(acting[here], advantage[here], minlength=proposal_values.shape[1])
        table.append(
            Trust(
                situation=names[situation],
                steps=int(counts.sum()),
                shares=(counts / counts.sum()).tolist(),
                advantages=(totals / np.maximum(counts, 1)).tolist(),
            )
        )
    return table
