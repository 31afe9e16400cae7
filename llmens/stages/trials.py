"""The episodes from which situations are found: trials of members drawn at random.

A trial is one turn of one member. Since the member is drawn without regard to the state, the turn's advantage measures
the member and not the state in which it took over.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from llmens.core.seeding import MAX_EPISODES
from llmens.core.settings import Settings
from llmens.experience.collector import Collector
from llmens.experience.jobs import PoolJob
from llmens.methods.controls import RandomSwitchSpec
from llmens.policies.episode import Episode
from llmens.rules.formula import Floats
from llmens.situations.advantages import Trials
from llmens.situations.features import standard_scale, standardise

TRIALS_METHOD = "search:tree@trials"

# A table search and a critic start at the first seed of `search`, and so meet other episodes than these.
_FIRST_TRIAL = MAX_EPISODES // 2
FEWEST_EPISODES = 6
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


class TrialsJob(PoolJob[PlayedTrials]):
    """Switch between members at random for `allowance` steps, and estimate the advantage of each turn."""

    spec: RandomSwitchSpec
    allowance: int

    task = "rollout"
    result_type = PlayedTrials

    def run(self, collector: Collector) -> PlayedTrials:
        (episodes, played), rng, interval = self._play(collector), collector.rng(), self.spec.interval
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
        )

    def trials(self, played: PlayedTrials) -> Trials:
        columns = {name: np.array(column) for name, column in played}
        return Trials([actor.name for actor in self.spec.actors], self.spec.interval, **columns)

    def _play(self, collector: Collector) -> tuple[list[Episode], list[Trajectory]]:
        """Long episodes are cut, so that there are several. An episode's states are those that the logs keep."""
        log = collector.recorder("search", self.method, self.spec.actors)
        longest = min(collector.max_steps, self.allowance // FEWEST_EPISODES)
        new = (collector.episode("search", index, _FIRST_TRIAL + index) for index in range(_MOST_EPISODES))
        policy, length = self.spec.build(collector.resources), min(self.episode_steps, longest)
        played = replace(collector, max_steps=longest).play(policy, new, log, length)
        episodes = [one for one in played if len(one.seen) == one.step]
        states = [[np.frombuffer(content, dtype) for content, dtype, *_ in one.seen] for one in episodes]
        return episodes, [
            Trajectory(_finite(own), np.array(one.objective_rewards)) for one, own in zip(episodes, states, strict=True)
        ]

    @property
    def title(self) -> str:
        return "switch at random"


def _finite(states: Sequence[Floats]) -> Floats:
    return np.nan_to_num(np.array(states, np.float64)).clip(-_LARGEST, _LARGEST)
