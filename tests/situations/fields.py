"""A field whose right answers are known: `left` is right where x + slope * y < 0.3, and `right` elsewhere.

A place is drawn every 4 steps. The right action pays 1 and the other 0, plus noise and a bonus that no action changes.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

EDGE, STEPS = 0.3, 40


class Field(gymnasium.Env):
    def __init__(self, slope=0.0, continuous=False, keyed=False):
        self.slope, self.keyed = slope, keyed
        self.action_space = Box(0, 1, (1,)) if continuous else Discrete(2)
        keys = Dict({"place": Box(-1, 1, (2,)), "wind speed": Box(-1, 1, (1,))})
        self.observation_space = keys if keyed else Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        if self.time % 4 == 0:
            self.state = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return {"place": self.state[:2], "wind speed": self.state[2:]} if self.keyed else self.state

    def step(self, action):
        x, y, wind = self.state
        reward = 1 - abs(np.sum(action) - float(x + self.slope * y >= EDGE)) + 3 * wind + self.np_random.normal(0, 0.2)
        self.time += 1
        return self.observe(), float(reward), self.time == STEPS, False, {}


class Awkward(Field):
    """Its state and rewards are replaced by values that a regression could choke on."""

    def __init__(self, values, scale=1.0, steps=STEPS):
        super().__init__()
        self.values, self.scale, self.steps = np.array(values, np.float32), scale, steps
        self.observation_space = Box(-np.inf, np.inf, (3,))

    def observe(self):
        super().observe()
        return self.np_random.choice(self.values, 3)

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, self.scale * reward, self.time == self.steps, False, {}


def left(observation):
    return 0


def right(observation):
    return 1


def low(observation):
    return np.zeros(1)


def high(observation):
    return np.ones(1)


gymnasium.register("Field-v0", Field)
