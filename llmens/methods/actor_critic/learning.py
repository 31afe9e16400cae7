"""The course of learning: the stored steps, a warm-up in which the teachers play, copying, and then play and updates.

The result is an average of the actor's recent weights, which plays far more steadily than any one of them. The replay
is never saved: a job that goes on fills it again from its own logs.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from llmens.agents.checkpoint import Checkpoint, imported_spec
from llmens.agents.layers import Standardise
from llmens.core.files import Arrays, nest, read_arrays, unnest, write_arrays
from llmens.envs.actions import BoxActions, MultiDiscreteActions
from llmens.envs.step_count import step_count
from llmens.experience.collector import Collector
from llmens.methods.actor_critic.networks import ActorCritic, ContinuousActorCritic, DiscreteActorCritic, usable_bounds
from llmens.methods.actor_critic.replay import LARGEST_INPUT, Steps
from llmens.methods.actor_critic.teaching import Taught
from llmens.methods.counters import LearningCounters
from llmens.methods.critics.settings import CriticSettings
from llmens.policies.episode import Episode
from llmens.training.model import DivergedError, seeded_torch

_SAVE_SECONDS = 45.0
_STORED_STEPS = 200_000
_WARM_UP_STEPS = 2_000
_COPYING_UPDATES = 1_000
_UPDATE_INTERVAL = 32
_SCALE_INTERVAL = 500  # updates
_BATCHES_AT_ONCE = 8
_RECENT_EPISODES = 10
_TAUGHT_SHARE = 0.35  # of the steps. After them the actor plays alone, or it would never meet its own mistakes
_AVERAGED_SHARE = 0.08  # of the updates so far: the mean age of the weights in the result
_LAST_RATE = 0.1  # as a share of `learning_rate`


@dataclass
class _Counters(LearningCounters):
    updates: int = 0
    bounds: list[list[float]] = field(default_factory=list)


class Learner:
    def __init__(self, policy: Taught, settings: CriticSettings, steps: int, collector: Collector) -> None:
        assert collector.scratch and collector.output
        self._policy, self._settings, self._steps, self._collector = policy, settings, steps, collector
        self._output, self._state_file = collector.output, collector.scratch / "state.safetensors"
        self._warm_up = settings.warm_up_steps or min(_WARM_UP_STEPS, steps // 10 + 1)
        self._counters, self._saved = self._open_save()
        self._average, self._snapshot = unnest(self._saved, "average"), unnest(self._saved, "snapshot")
        self._rng = np.random.default_rng([collector.seed, collector.repeat, self._counters.steps])
        self._networks: ActorCritic | None = None

    def learn(self, method: str, learns_from: Callable[[str], bool]) -> tuple[Checkpoint, Checkpoint | None]:
        """Return the actor, and its snapshot from when it played best if it played enough episodes to tell."""
        collector, policy = self._collector, self._policy
        for batch in collector.play_back(policy, _STORED_STEPS, learns_from):
            policy.store(batch)
        for batch in replace(collector, stored=[self._output]).play_back(policy, self._steps, lambda _: True):
            policy.store(batch)
        step_count().played += self._counters.steps
        policy.explorer = self._explore
        with seeded_torch(self._rng):
            self._play(method)
            return self._checkpoint(self._average), self._checkpoint(self._snapshot) if self._snapshot else None

    def _play(self, method: str) -> None:
        settings, counters, policy = self._settings, self._counters, self._policy
        log, saved_at = self._collector.recorder("search", method, policy.actors), monotonic()
        updated_at, steps_an_update = float(max(counters.steps, self._warm_up)), settings.batch_size / settings.passes
        episodes = self._collector.search_episodes(counters.episodes)
        for batch in self._collector.play_steps(policy, episodes, log, settings.num_envs):
            policy.store(batch)
            counters.add(batch)
            if counters.updates:
                self._keep_if_best([episode for episode in batch if episode.done])
            elif counters.steps >= self._warm_up:
                self._copy()
            if counters.steps - updated_at >= max(settings.update_interval or _UPDATE_INTERVAL, steps_an_update):
                count = int((counters.steps - updated_at) / steps_an_update)
                self._update(count, self._falling(settings.pull_start, settings.pull_end, _TAUGHT_SHARE, power=2))
                updated_at += count * steps_an_update
            if counters.updates and monotonic() - saved_at >= _SAVE_SECONDS:
                log.flush()
                self._save()
                saved_at = monotonic()
        if not counters.updates:
            self._copy()
        self._save()

    @property
    def networks(self) -> ActorCritic:
        """They are made once the size of the teachers' actions is known."""
        if self._networks is None:
            replay, env, counters = self._policy.replay, self._policy.pool.env, self._counters
            space, sizes = env.action_space, (self._policy.preprocessor.shape(env)[0], len(replay.mean))
            if isinstance(space, BoxActions):
                counters.bounds = counters.bounds or usable_bounds(space, self._policy.proposals)
                self._networks = ContinuousActorCritic(space, counters.bounds, *sizes, self._settings)
            else:
                assert isinstance(space, MultiDiscreteActions)
                self._networks = DiscreteActorCritic(space, *sizes, self._settings)
            if self._saved:
                self._networks.restore(unnest(self._saved, "networks"))
            self._networks.updates = counters.updates
            if len(replay):
                replay.fit_scales(self._settings.value_size)
        return self._networks

    def _falling(self, start: float, end: float, share: float, power: int = 1) -> float:
        """Return a value that falls from `start` to `end` over this share of the steps."""
        return end + (start - end) * max(1 - self._counters.steps / (share * self._steps), 0) ** power

    def _explore(self, episodes: Sequence[Episode], steps: Steps) -> tuple[Any, list[Any]]:
        """Return who acts in each episode, and the actions. In the warm-up, each episode is one teacher's."""
        settings, networks, teachers = self._settings, self.networks, steps.proposals.shape[1]
        if not self._counters.updates:
            actors = np.array([episode.index for episode in episodes]) % teachers
            actions = steps.proposals[np.arange(len(actors)), actors]
        elif self._counters.steps < _TAUGHT_SHARE * self._steps:
            actors, actions = networks.choose(self._policy.replay.standardised(steps))
        else:
            actors = np.full(len(episodes), teachers)
            actions = networks.own_actions(self._policy.replay.standardised(steps)).numpy()
        amount = self._falling(settings.epsilon_start, settings.epsilon_end, settings.epsilon_share)
        return actors, networks.explore(actions, steps.masks, amount, self._rng)

    def _copy(self) -> None:
        """Teach the actor to play as the first teacher, while the critics learn what that is worth."""
        updates = len(self._policy.replay) * self._settings.passes // self._settings.batch_size
        self._update(min(updates + 1, _COPYING_UPDATES), pull=None)

    def _update(self, count: int, pull: float | None) -> None:
        settings, replay, networks = self._settings, self._policy.replay, self.networks
        rate = self._falling(1, _LAST_RATE, 1) * settings.learning_rate
        for first in range(0, count, _BATCHES_AT_ONCE):
            batches = min(count - first, _BATCHES_AT_ONCE)
            if networks.updates % _SCALE_INTERVAL < batches:
                replay.fit_scales(settings.value_size)
            drawn = replay.draw(batches * settings.batch_size, settings.n_step, self._rng)
            networks.update(drawn, rate, pull)
        self._counters.updates = networks.updates
        if networks.has_diverged:
            raise DivergedError("the critic diverged: a weight is not finite. In search.fused, lower learning_rate.")
        self._add_to_average(min(count / (_AVERAGED_SHARE * networks.updates), 1))

    def _add_to_average(self, share: float) -> None:
        """The scales of the inputs change as the replay grows, so they are averaged with the weights."""
        replay, size = self._policy.replay, self.networks.observed
        by_layer = [{"mean": replay.mean[:size], "std": replay.std[:size]}, *self.networks.weights()]
        latest = {f"{place}.{name}": array for place, own in enumerate(by_layer) for name, array in own.items()}
        self._average = {key: old + share * (latest[key] - old) for key, old in (self._average or latest).items()}

    def _keep_if_best(self, ended: Sequence[Episode]) -> None:
        counters = self._counters
        counters.add_scores(ended, _RECENT_EPISODES)
        if ended and len(counters.recent_scores) == _RECENT_EPISODES:
            mean = float(np.mean(counters.recent_scores))
            if not self._snapshot or mean > counters.snapshot_score:
                counters.snapshot_score, self._snapshot = mean, self._average

    def _checkpoint(self, weights: Arrays) -> Checkpoint:
        """Return an actor as an ordinary agent."""
        policy, networks = self._policy, self.networks
        layers = [Standardise(size=networks.observed, clip=LARGEST_INPUT), *networks.layers()]
        return Checkpoint(imported_spec(policy.pool.env, "logits", policy.preprocessor, "fused"), layers, weights)

    def _save(self) -> None:
        self._counters.note_logs(self._output)
        arrays = nest(networks=self.networks.state(), average=self._average, snapshot=self._snapshot)
        write_arrays(self._state_file, "actor_critic", asdict(self._counters), arrays)

    def _open_save(self) -> tuple[_Counters, Arrays]:
        if not self._state_file.exists():
            return _Counters(), {}
        read = partial(read_arrays, self._state_file, "actor_critic")
        counters, arrays = _Counters.resume(read, self._output, self._steps)
        return counters, arrays or {}
