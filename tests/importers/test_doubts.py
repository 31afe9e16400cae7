"""What an agent's files leave open is refused, and each cure that the refusal names gives the agent's own outputs."""

import shutil
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from numpy.testing import assert_allclose
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import llmens
from llmens.core.errors import UserError
from tests.importers.foreign import (
    CARTPOLE,
    Samples,
    ours,
    read,
    registered,
    rewrite,
    saved,
    theirs,
    vec_observations,
    views,
)

VECTORS = np.random.default_rng(0).normal(0, 0.1, size=(8, 4)).astype(np.float32)
ZOO = "!!python/object/apply:collections.OrderedDict\n- - [n_timesteps, 100.0]\n"
PACMAN = "ALE/MsPacman-v5"
SMALL_CNN = {"features_extractor_kwargs": {"features_dim": 8}}


def is_normalised(path, env_id=CARTPOLE, **settings):
    return read(path, env_id, **settings).layers[0].op == "standardise"


def normalised_dqn(env_id=CARTPOLE, seed=0, **options):
    env = VecNormalize(make_vec_env(env_id, seed=seed))
    return DQN("MlpPolicy", env, buffer_size=100, seed=seed).learn(40, **options), env


@pytest.mark.parametrize("name", ["env.pkl", "norm", "stats/run.pkl", "agent/env.pkl"])
def test_statistics_under_another_name_are_asked_about(tmp_path, name):
    env = VecNormalize(make_vec_env(CARTPOLE))
    vec_observations(env, [0, 1] * 5)
    model, path = saved(tmp_path, DQN, env)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    env.save(tmp_path / name)
    with pytest.raises(UserError, match=f"`statistics: {tmp_path / name}`.*`statistics: none`"):
        read(path)
    agent = llmens.load_agent(path, CARTPOLE, statistics=tmp_path / name)
    assert_allclose(agent.preferences(VECTORS), theirs(model, env.normalize_obs(VECTORS)), atol=1e-5)
    assert_allclose(ours(path, CARTPOLE, VECTORS, statistics="none"), theirs(model, VECTORS), atol=1e-5)


def test_pickles_that_cannot_be_its_statistics_raise_no_alarm(tmp_path):
    model, path = saved(tmp_path, DQN)
    model.save_replay_buffer(tmp_path / "replay.pkl")
    VecNormalize(make_vec_env("Acrobot-v1")).save(tmp_path / "acrobot.pkl")
    VecNormalize(make_vec_env(CARTPOLE), norm_obs=False).save(tmp_path / "rewards.pkl")
    assert not is_normalised(path)


def test_one_file_of_statistics_among_agents_goes_to_the_one_it_was_saved_with(tmp_path):
    for seed, name in enumerate("ab"):
        model, env = normalised_dqn(seed=seed)
        model.save(tmp_path / name)
        env.save(tmp_path / "vecnormalize.pkl")
    assert is_normalised(tmp_path / "b.zip")
    with pytest.raises(UserError, match="may be another agent's"):
        read(tmp_path / "a.zip")


@pytest.mark.parametrize("with_statistics", [True, False])
def test_checkpoint_callbacks_layout_raises_no_alarm(tmp_path, with_statistics):
    _, env = normalised_dqn(callback=CheckpointCallback(10, str(tmp_path), save_vecnormalize=with_statistics))
    env.save(tmp_path / "vecnormalize.pkl")
    assert [is_normalised(path) for path in tmp_path.glob("*.zip")] == [True] * 4


def test_a_dqn_whose_last_observation_is_out_of_bounds_needs_statistics(tmp_path):
    normalised_dqn("MountainCar-v0")[0].save(tmp_path / "dqn")
    with pytest.raises(UserError, match="trained on normalised observations"):
        read(tmp_path / "dqn.zip", "MountainCar-v0")
    DQN("MlpPolicy", "MountainCar-v0", buffer_size=100).learn(40).save(tmp_path / "dqn")
    assert not is_normalised(tmp_path / "dqn.zip", "MountainCar-v0")


def test_a_zip_without_its_suffix_finds_its_statistics(tmp_path):
    model, env = normalised_dqn()
    model.save(tmp_path / "a_lr0.001")
    env.save(tmp_path / "vecnormalize.pkl")
    assert is_normalised(tmp_path / "a_lr0.001")


def test_only_in_the_zoos_own_config_a_missing_normalize_means_false(tmp_path):
    _, path = saved(tmp_path, DQN)
    VecNormalize(make_vec_env(CARTPOLE)).save(tmp_path / "vecnormalize.pkl")
    (tmp_path / "config.yml").write_text("author: me")
    assert is_normalised(path)
    (tmp_path / "config.yml").write_text(ZOO)
    assert not is_normalised(path)


def test_normalised_values_that_a_stack_of_integers_rounded_are_refused(tmp_path):
    make = partial(Samples, spaces.Box(0, np.array([3, 9]), dtype=np.int64))
    env = VecNormalize(DummyVecEnv([make]))
    env.save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(UserError, match="rounded"):
        read(saved(tmp_path, DQN, VecFrameStack(env, 2))[1], registered(make))


@pytest.mark.parametrize(
    ("config", "arguments", "cause"),
    [
        ("  - [env_wrapper, [mine.Mirror]]", "", "behind Mirror"),
        ("  - [vec_env_wrapper, {mine.VecDelay: {steps: 2}}]", "", "behind VecDelay"),
        ("  - [env_kwargs, {sutton_barto_reward: true}]", "", "sutton_barto_reward"),
        ("", "env_kwargs: {sutton_barto_reward: true}", "sutton_barto_reward"),
        ("", "env: Mine-v0", "on Mine-v0"),
    ],
)
def test_a_config_that_names_another_environment_is_refused(tmp_path, config, arguments, cause):
    _, path = saved(tmp_path, DQN)
    (tmp_path / "config.yml").write_text(ZOO + config)
    (tmp_path / "args.yml").write_text(arguments)
    with pytest.raises(UserError, match=f"{cause}.*`check_config: false`"):
        read(path)
    assert read(path, check_config=False).spec.actions == 2


def test_a_config_raises_no_alarm_once_the_environment_has_what_it_names(tmp_path):
    _, path = saved(tmp_path, DQN)
    wrapper = "  - [env_wrapper, [gymnasium.wrappers.ClipReward]]\n  - [vec_env_wrapper, sb3.VecMonitor]"
    (tmp_path / "config.yml").write_text(ZOO + wrapper)
    (tmp_path / "args.yml").write_text("env: CartPole-v0\nenv_kwargs: {sutton_barto_reward: true}")
    env_id = registered(lambda **kwargs: wrappers.ClipReward(gymnasium.make(CARTPOLE, **kwargs), -1, 1))
    assert read(path, env_id, {"sutton_barto_reward": True}).spec.actions == 2


def test_other_bounds_are_refused_until_they_are_said_not_to_matter(tmp_path):
    model, path = saved(tmp_path, A2C, Samples(spaces.Box(-np.inf, np.inf, (4,))))
    with pytest.raises(UserError, match="`check_bounds: false`"):
        read(path)
    assert_allclose(ours(path, CARTPOLE, VECTORS, check_bounds=False), theirs(model, VECTORS), atol=1e-5)


@pytest.mark.parametrize(("high", "is_known"), [("1.5 1.5 5. 5. 3.1415927 5. 1. 1.", True), ("inf " * 8, False)])
def test_the_bounds_of_lunar_landers_second_version_are_known(tmp_path, high, is_known):
    pytest.importorskip("Box2D")
    _, path = saved(tmp_path, A2C, "LunarLander-v3")
    rewrite(path, data=lambda data: data | {"observation_space": data["observation_space"] | {"high": f"[{high}]"}})
    if is_known:
        assert read(path, "LunarLander-v3").spec.actions == 4
    else:  # Gymnasium's NormalizeObservation gives these
        with pytest.raises(UserError, match="bounds"):
            read(path, "LunarLander-v3")


def test_the_start_of_an_action_space_is_asked_about(tmp_path):
    make = partial(Samples, spaces.Box(-1, 1, (4,)), start=5)
    env_id, (model, path) = registered(make), saved(tmp_path, A2C, make())
    own = model.predict(VECTORS, deterministic=True)[0]
    with pytest.raises(UserError, match=r"`start`.*Discrete\(2\).*`shift_actions: true`"):
        read(path, env_id)
    for played, settings, start in [(env_id, {"shift_actions": True}, 5), (registered(partial(make, start=0)), {}, 0)]:
        ensemble = llmens.build_ensemble([llmens.load_agent(path, played, **settings)], played)
        assert ensemble.predict(VECTORS, deterministic=True)[0].tolist() == (own + start).tolist()


def test_three_channels_on_atari_are_asked_about(tmp_path):
    def colour():
        return wrappers.ResizeObservation(gymnasium.make(PACMAN), (40, 40))

    env = DummyVecEnv([colour])
    model, path = saved(tmp_path, DQN, env, "CnnPolicy", **SMALL_CNN)
    with pytest.raises(UserError, match=r"3 grey frames or 1 in colour.*`frame_stack: 3`"):
        read(path, PACMAN)
    assert read(path, PACMAN, frame_stack=3).spec.preprocessor.kind == "grey"
    env_id = registered(colour)
    seen = views(read(path, env_id).spec.preprocessor, env_id, [1, 2])
    assert_allclose(ours(path, env_id, seen), theirs(model, vec_observations(env, [1, 2])), atol=1e-5)


def test_atari_wrappers_skip_multiplies_the_games_own(tmp_path):
    env = DummyVecEnv([lambda: AtariWrapper(gymnasium.make(PACMAN), frame_skip=1, screen_size=40, noop_max=0)])
    model, path = saved(tmp_path, DQN, env, "CnnPolicy", **SMALL_CNN)
    (tmp_path / "args.yml").write_text(f"env: {PACMAN}")
    (tmp_path / "config.yml").write_text(ZOO + "  - [env_wrapper, {sb3.AtariWrapper: {frame_skip: 1}}]")
    spec, actions = read(path, PACMAN).spec, [3] * 90
    assert (spec.frame_skip, spec.sticky) == (4, 0.25)
    seen = views(spec.preprocessor, PACMAN, actions)
    assert_allclose(ours(path, PACMAN, seen), theirs(model, vec_observations(env, actions)), atol=1e-5)
    (tmp_path / "config.yml").write_text(ZOO + "  - [env_wrapper, sb3.AtariWrapper]")
    with pytest.raises(UserError, match="frame skip of 16"):
        read(path, PACMAN)
    assert read(path, PACMAN, {"frameskip": 16}, check_config=False).spec.frame_skip == 16


def test_a_renamed_agent_of_the_zoo_keeps_its_statistics(tmp_path, shared_agents):
    shutil.copytree(shared_agents / "ppo" / "Acrobot-v1_1", tmp_path / "run")
    assert is_normalised((tmp_path / "run" / "Acrobot-v1.zip").rename(tmp_path / "run" / "mine_lr0.1"), "Acrobot-v1")
