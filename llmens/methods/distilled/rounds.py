"""The rounds of DAgger: the teacher labels stored steps first, and then every step that the network plays."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.pool import action_masks
from llmens.envs.actions import MultiDiscreteActions
from llmens.envs.step_count import step_count
from llmens.experience.collector import Collector
from llmens.experience.recorder import Recorder
from llmens.methods.critics.policy import CriticSelector
from llmens.methods.distilled.network import DistilledNetwork
from llmens.methods.settings import DistilledSettings
from llmens.policies.combiners import Array, greedy, log_boltzmann
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.selectors import Decision
from llmens.policies.spec import PolicySpec
from llmens.training.model import DivergedError

_NETWORK_KEY = -1  # among an episode's observations, where members' keys count from 0
_LARGEST_FEATURE = 1e15
_MOST_BYTES = 1e9  # of the features that are held in memory
_STORED_STEPS = 30_000
_SOFTNESS = 0.2  # the temperature of a critic's values, as a share of the usual lead of its best action
_EPISODES_A_ROUND = 4  # by default there are no more rounds than can have so many


class CannotLearnError(Exception):
    """The network cannot be taught, and the message says why."""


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


class Dagger(Policy):
    """The teacher labels every step. It also acts until the network has first learnt, and the network from then on."""

    def __init__(self, spec: PolicySpec, members: list[str], settings: DistilledSettings, collector: Collector) -> None:
        teacher = self._teacher = spec.model_copy(update={"epsilon": 0.0}).build(collector.resources)
        super().__init__(teacher.pool, teacher.actors, spec.epsilon, one_at_a_time=teacher.one_at_a_time)
        if isinstance(teacher.selector, CriticSelector):
            teacher.selector = _ValuingSelector(teacher.selector)
        self._spec, self._settings, self._collector = spec, settings, collector
        self.network = DistilledNetwork(collector.resources.pool, members, settings, collector.rng())
        self._has_learnt = False
        self._batches: list[tuple[NDArray[Any], Array, NDArray[np.bool_]]] = []
        """The features, the teacher's labels and the masks of each batch of steps."""
        self._bytes = 0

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
        self._bytes += features.nbytes

        outputs = self.network.preferences(features) if self._has_learnt else taught
        if isinstance(space, MultiDiscreteActions):
            outputs = space.by_part(greedy, np.where(allowed, outputs, -np.inf))
        epsilons, rngs = np.full(len(episodes), self.epsilon), [episode.action_rng for episode in episodes]
        actions = space.explore(outputs, masks, epsilons, np.zeros(len(episodes)), rngs)
        for episode, action in zip(episodes, actions, strict=True):
            episode.actions[-1] = action
            if self._has_learnt:
                episode.actors[-1] = len(self.actors)
        return actions

    def _features(self, episodes: Sequence[Episode]) -> NDArray[Any]:
        for episode in episodes:
            previous = episode.observations.get(_NETWORK_KEY)
            episode.observations[_NETWORK_KEY] = self.network.preprocessor.advance(previous, episode.env_state)
        observations = [episode.observations[_NETWORK_KEY] for episode in episodes]
        if self.network.preprocessor.kind == "vector" and not (np.abs(observations) < _LARGEST_FEATURE).all():
            raise CannotLearnError("some observations hold NaN or infinity, which no network can act on.")
        return self.network.features(observations)

    def learn_from_stored(self, teacher_name: str) -> int:
        """Teach on the teacher's own stored episodes, and on as many steps of others. Return the number of steps."""
        collector, labeller, steps = self._collector, self._spec.labeller_name, 0
        if labeller and collector.resources.labeller(labeller).looks_at == "frame":  # rendered frames are not stored
            return 0
        for wanted in (lambda name: name.startswith(teacher_name), lambda name: not name.startswith(teacher_name)):
            batches = collector.play_back(self, (self._settings.steps or _STORED_STEPS) // 2, wanted)
            steps += sum(map(len, itertools.takewhile(lambda _: self._bytes < _MOST_BYTES / 2, batches)))
        if steps:
            self._learn()
        return steps

    def play_rounds(self, steps: int, episode_steps: float, log: Recorder) -> list[float]:
        """Spend the steps in equal rounds, and learn after each. Return the network's mean score where it played."""
        collector, episodes = self._collector, steps / episode_steps
        usual = int(np.clip(episodes / _EPISODES_A_ROUND, 1, 6 if collector.envs.info.kind == "vector" else 3))
        rounds, count, means = self._settings.rounds or usual, step_count(), []
        new = collector.search_episodes()
        for number in range(1, rounds + 1):
            before, scores, width = count.played, [], int(max(episodes / rounds / 2, 1))
            with closing(collector.play_steps(self, new, log, width)) as batches:
                for batch in batches:
                    scores += [episode.score for episode in batch if episode.done]
                    if count.played >= steps * number / rounds or self._bytes >= _MOST_BYTES:
                        break
            means += [float(np.mean(scores))] if self._has_learnt and scores else []
            if count.played > before:
                self._learn()
            if self._bytes >= _MOST_BYTES:
                break
        if not self._has_learnt:
            raise CannotLearnError("the budget is too small.")
        return means

    def _learn(self) -> None:
        """Train the network on the steps of all rounds so far."""
        features, targets, masks = map(np.concatenate, zip(*self._batches, strict=True))
        self._batches, space = [(features, targets, masks)], self.pool.env.action_space
        if isinstance(space, MultiDiscreteActions) and getattr(self._teacher.selector, "values", None) is not None:
            targets = space.by_part(soft_targets, targets)
        try:
            self.network.learn(features, targets, masks)
        except DivergedError as error:
            raise CannotLearnError("its training diverged. Lower search.distilled.learning_rate.") from error
        self._has_learnt = True


def soft_targets(values: Array) -> Array:
    """Turn a critic's values, [steps, actions], into probabilities that tell the network which mistakes are cheap.

    A masked action has the value minus infinity. The idea is that of Rusu and others (2016).
    """
    usual_lead = np.mean(values.max(axis=1) - values.mean(axis=1, where=np.isfinite(values)))
    return np.exp(log_boltzmann(values, max(_SOFTNESS * float(usual_lead), 1e-12)))
