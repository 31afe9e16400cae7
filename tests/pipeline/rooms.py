"""A user's own environment and agents, whose right answers are known.

Every 10 steps a room is drawn, red or blue. Action 0 pays 1 in the red room, and action 1 in the blue. Each specialist
averages 30 of the 60 steps, and switching by room scores all 60.
"""

import gymnasium
import numpy as np

RULES = "red: state[0] < 0.5\nblue: otherwise\n"


class Rooms(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.pressed = 0
        return self.enter(), {}

    def enter(self):
        if self.time % 10 == 0:
            self.room, self.speck = self.np_random.integers(2), self.np_random.integers(256, size=3)
        return np.array([self.room], np.float32)

    def step(self, action):
        reward = float(action == self.room)
        self.time, self.pressed = self.time + 1, action
        return self.enter(), reward, self.time == 60, False, {}

    def render(self):
        frame = np.zeros((32, 32, 3), np.uint8)
        frame[..., 2 * self.room] = 200
        frame[0, 0] = self.speck  # so that frames differ, as a real game's do
        frame[0, 1] = self.pressed
        return frame


def left(observation):
    return 0


def right(observation):
    return 1


gymnasium.register("Rooms-v0", Rooms)
