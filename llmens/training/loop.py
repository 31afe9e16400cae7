"""The one loop that trains every learner, and resumes from its last save."""

import logging
import statistics
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np

from llmens.agents.agent import AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.core.errors import UserError
from llmens.core.files import digest, nest, read_arrays, unnest, write_arrays
from llmens.core.memory import reuse_freed_memory
from llmens.envs.checking import checked_env, needs_seed_every_episode
from llmens.envs.config import EnvConfig
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.feasibility import check_trainable
from llmens.training.learner import Learner, LearnerContext
from llmens.training.model import training_modes
from llmens.training.settings import LearnerSettings
from llmens.training.transitions import Observations
from llmens.training.vec_env import VecEnv

log = logging.getLogger(__name__)

SAVE_NAME = "training.safetensors"
_SAVE_SECONDS = 45.0  # with the time that a save takes, a killed run loses about a minute at most
_PROGRESS_SECONDS = 1.0
_RECENT_EPISODES = 20


class TrainingProgress(NamedTuple):
    step: int
    total: int
    recent_score: float | None


class Trained(NamedTuple):
    checkpoint: Checkpoint
    curve: list[tuple[int, float]]
    """The step at which each episode ended, and its raw score."""


def train(
    env: EnvConfig,
    settings: LearnerSettings,
    seed: int,
    folder: Path,
    *,
    start: Checkpoint | None = None,
    snapshots: Mapping[int, Path] = {},
    device: str = "cpu",
    progress: Callable[[TrainingProgress], None] | None = None,
) -> Trained:
    """Train one agent, from new weights or from those of `start`. `folder` holds its saves until it is done.

    On a CPU, a resumed run ends with the weights of an unbroken one, if the environment is reproducible.
    `snapshots` maps steps to the files in which the checkpoints of those steps are saved.
    """
    reuse_freed_memory()
    with training_modes(), ExitStack() as cleanup:
        checked = checked_env(env)
        info = checked.maker.info
        check_trainable(settings, info, at_once=1)
        settings = settings.suited_to(info)
        if settings.games > 1 and not checked.side_by_side:
            log.info("Instances of %s cannot play side by side, so training plays only one.", env.id)
            settings = settings.model_copy(update={"games": 1})
        rng, seeds_every_episode = np.random.default_rng(seed), needs_seed_every_episode(checked)
        envs = [cleanup.enter_context(closing(checked.create_env())) for _ in range(settings.games)]
        make_vec_env = partial(VecEnv, settings=settings, rng=rng, seeds_every_episode=seeds_every_episode)
        random_play = partial(_random_play, make_vec_env(envs[:1]), info.actions, rng, start is not None)
        run = _Run(
            vec_env=make_vec_env(envs, reproducible=checked.reproducible),
            learner=settings.build(LearnerContext(info, device, rng, random_play)),
            rng=rng,
            path=folder / SAVE_NAME,
            key=digest([env.model_dump(), settings.model_dump(), seed]),
        )
        if start:
            run.learner.start_from(start.weights)
        if not run.resume():
            run.vec_env.start()
        preprocessor = training_preprocessor(info)
        agent_spec = AgentSpec(
            kind=settings.OUTPUT_KIND,
            preprocessor=preprocessor,
            algorithm=settings.learner,
            input_shape=preprocessor.shape(info),
            actions=info.actions,
            sticky=info.sticky,
            frame_skip=info.frame_skip,
        )
        for stop in sorted({*snapshots, settings.steps}):
            _learn(run, stop, settings.steps, progress or (lambda _: None))
            if stop in snapshots and not snapshots[stop].exists():  # a resumed run is past its earlier snapshots
                Checkpoint(agent_spec, *run.learner.policy()).save(snapshots[stop])
    run.path.unlink(missing_ok=True)
    return Trained(Checkpoint(agent_spec, *run.learner.policy()), run.vec_env.curve)


class _Run(NamedTuple):
    vec_env: VecEnv
    learner: Learner
    rng: np.random.Generator
    path: Path
    key: str

    def save(self) -> None:
        description = {"key": self.key, "rng": self.rng.bit_generator.state}
        state = nest(arena=self.vec_env.state(), learner=self.learner.state())  # `arena` is the stored name
        write_arrays(self.path, "training", description, state)

    def resume(self) -> bool:
        for abandoned in self.path.parent.glob(".*.partial"):  # left by a kill during a save
            abandoned.unlink()
        if not self.path.exists():
            return False
        try:
            description, state = read_arrays(self.path, "training")
        except UserError:
            log.warning("%s is damaged, so this agent's training starts again.", self.path)
            return False
        if description.get("key") != self.key:
            log.warning("%s was saved with other settings, so this agent's training starts again.", self.path)
            return False
        self.rng.bit_generator.state = description["rng"]
        self.vec_env.restore(unnest(state, "arena"))
        self.learner.restore(unnest(state, "learner"))
        log.info("Training resumes at step %d.", self.vec_env.steps)
        return True


def _learn(run: _Run, stop: int, total: int, progress: Callable[[TrainingProgress], None]) -> None:
    vec_env, learner = run.vec_env, run.learner
    saved = reported = monotonic()
    while (step := vec_env.steps) < stop:
        learner.learn(vec_env.step(learner.act(vec_env.observations, step)), step)
        now, done = monotonic(), vec_env.steps >= stop
        if now - saved >= _SAVE_SECONDS and not done and vec_env.can_be_saved:
            run.save()
            saved = monotonic()
        if now - reported >= _PROGRESS_SECONDS or done:
            recent = [score for _, score in vec_env.curve[-_RECENT_EPISODES:]]
            recent_score = statistics.fmean(recent) if recent else None
            progress(TrainingProgress(min(vec_env.steps, total), total, recent_score))
            reported = now


def _random_play(vec_env: VecEnv, action_count: int, rng: np.random.Generator, brief: bool, steps: int) -> Observations:
    """It is `brief` where a checkpoint will replace whatever is fitted to these observations."""
    vec_env.start()
    steps = 1 if brief else steps
    return np.concatenate([vec_env.step(action).observations for action in rng.integers(action_count, size=(steps, 1))])
