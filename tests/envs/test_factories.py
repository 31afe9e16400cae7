"""Environments from factories, wrappers and objects play as `gymnasium.make` and the wrappers themselves do."""

import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward

import llmens
from llmens.core.user_code import object_scope
from llmens.envs import make
from llmens.envs.arguments import env_config
from llmens.envs.checking import checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env, env_info
from llmens.envs.wrappers import parse_wrapper
from tests.pipeline.rooms import Rooms

CARTPOLE = "gymnasium.envs.classic_control:CartPoleEnv"


def episode(env, steps=30):
    rows = [env.reset(seed=3)[0].tolist()]
    for step in range(steps):
        observation, reward, terminated, truncated, _ = env.step(step % 2)
        rows.append((observation.tolist(), float(reward), terminated, truncated))
        if terminated or truncated:
            break
    return rows


def test_a_factory_takes_env_kwargs_and_wrappers_take_literals():
    wrappers = ["gymnasium.wrappers:TimeLimit(5)", "gymnasium.wrappers:ReshapeObservation(shape=(2, 2))"]
    ours = llmens.make_env(CARTPOLE, wrappers=wrappers, sutton_barto_reward=True)
    theirs = gymnasium.make("CartPole-v1", max_episode_steps=5, sutton_barto_reward=True)
    assert episode(ours) == episode(gymnasium.wrappers.ReshapeObservation(theirs, (2, 2)))
    assert checked_env(EnvConfig(id=CARTPOLE, wrappers=wrappers)).maker.time_limit == 5


def test_a_config_without_wrappers_is_stored_as_it_always_was():
    assert EnvConfig(id="CartPole-v1").model_dump() == {"id": "CartPole-v1", "kwargs": {}}


@pytest.mark.parametrize("text", ["a:B(open('x'))", "a:B(1", "a:B(1)(2)", "a:B(**{'x': 1})", "a:B(x=y)", "a:B(1) + 2"])
def test_only_literals_are_arguments_of_a_wrapper(text):
    with pytest.raises(llmens.UserError, match="Python literals"):
        parse_wrapper(text)


@pytest.mark.parametrize("env", [Rooms, lambda: TimeLimit(Rooms(), 9), lambda **kwargs: Rooms(**kwargs), Rooms()])
@object_scope()
def test_frames_are_drawn_whether_or_not_a_factory_takes_a_render_mode(env):
    made = create_env(env_config(env))
    made.reset(0)
    assert made.info.renders and made.frame[5, 5, 2 * int(made.observation[0])] == 200


@object_scope()
def test_shipped_rules_do_not_apply_to_changed_observations():
    def negated(env):
        return TransformObservation(env, np.negative, env.observation_space)

    assert env_info(env_config(lambda: TimeLimit(gymnasium.make("CartPole-v1"), 9))).name == "CartPole"
    assert env_info(env_config("CartPole-v1", wrappers=[negated])).name == "WrappedCartPole"


def test_a_copy_keeps_what_was_set_later_and_leaves_the_original_in_mid_episode():
    pytest.importorskip("Box2D")

    def windy():
        env = TransformReward(gymnasium.make("LunarLander-v3"), abs)
        env.unwrapped.enable_wind = True
        env.reset(seed=1)
        return env

    given, untouched = windy(), windy()
    copy = llmens.make_env(given)
    assert episode(copy) == episode(windy()) != episode(TransformReward(gymnasium.make("LunarLander-v3"), abs))
    copy.close()
    assert np.array_equal(given.step(2)[0], untouched.step(2)[0])


def test_an_environment_that_has_rendered_can_be_copied():
    given = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    given.unwrapped.gravity = 30
    expected, frame = episode(given), given.render()
    copy = llmens.make_env(given)
    assert episode(copy) == expected and np.array_equal(copy.render(), frame)


def locked():
    env = Rooms()
    env.lock = threading.Lock()
    return env


def looking_at(env):
    return TransformReward(env, lambda reward: reward * env.time)


ONLY = Rooms()


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (lambda: ONLY, {}, "the same environment every time"),
        (lambda: Rooms, {}, "should return a Gymnasium environment"),
        (SyncVectorEnv([Rooms]), {}, "a SyncVectorEnv, which holds several"),
        (lambda: SyncVectorEnv([Rooms]), {}, "which holds several"),
        (locked(), {}, "`lock` of Rooms cannot be copied"),
        (looking_at(Rooms()), {}, "refers to the environment object"),
        (Rooms(), {"size": 3}, "already made"),
        (Rooms, {"size": 3}, "unexpected keyword argument 'size'"),
        ("gymnasium.envs.classic_control:CartPolEnv", {}, 'Did you mean "CartPoleEnv"'),
        *[(typed, {}, 'write "mine:') for typed in ("task.py:make", "task.make", "make_env", "gymnasium:make()")],
        ("in_process:gone", {}, "Call llmens.fit again"),
        (Rooms, {"wrappers": TimeLimit}, "wrappers should be a list"),
        (Rooms, {"wrappers": [TimeLimit]}, "(?s)max_episode_steps.*arguments are given as in"),
        (Rooms, {"wrappers": [lambda env: None]}, "should return a Gymnasium environment"),
    ],
)
def test_what_cannot_give_independent_instances_is_refused(env, arguments, message):
    with pytest.raises(llmens.UserError, match=message):
        llmens.make_env(env, **arguments)


def test_every_function_takes_a_factory_as_it_is_at_the_time():
    steps = [5]

    def factory():
        return TimeLimit(gymnasium.make("CartPole-v1"), steps[0])

    ensemble = llmens.build_ensemble([llmens.as_agent(lambda seen: int(seen[3] > 0), factory)], factory)
    assert llmens.evaluate(ensemble, factory, episodes=6).loc["ensemble", "mean"] == 5
    steps[0] = 7
    assert llmens.evaluate(ensemble, factory, episodes=6).loc["ensemble", "mean"] == 7


def test_a_copy_of_a_mujoco_environment_keeps_its_edited_model():
    pytest.importorskip("mujoco")

    def final_observation(env):
        env.reset(seed=0)
        return [env.step(np.ones(1, np.float32))[0] for _ in range(3)][-1].tolist()

    given = gymnasium.make("InvertedPendulum-v5")
    plain = final_observation(given)
    given.unwrapped.model.opt.gravity[2] = -1
    copy = llmens.make_env(given)
    assert final_observation(copy) == final_observation(given) != plain
    inner = copy.inner.gym_env.unwrapped
    assert inner.mujoco_renderer.data is inner.data is not given.unwrapped.data


@pytest.mark.parametrize("env", ["Hopper-v5", lambda: gymnasium.make("Hopper-v5", render_mode="rgb_array")])
def test_without_opengl_mujoco_is_played_without_frames(env, monkeypatch):
    pytest.importorskip("mujoco")
    monkeypatch.setattr(make, "_mujoco_draws", lambda: False)
    monkeypatch.setattr(make, "_makers", {})
    assert not llmens.make_env(env).inner.info.renders
