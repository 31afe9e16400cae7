"""Images in every layout, render modes, and what `make_env` passes on."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from stable_baselines3.common.preprocessing import is_image_space_channels_first

import llmens
from llmens.agents.agent import AgentSpec
from llmens.agents.functions import FunctionAgent
from llmens.agents.pool import Pool
from llmens.envs.actions import DiscreteActions
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env, env_info
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.user_env import UserEnvState
from tests.envs.toys import Bets, registered
from tests.training.toys import LAMP, greedy_mean, trained


class Noise(gymnasium.Env):
    """Writes every picture into one buffer."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space, self.buffer = spaces.Box(0, 255, shape, np.uint8), np.zeros(shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {"options": options}

    def step(self, action):
        self.buffer[:] = self.np_random.integers(256, size=self.buffer.shape)
        return self.buffer, 0.0, False, False, {"action": action}


def grey(screen):
    return np.stack([screen] * 3, axis=2)


@pytest.mark.parametrize(
    ("shape", "as_frame"),
    [
        ((40, 48, 3), lambda observed: observed),
        ((3, 40, 48), lambda observed: observed.transpose(1, 2, 0)),
        ((40, 48, 1), lambda observed: grey(observed[:, :, 0])),
        ((4, 40, 48), lambda observed: grey(observed[3])),
        ((40, 48), grey),
        ((2, 40, 48, 3), lambda observed: observed[1]),
    ],
)
def test_every_layout_gives_its_frame_in_play_and_in_predict(shape, as_frame):
    env = create_env(registered(Noise, shape=shape))
    env.reset(0)
    handed = UserEnvState(env.observation, env.info, env.gym_env.observation_space, None, None)
    assert env.info.renders
    assert env.frame.tolist() == handed.frame.tolist() == as_frame(env.observation).tolist()


@pytest.mark.parametrize("shape", [(5, 6, 3), (3, 5, 6), (3, 3, 3), (1, 6, 1), (5, 5, 7)])
def test_the_channel_axis_is_that_of_stable_baselines3(shape):
    env, view = create_env(registered(Noise, shape=shape)), Preprocessor(kind="image", stack=2)
    env.reset(0)
    first, observed = env.observation, view.advance(None, env)
    env.step(0)
    axis = 0 if is_image_space_channels_first(env.gym_env.observation_space) else 2
    expected = np.concatenate([np.moveaxis(one, axis, 0) for one in (first, env.observation)])
    assert not np.array_equal(first, env.observation)
    assert view.advance(observed, env).tolist() == expected.tolist()
    assert view.shape(env.info) == list(expected.shape)


def test_channels_first_trains_to_the_same_weights_as_channels_last(tmp_path):
    def turned():
        space = spaces.Box(0, 255, (3, 24, 25), np.uint8)
        return wrappers.TransformObservation(
            gymnasium.make(LAMP.id), lambda observed: observed.transpose(2, 0, 1), space
        )

    spec = registered(turned)
    first, last = (trained(one, tmp_path, "pqn", steps=256).checkpoint for one in (spec, LAMP))
    assert all(np.array_equal(first.weights[name], last.weights[name]) for name in last.weights)
    assert greedy_mean(first, spec, 10) == greedy_mean(last, LAMP, 10)


@pytest.mark.parametrize("stored_info", [False, True])
def test_an_agent_stored_with_the_last_axis_for_channels_sees_what_it_was_trained_on(stored_info):
    env, agent = create_env(registered(Noise, shape=(3, 5, 6))), FunctionAgent(len, DiscreteActions(2))
    agent.spec = AgentSpec(
        kind="values", preprocessor=Preprocessor(kind="image"), algorithm="dqn", input_shape=[6, 3, 5]
    )
    info = env.info.model_copy(update={"shape": [3, 5, 6], "channels_first": False}) if stored_info else env.info
    env.reset(0)
    [view] = Pool({"it": agent}, info).preprocessors(["it"]).values()
    assert view.advance(None, env).tolist() == env.observation.transpose(2, 0, 1).tolist()


@pytest.mark.parametrize("render_only", [True, False])
def test_observations_that_are_rendered_are_those_of_gymnasium(render_only):
    spec = registered(
        lambda: wrappers.AddRenderObservation(
            gymnasium.make("FrozenLake-v1", render_mode="rgb_array", desc=["SF", "FG"]), render_only
        )
    )
    ours, theirs = llmens.make_env(spec.id), gymnasium.make(spec.id)
    for env in (ours, theirs):
        env.reset(seed=1)
        env.render()
    np.testing.assert_equal(ours.step(2), theirs.step(2))


def test_a_users_render_mode_is_kept():
    ours, theirs = (
        llmens.make_env("FrozenLake-v1", render_mode="ansi"),
        gymnasium.make("FrozenLake-v1", render_mode="ansi"),
    )
    assert ours.reset(seed=0) == theirs.reset(seed=0)
    assert (ours.render_mode, ours.render()) == ("ansi", theirs.render())
    assert (
        create_env(EnvConfig(id="CartPole-v1", kwargs={"render_mode": "rgb_array"})).gym_env.render_mode == "rgb_array"
    )


def test_an_environment_that_takes_no_render_mode_plays_without_frames():
    assert not env_info(registered(type("Mute", (Bets,), {"metadata": {"render_modes": ["rgb_array"]}}))).renders


def test_make_env_passes_on_options_and_info():
    env = llmens.make_env(registered(Noise, shape=(4,)).id)
    assert env.reset(seed=0, options={"level": 2})[1] == {"options": {"level": 2}}
    assert env.step(1)[4] == {"action": 1}
