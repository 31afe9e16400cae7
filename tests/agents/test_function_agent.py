import collections
import functools
import itertools
import math
import os.path
import threading
import types

import numpy as np
import pytest
import torch
from scipy.special import softmax

from llmens.agents.functions import FunctionAgent
from llmens.core.errors import UserError
from llmens.core.user_code import import_function
from llmens.envs.actions import DiscreteActions, MultiDiscreteActions
from llmens.importers.live import check_code_agents
from tests.envs.toys import Bets, registered, scores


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


@pytest.mark.parametrize(("returned", "action"), [(-1, 0), (0, 1), (np.sign(0.3), 2)])
def test_a_function_gives_the_environments_own_actions(returned, action):
    assert FunctionAgent(lambda _: returned, DiscreteActions(3, start=-1)).preferences([0]).argmax() == action


def test_an_action_beyond_the_environments_own_names_their_range():
    with pytest.raises(UserError, match="an integer from -1 to 1"):
        FunctionAgent(lambda _: 2, DiscreteActions(3, start=-1)).preferences([0])
    parts = MultiDiscreteActions([2, 3], [1, -1])
    assert parts.likeliest(FunctionAgent(lambda _: [2, -1], parts).preferences([0]), None)[0].tolist() == [1, 0]


class Ones(Bets):
    """Action 1 pays 1 at each of ten steps."""

    def draw(self):
        return 1.0


ONES = registered(Ones)
CALLS = 0
MEMORY = types.ModuleType("memory")
MEMORY.calls = 0


class Base:
    def __init__(self):
        self.calls, self.lock = 0, threading.Lock()

    def act(self, seen):
        self.calls += 1
        return int(self.calls <= 3)


class Derived(Base):
    def __call__(self, seen):
        return super().act(seen)


class OnTheClass:
    calls = 0

    def __call__(self, seen):
        OnTheClass.calls += 1
        return int(type(self).calls <= 3)


class Slotted:
    __slots__ = ("seen",)

    def __init__(self):
        self.seen = []

    def __call__(self, seen):
        self.seen.append(seen)
        return int(len(self.seen) <= 3)


class Used(Derived):
    def __init__(self):
        self.calls = 99

    def reset(self):
        self.calls = 0


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.hidden = torch.nn.Linear(1, 1), torch.zeros(1)

    def forward(self, seen):
        self.hidden += 1
        return int(self.hidden <= 3)


def count_call():
    global CALLS
    CALLS += 1


def in_a_global(seen):
    count_call()
    return int(CALLS <= 3)


def in_a_module(seen):
    MEMORY.calls += 1
    return int(MEMORY.calls <= 3)


def in_an_attribute(seen):
    in_an_attribute.calls = getattr(in_an_attribute, "calls", 0) + 1
    return int(in_an_attribute.calls <= 3)


def in_a_default(seen, history=collections.deque(maxlen=4)):  # noqa: B006
    history.append(seen)
    return int(len(history) <= 3)


def in_an_array(calls, seen):
    calls += 1
    return int(calls[0] <= 3)


def in_a_closure():
    calls = 0

    def act(seen):
        nonlocal calls
        calls += 1
        return int(calls <= 3)

    return act


@pytest.mark.parametrize(
    "controller",
    [
        *(Derived(), Base().act, OnTheClass(), Slotted(), Used(), Recurrent()),
        *(in_a_global, in_a_module, in_an_attribute, in_a_default, in_a_closure()),
        *(functools.partial(in_an_array, np.zeros(1)), torch.no_grad()(in_a_closure())),
    ],
)
def test_each_episode_has_its_own_copy_of_a_controller_that_bets_three_times(controller):
    assert scores(ONES, range(4), controller) == scores(ONES, range(4), controller, num_envs=1) == [3] * 4
    check_code_agents([FunctionAgent(controller, DiscreteActions(2))], ONES)


def test_a_branch_goes_on_from_the_state_where_it_starts():
    calls = []
    agent = FunctionAgent(lambda seen: calls.append(seen) or [len(calls), sum(calls)], DiscreteActions(2))
    turns = [None]
    for seen in range(250):
        turns.append(agent.spec.preprocessor.advance(turns[-1], types.SimpleNamespace(observation=seen)))
    branches = [
        agent.spec.preprocessor.advance(turns[at], types.SimpleNamespace(observation=-1)) for at in (3, 210, 250, 250)
    ]
    assert agent.preferences(branches).tolist() == [[4, 2], [211, 21944], [251, 31124], [251, 31124]]
    assert calls == []


def test_copies_draw_different_random_numbers():
    held = types.SimpleNamespace(rng=np.random.default_rng(0))
    assert len(set(scores(ONES, range(8), lambda seen: int(held.rng.random() < 0.5)))) > 1


def test_state_that_cannot_be_copied_is_refused_and_chance_is_not():
    turns, rng = (step % 2 for step in itertools.count()), np.random.default_rng(0)
    with pytest.raises(UserError, match='"function" remembers earlier calls in something that cannot be copied'):
        check_code_agents([FunctionAgent(lambda _: next(turns), DiscreteActions(2))], ONES)
    for share in (0.02, 0.5):
        check_code_agents([FunctionAgent(lambda _, share=share: int(rng.random() < share), DiscreteActions(2))], ONES)
