"""Making an environment from its id or its factory and its wrappers, and refusing one that llmens cannot play."""

import importlib
import inspect
import math
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import TimeLimit

from llmens.core.errors import UserError, did_you_mean, error_prefix
from llmens.core.user_code import IN_PROCESS, USER_FAILURES, describe_exception, import_function, scope_objects
from llmens.core.warning_filters import raise_shield
from llmens.envs.actions import describe_actions
from llmens.envs.conditions import with_conditions
from llmens.envs.config import EnvConfig, EnvInfo, describe, observation_fields
from llmens.envs.env import Env, gives_masks
from llmens.envs.generators import Generators, Seeding, borrowed_globals
from llmens.envs.images import is_flattened_picture, is_image
from llmens.envs.secrets import revealed
from llmens.envs.wrappers import parse_wrapper, wrapper_chain

DEFAULT_MAX_STEPS = 27_000

_Factory = Callable[..., Any]
_RenderMode = Literal["argument", "attribute"] | None
"""How we give `render_mode` to an environment that has none, so that it draws frames."""

_INTERFACE: dict[str, Callable[[EnvInfo], object]] = {
    "the shape of observations": lambda info: info.shape,
    "the kind of observations": lambda info: info.kind,
    "the observation space": lambda info: info.space,
    "the action space": lambda info: info.vector_actions or f"Discrete({info.actions}, start={info.first_action})",
    "whether actions are masked": lambda info: info.masked,
    "the frame skip": lambda info: info.frame_skip,
    "whether frames are rendered": lambda info: info.renders,
}


class _Source(NamedTuple):
    """The code that an `EnvConfig` names."""

    base: EnvSpec | _Factory
    wrappers: list[_Factory]
    scope: object
    """The scope of the Python call that passed objects, or None. An object may change between two calls."""

    def is_same(self, other: "_Source") -> bool:
        return self.base is other.base and self.wrappers == other.wrappers and self.scope is other.scope


@dataclass(frozen=True, eq=False)
class EnvMaker:
    """A factory for instances of one environment. Each process keeps one, until its code is replaced."""

    config: EnvConfig
    source: _Source
    info: EnvInfo
    env_type: type[Env]
    time_limit: int | None
    render_mode: _RenderMode

    def make(self, seeding: Seeding) -> Env:
        extra = {"render_mode": "rgb_array"} if self.render_mode == "argument" else {}
        gym_env = Generators(seeding).call(_make_env, self.config, self.source, **extra)
        env = self.env_type(gym_env, self.info, seeding)
        if self.render_mode:
            env.render_only_on_demand()
        return env


_makers: dict[str, EnvMaker] = {}
INSPECTING = threading.RLock()
"""Held while an environment is inspected. Studies may run in threads, which share global generators and simulators."""


def _maker(config: EnvConfig) -> EnvMaker:
    base, (_, *wrappers) = _base(config.id), config.references
    key, source = config.model_dump_json(), _Source(base, list(map(import_function, wrappers)), scope_objects() or None)
    with INSPECTING:
        if key not in _makers or not _makers[key].source.is_same(source):
            with borrowed_globals(seed=0):
                _makers[key] = _inspect(config, source)
        raise_shield()
        return _makers[key]


def create_env(config: EnvConfig) -> Env:
    """Make one instance as `gymnasium.make` does, unchecked and with no added seeding. Scores need `checked_env`."""
    factories = [partial(maker.make, Seeding()) for maker in env_makers(config)]
    return with_conditions(factories, side_by_side=False) if config.conditions else factories[0]()


def env_info(config: EnvConfig) -> EnvInfo:
    return env_makers(config)[0].info


def default_max_steps(config: EnvConfig) -> int:
    """Return where episodes are cut unless the user says otherwise, which is never before their own time limit."""
    return max(DEFAULT_MAX_STEPS, *(maker.time_limit or 0 for maker in env_makers(config)))


def time_limit_of(config: EnvConfig, max_steps: int) -> int | None:
    """Return the longest that an episode can last, where the environment or the user's `max_steps` sets a limit."""
    limit = min(max(maker.time_limit or max_steps for maker in env_makers(config)), max_steps)
    return None if limit == DEFAULT_MAX_STEPS else limit


def env_makers(config: EnvConfig) -> list[EnvMaker]:
    """Return the environment's maker, or one for each condition. Refuse those that one policy cannot play alike."""
    if not config.conditions:
        return [_maker(config)]
    makers, first = [], config.conditions[0].name
    for condition, variant in zip(config.conditions, config.variants, strict=True):
        with error_prefix(f'the condition "{condition.name}"'):
            makers.append(_maker(variant))
        if difference := interface_difference(makers[0].info, makers[-1].info):
            raise UserError(
                f'the conditions "{first}" and "{condition.name}" differ in {difference}, and one policy must play '
                "both without being told which it is in. Give them the same, or make each a study of its own."
            )
    return makers


def interface_difference(first: EnvInfo, second: EnvInfo) -> str | None:
    """Say how two environments differ in what a policy is given or must give. Return None if they do not."""
    for aspect, read in _INTERFACE.items():
        if read(first) != read(second):
            return f"{aspect} ({read(first)!s:.200} against {read(second)!s:.200})"
    return None


def is_factory(env_id: str) -> bool:
    return not isinstance(_base(env_id), EnvSpec)


def is_atari(gym_env: gymnasium.Env[Any, Any]) -> bool:
    """Tell whether an ALE game lies below the wrappers, without importing ALE."""
    return isinstance(gym_env.unwrapped, getattr(sys.modules.get("ale_py.env"), "AtariEnv", ()))


def not_an_env(given: object) -> str:
    """Describe what was given in place of an environment, with a cure where it is a vector environment."""
    if not hasattr(given, "num_envs"):
        return f"{given!r:.80}."
    return (
        f"a {type(given).__name__}, which holds several. Give a function that makes one of them, with its Gymnasium "
        "wrappers. What VecNormalize and VecFrameStack did is applied for each agent."
    )


def make_by_id(env_id: str, /, **kwargs: Any) -> Any:
    return _construct(_base(env_id), kwargs)


def _construct(base: EnvSpec | _Factory, kwargs: dict[str, Any]) -> Any:
    if str(getattr(base, "entry_point", "")).startswith("ale_py"):  # ALE sets this only after printing its banner
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    raise_shield()  # importing the environment may have made warnings errors
    if isinstance(base, EnvSpec):
        return gymnasium.make(base, **kwargs | {"disable_env_checker": True})
    return base(**kwargs)


def _base(env_id: str) -> EnvSpec | _Factory:
    """Return the registration of an id, or else the factory `module:name`."""
    module, _, name = env_id.rpartition(":")
    if module or not str(getattr(gymnasium.registry.get(name), "entry_point", "")).startswith("gymnasium."):
        import ale_py  # noqa: F401  # registers the Atari games, on which a user's environment may be built too
    if module == IN_PROCESS or module.endswith(".py") or env_id in scope_objects():
        return import_function(env_id)
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UserError(f'cannot import "{module}" ({error}). Install it, or put it in the workspace.') from None
        except USER_FAILURES as error:
            raise UserError(f'importing "{module}" failed with {describe_exception(error)}\nMend it.') from error
    if name not in gymnasium.registry:
        if module and all(part.isidentifier() for part in name.split(".")):
            return import_function(env_id)
        if re.search(r"[_.(]", name) and not re.search(r"-v\d+$", name):
            raise UserError(f'no environment "{env_id}". For a factory make_env() in mine.py, write "mine:make_env".')
        raise UserError(f'no environment "{name}". {did_you_mean(name, gymnasium.registry)}')
    return gymnasium.registry[name]


def _make_env(config: EnvConfig, source: _Source, **extra: Any) -> gymnasium.Env[Any, Any]:
    env = _make_base(config, source.base, revealed(config.kwargs) | extra)
    for wrapper, text in zip(source.wrappers, config.wrappers, strict=True):
        call = parse_wrapper(text)
        args, kwargs = revealed([call.args, call.kwargs])
        try:
            env = wrapper(env, *args, **kwargs)
        except USER_FAILURES as error:
            raise UserError(
                f'cannot wrap "{config.id}" in {text}: {describe_exception(error)}\n'
                f"A wrapper's arguments are given as in {call.reference}(4, mode='max')."
            ) from error
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"the wrapper {text} should return a Gymnasium environment, not {not_an_env(env)}")
    return env


def _make_base(config: EnvConfig, base: EnvSpec | _Factory, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    try:
        made = _construct(base, kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        cure = "Install the extra: pip install 'box2d>=2.3.10'." if "Box2D" in str(error) else error
        raise UserError(f'"{config.id}" needs a package that is missing. {cure}') from None
    except USER_FAILURES as error:  # an environment may refuse its arguments in any way
        cause = error.__cause__ if " was raised from" in str(error) and error.__cause__ else error
        raise UserError(
            f'cannot make "{config.id}" with arguments {config.kwargs}: {describe_exception(cause)}'
        ) from cause
    if not isinstance(made, gymnasium.Env):
        raise UserError(f'the factory "{config.id}" should return a Gymnasium environment, not {not_an_env(made)}')
    return made


def _refuse_flag_for_text(config: EnvConfig, base: Any) -> None:
    """An unquoted `off` is false, which an environment that compares its argument with "off" would not notice."""
    creator, texts = base.entry_point if isinstance(base, EnvSpec) else base, []
    with suppress(*USER_FAILURES):
        taken = inspect.signature(creator if callable(creator) else load_env_creator(str(creator))).parameters
        texts = [key for key, one in taken.items() if type(one.default) is str and "bool" not in str(one.annotation)]
    for key in texts:
        if isinstance(flag := config.kwargs.get(key), bool):
            raise UserError(
                f'"{config.id}" takes text for {key}, and is given {flag}. Without quotes, yes, no, on and off are '
                f"true or false. Write {key}: 'off', or in a command \"{key}='off'\". If you mean {flag}, pass it "
                "inside a factory."
            )


def _inspect(config: EnvConfig, source: _Source) -> EnvMaker:
    _refuse_flag_for_text(config, source.base)
    gym_env = _make_env(config, source)
    if not isinstance(source.base, EnvSpec):
        _refuse_shared_instance(config, source, gym_env)
    registration = source.base if isinstance(source.base, EnvSpec) and not source.wrappers else None
    env_type: type[Env] = Env
    try:
        info = _describe(config, registration.name if registration else _name(gym_env), gym_env)
        if info.kind == "image" and is_atari(gym_env):
            from llmens.envs.atari import inspect_atari

            env_type, info = inspect_atari(registration, gym_env, info)
        if env_type.needs_check and gives_masks(Env(gym_env, info, Seeding())):
            info = info.model_copy(update={"masked": True})
    finally:
        _close(config, gym_env)
    can_draw = not hasattr(gym_env.unwrapped, "mujoco_renderer") or _mujoco_draws()
    render_mode = _render_mode(config, source, gym_env, info) if can_draw and not info.renders else None
    draws = bool(render_mode) or (info.renders and (can_draw or info.kind != "vector"))
    observes_frames = not draws and is_flattened_picture(gym_env.observation_space)
    info = info.model_copy(update={"renders": draws or observes_frames, "observes_frames": observes_frames})
    limits = [one._max_episode_steps for one in wrapper_chain(gym_env) if isinstance(one, TimeLimit)]
    if info.frame_skip and (frames := gym_env.get_wrapper_attr("ale").getInt("max_num_frames_per_episode")):
        limits.append(math.ceil(frames / info.frame_skip))
    return EnvMaker(config, source, info, env_type, min(limits, default=None), render_mode)


def _refuse_shared_instance(config: EnvConfig, source: _Source, first: gymnasium.Env[Any, Any]) -> None:
    """Refuse a factory such as `lambda: env`, before the user's object is played or closed."""
    try:
        second = _make_env(config, source)
    except UserError:  # it allows one instance at a time
        return
    if second.unwrapped is first.unwrapped:
        raise UserError(
            f'the factory "{config.id}" returns the same environment every time, and several are played at once. '
            "Make a new one inside it. From Python, you may also pass the object itself."
        )
    _close(config, second)


def _name(gym_env: gymnasium.Env[Any, Any]) -> str:
    """Return the name of the unwrapped environment.

    Shipped rules go by that name. So it gets the prefix `Wrapped` where wrappers change the observations.
    """
    inner = gym_env.unwrapped
    name = inner.spec.name if inner.spec else type(inner).__name__
    transforms = any(isinstance(layer, gymnasium.ObservationWrapper) for layer in wrapper_chain(gym_env))
    changed = transforms or getattr(gym_env, "observation_space", None) != getattr(inner, "observation_space", None)
    return f"Wrapped{name}" if changed and not is_atari(inner) else name


def _close(config: EnvConfig, gym_env: gymnasium.Env[Any, Any]) -> None:
    try:
        gym_env.close()
    except USER_FAILURES as error:
        raise UserError(f'the environment "{config.id}" failed in close() with {describe_exception(error)}') from error


@cache
def _mujoco_draws() -> bool:
    """Try MuJoCo's renderer in another process. Without OpenGL, as on most servers, it can abort its own."""
    code = "import gymnasium; env = gymnasium.make('Reacher-v5', render_mode='rgb_array'); env.reset(); env.render()"
    return subprocess.run([sys.executable, "-P", "-c", code], capture_output=True).returncode == 0


def _render_mode(config: EnvConfig, source: _Source, plain: gymnasium.Env[Any, Any], info: EnvInfo) -> _RenderMode:
    """Prefer the argument, if it changes nothing else. A factory may take none, and then the attribute is tried."""
    if plain.render_mode or "rgb_array" not in plain.metadata.get("render_modes", []) or is_atari(plain):
        return None
    with suppress(UserError):
        _close(config, drawing := _make_env(config, source, render_mode="rgb_array"))
        same_wrappers = list(map(type, wrapper_chain(drawing)[:-1])) == list(map(type, wrapper_chain(plain)[:-1]))
        if drawing.render_mode == "rgb_array" and same_wrappers and describe(drawing.observation_space) == info.space:
            return "argument"
    if not isinstance(source.base, EnvSpec):
        with suppress(UserError), closing(Env(_make_env(config, source), info, Seeding())) as env:
            env.render_only_on_demand()
            env.reset(0)
            return "attribute" if env.frame.size else None
    return None


def _describe(config: EnvConfig, env_name: str, gym_env: gymnasium.Env[Any, Any]) -> EnvInfo:
    for name in ("action_space", "observation_space"):
        if not isinstance(getattr(gym_env, name, None), spaces.Space):
            raise UserError(f'"{config.id}" has no {name} from gymnasium.spaces. Give it one, not the old gym\'s.')
    with error_prefix(f'"{config.id}"'):
        vector_actions = describe_actions(actions := gym_env.action_space)
    space = gym_env.observation_space
    return EnvInfo(
        name=env_name,
        **observation_fields(space),
        actions=int(spaces.flatdim(actions)),
        first_action=int(actions.start) if isinstance(actions, spaces.Discrete) else 0,
        vector_actions=vector_actions,
        renders=is_image(space) or gym_env.unwrapped.render_mode == "rgb_array",
    )
