"""The search for constants, on scores whose best constants are known, and how variables respond to actions."""

import numpy as np
import pytest

from llmens.core.objective import RETURN, Objective
from llmens.envs.actions import BoxActions, DiscreteActions
from llmens.experience.jobs import RolloutStats
from llmens.methods.controller import tuned_constants
from llmens.rules.formula import Variable
from llmens.rules.rule_set import Constant
from llmens.situations.responses import Trace, responses

CONSTANTS = [
    Constant(name="a", value=1, range=[0, 10]),
    Constant(name="fixed", value=0.123456789),
    Constant(name="b", value=0, range=[-0.02, 0.02]),
]


def tune(score, steps, objective=RETURN, cost=lambda a, b: 0, seed=0):
    """Episodes have 10 steps, and each seed adds far more to the score than the constants do."""
    tried = []

    def play(pairs, length):
        tried.extend(values for values, _ in pairs)
        return RolloutStats(
            scores=[float(score(a, b) + 1000 * np.sin(index)) for (a, _, b), index in pairs],
            measures=[{"info:cost": float(cost(a, b))} for (a, _, b), _ in pairs],
            lengths=[10] * len(pairs),
        )

    return tuned_constants(CONSTANTS, play, steps, 10, objective, np.random.default_rng(seed)), np.array(tried)


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_best_constants_within_its_steps_and_their_ranges(seed):
    found, tried = tune(lambda a, b: -((a - 6) ** 2) - (300 * b + 3) ** 2, 1_500, seed=seed)
    assert found.tolist() == [pytest.approx(6, abs=0.3), 0.123456789, pytest.approx(-0.01, abs=0.001)]
    assert 140 < len(tried) <= 150 and (tried >= [0, 0, -0.02]).all() and (tried <= [10, 1, 0.02]).all()


def test_a_limit_comes_before_the_score():
    found, _ = tune(lambda a, b: a, 2_000, Objective(limits={"cost": 4}), cost=lambda a, b: a)
    assert 3.6 < found[0] < 4.05


@pytest.mark.parametrize(("score", "steps"), [(lambda a, b: 0, 1_000), (lambda a, b: a, 50)])
def test_ties_and_too_few_steps_leave_the_first_guesses(score, steps):
    assert tune(score, steps)[0].tolist() == [1, 0.123456789, 0]


@pytest.mark.parametrize("is_discrete", [False, True])
def test_the_responses_are_the_known_dynamics(is_discrete):
    rng, traces = np.random.default_rng(0), []
    for _ in range(5):
        actions = rng.integers(2, size=(60, 1)).astype(float) if is_discrete else rng.uniform(-1, 1, (60, 1))
        states = [np.array([0, rng.normal(), rng.normal(), 0, np.inf])]
        for (action,) in actions[:-1]:
            x, speed, mass, clock, other = states[-1]
            states.append(np.array([x + 0.1 * speed, 0.5 * speed + 2 * action, mass, (clock + 1) % 24, other]))
        traces.append(Trace(np.array(states), actions, np.zeros(60)))
    variables = [Variable(name=name, value=f"state[{i}]") for i, name in enumerate(["x", "v", "mass", "clock", "far"])]
    found = responses(traces, variables, DiscreteActions(2) if is_discrete else BoxActions([-1], [1], "float32"))
    assert list(found) == ["x", "v", "clock"]
    assert found["x"].terms == pytest.approx({"v": 0.1})
    assert found["v"].terms == pytest.approx({"(action == 1)" if is_discrete else "action": 2, "v": -0.5})
    assert (found["clock"].terms, found["clock"].offset, found["v"].explained) == ({}, 1, pytest.approx(1))


def test_a_narrow_range_far_from_zero_is_searched():
    def play(pairs, length):
        scores = [-abs(float(values[0]) - 10130.6) for values, _ in pairs]
        return RolloutStats(scores=scores, measures=[{}] * len(pairs), lengths=[1] * len(pairs))

    edge = Constant(name="edge", value=10130, range=[10129, 10131])
    [found] = tuned_constants([edge], play, 100, 1, RETURN, np.random.default_rng(0))
    assert found == pytest.approx(10130.6, abs=0.02)
