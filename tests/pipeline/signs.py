"""A user's own task: 20 times, say the sign of a number. Random play scores 10, and a perfect agent 20."""

import gymnasium
import numpy as np
from gymnasium import spaces

OFFSET = 500.0


class Signs(gymnasium.Env):
    observation_space = spaces.Box(-2, 2, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, steps):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def draw(self):
        self.number = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 2, 1).astype(np.float32)
        return self.number.astype(np.float32)

    def step(self, action):
        reward, self.time = float(action % 2 == (self.number[0] > 0)), self.time + 1
        return self.draw(), reward, self.time == self.steps, False, {}


def make_env(steps):
    return Signs(steps)


class Shifted(gymnasium.ObservationWrapper):
    """Moves the numbers so far that an agent plays at random without its VecNormalize statistics."""

    def __init__(self, env, by):
        super().__init__(env)
        self.by, self.observation_space = by, spaces.Box(by - 2, by + 2, (1,), np.float32)

    def observation(self, observation):
        return observation + np.float32(self.by)


class Masked(gymnasium.Wrapper):
    """Has two pairs of actions, which are allowed in turn. The observation does not show which."""

    action_space = spaces.Discrete(4)

    def action_masks(self):
        return np.arange(4) // 2 == self.unwrapped.time % 2

    def step(self, action):
        assert self.action_masks()[action], "a forbidden action was taken"
        return super().step(action)


class Keyed(gymnasium.ObservationWrapper):
    observation_space = spaces.Dict(time=spaces.Discrete(3), number=Signs.observation_space)

    def observation(self, observation):
        return {"time": self.unwrapped.time % 3, "number": observation}
