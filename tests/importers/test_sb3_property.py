"""Seeded random agents of real Stable-Baselines3: each gives its own outputs in play, or is refused."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces, wrappers
from numpy.testing import assert_allclose
from sb3_contrib import ARS, QRDQN
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from llmens.core.errors import UserError
from tests.importers.foreign import Samples, ours, read, registered, saved, theirs, vec_observations, views

ACTIONS = [0, 1, 1, 0]
SHAPES = [(1,), (3,), (2, 3), (3, 1), (2, 3, 4), (4, 2, 3), (3, 3, 3), (5, 6, 1), (2, 1, 2, 2), (36, 37)]
PICTURES = [(36, 38, 3), (3, 38, 36), (1, 36, 36), (37, 36, 1)]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_box(rng):
    shape = pick(rng, pick(rng, [SHAPES, SHAPES, PICTURES]))
    dtype = pick(rng, [np.uint8, np.uint8, np.float32, np.float64, np.int64])
    uneven = rng.integers(1, 9, shape)
    bounds = [(0, 255), (0, 255), (0, 1), (0, uneven)] if dtype == np.uint8 else [(0, 255), (-2, 2), (-uneven, uneven)]
    return spaces.Box(*pick(rng, bounds), shape, dtype)


def random_space(rng):
    others = [spaces.Discrete(5), spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(4), spaces.MultiBinary([2, 3])]
    return random_box(rng) if rng.random() < 0.85 else pick(rng, others)


def random_agent(rng, folder, env):
    space = env.observation_space
    if len(space.shape) == 3 and sorted(space.shape)[1] >= 36 and (is_image_space(space) or space.shape[0] < 36):
        options = {"normalize_images": is_image_space(space), "features_extractor_kwargs": {"features_dim": 8}}
        return saved(folder, pick(rng, [DQN, A2C]), env, "CnnPolicy", **options)
    return saved(folder, pick(rng, [DQN, QRDQN, A2C, ARS]), env, net_arch=[8])


def random_training_env(rng, space):
    """Give an environment behind wrappers that llmens applies, its normaliser, and the settings that describe it."""
    env, settings, stack = Samples(space), {}, int(rng.integers(2, 5))
    if rng.random() < 0.2:
        env = wrappers.FlattenObservation(env)
    stacking = pick(rng, [None, "inside", "before normalising", "after normalising"])
    if stacking == "inside" and isinstance(env.observation_space, spaces.Box | spaces.Discrete):
        env, settings = wrappers.FrameStackObservation(env, stack), {"frame_stack": stack, "padding": "repeat"}
        env = wrappers.FlattenObservation(env) if rng.random() < 0.3 else env
    venv, normaliser = DummyVecEnv([lambda: env]), None
    is_box = isinstance(venv.observation_space, spaces.Box)
    if is_box and stacking == "before normalising":
        venv, settings = VecFrameStack(venv, stack), {"frame_stack": stack}
    if is_box and not (len(space.shape) == 3 and space.dtype == np.uint8) and rng.random() < 0.4:
        venv = normaliser = VecNormalize(venv, clip_obs=2.0)
        vec_observations(venv, ACTIONS * 3)
        normaliser.training = False
    is_rounded = normaliser and venv.observation_space.dtype.kind != "f"  # test_doubts.py has that refusal
    if is_box and stacking == "after normalising" and not is_rounded:
        venv, settings = VecFrameStack(venv, stack), {"frame_stack": stack}
    return venv, normaliser, settings


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(80))
def test_an_agent_gives_its_own_outputs_and_at_worst_asks_what_its_stack_is(tmp_path, seed):
    rng = np.random.default_rng(seed)
    space = random_space(rng)
    env_id = registered(partial(Samples, space))
    env, normaliser, settings = random_training_env(rng, space)
    model, path = random_agent(rng, tmp_path, env)
    if normaliser:
        normaliser.save(tmp_path / "vecnormalize.pkl")
    expected = theirs(model, vec_observations(env, ACTIONS))

    def outputs(**given):
        return ours(path, env_id, views(read(path, env_id, **given).spec.preprocessor, env_id, ACTIONS), **given)

    try:
        unaided = outputs()
    except UserError as error:
        unaided = outputs(**settings)
        assert f"frame_stack: {settings['frame_stack']}" in str(error)
    tolerance = 1e-4 * max(1, np.abs(expected).max())
    assert_allclose([unaided, outputs(**settings)], [expected] * 2, atol=tolerance, rtol=0)


def transposed(env):
    space = env.observation_space
    return wrappers.TransformObservation(env, np.transpose, spaces.Box(space.low.T, space.high.T, dtype=space.dtype))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(12))
def test_an_agent_behind_a_wrapper_that_changes_values_is_refused_until_the_environment_has_it(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = pick(rng, [(2, 3), (4, 2, 3), (36, 38, 3)])
    space = spaces.Box(-rng.integers(2, 9, shape), rng.integers(2, 9, shape), shape, np.float32)
    wrap = [
        lambda env: wrappers.RescaleObservation(env, np.float32(0), np.float32(1)),
        lambda env: wrappers.DtypeObservation(env, np.int32),
        wrappers.NormalizeObservation,
        transposed,
    ][seed % 4]
    env = DummyVecEnv([lambda: wrap(Samples(space))])
    model, path = random_agent(rng, tmp_path, env)
    with pytest.raises(UserError, match="the wrappers of training"):
        read(path, registered(partial(Samples, space)))
    wrapped = registered(lambda: wrap(Samples(space)))
    seen = views(read(path, wrapped).spec.preprocessor, wrapped, ACTIONS)
    assert_allclose(ours(path, wrapped, seen), theirs(model, vec_observations(env, ACTIONS)), atol=1e-3)
