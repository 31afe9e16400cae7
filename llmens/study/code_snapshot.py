"""The user's code as it is in this process: a copy of it for workers, and a digest that shows any change to it.

Files cannot stand for it. A notebook's functions have none, and a module may have been edited or had a global set
since it was imported. The copy goes to workers through a pipe only. Nothing pickled is stored, or read from a file.
"""

import hashlib
import importlib
import io
import pickle
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Self, cast

import cloudpickle
import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator

from llmens.core.files import digest, file_digest
from llmens.core.user_code import USER_FAILURES, scope_objects, set_scope_objects
from llmens.envs.config import EnvConfig
from llmens.study.user_files import users_modules

_CACHED_FUNCTION: Any = type(cache(int))


class CodeSnapshot(NamedTuple):
    pickled: bytes | None
    """The objects of the present scope, and Gymnasium's registry. None if one cannot be copied."""
    digest: str
    """It is new every time if something cannot be copied, since a change to that would not show."""

    @classmethod
    def take(cls) -> Self:
        modules = users_modules()
        try:
            content = scope_objects(), _registrations(modules)
            with _by_value(modules):
                pickled = cloudpickle.dumps(content)
                _DigestPickler(stream := io.BytesIO()).dump(content)
        except USER_FAILURES:
            return cls(None, uuid.uuid4().hex)
        sources = [Path(str(module.__file__)) for module in modules.values()]  # a function may import one as it runs
        files = sorted(file_digest(path) for path in sources if path.is_file())
        return cls(pickled, digest([hashlib.sha256(stream.getbuffer()).hexdigest(), files]))

    def restore(self, env: EnvConfig) -> None:
        """Give a worker the objects and the registrations."""
        assert self.pickled
        objects, registrations = pickle.loads(self.pickled)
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


class _DigestPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles for a digest only.

    It leaves out what differs between equal objects: the random id of a class, the address of a tensor, and the list of
    submodules that happen to be imported. It adds what a pickle only names: the function behind `functools.cache`, and
    the content of the file at a path.
    """

    def reducer_override(self, given: Any) -> Any:
        if isinstance(given, torch.Tensor):
            return list, ([str(given.dtype), given.detach().cpu().double().numpy()],)
        if isinstance(given, _CACHED_FUNCTION):
            return list, (), None, iter([given.__wrapped__])
        if isinstance(given, Path) and given.is_file():
            return list, ([str(given), file_digest(given)],)
        reduced = super().reducer_override(given)
        if isinstance(given, FunctionType) and isinstance(reduced, tuple):
            reduced[2][1].pop("_cloudpickle_submodules", None)
        if isinstance(given, type) and isinstance(reduced, tuple):
            arguments = (one for one in reduced[1] if not (isinstance(one, str) and re.fullmatch(r"[0-9a-f]{32}", one)))
            return reduced[0], tuple(arguments), *reduced[2:]
        return reduced
