"""The screening, smaller committees and averaged weights, on agents whose scores are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Gather, Linear, Standardise
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.preprocessing import Preprocessor
from llmens.experience.jobs import JobContext
from llmens.methods.method import Profile
from llmens.methods.screening import SURVIVORS, ScreenSettings, successive_halving
from llmens.methods.settings import EvaluateSettings, Evaluation
from llmens.methods.weight_average import average
from llmens.policies.spec import Resources
from llmens.stages.evaluator import Evaluator

TRAITS = AgentSpec(kind="values", preprocessor=Preprocessor(kind="vector"), algorithm="dqn")


def room_agent(slope, bias):
    """It takes the action of the blue room where `slope * room + bias` is above 0."""
    weights = {"0.weight": np.array([[0], [slope]], np.float32), "0.bias": np.array([0, bias], np.float32)}
    return Checkpoint(TRAITS, [Linear(inputs=1, outputs=2)], weights)


ALWAYS_RED, ALWAYS_BLUE, RIGHT, WRONG = room_agent(2, -3), room_agent(2, 1), room_agent(2, -1), room_agent(-2, 1)


def choose(checkpoints, methods, **profile):
    envs = EnvPool(env := EnvConfig(id="tests.pipeline.rooms:Rooms-v0"))
    pool = Pool({name: NetworkAgent(checkpoint) for name, checkpoint in checkpoints.items()}, envs.info)
    members = [FileMember(file=name, name=name) for name in checkpoints]
    settings = Evaluation(env=env, members=members, evaluate=EvaluateSettings(methods=methods, validate_episodes=8))
    evaluator = Evaluator(settings, JobContext(Resources(pool), envs, 0, 60).run_here, Profile(**profile))
    choices = evaluator.choose()
    return choices, lambda method: np.mean(evaluator.test({method: choices.recipes[method]})[method].scores)


@pytest.mark.parametrize("seed", range(5))
def test_the_screening_keeps_the_planted_best_of_200(seed):
    rng = np.random.default_rng(seed)
    means = dict(zip(map(str, range(200)), rng.permutation([*np.linspace(0, 5, 199), 7]), strict=True))

    def play(names, episodes):  # a seed's effect is far larger than the differences between the members
        return {name: [means[name] + 50 * np.sin(index) + rng.normal() for index in episodes] for name in names}

    assert next(iter(successive_halving(list(means), 1000, play))) == max(means, key=means.get)


@given(st.integers(SURVIVORS + 1, 1000), st.integers(2, 200))
def test_the_screening_keeps_near_its_budget_and_ties_keep_their_order(size, validate_episodes):
    names = list(map(str, range(size)))
    budget = ScreenSettings.for_pool(size, EvaluateSettings(validate_episodes=validate_episodes)).episodes
    scores = successive_halving(names, budget, lambda left, episodes: {name: [1.0] * len(episodes) for name in left})
    assert list(scores) == names
    assert budget <= sum(map(len, scores.values())) <= budget + 2 * size


@pytest.mark.parametrize("methods", [["majority_vote", "top_committee"], ["top_committee"]])
def test_a_committee_of_the_best_is_not_spoilt_by_the_worst(methods):
    pool = {f"wrong{index}": WRONG for index in range(5)} | {"a": RIGHT, "b": RIGHT}
    choices, score = choose(pool, methods)
    assert choices.recipes["top_committee"].actors[0].members == ["a", "b"] and score("top_committee") == 60
    if "majority_vote" in methods:
        assert score("majority_vote") == 0


def test_averaged_weights_are_selected_where_they_beat_every_checkpoint():
    pool = {"early": WRONG, "red": ALWAYS_RED, "blue": ALWAYS_BLUE, "other_run": ALWAYS_RED}
    choices, score = choose(pool, ["weight_average"], runs=[["early", "red", "blue"]], last=["early"])
    assert choices.selected == "weight_average" and set(choices.recipes["selected"].members) == {"red", "blue"}
    assert (score("selected"), score("last_checkpoint")) == (60, 0)


def test_without_a_run_there_is_no_average_no_last_checkpoint_and_no_notice():
    choices, _ = choose({"red": ALWAYS_RED, "blue": ALWAYS_BLUE}, ["weight_average", "top_committee"])
    assert not {"weight_average", "top_committee", "last_checkpoint"} & set(choices.recipes) and not choices.notices


def test_of_several_runs_the_best_last_checkpoint_is_the_baseline():
    choices, _ = choose({"a": WRONG, "b": RIGHT, "c": ALWAYS_RED}, ["selected"], last=["a", "c"])
    assert choices.recipes["last_checkpoint"].actors[0].name == "c"


def test_statistics_are_averaged_and_indices_are_kept():
    def checkpoint(mean, std):
        weights = {"0.mean": np.float32(mean), "0.std": np.float32(std), "1.order": np.array([1, 0])}
        return Checkpoint(TRAITS, [Standardise(size=2, clip=10.0), Gather(shape=[2])], weights)

    agent = NetworkAgent(average([checkpoint([0, 2], [1, 1]), checkpoint([2, 4], [3, 7])]))
    assert agent.preferences([[5, 7]]).tolist() == [[1, 2]]
