"""Episode seeds. Training, searching, validation and the test each own a separate range, so they can never overlap."""

from typing import Literal, get_args

import numpy as np

Phase = Literal["sample", "search", "validate", "test", "screen", "reference"]
HELD_OUT = ("test", "reference")
"""The phases after all choices. Where the test plays another environment, `reference` repeats it on the study's own."""

MAX_EPISODES = 1_000_000
MAX_REPEATS = 100
_RANGE = 400_000_000  # five of these stay below 2**31, which every library takes as a seed


def episode_seed(root: int, repeat: int, phase: Phase, episode: int) -> int:
    """Return an episode's seed. Within one phase and repeat the seeds are consecutive, from an offset set by `root`."""
    if phase == "screen":  # it owns the upper end of the range of `search`, which no repeat reaches
        return episode_seed(root, MAX_REPEATS + repeat, "search", episode)
    if phase == "sample":  # the members' sampled episodes are also their first in validation
        return episode_seed(root, repeat, "validate", episode)
    if phase == "reference":
        return episode_seed(root, repeat, "test", episode)
    start = int(np.random.SeedSequence(root).generate_state(1)[0]) % (_RANGE // 2)
    return (get_args(Phase).index(phase) + 1) * _RANGE + start + repeat * MAX_EPISODES + episode


def training_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(_RANGE))
