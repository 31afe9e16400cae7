"""Stable-Baselines3 zips, converted to our layers. No pickle in them is ever run."""

from pathlib import Path
from typing import Any

from gymnasium import spaces

from llmens.agents.agent import FileMember
from llmens.agents.checkpoint import Checkpoint, imported_spec
from llmens.agents.layers import ACTIVATIONS, Clip
from llmens.agents.vec_normalize import read_statistics
from llmens.core.errors import UserError
from llmens.importers import foreign_files
from llmens.importers.conversion import Conversion
from llmens.importers.foreign_files import cut_off, how_to_set, read_entry, unsupported, zip_entries
from llmens.importers.own_statistics import agent_statistics
from llmens.importers.sb3_data import Data, action_space, read_data, space_parts, space_type, training_record
from llmens.importers.sb3_extractors import add_extractor
from llmens.importers.sb3_inputs import agent_inputs
from llmens.importers.sources import AgentFiles
from llmens.importers.state_dicts import read_tensors
from llmens.importers.target_env import WRAPPER_CURE, TargetEnv, check_actions
from llmens.importers.zoo_config import AtariWrapper, ZooConfig, check_config, emulator_settings, read_zoo_config

_ALGORITHM_BY_POLICY = {
    "stable_baselines3.dqn.policies": "dqn",
    "sb3_contrib.qrdqn.policies": "qrdqn",
    "stable_baselines3.common.policies": "a2c",
    "sb3_contrib.common.maskable.policies": "maskable_ppo",
    "sb3_contrib.ars.policies": "ars",
    "stable_baselines3.sac.policies": "sac",
    "sb3_contrib.tqc.policies": "tqc",
    "stable_baselines3.td3.policies": "td3",
}
_ACTOR_CRITICS = ("a2c", "ppo", "trpo", "maskable_ppo")
_VALUE_NETWORKS = {"dqn": "q_net", "qrdqn": "quantile_net"}
_EXTRACTORS = [
    f"<class 'stable_baselines3.common.torch_layers.{name}'>"
    for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]


def read_sb3(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint | None:
    path = files.agent
    if "data" not in (entries := zip_entries(path)):
        return None
    if entries == ["data"]:
        raise cut_off(path, "it has no weights")
    if "policy.pth" not in entries:
        raise unsupported(path, "it has no policy.pth: SBX and the first Stable Baselines keep their weights otherwise")
    try:
        data = read_data(path)
        _check_supported(path, data)
        state = read_tensors(path, read_entry(path, "policy.pth", foreign_files.MAX_UNPACKED_BYTES))
        return _convert(Conversion(path, state), data, files, member, env)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise cut_off(path, f"not as Stable-Baselines3 writes it; {type(error).__name__}: {error}") from error


def _check_supported(path: Path, data: Data) -> None:
    for space in space_parts(data["observation_space"]).values():
        if space_type(space) not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
            raise unsupported(path, f"it takes {space_type(space)} observations")
    module = data["policy_class"].get("__module__")
    if module not in _ALGORITHM_BY_POLICY:
        known = "DQN, QR-DQN, PPO, MaskablePPO, A2C, TRPO, ARS, SAC, TQC, TD3 or DDPG"
        raise unsupported(path, f"its policy is from {module}, not that of {known}")
    extractor = data["policy_kwargs"].get("features_extractor_class", _EXTRACTORS[0])
    if extractor not in _EXTRACTORS:
        raise unsupported(path, f"it has a custom feature extractor, {extractor}")


def _algorithm(data: Data) -> str:
    """Name the algorithm. Those that share a policy class differ in their settings."""
    name = _ALGORITHM_BY_POLICY[data["policy_class"]["__module__"]]
    if name == "a2c":
        return "trpo" if "cg_damping" in data else "ppo" if "clip_range" in data else name
    return "ddpg" if name == "td3" and data.get("policy_delay") == 1 and not data.get("target_noise_clip") else name


def _convert(network: Conversion, data: Data, files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint:
    path, algorithm = network.path, _algorithm(data)
    if (actions := action_space(data)) is None:
        raise unsupported(path, f"it has {space_type(data['action_space'])} actions")
    check_actions(path, actions, member, env)
    config = read_zoo_config(files)
    if member.check_config:
        check_config(path, config, env)
    if algorithm == "maskable_ppo" and not env.info.masked and member.check_config:
        raise UserError(
            f"{path} is a MaskablePPO agent, which never learnt to avoid the actions that were masked, but "
            f"{env.info.name} has no masks. Give it an `action_masks()` method, or the ActionMasker of training. "
            f"If the agent was trained without masks, set {how_to_set('check_config', False)}."
        )
    statistics = agent_statistics(member, files, data, config)
    saved = read_statistics(statistics) if statistics else {}
    inputs = agent_inputs(path, data["observation_space"], saved, member, config, env)
    extractor = _extractor_name(network, algorithm)
    preprocessor = add_extractor(network, extractor, data, inputs, saved, env.info)

    activation = _activation(path, data, default="Tanh" if algorithm in _ACTOR_CRITICS else "ReLU")
    if algorithm in _VALUE_NETWORKS:
        _add_value_network(network, activation, _VALUE_NETWORKS[algorithm], env.info.actions)
    elif algorithm in _ACTOR_CRITICS:
        _add_actor_critic(network, activation, extractor)
    elif algorithm == "ars":
        _add_ars(network, activation)
    else:
        _add_off_policy_actor(network, activation, data, algorithm)
    if isinstance(env.action_space, spaces.Box):
        network.to_bounds(env.action_space, squash=_squashes(path, data, algorithm))
    spec = imported_spec(env.info, "logits" if algorithm in _ACTOR_CRITICS else "values", preprocessor, algorithm)
    if preprocessor.kind == "grey":
        spec = spec.model_copy(update=_atari_fields(path, member, config))
    return Checkpoint(spec, network.layers, network.weights, training_record(data), statistics=statistics)


def _atari_fields(path: Path, member: FileMember, config: ZooConfig) -> dict[str, Any]:
    """Return the Atari fields of `AgentSpec`.

    Without the Zoo's files, assume AtariWrapper's defaults on a game that skips no frames and has no sticky actions.
    """
    wrapper, (own_skip, own_sticky) = config.atari or AtariWrapper(), emulator_settings(config)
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


def _extractor_name(network: Conversion, algorithm: str) -> str:
    if algorithm in _VALUE_NETWORKS:
        return f"{_VALUE_NETWORKS[algorithm]}.features_extractor"
    if network.has("pi_features_extractor"):  # since version 1.7, whether or not it is shared
        return "pi_features_extractor"
    return "actor.features_extractor" if network.has("actor") else "features_extractor"


def _add_value_network(network: Conversion, activation: str, name: str, actions: int) -> None:
    *hidden, last = network.sequence(f"{name}.{name}")
    for layer in hidden:
        network.linear(layer, activation)
    if name == "quantile_net":
        network.quantile_mean(last, actions)
    else:
        network.linear(last)
    network.check_nothing_left(f"{name}_target.", "features_extractor.")


def _add_actor_critic(network: Conversion, activation: str, extractor: str) -> None:
    for layer in network.sequence("mlp_extractor.shared_net") + network.sequence("mlp_extractor.policy_net"):
        network.linear(layer, activation)
    network.linear("action_net")
    noise = "log_std", "sde_features_extractor."
    critic = "value_net.", "mlp_extractor.value_net.", "vf_features_extractor."
    network.check_nothing_left(*noise, *critic, *["features_extractor."] * (extractor == "pi_features_extractor"))


def _add_ars(network: Conversion, activation: str) -> None:
    *hidden, last = network.sequence("action_net") or ["action_net"]  # before version 1.7 a linear policy had no list
    for layer in hidden:
        network.linear(layer, activation, needs_bias=False)
    network.linear(last, needs_bias=False)
    network.check_nothing_left()


def _add_off_policy_actor(network: Conversion, activation: str, data: Data, algorithm: str) -> None:
    """Add the actor of SAC, TQC, TD3 or DDPG, up to its tanh."""
    *hidden, last = network.sequence("actor.latent_pi") + (network.sequence("actor.mu") or ["actor.mu"])
    for layer in hidden:
        network.linear(layer, activation)
    network.linear(last)
    if algorithm in ("sac", "tqc") and last != "actor.mu":  # with gSDE, `mu` is a list that ends in a Hardtanh
        network.add(Clip(limit=float(data["policy_kwargs"].get("clip_mean", 2.0))))
    noise = "actor.log_std", "actor.sde_features_extractor."
    network.check_nothing_left(*noise, "actor_target.", "critic.", "critic_target.", "features_extractor.")


def _squashes(path: Path, data: Data, algorithm: str) -> bool:
    """Say whether the policy brings its output within the bounds by tanh and rescaling, and not by clipping."""
    if algorithm == "ars":
        is_linear = "ARSLinearPolicy" in str(data["policy_class"].get("__init__"))
        return bool(data["policy_kwargs"].get("squash_output", not is_linear))
    if algorithm not in _ACTOR_CRITICS:
        return True
    squashes = bool(data["policy_kwargs"].get("squash_output"))
    if squashes and not data.get("use_sde"):
        raise unsupported(path, "it has squash_output without gSDE, which Stable-Baselines3 itself no longer loads")
    return squashes


def _activation(path: Path, data: Data, default: str) -> str:
    """Read the activation's name from the text that is stored beside its pickle, which is never opened."""
    known = {f"<class 'torch.nn.modules.activation.{name}'>": name for name in ACTIVATIONS}
    given = data["policy_kwargs"].get("activation_fn")
    if given is not None and given not in known:
        raise unsupported(path, f"its activation {given} is not one of {', '.join(ACTIVATIONS)}")
    return known.get(given, default)
