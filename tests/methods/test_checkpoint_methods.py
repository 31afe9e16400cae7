"""Smaller committees and averaged weights, on agents whose scores are known."""

import numpy as np
import pytest

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Gather, Linear, Standardise
from llmens.agents.networks import NetworkAgent
from llmens.envs.config import EnvConfig
from llmens.envs.preprocessing import Preprocessor
from llmens.methods.weight_average import average
from tests.methods.studies import evaluated

TRAITS = AgentSpec(kind="values", preprocessor=Preprocessor(kind="vector"), algorithm="dqn")


def room_agent(slope, bias):
    """It takes the action of the blue room where `slope * room + bias` is above 0."""
    weights = {"0.weight": np.array([[0], [slope]], np.float32), "0.bias": np.array([0, bias], np.float32)}
    return Checkpoint(TRAITS, [Linear(inputs=1, outputs=2)], weights)


ALWAYS_RED, ALWAYS_BLUE, RIGHT, WRONG = room_agent(2, -3), room_agent(2, 1), room_agent(2, -1), room_agent(-2, 1)


@pytest.fixture
def choose(tmp_path):
    def run(checkpoints, methods, **profile):
        study = evaluated(
            tmp_path,
            EnvConfig(id="tests.pipeline.rooms:Rooms-v0"),
            {name: NetworkAgent(checkpoint) for name, checkpoint in checkpoints.items()},
            {"methods": methods, "episodes": 7, "validate_episodes": 5, "tuned_epsilons": []},
            profile=profile,
            members=[FileMember(file=name, name=name) for name in checkpoints],
        )
        return study.choices, study.means.get

    return run


@pytest.mark.parametrize("methods", [["majority_vote", "top_committee"], ["top_committee"]])
def test_a_committee_of_the_best_is_not_spoilt_by_the_worst(choose, methods):
    pool = {f"wrong{index}": WRONG for index in range(5)} | {"a": RIGHT, "b": RIGHT}
    choices, score = choose(pool, methods)
    assert choices.recipes["top_committee"].actors[0].members == ["a", "b"] and score("top_committee") == 60
    if "majority_vote" in methods:
        assert score("majority_vote") == 0


def test_averaged_weights_are_selected_where_they_beat_every_checkpoint(choose):
    pool = {"early": WRONG, "red": ALWAYS_RED, "blue": ALWAYS_BLUE, "other_run": ALWAYS_RED}
    choices, score = choose(
        pool, ["weight_average", "last_checkpoint"], runs=[["early", "red", "blue"]], last=["early"]
    )
    assert choices.selected == "weight_average" and set(choices.recipes["selected"].members) == {"red", "blue"}
    assert (score("selected"), score("last_checkpoint")) == (60, 0)


def test_without_a_run_there_is_no_average_no_last_checkpoint_and_no_notice(choose):
    choices, _ = choose({"red": ALWAYS_RED, "blue": ALWAYS_BLUE}, ["weight_average", "top_committee"])
    assert not {"weight_average", "top_committee", "last_checkpoint"} & set(choices.recipes) and not choices.notices


def test_of_several_runs_the_best_last_checkpoint_is_the_baseline(choose):
    choices, _ = choose({"a": WRONG, "b": RIGHT, "c": ALWAYS_RED}, ["selected"], last=["a", "c"])
    assert choices.recipes["last_checkpoint"].actors[0].name == "c"


def test_statistics_are_averaged_and_indices_are_kept():
    def checkpoint(mean, std):
        weights = {"0.mean": np.float32(mean), "0.std": np.float32(std), "1.order": np.array([1, 0])}
        return Checkpoint(TRAITS, [Standardise(size=2, clip=10.0), Gather(shape=[2])], weights)

    agent = NetworkAgent(average([checkpoint([0, 2], [1, 1]), checkpoint([2, 4], [3, 7])]))
    assert agent.preferences([[5, 7]]).tolist() == [[1, 2]]
