"""The bare state dicts that CleanRL's DQN, TD3 and DDPG scripts save.

A state dict records no activation, so ReLU is assumed, as in those scripts.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint, imported_spec
from llmens.agents.layers import Divide
from llmens.core.errors import UserError
from llmens.envs.preprocessing import Preprocessor
from llmens.importers.conversion import Conversion
from llmens.importers.foreign_files import starts_with, unsupported, zip_entries
from llmens.importers.sources import AgentFiles
from llmens.importers.state_dicts import read_tensors
from llmens.importers.target_env import TargetEnv, check_actions

_OLD_TORCH_SIGNATURE = b"\x80\x02\x8a\x0a"  # before PyTorch 1.6 its files were not zips


def read_cleanrl(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint | None:
    """Read any file of `torch.save`, and refuse one that holds another network."""
    path = files.agent
    if not (starts_with(path, _OLD_TORCH_SIGNATURE) or any(name.endswith("/data.pkl") for name in zip_entries(path))):
        return None
    network = Conversion(path, read_tensors(path, path.read_bytes()))
    if "network.0.weight" in network.remaining and not network.has("actor"):
        spec = _add_dqn(network, member, env)
    elif network.has("fc_mu"):
        spec = _add_actor(network, member, env)
    elif network.has("actor_mean"):
        raise UserError(
            f"{path} is from CleanRL's continuous PPO, which trains on normalised observations and does not save their "
            "statistics. The agent is useless without them. Save the `obs_rms` of NormalizeObservation in training, "
            "and add a function that applies it and the network to the pool (module:name)."
        )
    else:
        raise unsupported(
            path,
            f"its architecture ({', '.join(list(network.remaining)[-3:])}) is not that of CleanRL's DQN, TD3 or DDPG "
            "(of Stable-Baselines3, give the whole zip)",
        )
    network.check_nothing_left()
    return Checkpoint(spec, network.layers, network.weights)


def _add_actor(network: Conversion, member: FileMember, env: TargetEnv) -> AgentSpec:
    """Add the actor that TD3 and DDPG have in common."""
    inputs = network.remaining.get("fc1.weight", np.empty(0)).shape[-1]
    network.linear("fc1", "ReLU")
    network.linear("fc2", "ReLU")
    actions = network.linear("fc_mu")
    scale, bias = (network.remaining.pop(name, np.empty(0)).ravel() for name in ("action_scale", "action_bias"))
    if not scale.size == bias.size == actions or not (scale >= 0).all() or not np.isfinite([scale, bias]).all():
        raise unsupported(network.path, "its actor lacks CleanRL's action_scale and action_bias")
    check_actions(network.path, spaces.Box(bias - scale, bias + scale), member, env)
    assert isinstance(env.action_space, spaces.Box)
    network.to_bounds(env.action_space, squash=True)
    spec = imported_spec(env.info, "actions", Preprocessor(kind="vector"), "td3_or_ddpg")
    return spec.model_copy(update={"input_shape": [inputs]})


def _add_dqn(network: Conversion, member: FileMember, env: TargetEnv) -> AgentSpec:
    first = network.remaining["network.0.weight"]
    if first.ndim == 4:
        network.add(Divide(by=255.0))
        network.nature_convolutions("network")
        network.linear("network.7", "ReLU")
        actions, shape = network.linear("network.9"), [first.shape[1], 84, 84]
        preprocessor = Preprocessor(kind="grey", stack=shape[0], pad="repeat", max_pool=True, resize_first=True)
        if env.info.shape == [84, 84, shape[0]]:  # the environment has the wrappers
            preprocessor = Preprocessor(kind="image")
        # The file does not record these. They are the settings of dqn_atari.py.
        atari: dict[str, Any] = {"sticky": 0.0, "frame_skip": 4, "fire_on_new_life": True}
    else:
        *hidden, last = network.sequence("network")
        for name in hidden:
            network.linear(name, "ReLU")
        actions, shape = network.linear(last), [first.shape[1]]
        preprocessor, atari = Preprocessor(kind="vector"), {}
    check_actions(network.path, spaces.Discrete(actions, start=env.info.first_action), member, env)
    return AgentSpec(
        kind="values", preprocessor=preprocessor, algorithm="dqn", input_shape=shape, actions=actions, **atari
    )
