"""Toy tasks that count their own steps in a file, so that the steps of every process show."""

import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import llmens

KINDS = ("fixed", "growing", "continuous", "masked_dict", "image", "unseedable")


class Steer(gymnasium.Env):
    """Each step pays for steering towards the sign of the sum of two numbers. In `growing`, two mistakes end it."""

    def __init__(self, tally, kind="fixed", length=10):
        self._file, self._kind, self._length = os.open(tally, os.O_WRONLY | os.O_APPEND | os.O_CREAT), kind, length
        self.action_space = spaces.Box(-1, 1, (1,)) if kind == "continuous" else spaces.Discrete(3)
        self.observation_space = spaces.Box(-1, 1, (2,))
        if kind == "masked_dict":
            self.observation_space = spaces.Dict({"at": self.observation_space, "step": spaces.Discrete(length + 1)})
        elif kind == "image":
            self.observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def __del__(self):
        os.close(self._file)

    def _look(self):
        rng = np.random.default_rng() if self._kind == "unseedable" else self.np_random
        self._seen = np.float32(rng.uniform(-1, 1, 2))
        if self._kind == "masked_dict":
            return {"at": self._seen, "step": self._time}, {"action_mask": np.int8([1, 1, self._time % 2])}
        if self._kind == "image":
            return np.resize(np.uint8(127 * self._seen + 128), (8, 8, 3)), {}
        return self._seen, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time = self._mistakes = 0
        return self._look()

    def step(self, action):
        os.write(self._file, b".")
        push = float(action[0]) if self._kind == "continuous" else (-1, 1, 0)[action]
        reward = float(self._seen.sum()) * push * float(os.environ.get("STEER_PAY", 1))
        self._time, self._mistakes = self._time + 1, self._mistakes + (reward < 0)
        observation, info = self._look()
        if self._kind == "growing":
            return observation, 1.0, self._mistakes == 2, self._time == 20 * self._length, info
        return observation, reward, False, self._time == self._length, info


def member(kind, place, threshold):
    def act(observation):
        numbers = observation["at"] if kind == "masked_dict" else observation
        numbers = numbers.ravel() / 127 - 1 if kind == "image" else numbers
        is_right = numbers[place] > threshold + float(os.environ.get(f"STEER_SHIFT_{place}", 0))
        return np.float32([2 * is_right - 1]) if kind == "continuous" else int(is_right)

    return act


def fit(tally: Path, kind="fixed", members=3, workers=1, length=10, **settings):
    """Return the result, and the steps that the environment saw in this call."""
    agents = {f"m{number}": member(kind, number % 2, 0.2 * (number // 2)) for number in range(members)}
    tally.write_bytes(b"")
    kwargs = {"tally": str(tally), "kind": kind, "length": length}
    result = llmens.fit(agents, Steer, env_kwargs=kwargs, progress=False, runtime={"workers": workers}, **settings)
    return result, tally.stat().st_size
