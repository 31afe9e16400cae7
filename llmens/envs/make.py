"""From an environment's id to a game that we can play, or to the reason why not."""

import importlib
from typing import Any

import ale_py
import gymnasium
import numpy as np
from ale_py.env import AtariEnv
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration

from llmens.envs.atari import AtariGame
from llmens.envs.game import Game
from llmens.envs.spaces import describe
from llmens.envs.spec import EnvInfo, EnvSpec
from llmens.errors import UserError, did_you_mean

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def make_game(spec: EnvSpec) -> Game:
    env = _make_env(spec)
    info = _inspect(spec, env)
    return (AtariGame if info.kind == "atari" else Game)(env, info)


def env_info(spec: EnvSpec) -> EnvInfo:
    game = make_game(spec)
    game.env.close()
    return game.info


def _registration(env_id: str) -> Registration:
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UserError(f'cannot import "{module}" ({error}). Install it, or put it in the workspace.') from None
    if name not in gymnasium.registry:
        raise UserError(f'no environment "{name}". {did_you_mean(name, gymnasium.registry)}')
    return gymnasium.registry[name]


def _make_env(spec: EnvSpec) -> gymnasium.Env[Any, Any]:
    registration = _registration(spec.id)
    kwargs: dict[str, Any] = {**spec.kwargs, "disable_env_checker": True}
    try:
        env = gymnasium.make(registration, **kwargs)
        if not isinstance(env.unwrapped, AtariEnv) and "rgb_array" in env.metadata.get("render_modes", []):
            env.close()
            env = gymnasium.make(registration, **{**kwargs, "render_mode": "rgb_array"})
    except gymnasium.error.DependencyNotInstalled as error:
        cure = "Install the extra: pip install 'box2d>=2.3.10'." if "Box2D" in str(error) else error
        raise UserError(f'"{spec.id}" needs a package that is missing. {cure}') from None
    except Exception as error:  # an environment may refuse its arguments in any way
        cause = str(error).split(" was raised from")[0]
        raise UserError(f'cannot make "{spec.id}" with arguments {spec.kwargs}: {cause}') from None
    return env


def _inspect(spec: EnvSpec, env: gymnasium.Env[Any, Any]) -> EnvInfo:
    if not isinstance(env.action_space, spaces.Discrete):
        kind = "continuous actions" if isinstance(env.action_space, spaces.Box) else "compound actions"
        raise UserError(f'"{spec.id}" has {kind} ({env.action_space}); llmens needs a Discrete action space.')
    space = env.observation_space
    described = describe(space)
    is_image = isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8
    info = EnvInfo(
        name=_registration(spec.id).name,
        kind="image" if is_image else "vector",
        shape=described["shape"] if is_image else [int(spaces.flatdim(space))],
        actions=int(env.action_space.n),
        first_action=int(env.action_space.start),
        space=described,
        renders=is_image or env.render_mode == "rgb_array",
    )
    atari = env.unwrapped
    if not (is_image and isinstance(atari, AtariEnv)):
        return info
    name = info.name.removesuffix("NoFrameskip").removesuffix("Deterministic")
    if not isinstance(atari._frameskip, int):
        raise UserError(f'"{spec.id}" skips a random number of frames. Use "ALE/{name}-v5".')
    meanings = atari.get_action_meanings()
    return info.model_copy(
        update={
            "name": name,
            "kind": "atari",
            "sticky": round(atari.ale.getFloat("repeat_action_probability"), 6),
            "frame_skip": atari._frameskip,
            "fire_action": meanings.index("FIRE") if "FIRE" in meanings else None,
        }
    )
