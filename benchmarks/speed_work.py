"""What `speed.py` times. Each function sets up, waits for its fellow processes, and returns steps and seconds."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ale_py
import numpy as np
import torch

from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.recorder import LogKey, Recorder
from llmens.experience.rollout import rollout
from llmens.methods.tables import TableSpec
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, PolicySpec, Resources
from llmens.situations.label_sheet import shipped_labels
from llmens.situations.labellers.student import fit_student
from llmens.training.dqn import DqnSettings
from llmens.training.loop import train

PACMAN = EnvConfig(id="ALE/MsPacman-v5")
EPSILON = 0.1
MAX_STEPS = 27_000
VOTER_STEPS = 20_000
TRAINING = {"batch_size": 32, "learning_rate": 2.5e-4, "learning_starts": 200}
Timed = tuple[int, float]
Wait = Callable[[], object]


def _timed(wait: Wait, work: Callable[[], int]) -> Timed:
    wait()
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _trained(env: EnvConfig, seed: int, **settings: Any) -> NetworkAgent:
    with tempfile.TemporaryDirectory() as folder:
        return NetworkAgent(train(env, DqnSettings(**settings), seed, Path(folder)).checkpoint)


def our_training(wait: Wait, agents: int, steps: int) -> Timed:
    def work() -> int:
        for seed in range(agents):
            _trained(PACMAN, seed, network="nature", steps=steps, games=4, update_every=4, **TRAINING)
        return agents * steps

    return _timed(wait, work)


def _our_play(
    wait: Wait, env: EnvConfig, spec: PolicySpec, agents: dict[str, Any], episodes: int, logged: bool
) -> Timed:
    import pandas  # noqa: F401  # Arrow loads it on first use, and imports are not timed

    torch.set_num_threads(1)
    envs = EnvPool(env)
    policy = spec.build(Resources(Pool(agents, envs.info), lambda _: fit_student(shipped_labels(envs.info.name))))
    list(rollout(policy, envs, (Episode(0, seed) for seed in range(envs.num_envs)), 2))  # makes the instances

    def work() -> int:
        steps = 0
        with tempfile.TemporaryDirectory() as folder:
            names = [actor.name for actor in spec.actors]
            recorder = Recorder(Path(folder), LogKey("bench", 0, "test", "bench"), envs.info, names, "student")
            new = (Episode(seed, seed) for seed in range(episodes))
            for episode in rollout(policy, envs, new, MAX_STEPS, recorder.before_step if logged else None):
                steps += episode.step
                if logged:
                    recorder.add(episode)
            recorder.flush()
        return steps

    return _timed(wait, work)


def our_play(wait: Wait, episodes: int) -> Timed:
    spec = FixedSpec(actors=[Actor(kind="member", name="one")], epsilon=EPSILON)
    return _our_play(wait, PACMAN, spec, {"one": _trained(PACMAN, 0, network="nature", steps=4)}, episodes, False)


def our_switching(wait: Wait, episodes: int) -> Timed:
    agents = {str(seed): _trained(PACMAN, seed, steps=4, games=1) for seed in range(3)}
    actors = [Actor(kind="member", name=name) for name in agents]
    spec = TableSpec(actors=actors, epsilon=EPSILON, labeller="student", table=[0, 1, 2], interval=30)
    return _our_play(wait, PACMAN, spec, agents, episodes, True)


def our_vote(wait: Wait, members: int, episodes: int) -> Timed:
    """Every member is a copy of one agent, so that a vote plays the very episodes that the agent plays alone."""
    env = EnvConfig(id="CartPole-v1")
    one = _trained(env, 0, steps=VOTER_STEPS)
    agents = {str(member): NetworkAgent(one.checkpoint) for member in range(members)}
    actor = Actor(kind="committee", name="majority_vote") if members > 1 else Actor(kind="member", name="0")
    return _our_play(wait, env, FixedSpec(actors=[actor]), agents, episodes, True)


def bare_emulator(wait: Wait, steps: int) -> Timed:
    """Play random actions for four frames each, and read no screen."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.loadROM(ale_py.roms.get_rom_path("ms_pacman"))
    buttons = ale.getMinimalActionSet()

    def work() -> int:
        for action in np.random.default_rng(0).integers(len(buttons), size=steps).tolist():
            for _ in range(4):
                ale.act(buttons[action])
            if ale.game_over():
                ale.reset_game()
        return steps

    return _timed(wait, work)


def peer(num_envs: int, threads: int, **settings: Any) -> Any:
    """With one thread its environments run in the process; with more, each in a process of its own."""
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    torch.set_num_threads(threads)
    env = make_atari_env(
        f"ale_py:{PACMAN.id}",
        num_envs,
        wrapper_kwargs={"frame_skip": 1, "noop_max": 0},  # the environment already skips four frames
        vec_env_cls=DummyVecEnv if threads == 1 else SubprocVecEnv,
        vec_env_kwargs=None if threads == 1 else {"start_method": "fork"},
    )
    return DQN("CnnPolicy", VecFrameStack(env, 4), buffer_size=50_000, device="cpu", **settings)


def peer_training(wait: Wait, agents: int, steps: int, threads: int) -> Timed:
    """It has four environments and an update after each step of them all: one every 4 steps, as ours."""
    import stable_baselines3  # noqa: F401  # imports are not timed

    def work() -> int:
        for _ in range(agents):
            model = peer(4, threads, train_freq=1, target_update_interval=1000, **TRAINING)
            model.learn(steps).env.close()
        return agents * steps

    return _timed(wait, work)


def peer_play(wait: Wait, steps: int, threads: int) -> Timed:
    model, rng = peer(16, threads), np.random.default_rng(0)
    first = model.env.reset()

    def work() -> int:
        observations = first
        for _ in range(steps // 16):
            actions = model.predict(observations, deterministic=True)[0]
            observations, *_ = model.env.step(np.where(rng.random(16) < EPSILON, rng.integers(9, size=16), actions))
        return steps // 16 * 16

    return _timed(wait, work)
