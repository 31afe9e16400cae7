"""Real Stable-Baselines3 models and CleanRL networks, and ways to alter their files."""

import io
import json
import zipfile
from functools import cache

import numpy as np
import torch
from stable_baselines3 import DQN
from torch import nn

from llmens.agents.network_agent import NetworkAgent
from llmens.agents.readers import read_checkpoint
from llmens.envs.make import env_info
from llmens.envs.spec import EnvSpec


@cache
def info(env_id="CartPole-v1"):
    return env_info(EnvSpec(id=env_id))


def saved(folder, algorithm, env="CartPole-v1", policy="MlpPolicy", **policy_kwargs):
    replay = {"buffer_size": 10} if algorithm.__name__.endswith("DQN") else {}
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
    return model.policy.get_distribution(tensor).distribution.logits.numpy()


def ours(path, env, observations):
    """Logits come normalised, as Stable-Baselines3 gives them."""
    agent = NetworkAgent(read_checkpoint(path, env))
    outputs = agent.preferences(list(observations))
    return torch.tensor(outputs).log_softmax(-1).numpy() if agent.traits.kind == "logits" else outputs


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
