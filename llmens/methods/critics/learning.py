"""Learning a critic as it plays. It values actions, so a step teaches it about every member that would act alike.

It starts with the stored episodes of the run so far. The first of those, or else its own first steps with the best
member, are its warm-up, to which the features' projection and the rewards' scale are fitted. Then the critic plays and
explores, and learns from the replay after each update interval. The replay holds projected features, so learning never
runs the members again.
"""

import logging
from collections.abc import Callable, Sequence
from itertools import zip_longest
from time import monotonic

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from llmens.envs.step_count import step_count
from llmens.experience.collector import Collector
from llmens.methods.critics.critic import CriticTrainer, Segment
from llmens.methods.critics.encoder import Encoder, compressed
from llmens.methods.critics.policy import CriticSpec, FusedSpec
from llmens.methods.critics.projection import PcaProjection
from llmens.methods.critics.settings import CriticSettings
from llmens.methods.critics.state import CriticState
from llmens.policies.combiners import Array
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.selectors import Decision

logger = logging.getLogger(__name__)

_SAVE_SECONDS = 45.0  # leaves room within the minute for an update and for the writing itself
_WARM_UP_STEPS = 5_000
_WARM_UP_VALUES = 100_000_000  # its raw features are held in memory
_IMAGE_BYTES = 1e9  # of the compressed images in the replay
_UPDATES = 100
_SHORTEST_INTERVAL = 500
_LAST_UPDATE_SHARE = 0.05  # of the budget
_STEPS_A_PASS = 10_000
_RECENT_EPISODES = 20
_STORED_STEPS = 200_000
_STORED_PASSES = 0.5  # as a share of `passes`
_ATARI_REWARD_POWER = 0.8  # a rare bonus should count, but not drown the rest


class CriticLearner:
    """It is the selector of the policy that it plays, and resumes from the last save in the job's scratch folder.

    For each step that is not in the replay yet, an episode's `extras` hold its lives, features, proposals and image.
    """

    def __init__(self, spec: CriticSpec, settings: CriticSettings, steps: int, collector: Collector) -> None:
        self._spec, self._settings, self._budget, self._collector = spec, settings, steps, collector
        self._interval = settings.update_interval or max(steps // _UPDATES, min(_SHORTEST_INTERVAL, steps // 10 + 1))
        self.selector = spec.untrained(collector.resources)
        wants_encoder = isinstance(spec, FusedSpec) and settings.encoder_rate
        encoder = Encoder.of(collector.resources.pool, spec.members) if wants_encoder else None
        if wants_encoder and not encoder:
            logger.info("`fused` learns without an encoder: no member has convolutions that can be copied.")
        self.state = CriticState.open(collector, self.selector.critic, encoder, settings, steps)
        self._running: list[Episode] = []
        self._warm_up: list[tuple[Segment, bool]] = []
        """Segments with raw features and rewards, and whether each ends in a lost life."""
        self._widths: list[int] = []

    def initial_state(self, rng: Generator) -> Generator:
        return rng

    def select(self, batch: Sequence[Episode], states: Sequence[Generator]) -> dict[int, Decision[Generator]]:
        critic, (kinds, proposals) = self.selector.critic, self.selector.inputs(batch)
        features = np.concatenate(kinds, axis=1)
        encoder, trainer = self.state.encoder, self.state.trainer
        images = list(map(compressed, self.selector.pool.observations(encoder.member, batch))) if encoder else []
        if trainer:
            features = trainer.projection(features)
            choice, features = critic.choose(trainer.features(features, images), proposals), features.astype(np.float16)
        else:
            choice, self._widths = critic.follow(proposals, np.zeros(len(batch), int)), [len(one.T) for one in kinds]
        choice = critic.explore(choice, proposals, self._epsilon(), states)
        extras = list(zip_longest((episode.env_state.lives for episode in batch), features, proposals, images))
        return self.selector.decisions(batch, states, choice, extras)

    def _epsilon(self) -> float:
        settings = self._settings
        fallen = min(1.0, self.state.counters.updated_at / (settings.epsilon_share * self._budget))
        return settings.epsilon_start + fallen * (settings.epsilon_end - settings.epsilon_start)

    def _warm_up_steps(self, steps: int = 0) -> int:
        usual = min(_WARM_UP_STEPS, (steps or self._budget) // 10 + 1, _WARM_UP_VALUES // sum(self._widths))
        return self._settings.warm_up_steps or usual

    def learn(self, method: str, learns_from: Callable[[str], bool]) -> None:
        """Play and update the critic in turn, end with passes at a falling learning rate, and save the critic."""
        settings, state, counters, collector = self._settings, self.state, self.state.counters, self._collector
        policy = Policy(collector.resources.pool, self._spec.actors, self._spec.epsilon, self)
        if not state.trainer:
            self._learn_from_stored(policy, learns_from)
        step_count().played += counters.steps  # those before a save
        log = collector.recorder("search", method, self._spec.actors, self._spec.labeller_name)
        saved_at = monotonic()
        for batch in collector.play_steps(policy, collector.search_episodes(counters.episodes), log, settings.num_envs):
            counters.add(batch)
            self._running = [*(one for one in self._running if one not in batch), *batch]
            ended = self._store_ended()
            counters.add_scores(ended, _RECENT_EPISODES)
            counters.has_new_scores |= bool(ended)
            if counters.steps - counters.updated_at >= (self._interval if state.trainer else self._warm_up_steps()):
                self._update(settings.passes * (counters.steps - counters.updated_at))
            if state.trainer and monotonic() - saved_at >= _SAVE_SECONDS:
                log.flush()
                state.save()
                saved_at = monotonic()
        self._store_running()
        self._running = []
        trainer = state.trainer or self._end_warm_up()
        state.save()  # a larger budget goes on from here, before the learning rate has fallen
        self._update(round(settings.passes * _LAST_UPDATE_SHARE * counters.stored), is_last=True)
        trainer.save(collector.weights_path(self._spec.weights))

    def _learn_from_stored(self, policy: Policy, learns_from: Callable[[str], bool]) -> None:
        """Fill the replay with the run's stored episodes, and learn from them. They are not labelled again."""
        state, selector, steps = self.state, self.selector, 0
        most = min(_STORED_STEPS, self._settings.replay_size)
        self.selector = selector._replace(labeller=None)
        for batch in self._collector.play_back(policy, most, learns_from):
            self._running, steps = batch, steps + len(batch)
            self._store_ended()
            if not state.trainer and steps >= self._warm_up_steps(most):
                self._store_running()
                self._end_warm_up()
        self.selector = selector
        if steps and steps >= self._warm_up_steps():
            self._update(round(_STORED_PASSES * self._settings.passes * steps))

    def save_snapshot(self, name: str) -> bool:
        """Save the critic as it was when it played best, if it played enough episodes to tell. Return whether it did.

        The final critic has not played since its last and longest update, so nothing shows that it is as good.
        """
        state, counters, critic = self.state, self.state.counters, self.selector.critic
        if not (state.trainer and state.snapshot):
            return False
        state.trainer.load_weights(state.snapshot)
        critic.pull = counters.snapshot_pull
        state.trainer.save(self._collector.weights_path(name))
        return True

    def _store_ended(self) -> list[Episode]:
        ended = [episode for episode in self._running if episode.done]
        self._running = [episode for episode in self._running if not episode.done]
        for episode in ended:
            self._store(episode)
        return ended

    def _store_running(self) -> None:
        for episode in self._running:
            self._store(episode)

    def _store(self, episode: Episode) -> None:
        """Move an episode's new steps to the replay. A lost life has a cost, and ends the return."""
        *arrays, images = zip(*episode.extras, strict=True)
        lives, features, proposals = map(np.array, arrays)
        first, lost = episode.step - len(lives), np.diff(lives, append=episode.lives_left) < 0
        situations = np.full(len(lives), -1)
        for step, label, _ in episode.labels[-len(lives) :]:
            situations[max(step - first, 0) :] = -1 if label.situation is None else label.situation
        rewards = np.array(episode.objective_rewards[first:])
        columns = features, proposals, np.array(episode.actions[first:]), rewards, situations
        for steps in np.split(np.arange(len(lives)), np.flatnonzero(lost[:-1]) + 1):
            ends = lost[steps[-1]] or (episode.done and not episode.truncated)
            end = "terminal" if ends else "truncated" if episode.done else "open"
            seen = [images[step] for step in steps] if self.state.encoder else []
            segment = Segment._make([*(column[steps] for column in columns), end, seen])
            if self.state.trainer:
                self.state.add(self._rewarded(segment, lost[steps[-1]]))
            else:
                self._warm_up.append((segment, lost[steps[-1]]))
        episode.extras = episode.extras[-1:] if end == "open" else []

    def _scaled(self, rewards: Array) -> Array:
        """By default only Atari's rewards are compressed, since shaped rewards are made to cancel out."""
        power = self._settings.reward_power
        if power is None:
            power = _ATARI_REWARD_POWER if self._collector.envs.info.kind == "atari" else 1
        counters = self.state.counters
        return np.asarray(np.sign(rewards) * (np.abs(rewards) / counters.reward_unit) ** power / counters.value_unit)

    def _rewarded(self, segment: Segment, lost_life: bool) -> Segment:
        rewards = self._scaled(segment.rewards)
        rewards[-1] -= self.state.counters.life_cost * lost_life
        return segment._replace(rewards=rewards)

    def _end_warm_up(self) -> CriticTrainer:
        """Fit the projection, find the scale of the rewards, and fill the replay with the steps so far."""
        settings, state, counters = self._settings, self.state, self.state.counters
        segments, lost = zip(*self._warm_up, strict=True)
        rewards = np.concatenate([segment.rewards for segment in segments])
        counters.reward_unit = float(np.median(np.abs(rewards[rewards != 0]))) if rewards.any() else 1.0
        if settings.value_size and rewards.any():
            returns = [lfilter([1], [1, -settings.gamma], self._scaled(one.rewards)[::-1]) for one in segments]
            counters.value_unit = float(np.sqrt(np.mean(np.concatenate(returns) ** 2))) / settings.value_size
        counters.life_cost = settings.life_cost * abs(self._scaled(rewards).sum()) / max(sum(lost), len(segments))
        image_bytes = sum(len(image) for segment in segments for image in segment.images) / len(rewards)
        counters.replay_size = min(settings.replay_size, int(_IMAGE_BYTES / max(image_bytes, 1)))
        sample = np.concatenate([segment.features for segment in segments])
        projection = PcaProjection.fit(sample, self._widths, settings.components, state.rng)
        for segment, lost_life in self._warm_up:
            projected = projection(segment.features).astype(np.float16)
            state.add(self._rewarded(segment._replace(features=projected), lost_life))
        for episode in self._running:
            episode.extras = [
                (lives, projection(features[None])[0].astype(np.float16), *others)
                for lives, features, *others in episode.extras
            ]
        self._warm_up = []
        return state.start_training(projection)

    def _update(self, steps: int, *, is_last: bool = False) -> None:
        """Learn from about so many steps of random segments. In the last update the learning rate falls to 0."""
        settings, state, counters, critic = self._settings, self.state, self.state.counters, self.selector.critic
        self._store_running()
        has_score = state.trainer and counters.has_new_scores and len(counters.recent_scores) == _RECENT_EPISODES
        trainer = state.trainer or self._end_warm_up()
        counters.has_new_scores = False  # they say nothing of the weights after this update
        if has_score and (not state.snapshot or np.mean(counters.recent_scores) >= counters.snapshot_score):
            counters.snapshot_score, counters.snapshot_pull = float(np.mean(counters.recent_scores)), critic.pull
            state.snapshot = trainer.weights()
        counters.updated_at = counters.steps
        critic.pull = counters.pull = float(
            np.interp(counters.steps, [0, self._budget / 2], [settings.pull_start, settings.pull_end])
        )
        replay = state.replay = latest(state.replay, counters.replay_size)
        lengths = np.array([len(segment.actions) for segment in replay])
        passes = max(1, round(steps / min(_STEPS_A_PASS, lengths.sum())))
        for learning_rate in (settings.learning_rate * (1 - is_last * done / passes) for done in range(passes)):
            order = state.rng.permutation(len(replay))
            drawn = order[: np.searchsorted(lengths[order].cumsum(), steps / passes) + 1]
            trainer.learn([replay[index] for index in drawn], self._spec.epsilon, learning_rate)


def latest(segments: list[Segment], steps: int) -> list[Segment]:
    """Return the fewest last segments that have at least so many steps together."""
    totals = np.cumsum([len(segment.actions) for segment in reversed(segments)])
    return segments[-int(np.searchsorted(totals, steps)) - 1 :]
