"""Toy tasks on which each objective has another known winner."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces

import llmens

STYLES = {  # the reward of a step, its cost, its smoothness, and whether the episode succeeds
    "greedy": (10, 2.0, 0, False),
    "warm": (4, 1.5, 0, True),
    "thrifty": (1, 0.0, 0, False),
    "smooth": (2, 1.5, 3, False),
    "steady": (6, 0.5, 0, False),
}
FALL, STEPS = 100, 4
QUICK = {"labellers": [], "evaluate": {"methods": "selected", "tuned_epsilons": []}, "budget": 6_000}


class Styles(gymnasium.Env):
    """The first action picks a style. `greedy` returns 40, less 100 on a tenth of the seeds, and `steady` 24.

    `is_success` and `episode` are reported at the last step only.
    """

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(len(STYLES))

    def __init__(self, tally=os.devnull, quiet=False, password=None):
        self._tally, self._quiet = tally, quiet

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time, self._luck, self._falls = 0, self.np_random.random(), (seed or 0) % 10 == 0
        return np.float32([self._luck]), {}

    def step(self, action):
        with open(self._tally, "a") as file:  # noqa: PTH123
            file.write(".")
        self._style = list(STYLES)[action] if self._time == 0 else self._style
        reward, cost, smoothness, succeeds = STYLES[self._style]
        self._time += 1
        done, cost = self._time == STEPS, cost * float(os.environ.get("STYLES_COST", 1))
        info = {"cost": np.float32(cost), "smoothness": smoothness, "style": self._style}
        if done:
            info |= {"is_success": succeeds, "episode": {"l": STEPS}}
            reward += self._luck - 0.5 - FALL * (self._falls and self._style == "greedy")
        return np.float32([self._luck]), reward, done, False, {} if self._quiet else info


def always(action):
    return lambda observation: action


def fit_styles(names=tuple(STYLES), **settings):
    agents = {name: always(list(STYLES).index(name)) for name in names}
    return llmens.fit(agents, Styles, progress=False, runtime={"workers": 1}, **QUICK | settings)


def style_of(policy):
    return list(STYLES)[int(policy.predict(np.float32([0.5]))[0])]


class Market(gymnasium.Env):
    """Three signals are seen, and a position is held. Early on their majority is right, and later only the first."""

    observation_space, action_space = spaces.Box(-1, 1, (3,)), spaces.Discrete(2)

    def __init__(self, period="early", tally=os.devnull, fixed=False, days=10, password=None, weights=None):
        self._period, self._tally, self._fixed, self._days = period, tally, fixed, days

    def _look(self):
        self._signals = np.float32(self._rng.choice([-1, 1], 3))
        return self._signals

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time, self._rng = 0, np.random.default_rng(1) if self._fixed else self.np_random
        return self._look(), {}

    def step(self, action):
        with open(self._tally, "a") as file:  # noqa: PTH123
            file.write(self._period[0])
        first, majority = self._signals[0], np.sign(self._signals.sum())
        move = majority + 0.3 * first if self._period == "early" else first * float(os.environ.get("LATE_PAY", 1))
        self._time += 1
        return self._look(), float(move * (2 * action - 1)), False, self._time == self._days, {}


def first(observation):
    return int(observation[0] > 0)


def second(observation):
    return int(observation[1] > 0)


def third(observation):
    return int(observation[2] > 0)


def fit_market(**settings):
    quick = QUICK | {"evaluate": {"methods": "majority_vote", "tuned_epsilons": []}}
    return llmens.fit([first, second, third], Market, progress=False, runtime={"workers": 1}, **quick | settings)
