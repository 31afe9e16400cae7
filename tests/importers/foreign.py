"""Real Stable-Baselines3 models and CleanRL networks, and ways to alter their files."""

import copy
import io
import json
import zipfile
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import torch
from sb3_contrib import ARS
from stable_baselines3 import DQN
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import nn

from llmens.agents.agent import FileMember
from llmens.agents.networks import NetworkAgent
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env
from llmens.importers.formats import read_checkpoint
from llmens.importers.target_env import TargetEnv

CARTPOLE = "CartPole-v1"


@cache
def target(env_id=CARTPOLE, **kwargs):
    return TargetEnv.of(EnvConfig(id=env_id, kwargs=kwargs))


def info(env_id=CARTPOLE):
    return target(env_id).info


def read(path, env_id=CARTPOLE, kwargs=None, **settings):
    return read_checkpoint(FileMember(file=str(path), **settings), Path(), target(env_id, **kwargs or {}))


def saved(folder, algorithm, env="CartPole-v1", policy="MlpPolicy", **policy_kwargs):
    replay = {"buffer_size": 10} if issubclass(algorithm, OffPolicyAlgorithm) else {}
    replay |= {"n_steps": 8, "batch_size": 8} if algorithm.__name__ in ("PPO", "MaskablePPO", "TRPO") else {}
    replay |= {"use_sde": True} if policy_kwargs.pop("use_sde", False) else {}
    model = algorithm(policy, env, policy_kwargs=policy_kwargs, seed=0, device="cpu", **replay)
    # Fresh models have zero biases, tiny last layers and a target equal to its network, all of which would hide a slip.
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights += torch.randn_like(weights) * (0.1 if weights.ndim == 1 else 0.5 / weights[0].numel() ** 0.5)
    model.save(folder / "agent.zip")
    return model, folder / "agent.zip"


@torch.no_grad()
def theirs(model, observations):
    tensor, _ = model.policy.obs_to_tensor(np.asarray(observations))
    if hasattr(model, "quantile_net"):
        return model.quantile_net(tensor).mean(dim=1).numpy()
    if isinstance(model, DQN):
        return model.q_net(tensor).numpy()
    if isinstance(model, ARS):
        return model.policy.action_net(model.policy.extract_features(tensor, model.policy.features_extractor)).numpy()
    return model.policy.get_distribution(tensor).distribution.logits.numpy()


def ours(path, env_id, observations, **settings):
    """Logits come normalised, as Stable-Baselines3 gives them."""
    agent = NetworkAgent(read(path, env_id, **settings))
    outputs = agent.preferences(list(observations))
    return torch.tensor(outputs).log_softmax(-1).numpy() if agent.spec.kind == "logits" else outputs


def views(view, env_id, actions, **kwargs):
    env = create_env(EnvConfig(id=env_id, kwargs=kwargs))
    env.reset(0)
    observed = [view.advance(None, env)]
    for action in actions:
        env.step(action)
        observed.append(view.advance(observed[-1], env))
    return np.array(observed)


def vec_observations(env, actions):
    env.seed(0)
    return np.array([env.reset()[0].copy(), *(env.step(np.array([action]))[0][0].copy() for action in actions)])


class Samples(gymnasium.Env):
    def __init__(self, space, start=0, actions=None):
        self.observation_space = copy.deepcopy(space)
        self.action_space = actions or gymnasium.spaces.Discrete(2, start=start)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def registered(make):
    name = f"Foreign{len(gymnasium.registry)}-v0"
    gymnasium.register(name, make, disable_env_checker=True)
    return name


def rewrite(path, data=lambda data: data, state=lambda state: state):
    with zipfile.ZipFile(path) as archive:
        described = data(json.loads(archive.read("data")))
        torch.save(state(torch.load(io.BytesIO(archive.read("policy.pth")))), weights := io.BytesIO())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data", json.dumps(described))
        archive.writestr("policy.pth", weights.getvalue())


def cleanrl_network(atari):
    torch.manual_seed(0)
    if atari:
        convolutions = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3, 1)]
        layers = [part for layer in convolutions for part in (layer, nn.ReLU())]
        layers += [nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 4)]
    else:
        layers = [nn.Linear(4, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 2)]
    return nn.ModuleDict({"network": nn.Sequential(*layers)}).requires_grad_(False)
