"""Independent instances of an environment that a user passes as an object, which itself is only read."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.utils import EzPickle

from llmens.core.errors import UserError
from llmens.core.user_code import USER_FAILURES
from llmens.envs.wrappers import wrapper_chain

_CURE = "Pass a function that makes the environment, in place of the object."
_ALE_SETTINGS = {"repeat_action_probability": "Float", "max_num_frames_per_episode": "Int", "color_averaging": "Bool"}
BOX2D_SETTINGS = {
    "b2World": ("gravity", "continuousPhysics", "subStepping", "warmStarting"),
    "b2FixtureDef": ("friction", "restitution", "density"),
}


class _Placeholder:
    """Stands for the unwrapped environment in the copied wrappers and attributes."""


class EnvCopier:
    """A factory for copies of an environment, as it was when it was passed.

    A deep copy would not do. Box2D, MuJoCo and ALE environments are copied by their constructor's arguments alone, so
    whatever was set on them later is lost, and an environment that has rendered cannot be copied at all. So those are
    constructed again, and then given every attribute that can be copied, and the settings of the others, such as a
    Box2D world's gravity. `reset` rebuilds the rest.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        inner = env.unwrapped
        _refuse_closures(env)
        attributes = {name: value for name, value in vars(inner).items() if _can_copy(value, env)}
        if attributes.get("render_mode") == "human":  # each copy would open a window, and play at its frame rate
            attributes["render_mode"] = None
        uncopied = sorted(vars(inner).keys() - attributes.keys())
        self._settings = {name: _settings(vars(inner)[name]) for name in uncopied}
        self._construct = _constructor(inner, uncopied)
        self._placeholder = _Placeholder()
        try:
            self._parts = copy.deepcopy((env, attributes), {id(inner): self._placeholder})
        except USER_FAILURES as error:
            raise UserError(f"the wrappers of {env!s:.200} cannot be copied ({error!s:.200}). {_CURE}") from error

    def __call__(self) -> gymnasium.Env[Any, Any]:
        inner = self._construct().unwrapped
        env: gymnasium.Env[Any, Any]
        env, attributes = copy.deepcopy(self._parts, {id(self._placeholder): inner})
        own = vars(inner)
        replaced = {id(own[name]): value for name, value in attributes.items() if _is_object(own.get(name))}
        for name in own.keys() - attributes.keys():  # MuJoCo's renderer holds the model and the data
            held = getattr(own[name], "__dict__", {})
            held.update({key: replaced[id(value)] for key, value in held.items() if id(value) in replaced})
        own.update(attributes)
        for name, settings in self._settings.items():
            for setter, *arguments in settings if own.get(name) is not None else ():
                getattr(own[name], setter)(*arguments)
        return env


def _settings(simulator: Any) -> list[tuple[str, str, Any]]:
    """List the calls that give another Box2D object or Atari emulator the settings of this one."""
    if type(simulator).__name__ == "ALEInterface":
        return [(f"set{kind}", key, getattr(simulator, f"get{kind}")(key)) for key, kind in _ALE_SETTINGS.items()]
    names = BOX2D_SETTINGS.get(type(simulator).__name__, ())
    return [("__setattr__", name, getattr(one := getattr(simulator, name), "tuple", one)) for name in names]


def _is_object(value: object) -> bool:
    return type(value).__module__ != "builtins"


def _can_copy(value: object, env: gymnasium.Env[Any, Any]) -> bool:
    if type(value).__name__ in BOX2D_SETTINGS:  # a failed copy of one would print an error when it is collected
        return False
    try:
        copy.deepcopy(value, {id(layer): layer for layer in wrapper_chain(env)})
    except USER_FAILURES:
        return False
    return True


def _constructor(inner: gymnasium.Env[Any, Any], uncopied: list[str]) -> Callable[[], gymnasium.Env[Any, Any]]:
    if isinstance(inner, EzPickle):
        state = copy.deepcopy(inner.__getstate__())
        return partial(type(inner), *state["_ezpickle_args"], **state["_ezpickle_kwargs"])
    if not uncopied:
        return partial(object.__new__, type(inner))
    if inner.spec and (entry_point := inner.spec.entry_point):
        creator: Any = entry_point if callable(entry_point) else load_env_creator(entry_point)
        return partial(creator, **inner.spec.kwargs)
    raise UserError(f"the attribute `{uncopied[0]}` of {type(inner).__name__} cannot be copied. {_CURE}")


def _refuse_closures(env: gymnasium.Env[Any, Any]) -> None:
    """Functions are shared between copies, so one that refers to the environment would go on using the original."""
    own = {id(layer) for layer in wrapper_chain(env)}
    for layer in wrapper_chain(env):
        for name, value in vars(layer).items():
            if isinstance(value, FunctionType):
                found = inspect.getclosurevars(value)
                if own & set(
                    map(id, [*found.nonlocals.values(), *found.globals.values(), *(value.__defaults__ or ())])
                ):
                    raise UserError(
                        f"the function `{name}` of {type(layer).__name__} refers to the environment object, so a copy "
                        f"would not be independent of it. {_CURE}"
                    )
