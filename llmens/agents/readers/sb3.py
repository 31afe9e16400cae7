"""Stable-Baselines3 zips, converted to our layers. No pickle in them is ever run."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import ACTIVATIONS, Divide, Flatten, Gather, Standardise
from llmens.agents.readers import foreign_files
from llmens.agents.readers.conversion import Conversion
from llmens.agents.readers.foreign_files import cut_off, how_to_set, read_entry, read_tensors, unsupported, zip_entries
from llmens.agents.readers.sb3_data import Data, is_image, space_type, training_record
from llmens.agents.readers.sb3_inputs import Inputs, agent_inputs
from llmens.agents.readers.sources import AgentFiles
from llmens.agents.readers.target_env import WRAPPER_CURE, TargetEnv, check_action_start
from llmens.agents.readers.vec_normalize import Statistics, agent_statistics
from llmens.agents.readers.zoo_config import AtariWrapper, ZooConfig, check_config, emulation, read_zoo_config
from llmens.core.errors import UserError
from llmens.envs.preprocessing import Preprocessor

MAX_DATA_BYTES = 200_000_000  # `data` holds the last observation of every training environment

_VALUE_NETWORKS = {"stable_baselines3.dqn.policies": "q_net", "sb3_contrib.qrdqn.policies": "quantile_net"}
_ACTOR_CRITIC = "stable_baselines3.common.policies"
_ARS = "sb3_contrib.ars.policies"
_EXTRACTORS = [f"<class 'stable_baselines3.common.torch_layers.{name}'>" for name in ("FlattenExtractor", "NatureCNN")]
_ALGORITHM_BY_SETTING = {
    "n_delta": "ars",
    "n_quantiles": "qrdqn",
    "exploration_rate": "dqn",
    "cg_damping": "trpo",
    "clip_range": "ppo",
}


def read_sb3(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint | None:
    path = files.agent
    if not {"data", "policy.pth"} <= set(zip_entries(path)):
        return None
    try:
        data = json.loads(read_entry(path, "data", MAX_DATA_BYTES))
        _check_supported(path, data)
        state = read_tensors(path, read_entry(path, "policy.pth", foreign_files.MAX_UNPACKED_BYTES))
        return _convert(Conversion(path, state), data, files, member, env)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise cut_off(path, f"not as Stable-Baselines3 writes it; {type(error).__name__}: {error}") from error


def _check_supported(path: Path, data: Data) -> None:
    actions, observations = space_type(data["action_space"]), space_type(data["observation_space"])
    if actions != "Discrete":
        kind = "continuous" if actions == "Box" else actions
        raise UserError(f"{path} has {kind} actions; llmens combines agents with a Discrete action space.")
    if observations not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise unsupported(path, f"it takes {observations} observations")
    module = data["policy_class"].get("__module__")
    if module not in (*_VALUE_NETWORKS, _ACTOR_CRITIC, _ARS):
        raise unsupported(path, f"its policy is from {module}, not that of DQN, QR-DQN, PPO, A2C, TRPO or ARS")
    extractor = data["policy_kwargs"].get("features_extractor_class", _EXTRACTORS[0])
    if extractor not in _EXTRACTORS:
        raise unsupported(path, f"it has a custom feature extractor, {extractor}")


def _convert(network: Conversion, data: Data, files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint:
    path, space, actions = network.path, data["observation_space"], int(data["action_space"]["n"])
    if actions != env.info.actions:
        raise UserError(
            f"{path} chooses among {actions} actions, but {env.info.name} has {env.info.actions}. "
            "Use the environment that it was trained on, with the same env_kwargs."
        )
    if int(data["action_space"].get("start", 0)):  # otherwise a wrapper led from 0 to the environment's start
        check_action_start(path, member, env.info)
    config = read_zoo_config(files)
    if member.check_config:
        check_config(path, config, env)
    statistics = agent_statistics(member, files, data, config)
    if statistics and env.info.kind != "vector" and (space["dtype"] != "uint8" or is_image(space)):
        raise unsupported(path, "its images were normalised by VecNormalize")
    inputs = agent_inputs(path, space, member, config, env)
    view = _add_standardise(network, statistics, inputs, space["dtype"]) if statistics else inputs.view
    if is_image(space) and data["policy_kwargs"].get("normalize_images", True):
        network.add(Divide(by=255.0))
    shape = view.shape(env.info)
    _add_arrangement(network, inputs, [inputs.order.size] if statistics else shape)

    module = data["policy_class"]["__module__"]
    if module in _VALUE_NETWORKS:
        _add_value_network(network, data, _VALUE_NETWORKS[module], actions)
    elif module == _ARS:
        _add_ars(network, data)
    else:
        _add_actor(network, data)
    traits = AgentSpec(
        kind="logits" if module == _ACTOR_CRITIC else "values",
        view=view,
        algorithm=next((name for setting, name in _ALGORITHM_BY_SETTING.items() if setting in data), "a2c"),
        input_shape=shape,
        actions=actions,
        **_atari_traits(path, member, config) if view.kind == "grey" else {},
    )
    return Checkpoint(traits, network.layers, network.weights, training_record(data))


def _atari_traits(path: Path, member: FileMember, config: ZooConfig) -> dict[str, Any]:
    wrapper, (own_skip, own_sticky) = config.atari or AtariWrapper(), emulation(config)
    skip = wrapper.frame_skip * (own_skip or 1)
    if skip > wrapper.frame_skip > 1 and member.check_config:
        raise UserError(
            f"{path} was trained with a frame skip of {skip}: AtariWrapper's {wrapper.frame_skip} times the "
            f"environment's {own_skip}. {WRAPPER_CURE}. Or come close to it with env_kwargs: "
            f"{{frameskip: {skip}}} and {how_to_set('check_config', False)}."
        )
    return {
        "sticky": wrapper.action_repeat_probability or float(own_sticky or 0),
        "frame_skip": skip if skip > 1 or own_skip else None,  # a wrapper that skips none leaves it to the game
        "fire_on_new_life": wrapper.terminal_on_life_loss,
    }


def _add_standardise(network: Conversion, statistics: Statistics, inputs: Inputs, dtype: str) -> Preprocessor:
    """Add the layer that does VecNormalize's work, and return the preprocessor that goes with it."""
    view, size = inputs.view, inputs.order.size
    if statistics.mean.size == size:
        mean, std = (values[np.argsort(inputs.order.ravel())] for values in (statistics.mean, statistics.std))
    elif statistics.mean.size * view.stack != size:
        raise UserError(
            f"{network.path} takes {size} values, but the statistics found with it are for {statistics.mean.size}. "
            "Put its own vecnormalize.pkl beside it, or name that file with the setting `statistics`."
        )
    elif np.dtype(dtype).kind != "f" and view.pad == "zeros":
        raise unsupported(network.path, f"VecFrameStack rounded its normalised observations to {dtype}")
    elif view.kind != "vector":
        raise unsupported(network.path, "its images were normalised by VecNormalize")
    else:
        # The Zoo normalises and then stacks, so its stack starts with normalised zeros: the mean observation.
        mean, std = np.tile(statistics.mean, view.stack), np.tile(statistics.std, view.stack)
        view = view.model_copy(update={"fill": tuple(statistics.mean.tolist())})
    if view.kind != "vector":
        network.add(Flatten())
    network.add(Standardise(size=size, clip=statistics.clip), mean=mean, std=std)
    return view


def _add_arrangement(network: Conversion, inputs: Inputs, shape: list[int]) -> None:
    """Add a layer, where needed, that rearranges our preprocessor's output of `shape` into the network's input."""
    has_convolutions = any(".cnn." in name for name in network.remaining)
    order = inputs.order if has_convolutions else inputs.order.ravel()
    in_order = np.array_equal(order.ravel(), np.arange(order.size))
    if not in_order or (has_convolutions and shape != list(order.shape)):
        network.add(Gather(shape=list(order.shape)), order=order)
    elif len(shape) > order.ndim:
        network.add(Flatten())


def _add_value_network(network: Conversion, data: Data, name: str, actions: int) -> None:
    activation = _activation(network.path, data, default="ReLU")
    _add_extractor(network, f"{name}.features_extractor")
    *hidden, last = network.sequence(f"{name}.{name}")
    for layer in hidden:
        network.linear(layer, activation)
    if name == "quantile_net":
        network.quantile_mean(last, actions)
    else:
        network.linear(last)
    network.check_nothing_left(f"{name}_target.", "features_extractor.")


def _add_actor(network: Conversion, data: Data) -> None:
    activation = _activation(network.path, data, default="Tanh")
    own_extractor = network.has("pi_features_extractor")  # since version 1.7, whether or not it is shared
    _add_extractor(network, "pi_features_extractor" if own_extractor else "features_extractor")
    for layer in network.sequence("mlp_extractor.shared_net") + network.sequence("mlp_extractor.policy_net"):
        network.linear(layer, activation)
    network.linear("action_net")
    network.check_nothing_left(
        "value_net.", "mlp_extractor.value_net.", "vf_features_extractor.", *["features_extractor."] * own_extractor
    )


def _add_ars(network: Conversion, data: Data) -> None:
    activation = _activation(network.path, data, default="ReLU")
    _add_extractor(network, "features_extractor")
    *hidden, last = network.sequence("action_net") or ["action_net"]  # before version 1.7 a linear policy had no list
    for layer in hidden:
        network.linear(layer, activation, needs_bias=False)
    network.linear(last, needs_bias=False)
    network.check_nothing_left()


def _add_extractor(network: Conversion, prefix: str) -> None:
    if network.has(f"{prefix}.cnn"):
        network.nature_convolutions(f"{prefix}.cnn")
        network.linear(f"{prefix}.linear.0", "ReLU")


def _activation(path: Path, data: Data, default: str) -> str:
    """Read the activation's name from the text that is stored beside its pickle, which is never opened."""
    known = {f"<class 'torch.nn.modules.activation.{name}'>": name for name in ACTIVATIONS}
    given = data["policy_kwargs"].get("activation_fn")
    if given is not None and given not in known:
        raise unsupported(path, f"its activation {given} is not one of {', '.join(ACTIVATIONS)}")
    return known.get(given, default)
