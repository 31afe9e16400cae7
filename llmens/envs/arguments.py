"""From the `env`, `env_kwargs`, `wrappers` and `conditions` of a call or a command to an `EnvConfig`."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium

from llmens.core.errors import UserError, error_prefix
from llmens.core.settings import Settings, parse
from llmens.core.user_code import reference_to
from llmens.envs.config import EnvConfig, NamedConditions
from llmens.envs.copying import EnvCopier
from llmens.envs.make import make_by_id, not_an_env
from llmens.envs.secrets import concealed, revealed
from llmens.envs.user_env import GymnasiumEnv

EnvArgument = str | gymnasium.Env[Any, Any] | Callable[..., gymnasium.Env[Any, Any]]
Wrappers = Sequence[str | Callable[..., gymnasium.Env[Any, Any]]]
Conditions = Sequence[Mapping[str, Any]] | Mapping[str, Mapping[str, Any]]


class _Given(Settings):
    conditions: NamedConditions


def typed_config(env_id: str, kwargs: Mapping[str, Any], wrappers: Sequence[str], conditions: Conditions) -> EnvConfig:
    """Check arguments that hold no Python objects."""
    given = concealed({"env_kwargs": kwargs, "wrappers": wrappers, "conditions": conditions})
    config = parse(EnvConfig, {"id": env_id, "kwargs": given["env_kwargs"], "wrappers": given["wrappers"]}, "env")
    return config.with_conditions(parse(_Given, {"conditions": given["conditions"]}, "").conditions)


def env_config(
    env: EnvArgument, kwargs: Mapping[str, Any] | None = None, wrappers: Wrappers = (), conditions: Conditions = ()
) -> EnvConfig:
    """Call it within an `object_scope`. Arguments that JSON cannot hold, such as arrays, become part of a factory."""
    if not isinstance(kwargs, Mapping | None):
        raise UserError(f"env_kwargs should be a dict, not {kwargs!r:.80}.")
    if not isinstance(wrappers, list | tuple) or not all(isinstance(one, str) or callable(one) for one in wrappers):
        raise UserError(f'wrappers should be a list of classes, functions or "module:Class", not {wrappers!r:.80}.')
    kwargs, name = dict(kwargs or {}), _name(env)
    if isinstance(env, gymnasium.Env):
        if kwargs or conditions:
            what = "env_kwargs" if kwargs else "conditions"
            raise UserError(f"{what} cannot change an environment that is already made. Pass its id or a factory.")
        env = EnvCopier(made := env.inner.gym_env if isinstance(env, GymnasiumEnv) else env)
        name = type(made.unwrapped).__name__
    elif not (isinstance(env, str) or callable(env)):
        expected = 'an id such as "CartPole-v1", a Gymnasium environment, or a function or class that makes one'
        raise UserError(f"env should be {expected}, not {not_an_env(env)}")
    objects: dict[str, Any] = {}
    if isinstance(conditions, Mapping):
        conditions = {key: _labelled(one, objects) for key, one in conditions.items()}
    elif isinstance(conditions, list | tuple):
        conditions = [_labelled(one, objects) for one in conditions]
    if objects or not _is_json(kwargs):
        factory = partial(make_by_id, env) if isinstance(env, str) else env
        kwargs = revealed(concealed({"env_kwargs": kwargs})["env_kwargs"])  # so that errors leave its secrets out
        env, kwargs = partial(_make_with_objects, partial(factory, **kwargs), objects), {}
    named = [one if isinstance(one, str) else reference_to(one, "wrapper") for one in wrappers]
    return typed_config(env if isinstance(env, str) else reference_to(env, name), kwargs, named, conditions)


def settings_of_test_env(
    env: EnvArgument,
    env_kwargs: Mapping[str, Any] | None,
    test_env: EnvArgument | None,
    kwargs: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Return the keys `test_env` and `test_env_kwargs` of `params.yaml`. Call it within an `object_scope`."""
    if test_env is None and not kwargs:
        return {}
    if test_env in (None, env) and isinstance(kwargs, Mapping | None):
        kwargs = {**(env_kwargs or {}), **(kwargs or {})}
    with error_prefix("test_env"):
        config = env_config(env if test_env is None else test_env, kwargs)
    return {"test_env": config.id, "test_env_kwargs": config.kwargs}


def _labelled(condition: Any, objects: dict[str, Any]) -> Any:
    """Replace each value of a condition that JSON cannot hold with a label, and add it to `objects` under that."""
    if not isinstance(condition, Mapping):
        return condition
    labelled = dict(condition)
    for key, value in condition.items():
        if not _is_json({"": value}):
            is_short = isinstance(value, tuple) and len(repr(value)) <= 40 and repr(value) not in objects
            labelled[key] = repr(value) if is_short else f"<{type(value).__name__} {len(objects) + 1}>"
            objects[labelled[key]] = value
    return labelled


def _make_with_objects(factory: Callable[..., Any], objects: dict[str, Any], /, **kwargs: Any) -> Any:
    return factory(**{key: objects.get(one, one) if isinstance(one, str) else one for key, one in kwargs.items()})


def _is_json(kwargs: dict[str, Any]) -> bool:
    try:
        parse(EnvConfig, {"id": "", "kwargs": kwargs}, "")
    except UserError:
        return False
    return True


def _name(env: object) -> str:
    if isinstance(env, str):
        return re.sub(r"^.*[:/]|-v\d+$", "", env)
    name = str(getattr(env.func if isinstance(env, partial) else env, "__name__", ""))
    return name if name.isidentifier() else "env"
