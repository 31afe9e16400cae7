"""How `equal_budget.py` trains a pool, plays each arm, and scores what the arm ends with."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from equal_budget_tasks import Learner, Task
from filelock import FileLock
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from threadpoolctl import threadpool_limits

import llmens
from llmens.core.files import write_text

# llmens draws all its seeds below two billion, and the rivals train on small ones.
OUTSIDE_SEEDS = range(2_000_000_000, 2_000_000_050)
CHOICE_SEEDS = range(2_100_000_000, 2_100_000_030)
SNAPSHOTS, SNAPSHOT_EPISODES = 5, 10
ROLLOUT_STEPS = 2000

Act = Callable[[Any, Any], Any]
"""From an observation and the mask of allowed actions, or None, to an action."""


@dataclass
class Outcome:
    scores: list[float]
    steps: int = 0
    cpu_seconds: float = 0.0
    curve: list[tuple[int, float]] = field(default_factory=list)
    """The steps and the mean score of each snapshot before the end."""


def cpu_time() -> float:
    """Return the CPU seconds of this process and its finished children."""
    return sum(os.times()[:4])


@contextmanager
def one_thread() -> Iterator[None]:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


def play(task: Task, start: Callable[[int], Act], seeds: Sequence[int]) -> list[float]:
    """Return an episode's score for each seed. `start` is called with the seed, and gives that episode's player."""
    scores = []
    with task.make() as env:
        for seed in seeds:
            act, (observation, _) = start(seed), env.reset(seed=seed)
            score, done = 0.0, False
            while not done:
                mask = env.action_masks() if hasattr(env, "action_masks") else None
                observation, reward, terminated, truncated, _ = env.step(act(observation, mask))
                score, done = score + float(reward), terminated or truncated
            scores.append(score)
    return scores


def play_model(task: Task, model: BaseAlgorithm, seeds: Sequence[int]) -> list[float]:
    """Play the model's greedy actions, with its statistics. A model that was trained without masks obeys them too."""
    statistics = model.get_vec_normalize_env()

    def act(observation: Any, mask: Any) -> Any:
        seen = statistics.normalize_obs(observation) if statistics else observation
        if mask is None:
            return model.predict(seen, deterministic=True)[0]
        with torch.no_grad():
            logits = model.policy.get_distribution(model.policy.obs_to_tensor(seen)[0]).distribution.logits
        return int(np.where(mask, logits[0].numpy(), -np.inf).argmax())

    return play(task, lambda _: act, seeds)


def play_policy(task: Task, policy: llmens.Ensemble) -> list[float]:
    def start(seed: int) -> Act:
        policy.reset(seed=seed)
        return lambda observation, mask: policy.predict(observation, action_masks=mask)[0]

    return play(task, start, OUTSIDE_SEEDS)


def play_randomly(task: Task, seeds: Sequence[int]) -> list[float]:
    with task.make() as env:
        actions = env.action_space

    def start(seed: int) -> Act:
        actions.seed(seed)
        return lambda _, mask: actions.sample(None if mask is None else mask.astype(np.int8))

    return play(task, start, seeds)


def new_model(learner: Learner, make: Callable[[], gymnasium.Env], seed: int) -> BaseAlgorithm:
    env: VecEnv = make_vec_env(make, learner.envs)
    if learner.normalize is not None:
        env = VecNormalize(env, **learner.normalize)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gymnasium.spaces.Dict) else "MlpPolicy"
    return learner.algorithm(policy, env, seed=seed, device="cpu", **deepcopy(learner.settings))


def training_seed(repeat: int) -> int:
    """Return a seed that no member has. A vector environment takes the next few too."""
    return 1000 + 100 * repeat


class Pool:
    """A task's members, which are trained when the folder does not hold them yet."""

    def __init__(self, task: Task, folder: Path) -> None:
        self.task, self.folder = task, folder
        self.learners = {f"{one.algorithm.__name__.lower()}{index}": one for index, one in enumerate(task.members)}
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "pool.lock"):
            if not (record := folder / "pool.json").exists():
                means = {name: self._train(index, name) for index, name in enumerate(self.learners)}
                write_text(record, json.dumps(means | {"random": np.mean(play_randomly(task, CHOICE_SEEDS))}))
        self.best = max(self.learners, key=json.loads(record.read_text()).get)

    def _train(self, index: int, name: str) -> float:
        """Train and save a member, and return its mean score on the whole task."""
        make = partial(self.task.make, part=index) if self.task.specialists else self.task.make
        model = new_model(self.learners[name], make, seed=100 * index).learn(self.task.member_steps)
        self.file(name).parent.mkdir(exist_ok=True)
        model.save(self.file(name))
        if statistics := model.get_vec_normalize_env():
            statistics.save(self.file(name).with_name("vecnormalize.pkl"))
        return float(np.mean(play_model(self.task, model, CHOICE_SEEDS)))

    def file(self, name: str) -> Path:
        return self.folder / name / "model.zip"

    def load_best(self, repeat: int) -> BaseAlgorithm:
        """Return the best member with its optimiser and statistics, ready to learn the whole task."""
        learner, file = self.learners[self.best], self.file(self.best)
        env: VecEnv = make_vec_env(self.task.make, learner.envs)
        if learner.normalize is not None:
            env = VecNormalize.load(file.with_name("vecnormalize.pkl"), env)
        return learner.algorithm.load(file, env, device="cpu", seed=training_seed(repeat))


class Snapshots(BaseCallback):
    """Scores the model at even intervals on the first outside episodes, and keeps the CPU time that this takes."""

    def __init__(self, task: Task, first_step: int, budget: int) -> None:
        super().__init__()
        self.task, self.first_step, self.interval = task, first_step, budget / SNAPSHOTS
        self.curve: list[tuple[int, float]] = []
        self.cpu_seconds = 0.0

    def _on_rollout_start(self) -> None:
        steps, start = self.model.num_timesteps - self.first_step, cpu_time()
        if steps >= self.interval * (len(self.curve) + 1):
            scores = play_model(self.task, self.model, OUTSIDE_SEEDS[:SNAPSHOT_EPISODES])
            self.curve.append((steps, float(np.mean(scores))))
            self.cpu_seconds += cpu_time() - start

    def _on_step(self) -> bool:
        return True


def _learn(task: Task, model: BaseAlgorithm, budget: int) -> Outcome:
    """Stable-Baselines3 finishes its last rollout, and so may play a few steps more than the budget."""
    first_step, start = model.num_timesteps, cpu_time()
    snapshots = Snapshots(task, first_step, budget)
    model.learn(budget, callback=snapshots, reset_num_timesteps=False)
    seconds = cpu_time() - start - snapshots.cpu_seconds
    return Outcome(play_model(task, model, OUTSIDE_SEEDS), model.num_timesteps - first_step, seconds, snapshots.curve)


def best(pool: Pool) -> Outcome:
    return Outcome(play_model(pool.task, pool.load_best(0), OUTSIDE_SEEDS))


def continued(pool: Pool, repeat: int, budget: int) -> Outcome:
    return _learn(pool.task, pool.load_best(repeat), budget)


def continued_for(pool: Pool, repeat: int, cpu_seconds: float) -> Outcome:
    """Let the best member learn for so long, however many steps that takes."""
    model = pool.load_best(repeat)
    first_step, start = model.num_timesteps, cpu_time()
    while (seconds := cpu_time() - start) < cpu_seconds:
        model.learn(ROLLOUT_STEPS, reset_num_timesteps=False)
    return Outcome(play_model(pool.task, model, OUTSIDE_SEEDS), model.num_timesteps - first_step, seconds)


def scratch(task: Task, repeat: int, budget: int) -> Outcome:
    return _learn(task, new_model(task.scratch, task.make, training_seed(repeat)), budget)


def fit(pool: Pool, names: Sequence[str], repeat: int, budget: int) -> Any:
    """Run llmens with its defaults. A specialist scores less on the whole task than its file records, and may."""
    settings = {"check_score": False} if pool.task.specialists else {}
    files = {name: pool.file(name) for name in names}
    runtime = {"workers": 1, "device": "cpu"}
    return llmens.fit(files, pool.task.env, budget=budget, seed=repeat, runtime=runtime, progress=False, **settings)


def shipped(pool: Pool, names: Sequence[str], repeat: int, budget: int) -> Outcome:
    start = cpu_time()
    fitted = fit(pool, names, repeat, budget)
    seconds = cpu_time() - start
    return Outcome(play_policy(pool.task, fitted.policy), int(fitted.steps), seconds)
