"""The episodes from which situations are found: trials of members drawn at random, and tests of proposed rules.

A trial is one turn of one member. Since the member is drawn without regard to the state, the turn's advantage measures
the member and not the state in which it took over.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from llmens.core.progress import Progress
from llmens.core.seeding import MAX_EPISODES
from llmens.core.settings import Settings
from llmens.methods.controls import RandomSwitchSpec
from llmens.methods.jobs import JobContext, PoolJob, RolloutStats
from llmens.methods.tables import Table, TableSelector
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.rollout import rollout
from llmens.situations.advantages import Trials
from llmens.situations.features import standard_scale, standardise
from llmens.situations.labellers.rules import RulesLabeller, StoredRules
from llmens.situations.variables import Floats

TRIALS_METHOD = "search:tree@trials"

# A table search and a critic start at the first seed of `search`, and so meet other episodes than these.
_FIRST_TRIAL = MAX_EPISODES // 2
_FIRST_SCORED = MAX_EPISODES * 4 // 5
_FEWEST_EPISODES = 6
_MOST_EPISODES = 5_000
_MOST_TRIALS = 10_000
_HELD_OUT_SHARE = 1 / 3
_GAMMA, _LAMBDA = 0.99, 0.9
_FEATURES = 300
_RIDGE = 3e-3
_LARGEST = 1e30


class Trajectory(NamedTuple):
    states: Floats
    rewards: Floats


def critic_values(episodes: Sequence[Trajectory], fitted: Sequence[int], rng: np.random.Generator) -> list[Floats]:
    """Return the value of every state, by LSTD(λ) (Boyan, 2002) on random ReLU features of the state and the time.

    Only the episodes at the places in `fitted` are learnt from. The solution has a closed form, so it is cheap and
    nearly the same on every machine. An episode's end counts as terminal, since its score ends there too.
    """
    inputs = [np.column_stack([one.states, np.arange(len(one.states))]) for one in episodes]
    mean, deviation = standard_scale(np.concatenate([inputs[place] for place in fitted]))
    # Each feature reads about three inputs, so that it can follow a kink in one of them.
    weights = rng.normal(size=(len(mean), _FEATURES)) * (rng.random((len(mean), _FEATURES)) < 3 / len(mean))
    weights /= np.maximum(np.linalg.norm(weights, axis=0), 1e-9)
    biases = rng.normal(size=_FEATURES)

    def features(place: int) -> Floats:
        scaled = ((inputs[place] - mean) / deviation).clip(-10, 10)
        return np.column_stack([np.maximum(scaled @ weights + biases, 0), scaled, np.ones(len(scaled))])

    size = _FEATURES + len(mean) + 1
    matrix, vector = np.zeros((size, size)), np.zeros(size)
    for place in fitted:
        own = features(place)
        traces = lfilter([1], [1, -_GAMMA * _LAMBDA], own, axis=0)
        matrix += traces.T @ (own - _GAMMA * np.vstack([own[1:], np.zeros(size)])) + _RIDGE * len(own) * np.eye(size)
        vector += traces.T @ episodes[place].rewards
    solution = np.linalg.lstsq(matrix, vector)[0]
    return [features(place) @ solution for place in range(len(episodes))]


def turn_advantages(rewards: Floats, values: Floats, steps: int) -> Floats:
    """Return the advantage of each turn of so many steps: its own TD errors, then GAE(λ) (Schulman et al., 2016)."""
    errors = rewards + _GAMMA * np.append(values[1:], 0) - values
    later = lfilter([1], [1, -_GAMMA * _LAMBDA], errors[::-1])[::-1]
    turns = np.pad(errors, (0, -len(errors) % steps)).reshape(-1, steps)
    return np.asarray(turns @ _GAMMA ** np.arange(steps) + _GAMMA**steps * np.append(later[steps::steps], 0))


def without_trend(advantages: Floats, states: Floats, fitted: NDArray[np.bool_]) -> Floats:
    """Subtract what a ridge regression on the turns' first states predicts, which is an error of the critic."""
    from sklearn.linear_model import RidgeCV

    points = standardise(states, *standard_scale(states[fitted]))
    model = RidgeCV(np.logspace(1, 6, 6)).fit(points[fitted], advantages[fitted])
    return np.asarray(advantages - model.predict(points))


class PlayedTrials(Settings):
    """The columns of `Trials`, as a job stores them."""

    states: list[list[float]]
    drawn: list[int]
    advantages: list[float]
    episodes: list[int]
    held_out: list[bool]
    steps: int
    """The steps of all the episodes."""


class TrialsJob(PoolJob[PlayedTrials]):
    """Switch between members at random for about `budget_steps` steps, and estimate the advantage of each turn."""

    spec: RandomSwitchSpec
    budget_steps: int
    episode_steps: float
    """A first guess of an episode's length."""

    task = "rollout"
    result_type = PlayedTrials

    def run(self, context: JobContext) -> PlayedTrials:
        (episodes, played), rng, interval = self._play(context), context.rng(), self.spec.interval
        fitted = rng.permutation(len(played))[round(_HELD_OUT_SHARE * len(played)) :]
        values = critic_values(played, fitted.tolist(), rng)
        turns = [len(one.rewards[::interval]) for one in played]
        kept = np.sort(rng.permutation(sum(turns))[:_MOST_TRIALS])
        advantages = [turn_advantages(one.rewards, own, interval) for one, own in zip(played, values, strict=True)]
        places = np.repeat(np.arange(len(played)), turns)[kept]
        states = np.concatenate([one.states[::interval] for one in played])[kept]
        is_fitted = np.isin(places, fitted)
        return PlayedTrials(
            states=states.tolist(),
            drawn=np.concatenate([episode.actors[::interval] for episode in episodes])[kept].tolist(),
            advantages=without_trend(np.concatenate(advantages)[kept], states, is_fitted).tolist(),
            episodes=places.tolist(),
            held_out=(~is_fitted).tolist(),
            steps=sum(episode.step for episode in episodes),
        )

    def trials(self, played: PlayedTrials) -> Trials:
        columns = {name: np.array(column) for name, column in played if name != "steps"}
        return Trials([actor.name for actor in self.spec.actors], self.spec.interval, **columns)

    def _play(self, context: JobContext) -> tuple[list[Episode], list[Trajectory]]:
        """Play a fifth of the budget, which shows how long episodes are under switching, and then the rest."""
        policy, budget = self.spec.build(context.resources), self.budget_steps
        recorder = context.recorder("search", TRIALS_METHOD, self.spec.actors, None)
        states: dict[int, list[Floats]] = defaultdict(list)
        episodes, steps = list[Episode](), 0
        longest = min(context.max_steps, max(budget // _FEWEST_EPISODES, self.spec.interval))

        def keep_state(episode: Episode) -> None:
            states[episode.index].append(np.array(episode.env_state.state))

        def play(count: int) -> None:
            nonlocal steps
            indices = range(len(episodes), min(len(episodes) + count, _MOST_EPISODES))
            new = (context.episode("search", index, _FIRST_TRIAL + index) for index in indices)
            for episode in rollout(policy, context.envs, new, longest, keep_state):
                episodes.append(episode)
                steps += episode.step
                context.on_progress(Progress(min(steps, budget), budget, "steps"))

        play(max(_FEWEST_EPISODES, math.ceil(budget / 5 / self.episode_steps)))
        play(math.floor((budget - steps) / steps * len(episodes)))
        episodes.sort(key=lambda episode: episode.index)
        for episode in episodes:
            recorder.add(episode)
        recorder.flush()
        return episodes, [Trajectory(_finite(states.pop(one.index)), np.array(one.rewards)) for one in episodes]

    @property
    def title(self) -> str:
        return "switch at random"


def _finite(states: Sequence[Floats]) -> Floats:
    return np.nan_to_num(np.array(states, np.float64)).clip(-_LARGEST, _LARGEST)


class RulesJob(PoolJob[RolloutStats]):
    """Play a table on rules that are no labeller of the study yet. Without rules, the first actor plays alone.

    A `RolloutJob` cannot do this: its spec names a stored labeller, and it logs that labeller's labels.
    """

    method: str
    actors: list[Actor]
    epsilon: float
    interval: int
    rules: StoredRules | None = None
    table: list[int] = []
    first_episode: int
    episodes: int

    task = "rollout"
    result_type = RolloutStats

    def run(self, context: JobContext) -> RolloutStats:
        table = Table(tuple(self.table), self.interval)
        selector = TableSelector(RulesLabeller(**dict(self.rules)), table) if self.rules else None
        policy = Policy(context.resources.pool, self.actors, self.epsilon, selector)
        recorder = context.recorder("search", self.method, self.actors, None)
        indices = range(self.first_episode, self.first_episode + self.episodes)
        new = (context.episode("search", index, _FIRST_SCORED + index) for index in indices)
        scores, steps = {}, 0
        for episode in rollout(policy, context.envs, new, context.max_steps):
            episode.labels.clear()  # they are those of no labeller in the table `situations`
            recorder.add(episode)
            scores[episode.index], steps = episode.score, steps + episode.step
            context.on_progress(Progress(len(scores), self.episodes, "episodes"))
        recorder.flush()
        return RolloutStats(scores=[scores[index] for index in indices], steps=steps)

    @property
    def title(self) -> str:
        return f"try {self.method.removeprefix('search:')}"
