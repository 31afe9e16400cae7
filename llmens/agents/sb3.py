"""Stable-Baselines3 zips. Only `policy.pth` and the plain JSON in `data` are read, never a `:serialized:` field."""

import json
import logging
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from llmens.agents import foreign_files
from llmens.agents.agent import Traits
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.conversion import Conversion
from llmens.agents.foreign_files import UnsupportedError, cut_off, read_entry, read_tensors
from llmens.agents.layers import ACTIVATIONS, Conv, Divide, Flatten, Linear, Standardise
from llmens.agents.sb3_inputs import image_view, is_image, normalisation, space_shape, space_type, vector_view
from llmens.agents.sources import companions
from llmens.agents.vec_normalize import Statistics
from llmens.agents.zoo_config import read_zoo_config
from llmens.envs.spec import EnvInfo
from llmens.errors import UserError

logger = logging.getLogger(__name__)

MAX_DATA_BYTES = 200_000_000  # `data` holds the last observation of every training environment

_VALUE_NETWORKS = {"stable_baselines3.dqn.policies": "q_net", "sb3_contrib.qrdqn.policies": "quantile_net"}
_ACTOR_CRITIC = "stable_baselines3.common.policies"
_EXTRACTORS = [f"<class 'stable_baselines3.common.torch_layers.{name}'>" for name in ("FlattenExtractor", "NatureCNN")]
_TELLING_SETTINGS = {"n_quantiles": "qrdqn", "exploration_rate": "dqn", "cg_damping": "trpo", "clip_range": "ppo"}


def read_sb3(path: Path, archive: zipfile.ZipFile, env: EnvInfo) -> Checkpoint:
    try:
        data = json.loads(read_entry(path, archive, "data", MAX_DATA_BYTES))
        _check_supported(path, data)
        state = read_tensors(path, read_entry(path, archive, "policy.pth", foreign_files.MAX_UNPACKED_BYTES))
        return _convert(Conversion(path, state), data, env)
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise cut_off(path, f"not as Stable-Baselines3 writes it; {type(error).__name__}: {error}") from error


def _check_supported(path: Path, data: dict[str, Any]) -> None:
    actions, observations = space_type(data["action_space"]), space_type(data["observation_space"])
    if actions != "Discrete":
        kind = "continuous" if actions == "Box" else actions
        raise UserError(f"{path} has {kind} actions; llmens combines agents with a Discrete action space.")
    if observations not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise UnsupportedError(path, f"it takes {observations} observations")
    module = data["policy_class"].get("__module__")
    if module not in (*_VALUE_NETWORKS, _ACTOR_CRITIC):
        raise UnsupportedError(path, f"its policy is from {module}, not that of DQN, QR-DQN, PPO, A2C or TRPO")
    extractor = data["policy_kwargs"].get("features_extractor_class", _EXTRACTORS[0])
    if extractor not in _EXTRACTORS:
        raise UnsupportedError(path, f"it has a custom feature extractor, {extractor}")


def _convert(network: Conversion, data: dict[str, Any], env: EnvInfo) -> Checkpoint:
    path, space, actions = network.path, data["observation_space"], int(data["action_space"]["n"])
    found = companions(path)
    config = read_zoo_config(found.config)
    statistics = normalisation(path, data, config, found.statistics)
    shape = space_shape(space)
    if statistics:
        size = int(np.prod(shape))
        mean, std = (np.resize(moment, size) for moment in (statistics.mean, statistics.std))
        network.add(Standardise(size=size, clip=statistics.clip), mean=mean, std=std)
    if is_image(space) and data["policy_kwargs"].get("normalize_images", True):
        network.add(Divide(by=255.0))
    value_network = _VALUE_NETWORKS.get(data["policy_class"]["__module__"])
    if value_network:
        _add_value_network(network, data, value_network, actions)
    else:
        _add_actor(network, data)

    if is_image(space):
        view = image_view(shape, env)
    elif any(isinstance(layer, Conv) for layer in network.layers):
        raise UnsupportedError(path, "its images are not bytes, so it was trained behind a wrapper that scaled them")
    else:
        inputs = next(layer.inputs for layer in network.layers if isinstance(layer, Linear))
        view, shape = vector_view(path, space, inputs, config, env), [inputs]
    if statistics and _normalised_before_stacking(path, statistics, shape[0], view.stack):
        view = view.model_copy(update={"pad": "repeat"})
    behind_atari_wrapper = view.kind == "grey"
    traits = Traits(
        kind="values" if value_network else "logits",
        view=view,
        algorithm=next((name for setting, name in _TELLING_SETTINGS.items() if setting in data), "a2c"),
        input_shape=shape,
        actions=actions,
        sticky=config.action_repeat_probability if behind_atari_wrapper else None,
        frame_skip=config.frame_skip if behind_atari_wrapper else None,
        fire_on_new_life=behind_atari_wrapper and config.terminal_on_life_loss,
    )
    return Checkpoint(traits, network.layers, network.weights)


def _add_value_network(network: Conversion, data: dict[str, Any], name: str, actions: int) -> None:
    activation = _activation(network.path, data, default="ReLU")
    _add_extractor(network, data, f"{name}.features_extractor")
    *hidden, last = network.sequence(f"{name}.{name}")
    for layer in hidden:
        network.linear(layer, activation)
    if name == "quantile_net":
        network.quantile_mean(last, actions)
    else:
        network.linear(last)
    network.check_nothing_left(f"{name}_target.", "features_extractor.")


def _add_actor(network: Conversion, data: dict[str, Any]) -> None:
    activation = _activation(network.path, data, default="Tanh")
    own_extractor = network.has("pi_features_extractor")  # since version 1.7, whether or not it is shared
    _add_extractor(network, data, "pi_features_extractor" if own_extractor else "features_extractor")
    for layer in network.sequence("mlp_extractor.shared_net") + network.sequence("mlp_extractor.policy_net"):
        network.linear(layer, activation)
    network.linear("action_net")
    network.check_nothing_left(
        "value_net.", "mlp_extractor.value_net.", "vf_features_extractor.", *["features_extractor."] * own_extractor
    )


def _add_extractor(network: Conversion, data: dict[str, Any], prefix: str) -> None:
    if network.has(f"{prefix}.cnn"):
        network.nature_convolutions(f"{prefix}.cnn")
        network.linear(f"{prefix}.linear.0", "ReLU")
    elif is_image(data["observation_space"]):
        network.add(Flatten())


def _activation(path: Path, data: dict[str, Any], default: str) -> str:
    """It is not in the weights, and its pickle is not to be opened, but its name is written beside that."""
    known = {f"<class 'torch.nn.modules.activation.{name}'>": name for name in ACTIVATIONS}
    given = data["policy_kwargs"].get("activation_fn")
    if given is not None and given not in known:
        raise UnsupportedError(path, f"its activation {given} is not one of {', '.join(ACTIVATIONS)}")
    return known.get(given, default)


def _normalised_before_stacking(path: Path, statistics: Statistics, inputs: int, stack: int) -> bool:
    """The Zoo's order. It pads with zeros after normalising, which a view cannot do. A raw zero may be an outlier."""
    if statistics.mean.size == inputs:
        return False
    if statistics.mean.size * stack != inputs:
        raise UserError(
            f"{path} takes {inputs} values, but the statistics found with it are for {statistics.mean.size}. "
            "Put its own vecnormalize.pkl beside it."
        )
    logger.warning("%s: in an episode's first %d steps its stack is padded unlike in training.", path, stack - 1)
    return True
