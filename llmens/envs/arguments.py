"""From the `env`, `env_kwargs` and `wrappers` of a Python call to an `EnvConfig`, within an `object_scope`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium

from llmens.core.errors import UserError
from llmens.core.settings import Settings, parse
from llmens.core.user_code import reference_to
from llmens.envs.config import EnvConfig, NamedConditions
from llmens.envs.copying import EnvCopier
from llmens.envs.make import not_an_env
from llmens.envs.user_env import GymnasiumEnv

EnvArgument = str | gymnasium.Env[Any, Any] | Callable[..., gymnasium.Env[Any, Any]]
Wrappers = Sequence[str | Callable[..., gymnasium.Env[Any, Any]]]
Conditions = Sequence[Mapping[str, Any]] | Mapping[str, Mapping[str, Any]]


class _Given(Settings):
    conditions: NamedConditions


def env_config(
    env: EnvArgument, kwargs: Mapping[str, Any] | None = None, wrappers: Wrappers = (), conditions: Conditions = ()
) -> EnvConfig:
    by_name = parse(_Given, {"conditions": conditions}, "").conditions
    if not isinstance(kwargs, Mapping | None):
        raise UserError(f"env_kwargs should be a dict, not {kwargs!r:.80}.")
    if not isinstance(wrappers, list | tuple) or not all(isinstance(one, str) or callable(one) for one in wrappers):
        raise UserError(f'wrappers should be a list of classes, functions or "module:Class", not {wrappers!r:.80}.')
    kwargs = dict(kwargs or {})
    if isinstance(env, gymnasium.Env):
        if kwargs or by_name:
            what = "env_kwargs" if kwargs else "conditions"
            raise UserError(f"{what} cannot change an environment that is already made. Pass its id or a factory.")
        made = env.inner.gym_env if isinstance(env, GymnasiumEnv) else env
        env = reference_to(EnvCopier(made), type(made.unwrapped).__name__)
    elif callable(env):
        if not _is_json(kwargs):
            env, kwargs = partial(env, **kwargs), {}
        env = reference_to(env, _factory_name(env))
    elif not isinstance(env, str):
        expected = 'an id such as "CartPole-v1", a Gymnasium environment, or a function or class that makes one'
        raise UserError(f"env should be {expected}, not {not_an_env(env)}")
    named = [one if isinstance(one, str) else reference_to(one, "wrapper") for one in wrappers]
    return parse(EnvConfig, {"id": env, "kwargs": kwargs, "wrappers": named}, "env").with_conditions(by_name)


def _is_json(kwargs: dict[str, Any]) -> bool:
    try:
        parse(EnvConfig, {"id": "", "kwargs": kwargs}, "")
    except UserError:
        return False
    return True


def _factory_name(factory: object) -> str:
    name = str(getattr(factory.func if isinstance(factory, partial) else factory, "__name__", ""))
    return name if name.isidentifier() else "env"
