"""A selector sees the same rewards in a user's loop as in a study, or fails."""

from typing import Literal

import gymnasium
import pytest

import llmens
from llmens.export.ensemble import Ensemble
from llmens.policies.selectors import Decision
from llmens.policies.spec import PolicySpec


class ByScore:
    def initial_state(self, rng):
        return 0

    def select(self, batch, states):
        return {row: Decision(int(episode.score >= 2), 0) for row, episode in enumerate(batch)}


class UndeclaredSpec(PolicySpec):
    rule: Literal["undeclared_rewards"] = "undeclared_rewards"

    def selector(self, resources):
        return ByScore()


class DeclaredSpec(UndeclaredSpec):
    rule: Literal["declared_rewards"] = "declared_rewards"
    reads_rewards = True


def actions(kind):
    agents = {"left": llmens.as_agent(lambda _: 0, "CartPole-v1"), "right": llmens.as_agent(lambda _: 1, "CartPole-v1")}
    resources = llmens.build_ensemble(agents, "CartPole-v1")._resources
    ensemble = Ensemble(kind(actors=[{"kind": "member", "name": name} for name in ("left", "right")]), resources)
    observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
    return [ensemble.predict(observation, reward=1.0)[0] for _ in range(4)]


def test_a_spec_that_declares_it_reads_rewards_gets_them():
    assert actions(DeclaredSpec) == [0, 0, 1, 1]


def test_one_that_does_not_fails_and_is_not_shown_a_score_of_zero():
    with pytest.raises(AttributeError, match="score"):
        actions(UndeclaredSpec)
