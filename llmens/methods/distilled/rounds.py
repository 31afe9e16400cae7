"""The rounds of DAgger: the teacher labels stored steps first, and then every step that the student plays."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.pool import Pool, action_masks
from llmens.core.errors import UserError
from llmens.envs.actions import MultiDiscreteActions
from llmens.envs.step_count import step_count
from llmens.experience.collector import Collector
from llmens.methods.critics.policy import CriticSelector
from llmens.methods.distilled.method import NAME, DistilJob, Distillation, LearntStudent
from llmens.methods.distilled.network import Student
from llmens.policies.combiners import Array, greedy, log_boltzmann
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.selectors import Decision

_STUDENT_KEY = -1  # among an episode's observations, where members' keys count from 0
_LARGEST_FEATURE = 1e15
_MOST_BYTES = 1e9  # of the features that are held in memory
_STORED_STEPS = 30_000
_SOFTNESS = 0.2  # the temperature of a critic's values, as a share of the usual lead of its best action
_EPISODES_A_ROUND = 4  # by default there are no more rounds than can have so many


class _CannotLearnError(Exception):
    """The student cannot be taught, and the message says why."""


class _ValuingSelector:
    """It plays a critic, and keeps the values of the actions at the last step."""

    def __init__(self, selector: CriticSelector) -> None:
        self._selector = selector
        self.values: Array | None = None

    def initial_state(self, rng: np.random.Generator) -> None:
        return None

    def select(self, batch: Sequence[Episode], states: Sequence[None]) -> dict[int, Decision[None]]:
        choice = self._selector.choose(batch)
        self.values = choice.values
        return self._selector.decisions(batch, states, choice)


class _Dagger(Policy):
    """The teacher labels every step. It also acts until the student has first learnt, and the student from then on."""

    def __init__(self, job: DistilJob, collector: Collector) -> None:
        teacher = self._teacher = job.spec.model_copy(update={"epsilon": 0.0}).build(collector.resources)
        super().__init__(teacher.pool, teacher.actors, job.spec.epsilon, one_at_a_time=teacher.one_at_a_time)
        if isinstance(teacher.selector, CriticSelector):
            teacher.selector = _ValuingSelector(teacher.selector)
        pool: Pool = collector.resources.pool
        members = job.members(list(pool.agents))
        self.student = Student(pool, members, job.settings, collector.rng())
        self.student_acts = False
        self._batches: list[tuple[NDArray[Any], Array, NDArray[np.bool_]]] = []
        """The features, the teacher's labels and the masks of each batch of steps."""
        self.bytes = 0

    def act(self, episodes: Sequence[Episode], *, deterministic: bool = False) -> list[Any]:
        """The teacher logs its action in each episode, and the action that is taken then replaces it."""
        space, masks = self.pool.env.action_space, action_masks(episodes)
        taught = np.array(self._teacher.act(episodes, deterministic=space.kind == "box"))
        if isinstance(space, MultiDiscreteActions):
            chosen, taught = taught.reshape(len(episodes), -1), np.zeros((len(episodes), space.size))
            np.put_along_axis(taught, chosen + [part.start for part in space.parts], 1, axis=1)
        features = self._features(episodes)
        values = getattr(self._teacher.selector, "values", None)
        allowed = np.ones(taught.shape, bool) if masks is None else masks
        self._batches.append((features, taught if values is None else values, allowed))
        self.bytes += features.nbytes

        outputs = self.student.preferences(features) if self.student_acts else taught
        if isinstance(space, MultiDiscreteActions):
            outputs = space.by_part(greedy, np.where(allowed, outputs, -np.inf))
        epsilons, rngs = np.full(len(episodes), self.epsilon), [episode.action_rng for episode in episodes]
        actions = space.explore(outputs, masks, epsilons, np.zeros(len(episodes)), rngs)
        for episode, action in zip(episodes, actions, strict=True):
            episode.actions[-1] = action
            if self.student_acts:
                episode.actors[-1] = len(self.actors)
        return actions

    def _features(self, episodes: Sequence[Episode]) -> NDArray[Any]:
        for episode in episodes:
            previous = episode.observations.get(_STUDENT_KEY)
            episode.observations[_STUDENT_KEY] = self.student.preprocessor.advance(previous, episode.env_state)
        observations = [episode.observations[_STUDENT_KEY] for episode in episodes]
        if self.student.preprocessor.kind == "vector" and not (np.abs(observations) < _LARGEST_FEATURE).all():
            raise _CannotLearnError("some observations hold NaN or infinity, which no network can act on.")
        return self.student.features(observations)

    def learn(self) -> None:
        """Train the student on the steps of all rounds so far."""
        features, targets, masks = map(np.concatenate, zip(*self._batches, strict=True))
        self._batches, space = [(features, targets, masks)], self.pool.env.action_space
        if isinstance(space, MultiDiscreteActions) and getattr(self._teacher.selector, "values", None) is not None:
            targets = space.by_part(soft_targets, targets)
        try:
            self.student.learn(features, targets, masks)
        except UserError as error:
            raise _CannotLearnError("its training diverged. Lower search.distilled.learning_rate.") from error
        self.student_acts = True


def soft_targets(values: Array) -> Array:
    """Turn a critic's values, [steps, actions], into probabilities that tell the student which mistakes are cheap.

    A masked action has the value minus infinity. The idea is that of Rusu and others (2016).
    """
    usual_lead = np.mean(values.max(axis=1) - values.mean(axis=1, where=np.isfinite(values)))
    return np.exp(log_boltzmann(values, max(_SOFTNESS * float(usual_lead), 1e-12)))


def distil(job: DistilJob, collector: Collector) -> LearntStudent:
    """Teach the student, and save it. It takes so little time that a killed job starts again."""
    dagger = _Dagger(job, collector)
    try:
        stored = _label_stored(dagger, job, collector)
        means = _play_rounds(dagger, job, collector)
    except _CannotLearnError as error:
        return LearntStudent(failure=str(error))
    if not dagger.student_acts:
        return LearntStudent(failure="the budget leaves it too few steps.")
    checkpoint, path = dagger.student.checkpoint(), collector.weights_path(job.student.weights)
    checkpoint.save(path)
    parameters = sum(one.size for name, one in checkpoint.weights.items() if name.endswith(("weight", "bias")))
    steps, size = stored + step_count().played, path.stat().st_size
    return LearntStudent(
        distilled=Distillation(
            teacher=job.teacher_name, steps=steps, round_means=means, parameters=parameters, bytes=size
        )
    )


def _label_stored(dagger: _Dagger, job: DistilJob, collector: Collector) -> int:
    """Teach on the teacher's own stored episodes, and on as many steps of others. Return the number of steps."""
    name, steps = job.spec.labeller_name, 0
    if name and collector.resources.labeller(name).looks_at == "frame":  # rendered frames are not stored
        return 0
    for is_own in (True, False):
        most = (job.settings.steps or _STORED_STEPS) // 2
        batches = collector.play_back(dagger, most, lambda one, own=is_own: one.startswith(job.teacher_name) == own)  # type: ignore[misc]
        steps += sum(len(batch) for batch in itertools.takewhile(lambda _: dagger.bytes < _MOST_BYTES / 2, batches))
    if steps:
        dagger.learn()
    return steps


def _play_rounds(dagger: _Dagger, job: DistilJob, collector: Collector) -> list[float]:
    """Spend the allowance in equal rounds, and learn after each. Return the student's mean score where it played."""
    episodes = job.allowance / job.episode_steps
    usual = int(np.clip(episodes / _EPISODES_A_ROUND, 1, 6 if collector.envs.info.kind == "vector" else 3))
    rounds, count, means = job.settings.rounds or usual, step_count(), []
    log = collector.recorder("search", NAME, [*job.spec.actors, *job.student.actors], job.spec.labeller_name)
    new = (collector.episode("search", index) for index in itertools.count())
    for number in range(1, rounds + 1):
        before, scores, width = count.played, [], int(max(episodes / rounds / 2, 1))
        with closing(collector.play_steps(dagger, new, log, width)) as steps:
            for batch in steps:
                scores += [episode.score for episode in batch if episode.done]
                if count.played >= job.allowance * number / rounds or dagger.bytes >= _MOST_BYTES:
                    break
        means += [float(np.mean(scores))] if dagger.student_acts and scores else []
        if count.played > before:
            dagger.learn()
        if dagger.bytes >= _MOST_BYTES:
            break
    return means
