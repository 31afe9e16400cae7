"""Agents of real Stable-Baselines3 with continuous or compound actions, masks or Dict observations."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from sb3_contrib import ARS, QRDQN, TQC, TRPO, MaskablePPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

from llmens.agents.checkpoint import Checkpoint
from llmens.agents.networks import NetworkAgent
from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env
from tests.importers.foreign import Samples, read, registered, saved
from tests.importers.test_sb3_property import pick

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VECTOR = spaces.Box(-3, 3, (5,))
STEPS = 6


def sampled(observations, actions):
    return registered(partial(Samples, observations, actions=actions))


def our_outputs(checkpoint, env_id):
    env, agent, seen = create_env(EnvConfig(id=env_id)), NetworkAgent(checkpoint), [None]
    env.reset(0)
    for _ in range(STEPS):
        seen.append(checkpoint.spec.preprocessor.advance(seen[-1], env))
        env.step(env.info.action_space.sample(np.random.default_rng(0), None))
    return agent.preferences(seen[1:])


def their_observations(env):
    env.seed(0)
    first = copy.deepcopy(env.reset())
    return [first, *(copy.deepcopy(env.step(np.array([env.action_space.sample()]))[0]) for _ in range(STEPS - 1))]


def predictions(model, env):
    return np.array([model.predict(one, deterministic=True)[0].ravel() for one in their_observations(env)])


def random_actions(rng):
    shape = pick(rng, [(1,), (3,), (2, 2)])
    low = rng.uniform(-2, 0.5, shape).astype(np.float32)
    return spaces.Box(low, low + rng.uniform(0.1, 3, shape).astype(np.float32))


def random_options(rng, algorithm):
    options = {"net_arch": pick(rng, [[8], [8, 6], []])}
    options |= pick(rng, [{}, {"activation_fn": nn.ELU}])
    if algorithm in (SAC, TQC) and rng.random() < 0.6:
        options |= {"use_sde": True} | pick(rng, [{}, {"clip_mean": 0.3}, {"clip_mean": 0.0}])
    if algorithm in (PPO, A2C, TRPO) and rng.random() < 0.6:
        options |= {"use_sde": True, "squash_output": bool(rng.integers(2))}
    if algorithm is ARS:
        options |= pick(rng, [{}, {"squash_output": False}, {"with_bias": False}])
    elif algorithm not in (DQN, QRDQN):
        options |= {"share_features_extractor": bool(rng.integers(2))}
    return options


@pytest.mark.parametrize("seed", range(40))
def test_continuous_actions_are_those_of_predict(tmp_path, seed):
    rng = np.random.default_rng(seed)
    algorithm, actions = [SAC, TQC, TD3, DDPG, PPO, A2C, TRPO, ARS][seed % 8], random_actions(rng)
    env = DummyVecEnv([lambda: Samples(VECTOR, actions=actions)])
    if rng.random() < 0.4:
        their_observations(env := VecNormalize(env, clip_obs=1.5))
        env.training = False
        env.save(tmp_path / "vecnormalize.pkl")
    model, path = saved(tmp_path, algorithm, env, **random_options(rng, algorithm))
    checkpoint = read(path, env_id := sampled(VECTOR, actions))
    assert (checkpoint.spec.kind, checkpoint.spec.algorithm) == ("actions", algorithm.__name__.lower())
    assert_allclose(our_outputs(checkpoint, env_id), predictions(model, env), atol=1e-5, rtol=0)


@pytest.mark.parametrize("options", [{}, {"squash_output": True}, {"with_bias": True}])
def test_the_linear_policy_of_ars_clips_unless_it_is_told_to_squash(tmp_path, options):
    env = DummyVecEnv([lambda: Samples(VECTOR, actions=spaces.Box(0, 0.5, (2,)))])
    model, path = saved(tmp_path, ARS, env, "LinearPolicy", **options)
    env_id = sampled(VECTOR, env.action_space)
    assert_allclose(our_outputs(read(path, env_id), env_id), predictions(model, env), atol=1e-5, rtol=0)


@pytest.mark.parametrize("algorithm", [SAC, TD3, PPO])
def test_continuous_actions_from_images(tmp_path, algorithm):
    images, actions = spaces.Box(0, 255, (36, 38, 3), np.uint8), spaces.Box(-2, 1, (2,))
    env = DummyVecEnv([lambda: Samples(images, actions=actions)])
    model, path = saved(
        tmp_path, algorithm, env, "CnnPolicy", net_arch=[8], features_extractor_kwargs={"features_dim": 8}
    )
    env_id = sampled(images, actions)
    assert_allclose(our_outputs(read(path, env_id), env_id), predictions(model, env), atol=1e-5, rtol=0)


def random_dict(rng, only_boxes):
    parts = [VECTOR, spaces.Box(0, 9, (2, 3)), spaces.Box(-40, 40, (1,)), spaces.Box(0, 255, (36, 37, 3), np.uint8)]
    parts += [] if only_boxes else [spaces.Discrete(4), spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(3)]
    parts += [] if only_boxes else [spaces.Box(0, 255, (1, 36, 36), np.uint8)]
    return [(key, pick(rng, parts)) for key in rng.permutation(["a", "b", "c", "d"])[: rng.integers(1, 5)].tolist()]


@pytest.mark.parametrize("seed", range(20))
def test_dict_observations_with_statistics_stacks_and_any_order_of_keys(tmp_path, seed):
    rng = np.random.default_rng(seed)
    stacks = seed % 3 == 0
    space, actions = spaces.Dict(random_dict(rng, only_boxes=stacks)), random_actions(rng)
    env = DummyVecEnv([lambda: Samples(space, actions=actions)])
    keys = [key for key, part in space.items() if isinstance(part, spaces.Box) and rng.random() < 0.6]
    if keys:
        env.observation_space = copy.deepcopy(space)  # VecNormalize changes it, and `Samples` draws from its own
        their_observations(env := VecNormalize(env, clip_obs=1.5, norm_obs_keys=keys))
        env.training = False
        env.save(tmp_path / "vecnormalize.pkl")
    env = VecFrameStack(env, 2) if stacks else env
    algorithm = pick(rng, [SAC, TD3, PPO, TQC])
    options = random_options(rng, algorithm) | {"features_extractor_kwargs": {"cnn_output_dim": 4}}
    model, path = saved(tmp_path, algorithm, env, "MultiInputPolicy", **options)

    class Reordered(Samples):
        def __init__(self):
            super().__init__(spaces.Dict([("unused", VECTOR), *reversed(space.spaces.items())]), actions=actions)
            self.source = Samples(space)

        def reset(self, *, seed=None, options=None):
            return self.source.reset(seed=seed)[0] | {"unused": np.ones(5, np.float32)}, {}

        def step(self, action):
            return self.source.step(action)[0] | {"unused": np.ones(5, np.float32)}, 0.0, False, False, {}

    for env_id in (sampled(space, actions), registered(Reordered)):
        read(path, env_id, **{"frame_stack": 2} if stacks else {}).save(tmp_path / "ours.safetensors")
        outputs = our_outputs(Checkpoint.load(tmp_path / "ours.safetensors"), env_id)
        assert_allclose(outputs, predictions(model, env), atol=1e-5, rtol=0)


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, A2C])
def test_dict_observations_with_discrete_actions(tmp_path, algorithm):
    space = spaces.Dict(goal=spaces.Discrete(4), image=spaces.Box(0, 255, (36, 36, 1), np.uint8), position=VECTOR)
    env = DummyVecEnv([lambda: Samples(space, actions=spaces.Discrete(7))])
    model, path = saved(tmp_path, algorithm, env, "MultiInputPolicy", net_arch=[8])
    env_id = sampled(space, env.action_space)
    assert our_outputs(read(path, env_id), env_id).argmax(-1).tolist() == predictions(model, env).ravel().tolist()


def test_a_dict_with_other_keys_bounds_or_statistics_is_refused(tmp_path):
    space = spaces.Dict(a=VECTOR, b=VECTOR)
    _, path = saved(tmp_path, A2C, Samples(space), "MultiInputPolicy")
    for other, cause in [
        (spaces.Dict(a=VECTOR, c=VECTOR), "takes a Dict of a, b, but .* gives a Dict of a, c"),
        (spaces.Box(-3, 3, (10,)), "gives no Dict"),
        (spaces.Dict(a=VECTOR, b=spaces.Box(0, 1, (5,))), '"b" of .* bounds or the type differ'),
    ]:
        with pytest.raises(UserError, match=cause):
            read(path, sampled(other, None))
    VecNormalize(DummyVecEnv([lambda: Samples(VECTOR)])).save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(UserError, match="statistics found with it are for no Dict"):
        read(path, sampled(space, None))


class Masked(Samples):
    def action_masks(self):
        return np.ones(spaces.flatdim(self.action_space), bool)


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO, MaskablePPO])
def test_multi_discrete_logits_are_those_of_each_part(tmp_path, algorithm):
    actions = spaces.MultiDiscrete([3, 2, 4])
    env = DummyVecEnv([lambda: Masked(VECTOR, actions=actions)])
    model, path = saved(tmp_path, algorithm, env)
    env_id = registered(partial(Masked, VECTOR, actions=actions))
    parts = torch.tensor(our_outputs(read(path, env_id), env_id)).split([3, 2, 4], dim=1)
    theirs = model.policy.get_distribution(torch.tensor(np.concatenate(their_observations(env))))
    for part, expected in zip(parts, getattr(theirs, "distributions", None) or theirs.distribution, strict=True):
        assert_allclose(part.log_softmax(-1), expected.logits.detach(), atol=1e-5, rtol=0)


def test_maskable_ppo_needs_an_environment_with_masks(tmp_path):
    env = DummyVecEnv([lambda: Masked(VECTOR, actions=spaces.Discrete(6))])
    model, path = saved(tmp_path, MaskablePPO, env)
    with pytest.raises(UserError, match="has no masks"):
        read(path, unmasked := sampled(VECTOR, env.action_space))
    outputs = our_outputs(read(path, unmasked, check_config=False), unmasked)
    assert outputs.argmax(-1).tolist() == predictions(model, env).ravel().tolist()


OF_WIDTH_FOUR = [
    spaces.Discrete(4),
    spaces.MultiDiscrete([2, 2]),
    spaces.MultiDiscrete([1, 3]),
    spaces.Box(-1, 1, (4,)),
    spaces.Box(-1, 1, (2, 2)),
    spaces.Box(-1, np.array([1, 1, 1, 1.001], np.float32)),
]


@pytest.mark.parametrize("trained", OF_WIDTH_FOUR, ids=str)
def test_actions_of_another_kind_shape_or_range_are_refused(tmp_path, trained):
    _, path = saved(tmp_path, A2C, Samples(VECTOR, actions=trained))
    read(path, sampled(VECTOR, trained)).save(ours := tmp_path / "ours.safetensors")
    assert read(ours, sampled(VECTOR, trained)).spec.actions == 4
    for played in OF_WIDTH_FOUR:
        for file in (path, ours) * (played is not trained):
            with pytest.raises(UserError, match="Use the environment that it was trained on"):
                read(file, sampled(VECTOR, played))


class CleanRlActor(nn.Module):
    def __init__(self, low, high):
        super().__init__()
        self.fc1, self.fc2, self.fc_mu = nn.Linear(5, 16), nn.Linear(16, 16), nn.Linear(16, len(low))
        self.register_buffer("action_scale", torch.tensor((high - low) / 2))
        self.register_buffer("action_bias", torch.tensor((high + low) / 2))

    def forward(self, x):
        return self.fc_mu(self.fc2(self.fc1(x).relu()).relu()).tanh() * self.action_scale + self.action_bias


@pytest.mark.parametrize("critics", [1, 2])
def test_cleanrls_ddpg_and_td3(tmp_path, critics):
    torch.manual_seed(0)
    actions = spaces.Box(np.float32([-0.3, 0.01]), np.float32([1.1, 100]))
    actor, path = CleanRlActor(actions.low, actions.high), tmp_path / "td3.cleanrl_model"
    torch.save((actor.state_dict(), *[nn.Linear(7, 1).state_dict()] * critics), path)
    seen = np.concatenate(their_observations(DummyVecEnv([lambda: Samples(VECTOR)])))
    env_id = sampled(VECTOR, actions)
    assert_allclose(our_outputs(read(path, env_id), env_id), actor(torch.tensor(seen)).detach(), atol=1e-5, rtol=0)
    for other in (spaces.Discrete(2), spaces.Box(-1, 1, (2,))):
        with pytest.raises(UserError, match="trained on the continuous actions"):
            read(path, sampled(VECTOR, other))


def test_cleanrls_continuous_ppo_and_a_dqn_of_the_same_width_are_refused(tmp_path):
    env_id, path = sampled(VECTOR, spaces.Box(-1, 1, (2,))), tmp_path / "agent.cleanrl_model"
    for name, cause in [("actor_mean", "does not save their statistics"), ("network", "the discrete actions")]:
        torch.save(nn.ModuleDict({name: nn.Sequential(nn.Linear(5, 2))}).state_dict(), path)
        with pytest.raises(UserError, match=cause):
            read(path, env_id)
