import math
import os.path

import numpy as np
import pytest
from scipy.special import softmax

import llmens
from llmens.agents.functions import FunctionAgent
from llmens.core.errors import UserError
from llmens.core.user_code import import_function
from llmens.envs.actions import DiscreteActions


@pytest.mark.parametrize("form", [int, np.int64, bool, lambda action: np.array([action])])
def test_an_action_gets_practically_all_the_probability(form):
    preferences = FunctionAgent(lambda observation: form(observation["go"]), DiscreteActions(3)).preferences(
        [{"go": 1}, {"go": 0}]
    )
    np.testing.assert_allclose(softmax(preferences, axis=1), [[0, 1, 0], [1, 0, 0]], atol=1e-12)


def test_numbers_are_passed_on_and_the_observation_is_left_alone():
    def spoil(observation):
        observation *= 2
        return observation

    observation = np.array([1, 0])
    assert FunctionAgent(spoil, DiscreteActions(2)).preferences([observation]).tolist() == [[2.0, 0.0]]
    assert observation.tolist() == [1, 0]


@pytest.mark.parametrize(
    "returned", [2, -1, 0.5, None, "left", [1, 2, 3], [0, math.nan], (np.array(1), None), [[1], 2]]
)
def test_a_wrong_answer_names_the_function(returned):
    with pytest.raises(UserError, match=r'"mine" returned .* from 0 to 1'):
        FunctionAgent(lambda observation: returned, DiscreteActions(2), name="mine").preferences([0])


def test_an_exception_names_the_function():
    with pytest.raises(UserError, match='"mine" raised ZeroDivisionError'):
        FunctionAgent(lambda observation: 1 / observation, DiscreteActions(2), name="mine").preferences([0])


def test_a_dotted_name_is_imported():
    assert import_function("os:path.join") is os.path.join


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("math.sqrt", "module:name"),
        ("mine.py:act", '"mine:act"'),
        ("no_such_module:act", "cannot import"),
        ("os.path:jion", 'Did you mean "join"'),
        ("math:pi", "not a function"),
    ],
)
def test_a_wrong_reference_is_explained(reference, cause):
    with pytest.raises(UserError, match=cause):
        import_function(reference)


def test_a_function_with_memory_is_refused_and_a_random_one_is_not():
    angles, rng = [0.0], np.random.default_rng(0)

    def remembering(observation):
        angles.append(observation[2])
        return int(angles[-1] > angles[-2])

    def evaluate(function):
        agents = {"it": llmens.as_agent(function, "CartPole-v1")}
        return llmens.evaluate(llmens.build_ensemble(agents, "CartPole-v1", "it"), "CartPole-v1", episodes=6)

    with pytest.raises(UserError, match='"remembering" remembers earlier calls'):
        evaluate(remembering)
    for share in (0.02, 0.5):
        assert len(evaluate(lambda _, share=share: int(rng.random() < share))) == 3
