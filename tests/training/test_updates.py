"""Each learner's arithmetic, against answers worked out by hand."""

import math

import numpy as np
import pytest
import torch

from llmens.agents.layers import Linear, build_network
from llmens.envs.make import env_info
from llmens.training.dqn import DqnSettings, q_targets
from llmens.training.learner import LearnerContext
from llmens.training.model import Model
from llmens.training.pqn import lambda_returns
from llmens.training.q_learning import QLearning, QLearningSettings, fit_binning
from llmens.training.reinforce import policy_gradient_loss, returns_to_go
from llmens.training.sarsa import SarsaSettings, sarsa_targets
from llmens.training.transitions import Transitions, epsilon_greedy
from tests.training.toys import SLIDE, started_vec_env

VALUES = np.array([[4.0, 10.0], [8.0, 2.0]])


def test_dqn_bootstraps_from_the_highest_value():
    assert q_targets(np.array([1.0, 3.0]), np.array([0.5, 0.0]), VALUES, VALUES).tolist() == [6, 3]


def test_double_dqn_values_the_action_that_the_other_network_chooses():
    online = np.array([[1.0, 0.0], [0.0, 1.0]])
    assert q_targets(np.array([1.0, 3.0]), np.array([0.5, 0.25]), VALUES, online).tolist() == [3, 3.5]


def test_sarsa_bootstraps_from_the_action_taken_next():
    targets = sarsa_targets(np.array([1.0, 3.0]), np.array([False, True]), VALUES, np.array([0, 0]), gamma=0.5)
    assert targets.tolist() == [3, 3]


def test_sarsa_takes_the_action_that_its_update_counted_on():
    vec_env = started_vec_env(SLIDE, games=32)
    learner = SarsaSettings(games=32, epsilon_end=1).build(
        LearnerContext(env_info(SLIDE), "cpu", np.random.default_rng(0), None)
    )
    learner.learn(vec_env.step(learner.act(vec_env.observations, 0)), 0)
    assert learner.act(vec_env.observations, 32).tolist() == learner.state()["planned"].tolist()


@pytest.mark.parametrize(
    ("trace_decay", "discounts", "cut", "expected"),
    [
        (0.0, [0.5, 0.5, 0.5], [0, 0, 0], [6, 12, 23]),  # one-step targets
        (1.0, [0.5, 0.5, 0.5], [0, 0, 0], [7.75, 13.5, 23]),  # 2 + 23/2; 1 + 13.5/2
        (0.5, [0.5, 0.5, 0.5], [0, 0, 0], [6.6875, 12.75, 23]),  # 2 + (20 + 23)/4; 1 + (10 + 12.75)/4
        (0.5, [0.5, 0.0, 0.5], [0, 1, 0], [4, 2, 23]),  # the second step ends the game
        (0.5, [0.5, 0.5, 0.5], [0, 1, 0], [6.5, 12, 23]),  # the second step meets a time limit
    ],
)
def test_q_lambda_returns(trace_decay, discounts, cut, expected):
    rewards, next_values = np.c_[[1.0, 2.0, 3.0]], np.c_[[10.0, 20.0, 40.0]]
    returns = lambda_returns(rewards, np.c_[discounts], next_values, np.c_[cut] == 1, trace_decay)
    assert returns.ravel().tolist() == expected


def test_returns_to_go_stop_at_the_end_of_an_episode():
    ends = np.array([False, False, True, False, True])
    assert returns_to_go(np.array([1.0, 2.0, 4.0, 8.0, 16.0]), ends, 0.5).tolist() == [3, 4, 4, 16, 16]


def test_the_policy_gradient_is_the_weight_times_probability_less_choice():
    logits = torch.tensor([[0.0, math.log(3)], [0.0, 0.0]], requires_grad=True)
    policy_gradient_loss(logits, np.array([0, 1]), np.array([2.0, -1.0])).backward()
    assert logits.grad.numpy() == pytest.approx(np.array([[-1.5, 1.5], [-0.5, 0.5]]))


def test_q_learning_moves_a_cell_towards_its_target():
    settings = QLearningSettings(learning_rate=0.5, anneal=False, gamma=0.5)
    learner = QLearning(settings, fit_binning(env_info(SLIDE).space, np.eye(2), 2), 2, np.random.default_rng(0))
    for state, action, reward, following, terminal in [(1, 0, 8, 0, False), (0, 1, 1, 1, False), (1, 0, 2, 1, True)]:
        step = (np.eye(2)[state], action, reward, np.eye(2)[following], terminal, terminal)
        learner.learn(Transitions(*(np.array([part]) for part in step)), 0)
    assert learner.state()["table"].tolist() == [[0, 1.5], [3, 0]]


def test_gradient_steps_equal_those_of_torchs_own_adam_with_clipping():
    layers, rng = [Linear(inputs=3, outputs=2)], np.random.default_rng(0)
    model, reference = Model(layers, "cpu", rng), build_network(layers)
    reference.load_state_dict(model.module.state_dict())
    optimiser = torch.optim.Adam(reference.parameters(), lr=0.1)
    for scale in (1, 1000, 1):
        inputs, targets = torch.tensor(rng.normal(size=(5, 3))).float(), torch.tensor(rng.normal(size=5) * scale)
        model.regress(inputs.numpy(), np.ones(5, np.int64), targets.numpy(), 0.1)
        optimiser.zero_grad()
        (reference(inputs)[:, 1] - targets).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 10)
        optimiser.step()
    assert model.weights()["0.weight"] == pytest.approx(reference[0].weight.detach().numpy(), abs=1e-5)


def test_epsilon_falls_in_a_line_or_by_the_papers_factor():
    linear = DqnSettings(steps=1000, epsilon_share=0.5, epsilon_end=0.2)
    assert [linear.epsilon_at(step) for step in (0, 250, 500, 900)] == pytest.approx([1, 0.6, 0.2, 0.2])
    paper = DqnSettings(epsilon_decay=0.99999, epsilon_end=0.1)
    assert [paper.epsilon_at(step) for step in (0, 100_000, 500_000)] == pytest.approx([1, 1 / math.e, 0.1], rel=1e-4)


def test_the_learning_rate_anneals_only_if_asked():
    rates = [DqnSettings(steps=100, learning_rate=4, anneal=anneal).learning_rate_at(75) for anneal in (True, False)]
    assert rates == [1, 4]


def test_epsilon_greedy_shares_ties_and_explores_evenly():
    actions = epsilon_greedy(np.tile([1.0, 5.0, 5.0, 2.0], (20_000, 1)), 0.4, np.random.default_rng(0))
    assert np.bincount(actions) / len(actions) == pytest.approx([0.1, 0.4, 0.4, 0.1], abs=0.015)
