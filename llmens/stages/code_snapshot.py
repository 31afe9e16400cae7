"""A copy for workers of the user's code, as it is in this process.

Files cannot stand for it. A notebook's functions have none, and a module may have been edited or had a global set
since it was imported. The copy goes to workers through a pipe only. Nothing pickled is stored, or read from a file.
"""

import importlib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import ModuleType
from typing import Any, cast

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from llmens.core.user_code import USER_FAILURES, scope_objects, set_scope_objects
from llmens.envs.config import EnvConfig
from llmens.workspace.user_files import users_modules


def take_snapshot() -> bytes | None:
    """Pickle the objects of the present scope, and Gymnasium's registry. Return None if one cannot be copied."""
    modules = users_modules()
    with suppress(*USER_FAILURES):
        content = scope_objects(), _registrations(modules)
        with _by_value(modules):
            return bytes(cloudpickle.dumps(content))
    return None


def restore_snapshot(snapshot: bytes, env: EnvConfig) -> None:
    """Give a worker the objects and the registrations."""
    objects, registrations = pickle.loads(snapshot)
    set_scope_objects(objects)
    if env.id not in objects and (module := env.id.rpartition(":")[0]):
        importlib.import_module(module)  # or else it would later replace the registration
    gymnasium.registry.update(registrations)


def _registrations(modules: dict[str, ModuleType]) -> dict[str, EnvSpec]:
    """Return the registrations other than ALE's. An entry point in the user's code becomes the object."""
    added = {}
    for name, spec in gymnasium.registry.items():
        if not str(spec.entry_point).startswith("ale_py"):
            added[name] = spec
            if isinstance(spec.entry_point, str) and spec.entry_point.partition(":")[0] in ("__main__", *modules):
                with suppress(AttributeError):
                    added[name] = replace(spec, entry_point=cast(Any, load_env_creator(spec.entry_point)))
    return added


@contextmanager
def _by_value(modules: dict[str, ModuleType]) -> Iterator[None]:
    added = [modules[name] for name in modules.keys() - cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
