"""The environment that an imported agent is to play."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import gymnasium

from llmens.agents.agent import FileMember
from llmens.agents.readers.foreign_files import how_to_set
from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig, EnvInfo
from llmens.envs.generators import layers
from llmens.envs.make import create_env, is_atari

WRAPPER_CURE = "Register an environment with the wrappers of training (gymnasium.register), and name it as module:Id"


@dataclass(frozen=True)
class TargetEnv:
    """The facts about an environment that are compared with an agent's files."""

    info: EnvInfo
    space: gymnasium.Space[Any]
    """The observation space, with its bounds and type."""
    ids: list[str]
    """Its own id, and those of the environments that have the same class at their core."""
    kwargs: dict[str, Any]
    wrappers: list[str]
    """The class names of its wrappers."""

    @classmethod
    def of(cls, config: EnvConfig) -> "TargetEnv":
        env = create_env(config)
        env.close()
        *outer, inner = layers(env.gym_env)
        if is_atari(inner):  # all games share one class
            alike = [Path(cast(Any, inner).ale.getString("rom_file")).stem]
        else:
            entry_point = f"{type(inner).__module__}:{type(inner).__name__}"
            alike = [name for name, registered in gymnasium.registry.items() if registered.entry_point == entry_point]
        kwargs = (inner.spec.kwargs if inner.spec else {}) | config.kwargs
        wrappers = [type(layer).__name__ for layer in outer]
        return cls(env.info, env.gym_env.observation_space, [config.id, *alike], kwargs, wrappers)


def check_action_start(path: Path, member: FileMember, env: EnvInfo) -> None:
    """Stable-Baselines3 and CleanRL pass a network's output index to `step`, whatever the space's `start`."""
    if env.first_action and not member.shift_actions:
        raise UserError(
            f"{path} was trained by a library that ignores the `start` of a Discrete action space, so its actions "
            f"reached `step` as 0 to {env.actions - 1}, while {env.name}'s start at {env.first_action}. To play "
            f"as in training, declare the space as Discrete({env.actions}). If a wrapper added the start in training, "
            f"set {how_to_set('shift_actions', True)}."
        )
