"""A control that needs the simulator: try every member from the present state, and follow the best."""

from collections.abc import Iterator, Sequence
from typing import Literal, cast

import numpy as np
from numpy.random import Generator

from llmens.core.settings import Count
from llmens.envs.env import Env
from llmens.experience.rollout import advance
from llmens.methods.method import FitContext, FitResult, Method
from llmens.policies.combiners import Array
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.selectors import CannotPlayError, Decision, due_rows
from llmens.policies.spec import PolicySpec, Resources

MAX_REPLAYED_STEPS = 2_000
_TOO_LONG = f"a state is restored by replaying its episode, too slow beyond {MAX_REPLAYED_STEPS:,} steps"
_TRIED_MEMBERS = 6
_MIN_HORIZON = 45
_EPISODES_AT_ONCE = 8  # enough to fill a network's batch, and few enough environments to make


class LookaheadSelector:
    """Trials draw fresh randomness, so they cannot foresee that of the real episode. Ties go to the first actor."""

    def __init__(self, spec: "LookaheadSpec", resources: Resources) -> None:
        assert resources.envs
        self._spec = spec
        self._envs = resources.envs
        self._policy = Policy(resources.pool, spec.actors, spec.epsilon)
        self.replays = self._envs.checked.maker.env_type.restores_by_replay

    def initial_state(self, rng: Generator) -> Generator:
        return rng

    def select(self, batch: Sequence[Episode], states: Sequence[Generator]) -> dict[int, Decision[Generator]]:
        if self.replays and any(episode.step >= MAX_REPLAYED_STEPS for episode in batch):
            raise CannotPlayError(_TOO_LONG)
        due = due_rows(batch, self._spec.interval)
        trials = self.trial_values([(batch[row], int(states[row].integers(2**31))) for row in due])
        return {row: Decision(int(np.argmax(values)), states[row]) for row, values in zip(due, trials, strict=True)}

    def trial_values(self, starts: Sequence[tuple[Episode, int]]) -> Iterator[Array]:
        """For each episode and seed, yield each member's trial score less the cost of lost lives."""
        actors, horizon = range(len(self._spec.actors)), max(_MIN_HORIZON, self._spec.interval * 3 // 2)
        for first in range(0, len(starts), _EPISODES_AT_ONCE):
            some = starts[first : first + _EPISODES_AT_ONCE]
            running = trials = [self._branch(episode, actor, seed) for episode, seed in some for actor in actors]
            while running:
                running, _ = advance(self._policy, running, horizon)
            outcomes = np.array([(trial.objective_score, trial.lives_left) for trial, _ in trials])
            scores, lives = outcomes.T.reshape(2, len(some), -1)
            for _, env in reversed(trials):
                self._envs.put_back(env)
            lost = np.maximum(0, np.array([[episode.env_state.lives] for episode, _ in some]) - lives)
            yield from scores - self._spec.life_cost * lost

    def _branch(self, episode: Episode, actor: int, seed: int) -> tuple[Episode, Env]:
        trial = episode.branch(seed)
        trial.actor = actor
        trial.env_state = env = self._envs.take()
        env.branch_from(cast(Env, episode.env_state), np.random.default_rng(seed))
        return trial, env


class LookaheadSpec(PolicySpec):
    rule: Literal["lookahead"] = "lookahead"
    interval: Count
    life_cost: float = 0.0
    """The points that a lost life takes off a trial. `fit` takes the best member's mean score for one life."""

    deployable = False

    def build(self, resources: Resources) -> Policy:
        """Where states are restored by replay, episodes play in turn, so that only one is wasted if it is too long."""
        selector = LookaheadSelector(self, resources)
        return Policy(resources.pool, self.actors, self.epsilon, selector, one_at_a_time=selector.replays)


class Lookahead(Method):
    name, role = "lookahead", "control"
    description = "Every K steps, the member that does best in a short trial from the present state."
    opt_in = costly = ("lookahead",)

    def fit(self, context: FitContext) -> FitResult:
        if obstacle := _obstacle(context):
            return self.skipped(f"{obstacle}.")
        best, settings = context.validation.episodes.of(context.best), context.settings
        spec = LookaheadSpec(
            actors=context.ranking[:_TRIED_MEMBERS],
            epsilon=settings.evaluate.epsilon,
            interval=settings.interval,
            life_cost=abs(float(np.mean(best.scores or [0]))) / max(best.lives, 1),
        )
        return FitResult({self.name: spec})


def _obstacle(context: FitContext) -> str | None:
    profile = context.profile
    if not profile.restores_by_replay:
        return None
    if not profile.can_branch:
        return (
            f"{context.env.name} does not repeat an episode from its seed, or its instances cannot play side by side, "
            "so a trial cannot start from the present state"
        )
    return _TOO_LONG if min(profile.time_limit or np.inf, profile.longest_episode) > MAX_REPLAYED_STEPS else None
