"""The environment that an imported agent is to play."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from llmens.agents.agent import FileMember
from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig, EnvInfo, comparable_bounds
from llmens.envs.make import create_env, is_atari
from llmens.envs.secrets import revealed
from llmens.envs.wrappers import wrapper_chain
from llmens.importers.foreign_files import how_to_set
from llmens.importers.sources import OtherEnvironmentError

WRAPPER_CURE = "Give the environment the wrappers of training, as `wrappers` (--wrapper module:Class) or in a factory"
OBSERVATION_CURE = (
    f"{WRAPPER_CURE}. Or give this agent alone its observation wrappers, as in "
    f"{how_to_set('observation_wrappers', 'module:Class')}"
)


@dataclass(frozen=True)
class TargetEnv:
    """The facts about an environment that are compared with an agent's files."""

    info: EnvInfo
    space: gymnasium.Space[Any]
    """The observation space, with its bounds and type."""
    action_space: gymnasium.Space[Any]
    ids: list[str]
    """Its own id, and those of the environments that have the same class at their core."""
    kwargs: list[dict[str, Any]]
    """Its arguments under each condition."""
    wrappers: list[str]
    """The class names of its wrappers, and of their base classes."""
    time_limit: int | None
    """The limit in the environment's `spec`, which is the only one that sb3-contrib's TimeFeatureWrapper sees."""
    config: EnvConfig

    @classmethod
    def of(cls, config: EnvConfig) -> "TargetEnv":
        env = create_env(config)
        env.close()
        *outer, inner = wrapper_chain(env.gym_env)
        if is_atari(inner):  # all games share one class
            alike = [Path(cast(Any, inner).ale.getString("rom_file")).stem]
        else:
            entry_point = f"{type(inner).__module__}:{type(inner).__name__}"
            alike = [name for name, one in gymnasium.registry.items() if one.entry_point == entry_point]
        registered = gymnasium.registry.get(inner.spec.id) if inner.spec and config.conditions else None
        defaults = getattr(registered or inner.spec, "kwargs", {})  # the instance's own hold the first condition
        kwargs = [defaults | revealed(variant.kwargs) for variant in config.variants]
        wrappers = [kind.__name__ for layer in outer for kind in type(layer).__mro__]
        gym_env = env.gym_env
        time_limit = gym_env.spec.max_episode_steps if gym_env.spec else None
        ids = [config.id, *alike]
        return cls(env.info, gym_env.observation_space, gym_env.action_space, ids, kwargs, wrappers, time_limit, config)


def check_actions(path: Path, recorded: gymnasium.Space[Any], member: FileMember, env: TargetEnv) -> None:
    """Refuse an agent that was trained on another kind, number, shape or range of actions than the environment's."""
    own, name = env.action_space, env.info.name
    cure = "Use the environment that it was trained on, with the same env_kwargs."
    if isinstance(recorded, spaces.Discrete) and isinstance(own, spaces.Discrete):
        if recorded.n != own.n:
            raise OtherEnvironmentError(f"{path} chooses among {recorded.n} actions, but {name} has {own.n}. {cure}")
    elif not _has_same_actions(recorded, own):
        kind = "continuous" if isinstance(recorded, spaces.Box) else "discrete"
        theirs, ours = (" ".join(str(space).split()) for space in (recorded, own))
        raise OtherEnvironmentError(
            f"{path} was trained on the {kind} actions {theirs:.200}, but {name} has {ours:.200}. {cure} "
            f"If a wrapper such as RescaleAction changed its actions: {WRAPPER_CURE}."
        )
    # Both libraries pass a network's output index to `step`, whatever the space's `start`. Where the recorded space
    # starts at 0, a wrapper led from there to the environment's start.
    if np.any(getattr(recorded, "start", 0)) and np.any(start := getattr(own, "start", 0)) and not member.shift_actions:
        raise UserError(
            f"{path} was trained by a library that ignores the `start` of a {type(own).__name__} action space, so its "
            f"actions reached `step` counted from 0, while {name}'s start at {start}. To play as in training, declare "
            f"the space as {type(own).__name__}({np.array(getattr(own, 'nvec', env.info.actions)).tolist()}). If a "
            f"wrapper added the start in training, set {how_to_set('shift_actions', True)}."
        )


def _has_same_actions(recorded: gymnasium.Space[Any], own: gymnasium.Space[Any]) -> bool:
    if isinstance(recorded, spaces.MultiDiscrete) and isinstance(own, spaces.MultiDiscrete):
        return np.array_equal(recorded.nvec.ravel(), own.nvec.ravel())
    if not (isinstance(recorded, spaces.Box) and isinstance(own, spaces.Box)):
        return False
    if recorded.shape != own.shape:
        return False
    theirs, ours = (comparable_bounds([box.low, box.high]) for box in (recorded, own))
    # CleanRL stores a centre and a half range in single precision, so both bounds have the error of the larger.
    larger = np.abs(np.where(own.bounded_below & own.bounded_above, ours, 0)).max(axis=0)
    return bool(np.allclose(theirs, ours, rtol=1e-6, atol=1e-6 * np.where(larger < 1e30, larger, 0)))
