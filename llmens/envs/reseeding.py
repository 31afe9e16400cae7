"""Seeding the Atari emulator without loading its ROM again, which takes as long as 400 steps."""

import math
import struct

import numpy as np
from ale_py import Action, ALEState
from ale_py.env import AtariEnv as AleEnv

_OUTER_LENGTH = 24  # where a serialised ALEState holds the length of the machine's part
_LENGTH = struct.Struct("<i")
_MOST_STICKY = 0.5


class Reseeder:
    """Keeps the state of a freshly loaded ROM, and writes each seed's generator into it.

    The generator is a Mersenne Twister, stored as text. Where this build of ALE stores it otherwise, or the game draws
    from it while loading, `usable` is false.
    """

    def __init__(self, env: AleEnv, sticky: float) -> None:
        """`env` has just been made."""
        self._env = env
        words = _twister_words(env.ale.getInt("random_seed") % 2**32)
        loaded = env.ale.cloneState(include_rng=True).__getstate__()
        self._before, found, self._after = (loaded[0] if isinstance(loaded, tuple) else loaded).partition(words)
        self._words = len(words)
        self.usable = bool(found) and sticky <= _MOST_STICKY
        self._releases = math.ceil(math.log(1e-20, sticky)) if 0 < sticky <= _MOST_STICKY else 1

    def reset(self, seed: int) -> tuple[int, int]:
        """Leave the emulator as `env.reset(seed=seed)` does, and return the two seeds that it reports."""
        ale = self._env.ale
        for _ in range(self._releases):  # the last button, which may stick, is no part of a saved state
            ale.act(Action.NOOP)
        seeds = self._env.seed_game(seed)
        words, before = _twister_words(seeds[1]), bytearray(self._before)
        for place in (_OUTER_LENGTH, len(before) - _LENGTH.size):
            _LENGTH.pack_into(before, place, _LENGTH.unpack_from(before, place)[0] + len(words) - self._words)
        ale.restoreState(ALEState(bytes(before) + words + self._after))
        ale.reset_game()
        return seeds


def _twister_words(seed: int) -> bytes:
    state = np.random.RandomState(int(seed)).get_state(legacy=False)
    return " ".join(map(str, state["state"]["key"].tolist())).encode()
