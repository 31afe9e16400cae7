"""Environments whose right answers are known, and ways to train on them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from llmens.agents.networks import NetworkAgent
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env
from llmens.training.loop import train
from llmens.training.settings import LEARNERS
from llmens.training.vec_env import VecEnv

CARTPOLE = EnvConfig(id="CartPole-v1")
PACMAN = EnvConfig(id="ALE/MsPacman-v5")


class Slide(gymnasium.Env):
    """State 0 leads to state 1, which leads to itself. Either action pays 0 in the first and `pay` in the second.

    With gamma 0.5 and a pay of 1 their values are 1 and 2.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = float(pay)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        reward, self.state = self.pay if self.state else 0.0, 1
        return self.state, reward, False, False, {}


class Lamp(gymnasium.Env):
    """One step: action 1 pays if the picture is bright, and action 0 if it is dark."""

    action_space = spaces.Discrete(2)

    def __init__(self, side=24):
        self.observation_space = spaces.Box(0, 255, (side, side + 1, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = int(self.np_random.integers(2))
        self.picture = (self.np_random.integers(50, size=self.observation_space.shape) + 200 * self.lit).astype("u1")
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.lit), True, False, {}


gymnasium.register("TrainingSlide-v0", Slide, max_episode_steps=3)
gymnasium.register("TrainingEndlessSlide-v0", Slide)
gymnasium.register("TrainingLamp-v0", Lamp)
SLIDE = EnvConfig(id="TrainingSlide-v0")
LAMP = EnvConfig(id="TrainingLamp-v0")


def trained(config, folder, learner, seed=0, **settings):
    return train(config, LEARNERS[learner](**settings), seed, folder)


def started_vec_env(config, games=1, **settings):
    envs = [create_env(config) for _ in range(games)]
    vec_env = VecEnv(envs, LEARNERS["dqn"](**settings).suited_to(envs[0].info), np.random.default_rng(0))
    vec_env.start()
    return vec_env


def greedy_mean(checkpoint, config, episodes):
    agent, env, total = NetworkAgent(checkpoint), create_env(config), 0.0
    for episode in range(episodes):
        env.reset(10**9 + episode)
        observed, done = None, False
        while not done:
            observed = agent.spec.preprocessor.advance(observed, env)
            reward, terminated, truncated = env.step(int(agent.preferences([observed]).argmax()))
            total, done = total + reward, terminated or truncated
    return total / episodes
