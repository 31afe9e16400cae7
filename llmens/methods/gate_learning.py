"""Learning a gate as it plays. Every step teaches it of an action, whichever member proposed that."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from llmens.agents.pool import Features
from llmens.methods.critic import Critic, GateNetwork, PcaProjection, Segment
from llmens.methods.gate import Consultation, GateAccount, GateSpec, proposal_values, trust_by_situation
from llmens.policies.combiners import Array, greedy
from llmens.policies.episode import Episode
from llmens.policies.selectors import Decision, Selector

PlaySteps = Callable[[Selector[Any], int], Iterator[Episode]]
"""Plays fresh episodes for about so many steps, and yields each as it ends."""

_SURVEY_STEPS = 7_000
_SURVEY_SAMPLE = 3_500
_LESSON_STEPS = 12_800
_LEAST_LESSONS = 20
_PASSES = 20
_REMEMBERED_STEPS = 1_000_000
_EXPLORING_SHARE = 0.1
_LAST_EXPLORATION = 0.1
_ACCOUNTED_STEPS = 50_000
_ATARI_REWARD_POWER = 0.8  # a rare bonus should count, but not drown the rest
_LIFE_COST_SHARE = 0.2  # of what a life earns in the survey


class _WarmUp:
    """Members take turns at random, while a sample of their features is kept."""

    def __init__(self, consultation: Consultation, share_kept: float) -> None:
        self.consultation = consultation
        self.share_kept = share_kept
        self.kept: list[list[Features]] = []

    def initial_state(self, rng: Generator) -> Generator:
        return rng

    def select(self, batch: Sequence[Episode], states: Sequence[Generator]) -> dict[int, Decision[Generator]]:
        outputs = self.consultation.outputs(batch)
        kept = [one.step == 0 or rng.random() < self.share_kept for one, rng in zip(batch, states, strict=True)]
        if len(self.kept) < 2 * _SURVEY_SAMPLE:  # an episode may run far beyond the warm-up
            self.kept += [[kind[row] for kind in outputs.features] for row in np.flatnonzero(kept)]
        members = [int(rng.integers(len(self.consultation.members))) for rng in states]
        first_lives = [None if episode.step else episode.env_state.lives for episode in batch]
        return self.consultation.decisions(batch, states, outputs, members, first_lives)


class _Exploring:
    """Plays as the gate now would, or a member at random. Its extras are what the critic needs of each step."""

    def __init__(self, consultation: Consultation, projection: PcaProjection, critic: Critic) -> None:
        self.consultation = consultation
        self.projection = projection
        self.critic = critic
        self.exploration = 1.0

    def initial_state(self, rng: Generator) -> Generator:
        return rng

    def select(self, batch: Sequence[Episode], states: Sequence[Generator]) -> dict[int, Decision[Generator]]:
        outputs = self.consultation.outputs(batch)
        features, proposals = self.projection(outputs.features), greedy(outputs.preferences)
        members = proposal_values(proposals, self.critic.values(features)).argmax(axis=1).tolist()
        for row, rng in enumerate(states):
            if rng.random() < self.exploration:
                members[row] = int(rng.integers(proposals.shape[1]))
        lives = [episode.env_state.lives for episode in batch]
        extras = [
            (one.astype(np.float16), own > 0, left) for one, own, left in zip(features, proposals, lives, strict=True)
        ]
        return self.consultation.decisions(batch, states, outputs, members, extras)


class GateLearning:
    def __init__(self, spec: GateSpec, consultation: Consultation, play: PlaySteps, rng: Generator) -> None:
        self._spec = spec
        self._consultation = consultation
        self._play = play
        self._rng = rng
        self._lives: list[Segment] = []
        self._situations: list[NDArray[np.int64]] = []
        """For each step of each of those lives; -1 where it has no label."""
        self._reward_unit = 1.0
        self._life_cost = 0.0
        self.steps = 0

    def run(self, budget: int) -> tuple[GateNetwork, GateAccount]:
        compression = self._survey(min(_SURVEY_STEPS, budget // 10 + 1))
        critic = Critic(compression.size, self._consultation.pool.env.actions, self._spec.epsilon, self._rng)
        player = _Exploring(self._consultation, compression, critic)
        lesson, taught_at = min(_LESSON_STEPS, budget // _LEAST_LESSONS + 1), self.steps
        for episode in self._until(budget, player):
            self._remember(episode)
            if self.steps - taught_at >= lesson:
                taught_at = self.steps
                player.exploration = max(_LAST_EXPLORATION, 1 - self.steps / (_EXPLORING_SHARE * budget))
                for _ in range(_PASSES):
                    critic.learn(self._drawn(lesson), rate_share=1)
        for rate_share in np.linspace(1, 0, 2 * _PASSES, endpoint=False).tolist():
            critic.learn(self._drawn(lesson), rate_share)
        return compression.before(critic.weights()), self._account(critic)

    def _until(self, budget: int, player: Selector[Any]) -> Iterator[Episode]:
        """Episodes may end much sooner than was expected of them."""
        while self.steps < budget:
            yield from self._play(player, budget - self.steps)

    def _survey(self, steps: int) -> PcaProjection:
        surveying, rewards, lives = _WarmUp(self._consultation, _SURVEY_SAMPLE / steps), [], 0
        for episode in self._play(surveying, steps):
            self.steps += episode.step
            rewards += [reward for reward in episode.rewards if reward]
            lives += max(episode.extras[0] - episode.env_state.lives, 1)
        self._reward_unit = float(np.median(np.abs(rewards))) if rewards else 1.0
        self._life_cost = _LIFE_COST_SHARE * abs(self._scaled(rewards).sum()) / lives
        return PcaProjection([np.array(kind) for kind in zip(*surveying.kept, strict=True)], self._rng)

    def _scaled(self, rewards: Sequence[float]) -> Array:
        """Elsewhere than on Atari they stay linear: shaped rewards are made to cancel out."""
        power = _ATARI_REWARD_POWER if self._consultation.pool.env.kind == "atari" else 1
        return np.asarray(np.sign(rewards) * (np.abs(rewards) / self._reward_unit) ** power)

    def _remember(self, episode: Episode) -> None:
        """A lost life has a cost, and is an end beyond which nothing is earned."""
        features, proposed, lives = map(np.array, zip(*episode.extras, strict=True))
        lost = np.diff(lives, append=episode.lives_left) < 0
        rewards = self._scaled(episode.rewards) - self._life_cost * lost
        situations = np.full(episode.step, -1)
        for step, label, _ in episode.labels:
            situations[step:] = -1 if label.situation is None else label.situation
        actions = np.array(episode.actions)
        for steps in np.split(np.arange(episode.step), np.flatnonzero(lost[:-1]) + 1):
            cut_off = episode.truncated and not lost[steps[-1]]
            self._lives.append(Segment(features[steps], proposed[steps], actions[steps], rewards[steps], cut_off))
            self._situations.append(situations[steps])
        self.steps += episode.step

    def _drawn(self, steps: int) -> list[Segment]:
        """Lives at random, of about so many steps together. The oldest are forgotten here."""
        kept = self._latest(_REMEMBERED_STEPS)
        self._lives, self._situations = self._lives[kept], self._situations[kept]
        drawn = []
        for index in self._rng.permutation(len(self._lives)):
            drawn.append(self._lives[index])
            if (steps := steps - len(drawn[-1].actions)) <= 0:
                break
        return drawn

    def _latest(self, steps: int) -> slice:
        """The last lives, which together have at least so many steps."""
        totals = np.cumsum([len(life.actions) for life in reversed(self._lives)])
        return slice(-int(np.searchsorted(totals, steps)) - 1, None)

    def _account(self, critic: Critic) -> GateAccount:
        labeller, recipe, latest = self._consultation.labeller, self._spec, self._latest(_ACCOUNTED_STEPS)
        worths = [proposal_values(life.proposals, critic.values(life.features)) for life in self._lives[latest]]
        names = [*(situation.name for situation in labeller.situations), "(no label)"] if labeller else ["(any)"]
        return GateAccount(
            members=[actor.name for actor in recipe.actors],
            labeller=recipe.labeller,
            reward_unit=self._reward_unit,
            situations=trust_by_situation(np.concatenate(worths), np.concatenate(self._situations[latest]), names),
        )
