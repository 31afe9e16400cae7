"""A fault in a user's environment or function ends in a few lines that say where it is."""

import gymnasium
import numpy as np
import pytest

import llmens
from llmens.agents.networks import NetworkAgent
from llmens.core.errors import UserError
from llmens.envs.failures import playing
from tests.envs.toys import Bets, registered, scores
from tests.training.toys import trained


def broken(**methods):
    return registered(type("Broken", (Bets,), {"metadata": {"render_modes": ["rgb_array"]}, **methods}))


def fail(self, *args, **kwargs):
    return np.zeros(2).reshape(3)


def init_with_render_mode(self, render_mode=None):
    Bets.__init__(self)
    self.render_mode = render_mode


@pytest.mark.parametrize("method", ["__init__", "reset", "step", "render"])
def test_an_exception_names_the_environment_and_the_line(method):
    spec = broken(**{"__init__": init_with_render_mode, method: fail})
    with pytest.raises(UserError) as caught:
        scores(spec, [0])
        env = llmens.make_env(spec.id)
        env.reset(seed=0)
        env.render()
    message = str(caught.value)
    assert spec.id in message and "ValueError: cannot reshape" in message
    assert f"{__file__}, line {fail.__code__.co_firstlineno + 1}" in message
    assert len(message.splitlines()) <= 3


def test_an_exception_in_a_function_names_its_line_and_the_method():
    with pytest.raises(UserError, match=r"test_failures.py, line \d+, in fail\nWhile playing: vote$"), playing("vote"):
        scores(registered(Bets), [0], fail)


@pytest.mark.parametrize("limit", [None, 5])
@pytest.mark.parametrize(
    "methods",
    [
        {"reset": lambda self: np.zeros(1)},
        {"reset": lambda self, **kwargs: np.zeros(2)},
        {"step": lambda self, action: (np.zeros(1), 0.0, False, {})},
    ],
)
def test_the_old_interface_is_named(methods, limit):
    with pytest.raises(UserError, match="old gym interface"):
        scores(broken(**methods).model_copy(update={"kwargs": {"max_episode_steps": limit}}), [0])


def paying(reward):
    return broken(step=lambda self, action: (np.zeros(1), reward, True, False, {}))


@pytest.mark.parametrize("reward", [np.nan, -np.inf, None, "1", [1, 2], 1j])
def test_a_reward_must_be_one_finite_number(reward):
    with pytest.raises(UserError, match="gave a reward of"):
        scores(paying(reward), [0])


@pytest.mark.parametrize("reward", [1, True, np.float32(1), np.ones(1)])
def test_a_reward_may_be_any_kind_of_number(reward):
    assert scores(paying(reward), [0]) == [1.0]


def test_nan_reaches_no_network(tmp_path):
    spec = broken(step=lambda self, action: (np.full(1, np.nan), 0.0, False, False, {}))
    with pytest.raises(UserError, match="NaN at index 0, which a learner"):
        trained(spec, tmp_path, "dqn", steps=100)
    agent = NetworkAgent(trained(registered(Bets), tmp_path, "dqn", steps=10).checkpoint)
    for method in ("one", "majority_vote"):
        ensemble = llmens.build_ensemble({"one": agent, "two": agent}, spec.id, method)
        with pytest.raises(UserError, match=r'NaN at index 0, which the agent "(one|two)"'):
            llmens.evaluate(ensemble, spec.id, episodes=10, max_steps=5)


def test_the_cure_for_nan_works(tmp_path):
    inner = broken(step=lambda self, action: (np.full(1, np.nan), 1.0, True, False, {}))
    spec = registered(lambda: gymnasium.wrappers.TransformObservation(gymnasium.make(inner.id), np.nan_to_num, None))
    assert len(trained(spec, tmp_path, "dqn", steps=20).curve) == 20
