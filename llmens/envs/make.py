"""Making an environment from its id, and refusing one that llmens cannot play."""

import importlib
import sys
import threading
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from llmens.core.errors import UserError, did_you_mean
from llmens.core.user_code import USER_FAILURES, describe_exception
from llmens.envs.actions import describe_actions
from llmens.envs.config import EnvConfig, EnvInfo, describe
from llmens.envs.env import Env, gives_masks
from llmens.envs.generators import Generators, Seeding, borrowed_globals, layers
from llmens.envs.images import has_channels_first, is_flattened_picture, is_image


@dataclass(frozen=True, eq=False)
class EnvMaker:
    """A factory for instances of one environment. Each process keeps one, until the id is registered again."""

    config: EnvConfig
    registration: EnvSpec
    info: EnvInfo
    env_type: type[Env]
    adds_render_mode: bool
    time_limit: int | None

    def make(self, seeding: Seeding) -> Env:
        extra = {"render_mode": "rgb_array"} if self.adds_render_mode else {}
        gym_env = Generators(seeding).call(_make_env, self.config, self.registration, **extra)
        env = self.env_type(gym_env, self.info, seeding)
        if self.adds_render_mode:
            env.render_only_on_demand()
        return env


_makers: dict[str, EnvMaker] = {}
INSPECTING = threading.RLock()
"""Held while an environment is inspected. Studies may run in threads, which share global generators and simulators."""


def env_maker(config: EnvConfig) -> EnvMaker:
    key, registration = config.model_dump_json(), _registration(config.id)
    with INSPECTING:
        if key not in _makers or _makers[key].registration is not registration:
            with borrowed_globals(seed=0):
                _makers[key] = _inspect(config, registration)
        return _makers[key]


def create_env(config: EnvConfig) -> Env:
    """Make one instance, as `gymnasium.make` does. For scores that count, use `llmens.envs.checking` instead."""
    return env_maker(config).make(Seeding())


def env_info(config: EnvConfig) -> EnvInfo:
    return env_maker(config).info


def is_atari(gym_env: gymnasium.Env[Any, Any]) -> bool:
    """Tell whether an ALE game lies below the wrappers, without importing ALE."""
    return isinstance(gym_env.unwrapped, getattr(sys.modules.get("ale_py.env"), "AtariEnv", ()))


def _registration(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module or not str(getattr(gymnasium.registry.get(name), "entry_point", "")).startswith("gymnasium."):
        import ale_py  # noqa: F401  # registers the Atari games, on which a user's environment may be built too
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UserError(f'cannot import "{module}" ({error}). Install it, or put it in the workspace.') from None
        except USER_FAILURES as error:
            raise UserError(f'importing "{module}" failed with {describe_exception(error)}\nMend it.') from error
    if name not in gymnasium.registry:
        raise UserError(f'no environment "{name}". {did_you_mean(name, gymnasium.registry)}')
    return gymnasium.registry[name]


def _make_env(config: EnvConfig, registration: EnvSpec, **extra: Any) -> gymnasium.Env[Any, Any]:
    kwargs: dict[str, Any] = {**config.kwargs, "disable_env_checker": True, **extra}
    if str(registration.entry_point).startswith("ale_py"):  # ALE sets this itself, but only after printing its banner
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    try:
        return gymnasium.make(registration, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        cure = "Install the extra: pip install 'box2d>=2.3.10'." if "Box2D" in str(error) else error
        raise UserError(f'"{config.id}" needs a package that is missing. {cure}') from None
    except USER_FAILURES as error:  # an environment may refuse its arguments in any way
        cause = error.__cause__ if " was raised from" in str(error) and error.__cause__ else error
        raise UserError(
            f'cannot make "{config.id}" with arguments {config.kwargs}: {describe_exception(cause)}'
        ) from cause


def _inspect(config: EnvConfig, registration: EnvSpec) -> EnvMaker:
    gym_env = _make_env(config, registration)
    env_type: type[Env] = Env
    try:
        info = _describe(config, registration, gym_env)
        if info.kind == "image" and is_atari(gym_env):
            from llmens.envs.atari import inspect_atari

            env_type, info = inspect_atari(registration, gym_env, info)
        if env_type.needs_check and gives_masks(Env(gym_env, info, Seeding())):
            info = info.model_copy(update={"masked": True})
    finally:
        _close(config, gym_env)
    adds_render_mode = not info.renders and _can_add_render_mode(config, registration, gym_env)
    observes_frames = not (info.renders or adds_render_mode) and is_flattened_picture(gym_env.observation_space)
    renders = info.renders or adds_render_mode or observes_frames
    info = info.model_copy(update={"renders": renders, "observes_frames": observes_frames})
    time_limit = gym_env.spec.max_episode_steps if gym_env.spec else None
    return EnvMaker(config, registration, info, env_type, adds_render_mode, time_limit)


def _close(config: EnvConfig, gym_env: gymnasium.Env[Any, Any]) -> None:
    try:
        gym_env.close()
    except USER_FAILURES as error:
        raise UserError(f'the environment "{config.id}" failed in close() with {describe_exception(error)}') from error


def _can_add_render_mode(config: EnvConfig, registration: EnvSpec, plain: gymnasium.Env[Any, Any]) -> bool:
    """Tell whether the environment has no render mode of its own, and is otherwise unchanged when it is given one."""
    modes = plain.metadata.get("render_modes", [])
    if plain.render_mode is not None or "rgb_array" not in modes or is_atari(plain):
        return False
    try:
        drawing = _make_env(config, registration, render_mode="rgb_array")
    except UserError:
        return False
    _close(config, drawing)
    same_wrappers = list(map(type, layers(drawing)[:-1])) == list(map(type, layers(plain)[:-1]))
    same_space = describe(drawing.observation_space) == describe(plain.observation_space)
    return drawing.render_mode == "rgb_array" and same_wrappers and same_space


def _describe(config: EnvConfig, registration: EnvSpec, gym_env: gymnasium.Env[Any, Any]) -> EnvInfo:
    for name in ("action_space", "observation_space"):
        if not isinstance(getattr(gym_env, name, None), spaces.Space):
            raise UserError(f'"{config.id}" has no {name} from gymnasium.spaces. Give it one, not the old gym\'s.')
    try:
        vector_actions = describe_actions(actions := gym_env.action_space)
    except UserError as error:
        raise UserError(f'"{config.id}": {error}') from None
    space = gym_env.observation_space
    described = describe(space)
    shape = described["shape"] if is_image(space) else [int(spaces.flatdim(space))]
    channels_first = is_image(space) and has_channels_first(shape)
    return EnvInfo(
        name=registration.name,
        kind="image" if is_image(space) else "vector",
        shape=[*shape[1:], shape[0]] if channels_first else shape,
        channels_first=channels_first,
        actions=int(spaces.flatdim(actions)),
        first_action=int(actions.start) if isinstance(actions, spaces.Discrete) else 0,
        vector_actions=vector_actions,
        space=described,
        renders=is_image(space) or gym_env.unwrapped.render_mode == "rgb_array",
    )
