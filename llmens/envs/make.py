"""From an environment's id to a game that we can play, or to the reason why not."""

import importlib
import threading
from dataclasses import dataclass
from typing import Any

import ale_py
import gymnasium
from ale_py.env import AtariEnv as AleEnv
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration

from llmens.core.errors import UserError, did_you_mean
from llmens.core.user_code import USER_FAILURES, describe_exception
from llmens.envs.atari import AtariEnv, WrappedAtariEnv, is_plain_atari, shows_screen
from llmens.envs.config import EnvConfig, EnvInfo, describe
from llmens.envs.env import Env
from llmens.envs.generators import Generators, Seeding, borrowed_globals, layers
from llmens.envs.images import has_channels_first, is_flattened_picture, is_image

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


@dataclass(frozen=True, eq=False)
class EnvMaker:
    """Makes games of one environment. Each process has one maker for it, as long as it is not registered anew."""

    spec: EnvConfig
    registration: Registration
    info: EnvInfo
    env_type: type[Env]
    adds_render_mode: bool
    time_limit: int | None

    def make(self, seeding: Seeding) -> Env:
        extra = {"render_mode": "rgb_array"} if self.adds_render_mode else {}
        env = Generators(seeding).call(_make_env, self.spec, self.registration, **extra)
        game = self.env_type(env, self.info, seeding)
        if self.adds_render_mode:
            game.draw_only_on_demand()
        return game


_makers: dict[str, EnvMaker] = {}
INSPECTING = threading.RLock()
"""On a cluster studies run in threads, which share the global generators and any simulator."""


def env_maker(spec: EnvConfig) -> EnvMaker:
    key, registration = spec.model_dump_json(), _registration(spec.id)
    with INSPECTING:
        if key not in _makers or _makers[key].registration is not registration:
            with borrowed_globals(seed=0):
                _makers[key] = _inspect(spec, registration)
        return _makers[key]


def create_env(spec: EnvConfig) -> Env:
    """Make one game, as `gymnasium.make` does. Games whose scores count come from `llmens.envs.checking`."""
    return env_maker(spec).make(Seeding())


def env_info(spec: EnvConfig) -> EnvInfo:
    return env_maker(spec).info


def _registration(env_id: str) -> Registration:
    module, _, name = env_id.rpartition(":")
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


def _make_env(spec: EnvConfig, registration: Registration, **extra: Any) -> gymnasium.Env[Any, Any]:
    kwargs: dict[str, Any] = {**spec.kwargs, "disable_env_checker": True, **extra}
    try:
        return gymnasium.make(registration, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        cure = "Install the extra: pip install 'box2d>=2.3.10'." if "Box2D" in str(error) else error
        raise UserError(f'"{spec.id}" needs a package that is missing. {cure}') from None
    except USER_FAILURES as error:  # an environment may refuse its arguments in any way
        cause = error.__cause__ if " was raised from" in str(error) and error.__cause__ else error
        raise UserError(f'cannot make "{spec.id}" with arguments {spec.kwargs}: {describe_exception(cause)}') from cause


def _inspect(spec: EnvConfig, registration: Registration) -> EnvMaker:
    env = _make_env(spec, registration)
    env_type: type[Env] = Env
    try:
        info = _describe(spec, registration, env)
        if info.kind == "image" and isinstance(env.unwrapped, AleEnv):
            env_type = AtariEnv if is_plain_atari(registration, env) else WrappedAtariEnv
            info = _describe_atari(env, info, is_plain=env_type is AtariEnv)
    finally:
        _close(spec, env)
    adds_render_mode = not info.renders and _can_add_render_mode(spec, registration, env)
    observes_frames = not (info.renders or adds_render_mode) and is_flattened_picture(env.observation_space)
    renders = info.renders or adds_render_mode or observes_frames
    info = info.model_copy(update={"renders": renders, "observes_frames": observes_frames})
    time_limit = env.spec.max_episode_steps if env.spec else None
    return EnvMaker(spec, registration, info, env_type, adds_render_mode, time_limit)


def _close(spec: EnvConfig, env: gymnasium.Env[Any, Any]) -> None:
    try:
        env.close()
    except USER_FAILURES as error:
        raise UserError(f'the environment "{spec.id}" failed in close() with {describe_exception(error)}') from error


def _can_add_render_mode(spec: EnvConfig, registration: Registration, plain: gymnasium.Env[Any, Any]) -> bool:
    """Tell whether the environment has no render mode of its own, and stays the same game when it is given one."""
    modes = plain.metadata.get("render_modes", [])
    if plain.render_mode is not None or "rgb_array" not in modes or isinstance(plain.unwrapped, AleEnv):
        return False
    try:
        drawing = _make_env(spec, registration, render_mode="rgb_array")
    except UserError:
        return False
    _close(spec, drawing)
    same_wrappers = list(map(type, layers(drawing)[:-1])) == list(map(type, layers(plain)[:-1]))
    same_space = describe(drawing.observation_space) == describe(plain.observation_space)
    return drawing.render_mode == "rgb_array" and same_wrappers and same_space


def _describe(spec: EnvConfig, registration: Registration, env: gymnasium.Env[Any, Any]) -> EnvInfo:
    for name in ("action_space", "observation_space"):
        if not isinstance(getattr(env, name, None), spaces.Space):
            raise UserError(
                f'"{spec.id}" has no {name} from gymnasium.spaces. Give it one; the old gym\'s will not do.'
            )
    if not isinstance(env.action_space, spaces.Discrete):
        kind = "continuous actions" if isinstance(env.action_space, spaces.Box) else "compound actions"
        raise UserError(f'"{spec.id}" has {kind} ({env.action_space}); llmens needs a Discrete action space.')
    space = env.observation_space
    described = describe(space)
    shape = described["shape"] if is_image(space) else [int(spaces.flatdim(space))]
    channels_first = is_image(space) and has_channels_first(shape)
    return EnvInfo(
        name=registration.name,
        kind="image" if is_image(space) else "vector",
        shape=[*shape[1:], shape[0]] if channels_first else shape,
        channels_first=channels_first,
        actions=int(env.action_space.n),
        first_action=int(env.action_space.start),
        space=described,
        renders=is_image(space) or env.unwrapped.render_mode == "rgb_array",
    )


def _describe_atari(env: gymnasium.Env[Any, Any], info: EnvInfo, *, is_plain: bool) -> EnvInfo:
    """Behind a wrapper that resizes or stacks the screens, a game is of the kind `image`, and still has its lives."""
    atari: Any = env.unwrapped
    meanings = atari.get_action_meanings()
    remaps = env.action_space != atari.action_space or any(
        isinstance(layer, gymnasium.ActionWrapper) for layer in layers(env)
    )
    return info.model_copy(
        update={
            "name": info.name.removesuffix("NoFrameskip").removesuffix("Deterministic"),
            "kind": "atari" if shows_screen(env) else "image",
            "sticky": round(atari.ale.getFloat("repeat_action_probability"), 6),
            "frame_skip": atari._frameskip if is_plain else _measure_frame_skip(Env(env, info, Seeding())),
            "fire_action": meanings.index("FIRE") if "FIRE" in meanings and not remaps else None,
        }
    )


def _measure_frame_skip(game: Env, steps: int = 40) -> int:
    """Count the emulator's frames in a step, since wrappers may skip some too. A random skip gives its rounded mean."""
    atari: Any = game.env.unwrapped
    game.reset(0)
    first, taken, done = atari.ale.getEpisodeFrameNumber(), 0, False
    while taken < steps and not done:
        _, terminated, truncated = game.step(0)
        taken, done = taken + 1, terminated or truncated
    return max(1, round(int(atari.ale.getEpisodeFrameNumber() - first) / taken))
