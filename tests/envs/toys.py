"""Environments that break Gymnasium's conventions, each in one way, beside one that keeps them."""

import os
import random

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from llmens.agents.functions import FunctionAgent
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.rollout import rollout
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy

MODULE_RNG = np.random.default_rng(0)


def registered(entry_point, **kwargs):
    name = f"Toy{len(gymnasium.registry)}-v0"
    gymnasium.register(name, entry_point, kwargs=kwargs)
    return EnvConfig(id=name)


def scores(spec, seeds, function=lambda observation: 1, num_envs=None):
    envs = EnvPool(spec, num_envs)
    pool = Pool({"it": FunctionAgent(function, envs.info.action_space)}, envs.info)
    policy = Policy(pool, [Actor(kind="member", name="it")], 0.0)
    episodes = rollout(policy, envs, (Episode(index, seed) for index, seed in enumerate(seeds)), 10_000)
    return [episode.score for episode in sorted(episodes, key=lambda episode: episode.index)]


class Bets(gymnasium.Env):
    """Each step pays a random number. The observation is the step, so only the rewards show the randomness."""

    length = 10

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(0, 1000, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def begin(self, seed):
        pass

    def draw(self):
        return self.np_random.random()

    def step(self, action):
        self.time += 1
        return np.full(1, self.time, np.float32), self.draw() * action, self.time >= self.length, False, {}


class GlobalBets(Bets):
    def __init__(self, library, seeds):
        super().__init__()
        self.library, self.seeds = library, seeds

    def begin(self, seed):
        if self.seeds and seed is not None:
            {"numpy": np.random.seed, "random": random.seed, "torch": torch.manual_seed}[self.library](seed)

    def draw(self):
        return float(
            {"numpy": np.random.normal, "random": random.random, "torch": lambda: torch.rand(())}[self.library]()
        )


class ConstructorSeed(Bets):
    def __init__(self, make_generator):
        super().__init__()
        self.parts = {"market": make_generator(7)}

    def draw(self):
        return self.parts["market"].random()


class LateConstructorSeed(ConstructorSeed):
    """Its only random reward comes later than the check plays."""

    length = 50

    def draw(self):
        return super().draw() if self.time == self.length else 0.0


class ModuleGenerator(Bets):
    def draw(self):
        return MODULE_RNG.random()


class SamplesItsSpace(Bets):
    def draw(self):
        return float(self.observation_space.sample()[0])


class SharedSimulator(Bets):
    clock = [0]
    time = property(lambda self: self.clock[0], lambda self, time: self.clock.__setitem__(0, time))


class OneInstance(Bets):
    alive = 0

    def __init__(self):
        if OneInstance.alive:
            raise OSError("the port is taken")
        super().__init__()
        OneInstance.alive += 1

    def close(self):
        OneInstance.alive -= 1


class Entropy(Bets):
    def draw(self):
        return int.from_bytes(os.urandom(4)) / 2**32


class Cursor(Bets):
    """Reads on through its data from episode to episode."""

    row = 0

    def draw(self):
        self.row += 1
        return np.sin(self.row)


class RandomLayout(Bets):
    def __init__(self):
        super().__init__()
        self.pay = np.random.random()

    def draw(self):
        return self.pay
