import pickle

import cv2
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from numpy.testing import assert_allclose, assert_array_equal
from sb3_contrib import ARS, QRDQN, TRPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper, MaxAndSkipEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

from llmens.agents.layers import ACTIVATIONS
from tests.importers.foreign import (
    CARTPOLE,
    cleanrl_network,
    ours,
    read,
    rewrite,
    saved,
    theirs,
    vec_observations,
    views,
)

VECTORS = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)
SCREENS = np.random.default_rng(0).integers(256, size=(4, 4, 84, 84), dtype=np.uint8)
SMALL_CNN = {"features_extractor_kwargs": {"features_dim": 16}}
BREAKOUT = "ALE/Breakout-v5"


def agree(first, second):
    assert_allclose(first, second, atol=1e-5, rtol=0)


def unskipped(game="Breakout"):
    return gymnasium.make(f"ale_py:ALE/{game}-v5", frameskip=1, repeat_action_probability=0.0)


def zoo_atari(game="Breakout"):
    return VecFrameStack(DummyVecEnv([lambda: AtariWrapper(unskipped(game), noop_max=0)]), 4)


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, PPO, A2C, TRPO, ARS])
@pytest.mark.parametrize("policy_kwargs", [{}, {"net_arch": []}, {"net_arch": [8] * 6, "activation_fn": nn.ELU}])
def test_mlps_agree(tmp_path, algorithm, policy_kwargs):
    model, path = saved(tmp_path, algorithm, **policy_kwargs)
    agree(ours(path, CARTPOLE, VECTORS), theirs(model, VECTORS))
    assert read(path).spec.algorithm == algorithm.__name__.lower()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_agrees(tmp_path, activation):
    model, path = saved(tmp_path, PPO, activation_fn=getattr(nn, activation), net_arch={"pi": [8, 5], "vf": [3]})
    agree(ours(path, CARTPOLE, VECTORS), theirs(model, VECTORS))


def test_linear_ars_policies_agree_in_both_layouts(tmp_path):
    model, path = saved(tmp_path, ARS, policy="LinearPolicy")
    agree(ours(path, CARTPOLE, VECTORS), theirs(model, VECTORS))
    rewrite(path, state=lambda state: {"action_net.weight": state["action_net.0.weight"]})
    agree(ours(path, CARTPOLE, VECTORS), theirs(model, VECTORS))


@pytest.fixture(scope="module")
def breakout():
    return zoo_atari()


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs"),
    [(DQN, {}), (QRDQN, {"n_quantiles": 5}), (A2C, {}), (A2C, {"share_features_extractor": False, "net_arch": [8]})],
)
def test_cnns_agree(tmp_path, breakout, algorithm, policy_kwargs):
    model, path = saved(tmp_path, algorithm, breakout, "CnnPolicy", **SMALL_CNN, **policy_kwargs)
    agree(ours(path, BREAKOUT, SCREENS), theirs(model, SCREENS))
    spec = read(path, BREAKOUT).spec
    assert (spec.sticky, spec.frame_skip, spec.fire_on_new_life) == (0, 4, True)


def test_the_old_layouts_agree(tmp_path, breakout):
    """Before 1.7 there was one extractor, and before 1.8 the first layers could be shared with the critic."""
    model, path = saved(tmp_path, A2C, breakout, "CnnPolicy", net_arch=[8, 6], **SMALL_CNN)

    def old(state):
        return {
            name.replace("policy_net.0", "shared_net.0").replace("policy_net.2", "policy_net.0"): weights
            for name, weights in state.items()
            if not name.startswith(("pi_", "vf_"))
        }

    rewrite(path, state=old)
    agree(ours(path, BREAKOUT, SCREENS), theirs(model, SCREENS))


def test_the_zoos_atari_settings_are_followed(tmp_path, breakout):
    _, path = saved(tmp_path, DQN, breakout, "CnnPolicy", **SMALL_CNN)
    wrapper = "stable_baselines3.common.atari_wrappers.AtariWrapper"
    (tmp_path / "config.yml").write_text(f"env_wrapper:\n- {wrapper}: {{action_repeat_probability: 0.25}}")
    assert read(path, BREAKOUT).spec.sticky == 0.25


@pytest.mark.parametrize(
    ("name", "protocol"), [("vecnormalize.pkl", 3), ("vec_normalize.pkl", 4), ("agent/vecnormalize.pkl", 5)]
)
def test_normalised_agents_agree(tmp_path, name, protocol):
    env = VecNormalize(make_vec_env("CartPole-v1"), clip_obs=4.0, epsilon=1e-3)
    vec_observations(env, [0, 1] * 20)
    model, path = saved(tmp_path, PPO, env)
    (tmp_path / "agent").mkdir()
    (tmp_path / name).write_bytes(pickle.dumps(env, protocol))
    agree(ours(path, CARTPOLE, VECTORS), theirs(model, env.normalize_obs(VECTORS)))


def test_normalising_before_stacking_agrees_from_the_first_step(tmp_path):
    normalised = VecNormalize(make_vec_env("CartPole-v1"))
    env, actions = VecFrameStack(normalised, 2), [0, 1, 1, 0]
    vec_observations(env, [0, 1] * 20)
    normalised.training = False
    normalised.save(tmp_path / "vecnormalize.pkl")
    model, path = saved(tmp_path, PPO, env)
    seen = views(read(path).spec.preprocessor, "CartPole-v1", actions)
    agree(ours(path, CARTPOLE, seen), theirs(model, vec_observations(env, actions)))
    read(path).save(tmp_path / "ours.safetensors")
    assert read(tmp_path / "ours.safetensors").spec.preprocessor == read(path).spec.preprocessor


def test_statistics_of_rewards_alone_change_nothing(tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1"), norm_obs=False)
    model, path = saved(tmp_path, PPO, env)
    env.save(tmp_path / "vecnormalize.pkl")
    agree(ours(path, CARTPOLE, VECTORS), theirs(model, VECTORS))
    (tmp_path / "vecnormalize.pkl").unlink()
    (tmp_path / "config.yml").write_text("normalize: \"{'norm_obs': False, 'norm_reward': True}\"")
    agree(ours(path, CARTPOLE, VECTORS), theirs(model, VECTORS))


def test_a_neighbours_statistics_are_not_given_to_an_agent_that_learnt_without(tmp_path):
    model = A2C("MlpPolicy", "CartPole-v1", seed=0).learn(5)
    model.save(tmp_path / "agent.zip")
    VecNormalize(make_vec_env("CartPole-v1"), clip_obs=0.01).save(tmp_path / "vecnormalize.pkl")
    agree(ours(tmp_path / "agent.zip", CARTPOLE, VECTORS), theirs(model, VECTORS))


@pytest.mark.parametrize("zipped", [True, False])
def test_cleanrl_vector_files_agree(tmp_path, zipped):
    model = cleanrl_network(atari=False)
    torch.save(model.state_dict(), tmp_path / "dqn.cleanrl_model", _use_new_zipfile_serialization=zipped)
    agree(ours(tmp_path / "dqn.cleanrl_model", CARTPOLE, VECTORS), model["network"](torch.tensor(VECTORS)))


def test_cleanrl_atari_files_agree_and_see_what_its_wrappers_give(tmp_path):
    model, path = cleanrl_network(atari=True), tmp_path / "dqn_atari.cleanrl_model"
    torch.save(model.state_dict(), path)
    agree(ours(path, BREAKOUT, SCREENS), model["network"](torch.tensor(SCREENS) / 255.0))

    # CleanRL pins a Gymnasium whose grey wrapper was OpenCV's; today's weighs the colours otherwise.
    env = wrappers.ResizeObservation(MaxAndSkipEnv(unskipped("MsPacman")), (84, 84))
    grey = spaces.Box(0, 255, (84, 84), np.uint8)
    env = wrappers.TransformObservation(env, lambda frame: cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), grey)
    env, actions = wrappers.FrameStackObservation(env, 4), [3] * 90
    expected = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)]
    view = read(path, BREAKOUT).spec.preprocessor
    assert_array_equal(views(view, "ALE/MsPacman-v5", actions, repeat_action_probability=0.0), expected)


def test_an_atari_agent_sees_what_atari_wrapper_and_vec_frame_stack_give(tmp_path):
    env, actions = zoo_atari("MsPacman"), [3] * 90  # her ghosts flicker, so max-pooling matters
    _, path = saved(tmp_path, DQN, env, "CnnPolicy", **SMALL_CNN)
    view = read(path, "ALE/MsPacman-v5").spec.preprocessor
    seen = views(view, "ALE/MsPacman-v5", actions, repeat_action_probability=0.0)
    assert_array_equal(seen, vec_observations(env, actions).transpose(0, 3, 1, 2))


def test_a_converted_agent_survives_our_own_format(tmp_path):
    model, path = saved(tmp_path, QRDQN)
    read(path).save(tmp_path / "agent.safetensors")
    agree(ours(tmp_path / "agent.safetensors", CARTPOLE, VECTORS), theirs(model, VECTORS))
