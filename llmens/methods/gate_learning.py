"""Learning a gate as it plays. Every step teaches the critic about an action, whichever member proposed it."""

from collections.abc import Iterator, Sequence
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from llmens.core.progress import Progress
from llmens.core.seeding import MAX_EPISODES
from llmens.logs.recorder import Recorder
from llmens.methods.critic import Critic, GateNetwork, PcaProjection, Segment, proposal_values
from llmens.methods.gate_policy import GateMembers, GateSpec
from llmens.methods.gate_state import GateState
from llmens.methods.jobs import JobContext
from llmens.methods.settings import GateSettings
from llmens.policies.combiners import Array, greedy
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.rollout import resume, rollout_steps
from llmens.policies.selectors import Decision

_SAVE_SECONDS = 45.0  # leaves room within the minute for an update and for the writing itself
_WARM_UP_STEPS = 7_000
_SAMPLE_STEPS = 3_500
_UPDATE_INTERVAL = 12_800
_ATARI_REWARD_POWER = 0.8  # a rare bonus should count, but not drown the rest


class _WarmUpSelector(NamedTuple):
    """A selector that lets a random member act. Its extras are the lives, and at some steps the raw features."""

    members: GateMembers
    sampled_share: float

    def initial_state(self, rng: Generator) -> Generator:
        return rng

    def select(self, batch: Sequence[Episode], states: Sequence[Generator]) -> dict[int, Decision[Generator]]:
        outputs, chosen, extras = self.members.forward(batch), [], []
        for row, (episode, rng) in enumerate(zip(batch, states, strict=True)):
            sampled = episode.step == 0 or rng.random() < self.sampled_share
            extras.append((episode.env_state.lives, *(kind[row] for kind in outputs.features if sampled)))
            chosen.append(int(rng.integers(len(self.members.names))))
        return self.members.decisions(batch, states, outputs, chosen, extras)


class _ExploringSelector(NamedTuple):
    """An epsilon-greedy selector of members. Its extras are the lives, the projected features and the proposals."""

    members: GateMembers
    projection: PcaProjection
    critic: Critic
    epsilon: float

    def initial_state(self, rng: Generator) -> Generator:
        return rng

    def select(self, batch: Sequence[Episode], states: Sequence[Generator]) -> dict[int, Decision[Generator]]:
        outputs = self.members.forward(batch)
        features, proposals = self.projection(outputs.features), greedy(outputs.preferences)
        chosen, extras = proposal_values(proposals, self.critic.values(features)).argmax(axis=1).tolist(), []
        for row, (episode, rng) in enumerate(zip(batch, states, strict=True)):
            if rng.random() < self.epsilon:
                chosen[row] = int(rng.integers(len(self.members.names)))
            extras.append((episode.env_state.lives, features[row].astype(np.float16), proposals[row] > 0))
        return self.members.decisions(batch, states, outputs, chosen, extras)


class GateLearner:
    """The learner keeps all that changes in `state`, and resumes from the last save in the job's scratch folder."""

    def __init__(
        self,
        spec: GateSpec,
        settings: GateSettings,
        budget: int,
        episode_steps: float,
        context: JobContext,
        recorder: Recorder,
    ) -> None:
        self._spec = spec
        self._settings = settings
        self._budget = budget
        self._episode_steps = episode_steps
        self._context = context
        self._recorder = recorder
        self._interval = settings.update_interval or min(_UPDATE_INTERVAL, budget // 20 + 1)
        self._policy = Policy(context.resources.pool, spec.actors, spec.epsilon)
        self.members = spec.members(context.resources)
        self.state = GateState.open(context, settings, recorder)
        self._saved_at = monotonic()

    def learn(self) -> GateNetwork:
        """Warm up, then play and update the critic in turn, and end with passes at a falling learning rate."""
        settings, state, counters = self._settings, self.state, self.state.counters
        projection, critic = state.model = state.model or self._warm_up()
        self._policy.selector = selector = _ExploringSelector(self.members, projection, critic, counters.epsilon)
        # Episodes may end much sooner than was expected of them, and the warm-up's may outlast the budget.
        while counters.steps < self._budget or state.running or not state.replay:
            for episode in self._play(self._budget):
                state.add(self._segments(episode))
                if counters.steps - counters.updated_at >= self._interval:
                    self._update(critic, [settings.learning_rate] * settings.passes)
                    counters.updated_at = counters.steps
                    fallen = counters.steps / (settings.epsilon_share * self._budget)
                    counters.epsilon = max(settings.epsilon_end, 1 - fallen)
                    self._policy.selector = selector._replace(epsilon=counters.epsilon)
        self._update(critic, (settings.learning_rate * np.linspace(1, 0, 2 * settings.passes, endpoint=False)).tolist())
        self._recorder.flush()
        return critic.fold(projection)

    def _warm_up(self) -> tuple[PcaProjection, Critic]:
        """Let random members play, to fit the projection and to find the scale of the rewards."""
        settings, state, counters = self._settings, self.state, self.state.counters
        steps = settings.warm_up_steps or min(_WARM_UP_STEPS, self._budget // 10 + 1)
        self._policy.selector = _WarmUpSelector(self.members, _SAMPLE_STEPS / steps)
        for episode in self._play(steps):
            counters.warm_up_rewards += [reward for reward in episode.rewards if reward]
            counters.warm_up_lives += max(int(episode.extras[0][0]) - episode.env_state.lives, 1)
        rewards, counters.warm_up_rewards = counters.warm_up_rewards, []
        counters.reward_unit = float(np.median(np.abs(rewards))) if rewards else 1.0
        counters.life_cost = settings.life_cost * abs(self._scaled(rewards).sum()) / counters.warm_up_lives
        counters.updated_at = counters.steps
        sample, state.sample = [np.array(kind) for kind in zip(*state.sample, strict=True)], []
        projection = PcaProjection.fit(sample, settings.components, state.rng)
        return projection, Critic(len(projection.bias), self._context.envs.info.actions, settings, state.rng)

    def _play(self, until: int) -> Iterator[Episode]:
        """Play one round of episodes, up to about step `until`. Yield and log each as it ends, and save when due."""
        context, state, counters = self._context, self.state, self.state.counters
        resumed = [resume(self._policy, context.envs, episode) for episode in state.running]
        state.running = [episode for episode, _ in resumed]
        episodes = self._new_episodes(until)
        for batch in rollout_steps(self._policy, context.envs, episodes, context.max_steps, resumed=resumed):
            if not state.model:
                self._take_sample(batch)
            state.running = [episode for episode in batch if not episode.done]
            for episode in (episode for episode in batch if episode.done):
                counters.steps += episode.step
                counters.episode_steps += 0.1 * (episode.step - counters.episode_steps)
                yield episode
                episode.extras = []  # the recorder holds the episode until it writes
                self._recorder.add(episode)
                state.log(episode)
                context.on_progress(Progress(min(counters.steps, self._budget), self._budget, "steps"))
            if monotonic() - self._saved_at >= _SAVE_SECONDS:
                state.save()
                self._saved_at = monotonic()
        counters.round = "new"

    def _new_episodes(self, until: int) -> Iterator[Episode]:
        """Begin episodes until those begun are expected to reach step `until`, and at least one in each round."""
        state, counters = self.state, self.state.counters
        while counters.round != "ending":
            if counters.round == "new":
                counters.round, counters.episode_steps = "open", self._episode_steps
            elif counters.steps + sum(max(one.step, counters.episode_steps) for one in state.running) >= until:
                counters.round = "ending"
                return
            state.running.append(self._context.episode("search", counters.episodes, counters.episodes % MAX_EPISODES))
            counters.episodes += 1
            yield state.running[-1]

    def _take_sample(self, batch: Sequence[Episode]) -> None:
        """Move the warm-up's features from the last step's extras to the sample, in the order of play."""
        has_room = len(self.state.sample) < 2 * _SAMPLE_STEPS  # an episode may run far beyond the warm-up
        for episode in batch:
            lives, *features = episode.extras.pop()
            episode.extras.append((lives,))
            if features and has_room:
                self.state.sample.append(features)

    def _scaled(self, rewards: Sequence[float]) -> Array:
        """By default only Atari's rewards are compressed, since shaped rewards are made to cancel out."""
        power = self._settings.reward_power
        if power is None:
            power = _ATARI_REWARD_POWER if self._context.envs.info.kind == "atari" else 1
        return np.asarray(np.sign(rewards) * (np.abs(rewards) / self.state.counters.reward_unit) ** power)

    def _segments(self, episode: Episode) -> Iterator[Segment]:
        """Cut an episode at each lost life, which has a cost and ends the return."""
        lives, features, proposed = map(np.array, zip(*episode.extras, strict=True))
        lost = np.diff(lives, append=episode.lives_left) < 0
        rewards = self._scaled(episode.rewards) - self.state.counters.life_cost * lost
        situations = np.full(episode.step, -1)
        for step, label, _ in episode.labels:
            situations[step:] = -1 if label.situation is None else label.situation
        actions = np.array(episode.actions)
        for steps in np.split(np.arange(episode.step), np.flatnonzero(lost[:-1]) + 1):
            truncated = episode.truncated and not lost[steps[-1]]
            yield Segment(
                features[steps], proposed[steps], actions[steps], rewards[steps], situations[steps], truncated
            )

    def _update(self, critic: Critic, learning_rates: Sequence[float]) -> None:
        """Forget the oldest segments. Then make a pass at each rate, over an interval's worth of random segments."""
        replay = self.state.replay = _latest(self.state.replay, self._settings.replay_size)
        for learning_rate in learning_rates:
            drawn, steps = [], 0
            for index in self.state.rng.permutation(len(replay)):
                drawn.append(replay[index])
                if (steps := steps + len(replay[index].actions)) >= self._interval:
                    break
            critic.learn(drawn, self._spec.epsilon, learning_rate)

    def latest_values(self, steps: int) -> tuple[Array, NDArray[np.int64]]:
        """Return the proposals' values in the replay's last steps, as [steps, members], and those steps' situations."""
        assert self.state.model
        segments, (_, critic) = _latest(self.state.replay, steps), self.state.model
        values = [proposal_values(segment.proposals, critic.values(segment.features)) for segment in segments]
        return np.concatenate(values), np.concatenate([segment.situations for segment in segments])


def _latest(segments: list[Segment], steps: int) -> list[Segment]:
    """Return the fewest last segments that have at least so many steps together."""
    totals = np.cumsum([len(segment.actions) for segment in reversed(segments)])
    return segments[-int(np.searchsorted(totals, steps)) - 1 :]
