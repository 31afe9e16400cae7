"""The task that is played is the user's own: its length, its arguments, its masks and its warning filters."""

import warnings

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

import llmens
from llmens.core.typed_files import dump_yaml, parse_yaml
from llmens.core.user_code import object_scope
from llmens.core.warning_filters import shielded
from llmens.envs import make
from llmens.envs.arguments import env_config
from llmens.envs.make import create_env, default_max_steps
from tests.envs.toys import Bets, registered, scores


class Table(Bets):
    """One step pays the sum of some rows."""

    length = 1

    def __init__(self, data=range(10), rows=(0, 2), mode="on"):
        super().__init__()
        self.total = float(np.ravel(data)[slice(*rows)].sum())

    def draw(self):
        return self.total


TABLE = registered(Table).id


@pytest.mark.parametrize(
    ("env", "arguments", "steps"),
    [
        (Bets, {}, 27_000),
        (lambda: TimeLimit(Bets(), 40_000), {}, 40_000),
        (registered(lambda: TimeLimit(Bets(), 40_000)).id, {}, 40_000),
        (TABLE, {"conditions": [{}, {"max_episode_steps": 50_000}]}, 50_000),
        ("ALE/Pong-v5", {"kwargs": {"frameskip": 2}}, 54_000),
    ],
)
@object_scope()
def test_episodes_are_not_cut_before_their_own_limit(env, arguments, steps):
    assert default_max_steps(env_config(env, **arguments)) == steps


def test_evaluate_plays_to_the_environments_limit_unless_it_is_given_one(monkeypatch):
    monkeypatch.setattr(make, "DEFAULT_MAX_STEPS", 3)
    env = "MountainCar-v0"
    ensemble = llmens.build_ensemble([llmens.as_agent(lambda _: 1, env)], env)
    arguments = {"env_kwargs": {"max_episode_steps": 8}, "episodes": 6}
    assert llmens.evaluate(ensemble, env, **arguments).at["ensemble", "mean"] == -8
    assert llmens.evaluate(ensemble, env, **arguments, max_steps=5).at["ensemble", "mean"] == -5


def test_words_for_true_false_and_none_are_read_as_such_among_an_environments_arguments():
    text = "{name: no, env_kwargs: {a: no, b: [On, None], c: 'no', d: none, e: 2020-01-02}, conditions: {on: {a: yes}}}"
    kwargs = {"a": False, "b": [True, None], "c": "no", "d": "none", "e": "2020-01-02"}
    content = {"name": "no", "env_kwargs": kwargs, "conditions": {"on": {"a": True}}}
    assert parse_yaml(text, "") == content == parse_yaml(dump_yaml(content), "")
    assert parse_yaml("off", "", is_for_env=True) is False


def test_false_in_place_of_text_is_refused():
    with pytest.raises(llmens.UserError, match=r"takes text for mode.*mode: 'off'"):
        llmens.make_env(TABLE, mode=False)


@pytest.mark.parametrize("env", [TABLE, Table, f"{__name__}:Table"])
@object_scope()
def test_arguments_may_be_any_objects(env):
    assert scores(env_config(env, {"rows": (2, 5)}), [0]) == [9]
    conditions = [{"data": np.ones(9)}, {"data": pd.DataFrame({"a": [2.0] * 9})}, {"rows": (8, 10)}]
    config = env_config(env, {"rows": (2, 5)}, conditions=conditions)
    assert scores(config, range(3)) == [3, 6, 17]
    assert [one.name for one in config.conditions] == ["data=<ndarray 1>", "data=<DataFrame 2>", "rows=(8, 10)"]


def test_a_copy_keeps_the_settings_of_its_box2d_world():
    pytest.importorskip("Box2D")

    def fall(env):
        env.reset(seed=0)
        return [env.step(np.zeros(4, np.float32))[0].tolist() for _ in range(30)]

    given = gymnasium.make("BipedalWalker-v3")
    given.unwrapped.world.gravity, given.unwrapped.fd_edge.friction = (3, -20), 0.0
    given.unwrapped.fd_polygon.friction = 0.0
    copy = llmens.make_env(given)
    assert fall(copy) == fall(given) != fall(gymnasium.make("BipedalWalker-v3"))
    assert copy.inner.gym_env.unwrapped.fd_polygon.friction == 0


def test_a_copy_keeps_the_settings_of_its_emulator():
    import ale_py  # noqa: F401

    given = gymnasium.make("ALE/Pong-v5")
    given.unwrapped.ale.setFloat("repeat_action_probability", 0.5)
    assert llmens.make_env(given).inner.info.sticky == 0.5


class Doors(Bets):
    """Door 1 pays, and is shut at every other step. Its mask and a mission are parts of the observation."""

    def __init__(self):
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Dict({"action_mask": spaces.Box(0, 1, (2,)), "mission": spaces.Text(9)})

    def seen(self):
        return {"action_mask": np.float32([1, self.time % 2]), "mission": "go"}

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.seen(), {}

    def step(self, action):
        self.time += 1
        return self.seen(), action, self.time == 10, False, {}


def test_a_dict_may_hold_the_mask_and_text():
    config = registered(Doors)
    assert scores(config, [0], lambda seen: int(seen["mission"] == "go")) == [5]
    env = create_env(config)
    env.reset(0)
    assert (env.info.masked, env.state.tolist()) == (True, [1, 0])
    ensemble = llmens.build_ensemble([llmens.as_agent(lambda _: 1, config.id)], config.id)
    assert [ensemble.predict({"action_mask": np.float32([1, is_open])})[0] for is_open in (0, 1)] == [0, 1]


def test_warnings_are_errors_only_inside_the_environment_that_made_them_so():
    class Strict(Bets):
        def begin(self, seed):
            warnings.filterwarnings("error")

        def draw(self):
            try:
                return float(np.float64(1) / 0)
            except RuntimeWarning:
                return 2.0

    with warnings.catch_warnings():
        with shielded():
            assert scores(registered(Strict), [0], lambda _: warnings.warn("old", stacklevel=1) or 1) == [20]
        with pytest.raises(UserWarning):
            warnings.warn("the host's filter holds again", stacklevel=1)
