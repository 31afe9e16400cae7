"""Parts of a pool that are ensembled on their own: every pair, or a given number of members.

A subset makes its own choices, `best_single` and `selected` included. Controls play only for the whole pool.
"""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from llmens.core.settings import Count

MAX_SUBSETS = 200
JOINER = "+"


def _checked(given: Any) -> Any:
    """Check the setting by hand, since pydantic would report an error for each side of the union."""
    sizes = isinstance(given, list) and all(type(size) is int and size > 0 for size in given)
    if not (sizes or given == "pairs"):
        raise ValueError(f"should be `pairs` or a list of sizes such as [1, 3, 10], not {repr(given)[:80]}.")
    return sorted(set(given)) if sizes else given


Subsets = Annotated[Literal["pairs"] | list[Count], BeforeValidator(_checked)]


class Subset(NamedTuple):
    name: str
    """It is empty for the whole pool."""
    members: list[str]


def subsets_of(members: Sequence[str], wanted: Subsets, rng: np.random.Generator) -> list[Subset]:
    """List the subsets. Sizes take the first members of one shuffle, so a larger subset holds every smaller one."""
    if wanted == "pairs":
        return [Subset(JOINER.join(pair), list(pair)) for pair in itertools.combinations(members, 2)]
    shuffled = rng.permutation(len(members))
    return [Subset(str(size), [members[index] for index in sorted(shuffled[:size])]) for size in wanted]


def subset_count(pool_size: int, wanted: Subsets) -> int:
    return pool_size * (pool_size - 1) // 2 if wanted == "pairs" else len(wanted)


def subsets_problem(pool_size: int, wanted: Subsets) -> str | None:
    count = subset_count(pool_size, wanted)
    largest = 2 if wanted == "pairs" else max(wanted, default=0)
    if largest > pool_size:
        return f"a subset of {largest} is larger than the pool, which has {pool_size}. Add members."
    if count > MAX_SUBSETS:
        return f"{count:,} subsets are more than the limit of {MAX_SUBSETS}. Split the pool over several studies."
    return None
