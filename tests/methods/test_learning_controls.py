"""When the controls of a learnt method play, and that `trained_longer` never ends far below where it began."""

import numpy as np
import pytest

from llmens.agents.networks import NetworkAgent
from llmens.envs.config import EnvConfig
from llmens.experience.parquet import read_table
from llmens.methods.settings import SearchSettings
from llmens.methods.trained_longer import longer_settings
from llmens.training.dqn import DqnSettings
from llmens.training.loop import train
from llmens.training.q_learning import QLearningSettings
from llmens.training.settings import TrainedMember
from tests.methods.studies import evaluated
from tests.policies.test_play import ROOMS, SPECIALISTS

ENV = EnvConfig(id=ROOMS)


def evaluate(folder, agents, learner, search=None, budget=None, **keys):
    """Return the choices and the mean test scores. The members count as trained here by `learner`."""
    members = [TrainedMember(name=name, seed=0, settings=learner) for name in agents]
    keys |= {"episodes": 10, "validate_episodes": 4, "tuned_epsilons": []}
    study = evaluated(folder, ENV, agents, keys, budget=budget, members=members, search=search or SearchSettings())
    assert study.steps <= (budget or study.steps)
    return study.choices, study.means


def specialists(folder):
    """Return two tables of action values, each of which always takes its own action."""
    checkpoint, _ = train(ENV, QLearningSettings(steps=1, games=1), 0, folder)
    name = next(name for name, array in reversed(checkpoint.weights.items()) if array.shape[-1] == 2)
    tables = [np.zeros_like(checkpoint.weights[name]) + row for row in np.eye(2, dtype=np.float32)]
    return {
        side: NetworkAgent(type(checkpoint)(checkpoint.spec, checkpoint.layers, checkpoint.weights | {name: table}))
        for side, table in zip(SPECIALISTS, tables, strict=True)
    }


@pytest.mark.parametrize("controls", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_selected_learnt_method_brings_its_control_with_the_same_steps(tmp_path, controls):
    learner, agents = QLearningSettings(games=1, epsilon_end=1.0, gamma=0.0), specialists(tmp_path)
    budget = 16_000 if controls else 8_000
    choices, means = evaluate(tmp_path, agents, learner, budget=budget, methods=["gate"], learning_controls=controls)
    assert choices.selected == "gate" and choices.learnt_steps > 2000
    assert choices.longer_steps == choices.learnt_steps * controls
    assert means.get("trained_longer") == (60 if controls else None)


def test_no_control_plays_unasked_when_another_method_is_selected(tmp_path):
    _, means = evaluate(
        tmp_path, specialists(tmp_path), QLearningSettings(), methods=["rank_vote"], learning_controls=True
    )
    assert set(means) == {"random", "best_single", "selected", "rank_vote"}


def test_training_that_ruins_the_member_leaves_it_as_it_began(tmp_path):
    good, _ = train(
        ENV, DqnSettings(steps=600, learning_starts=50, gamma=0.0, hidden=8, learning_rate=0.02), 0, tmp_path
    )
    ruinous, search = DqnSettings(hidden=8, learning_starts=0, learning_rate=5.0), SearchSettings(gate_steps=200)
    _, means = evaluate(tmp_path, {"good": NetworkAgent(good)}, ruinous, search, methods=["trained_longer"])
    raced = read_table(tmp_path, "episodes").to_pandas().groupby("method")["score"].mean()
    assert raced["trained_longer@200"] < 45 and means["trained_longer"] == means["best_single"] == 60


def test_a_dqn_fills_its_replay_before_it_updates_and_ends_at_a_learning_rate_of_zero():
    longer = longer_settings(DqnSettings(anneal=False, learning_starts=1000), 200_000)
    assert (longer.learning_starts, longer.learning_rate_at(200_000)) == (20_000, 0)
