"""The rounds of DAgger: the student plays, the teacher labels every step, and validation keeps the best round."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.pool import Pool, action_masks
from llmens.core.errors import UserError
from llmens.core.progress import Progress
from llmens.envs.actions import MultiDiscreteActions
from llmens.methods.critic_policy import CriticSelector
from llmens.methods.distilled import NAME, DistilJob, Distillation, LearntStudent
from llmens.methods.distilled_student import Student
from llmens.methods.jobs import JobContext, RolloutJob
from llmens.policies.combiners import Array, greedy, log_boltzmann
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.rollout import rollout_steps
from llmens.policies.selectors import Decision
from llmens.situations.advantages import Estimate

_STUDENT_KEY = -1  # among an episode's observations, where members' keys count from 0
_LARGEST_FEATURE = 1e15
_MOST_BYTES = 1e9  # of the features that are held in memory
_OVERRUN = 1.25  # a round's episodes are cut off at this multiple of its steps
_SOFTNESS = 0.2  # the temperature of a critic's values, as a share of the usual lead of its best action
_FEWEST_EPISODES = 3
_FEWEST_TO_STOP = 10
_ALLOWED_LOSS = 0.05  # of the teacher's gain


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
    """The teacher labels every step. It also acts until `student_acts` is set, and the student from then on."""

    def __init__(self, job: DistilJob, context: JobContext) -> None:
        teacher = self._teacher = job.teacher.model_copy(update={"epsilon": 0.0}).build(context.resources)
        super().__init__(teacher.pool, teacher.actors, job.teacher.epsilon, one_at_a_time=teacher.one_at_a_time)
        if isinstance(teacher.selector, CriticSelector):
            teacher.selector = _ValuingSelector(teacher.selector)
        pool: Pool = context.resources.pool
        members = [job.best_member, *job.teacher.needs(list(pool.agents))]
        self.student = Student(pool, members, job.settings, context.rng())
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
            episode.observations[_STUDENT_KEY] = self.student.view.advance(previous, episode.env_state)
        observations = [episode.observations[_STUDENT_KEY] for episode in episodes]
        if self.student.view.kind == "vector" and not (np.abs(observations) < _LARGEST_FEATURE).all():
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


def soft_targets(values: Array) -> Array:
    """Turn a critic's values, [steps, actions], into probabilities that tell the student which mistakes are cheap.

    A masked action has the value minus infinity. The idea is that of Rusu and others (2016).
    """
    usual_lead = np.mean(values.max(axis=1) - values.mean(axis=1, where=np.isfinite(values)))
    return np.exp(log_boltzmann(values, max(_SOFTNESS * float(usual_lead), 1e-12)))


def distil(job: DistilJob, context: JobContext) -> LearntStudent:
    """Teach the student, and save that of the best round. It takes so little time that a killed job starts again."""
    try:
        return LearntStudent(distilled=_Rounds(job, context).run())
    except _CannotLearnError as error:
        return LearntStudent(failure=str(error))


class _Rounds:
    def __init__(self, job: DistilJob, context: JobContext) -> None:
        self._job, self._context = job, context
        self._dagger = _Dagger(job, context)
        self._count = job.settings.rounds or (6 if context.envs.info.kind == "vector" else 3)
        self._round_steps = math.ceil(job.steps / self._count)
        actors = [*job.teacher.actors, *job.spec.actors]
        self._recorder = context.recorder("search", NAME, actors, job.teacher.labeller_name)
        self._steps = self._episodes = 0

    def run(self) -> Distillation:
        job, path = self._job, self._context.weights_path(self._job.spec.weights)
        episodes = int(min(job.block, max(job.steps / 6 / job.episode_steps, _FEWEST_EPISODES)))
        scores: list[Array] = []
        kept = 0
        for place in range(self._count):
            self._play_round()
            self._dagger.learn()
            self._dagger.student_acts = True
            checkpoint = self._dagger.student.checkpoint()
            checkpoint.save(path)
            scores.append(self._validate(place + 1, episodes))
            # Later rounds have more data, so an earlier one stays only with a lead that is more than noise.
            if not place or _lowest_lead(scores[kept], scores[place]) <= 0:
                kept, best = place, checkpoint
            if (kept == place and self._matches_teacher(scores[place])) or self._dagger.bytes >= _MOST_BYTES:
                break
        best.save(path)
        return Distillation(
            teacher=job.teacher_name,
            steps=self._steps,
            round_means=[float(one.mean()) for one in scores],
            kept_round=kept + 1,
            validation_episodes=episodes,
            parameters=sum(one.size for name, one in best.weights.items() if name.endswith(("weight", "bias"))),
            bytes=path.stat().st_size,
        )

    def _play_round(self) -> None:
        context, start, length = self._context, self._steps, self._job.episode_steps
        width = int(np.clip(self._round_steps / length, 1, context.envs.num_envs))
        running: list[Episode] = []

        def episodes() -> Iterator[Episode]:
            """Begin no episode that would end far beyond the round's steps."""
            first = self._episodes
            while self._episodes < first + width or self._steps - start + width * length / 2 < self._round_steps:
                self._episodes += 1
                yield context.episode("search", self._episodes - 1)

        steps = rollout_steps(self._dagger, context.envs, episodes(), context.max_steps, most_envs=width)
        with closing(steps):
            for batch in steps:
                self._steps += len(batch)
                running = [episode for episode in batch if not episode.done]
                for episode in (episode for episode in batch if episode.done):
                    self._recorder.add(episode)
                    context.on_progress(Progress(min(self._steps, self._job.steps), self._job.steps, "steps"))
                if self._steps - start >= _OVERRUN * self._round_steps or self._dagger.bytes >= _MOST_BYTES:
                    break
        for episode in running:
            episode.truncated = True
            self._recorder.add(episode)
        self._recorder.flush()

    def _validate(self, round_number: int, episodes: int) -> Array:
        context = self._context
        resources = replace(context.resources, weights=context.weights_path)
        job = RolloutJob(spec=self._job.spec, phase="validate", episodes={f"{NAME}@{round_number}": episodes})
        return np.array(job.run(replace(context, resources=resources, on_progress=lambda _: None)).scores)

    def _matches_teacher(self, scores: Array) -> bool:
        teacher = np.array(self._job.teacher_scores[: len(scores)])
        if len(teacher) < min(_FEWEST_TO_STOP, self._job.block):
            return False
        return _lowest_lead(scores[: len(teacher)], teacher, 2) >= -_ALLOWED_LOSS * max(self._job.gain, 0)


def _lowest_lead(ours: Array, theirs: Array, errors: float = 1) -> float:
    """Return the mean lead on paired scores, less so many standard errors."""
    lead = Estimate.of(ours - theirs)
    return lead.mean - errors * lead.standard_error
