"""Seeding the random generators that an environment draws from and that its `reset(seed)` may leave alone."""

import dis
import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np

from llmens.envs.wrappers import wrapper_chain

_SEARCH_DEPTH = 4
_LONGEST_SEARCHED = 200  # a longer list or dict holds data


class _Global(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def _global_generators() -> dict[str, _Global]:
    """List the generators of the whole process. An environment that draws from torch's has imported torch."""
    found = {
        "numpy": _Global(np.random.get_state, np.random.set_state, np.random.seed),
        "random": _Global(random.getstate, random.setstate, random.seed),
    }
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = _Global(generator.get_state, generator.set_state, generator.manual_seed)
    return found


@contextmanager
def borrowed_globals(seed: int) -> Iterator[set[str]]:
    """Seed the global generators for the block, and restore them after it. The yielded set then names those used."""
    generators, used = _global_generators(), set[str]()
    before = {name: generator.get_state() for name, generator in generators.items()}
    for generator in generators.values():
        generator.seed(seed)
    seeded = {name: _comparable(generator.get_state()) for name, generator in generators.items()}
    try:
        yield used
    finally:
        used.update(_global_generators().keys() - generators.keys())
        for name, generator in generators.items():
            if _comparable(generator.get_state()) != seeded[name]:
                used.add(name)
            generator.set_state(before[name])


def named_globals(env: gymnasium.Env[Any, Any]) -> set[str]:
    """Name the global generators that an environment's methods refer to. A draw may come later than any check plays."""
    owners = {id(vars(np.random.mtrand)["_rand"]): "numpy", id(vars(random)["_inst"]): "random"}
    kinds = [kind for layer in wrapper_chain(env) for kind in _users_classes(layer)]
    found, value = set[str](), None
    for method in (one for kind in kinds for one in vars(kind).values() if isinstance(one, FunctionType)):
        for step in dis.get_instructions(method):
            if step.opname == "LOAD_GLOBAL":
                value = method.__globals__.get(step.argval)
            else:
                value = vars(value).get(str(step.argval)) if isinstance(value, ModuleType) else None
            if isinstance(value, BuiltinFunctionType | MethodType) and id(value.__self__) in owners:
                found.add(owners[id(value.__self__)])
    return found


def _users_classes(layer: object) -> list[type]:
    return [
        kind
        for kind in type(layer).__mro__
        if kind.__module__.partition(".")[0] not in ("gymnasium", "builtins", "typing")
    ]


def _comparable(state: Any) -> list[Any]:
    return [
        part if isinstance(part, tuple) else np.asarray(part).tobytes()
        for part in (state if isinstance(state, tuple) else [state])
    ]


class Seeding(NamedTuple):
    """Which generators are seeded for each episode, besides whatever `reset(seed)` does."""

    global_names: frozenset[str] = frozenset()
    attributes: bool = False
    """Seed the generators among the attributes of the environment and its wrappers."""
    everywhere: bool = False
    """Also seed those of their classes, modules and spaces, and call a `seed()` method of the old interface."""


class Generators:
    """The generators of one environment.

    It has its own state of each global generator that it uses, which is swapped in for the length of a call. So no
    other environment, no agent and no host program can disturb its stream, or is disturbed by it.
    """

    def __init__(self, seeding: Seeding) -> None:
        self._seeding = seeding
        self._globals = [one for name, one in _global_generators().items() if name in seeding.global_names]
        self._states = [generator.get_state() for generator in self._globals]

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self._globals:
            return function(*args, **kwargs)
        outer = self._swap(self._states)
        try:
            return function(*args, **kwargs)
        finally:
            self._states = self._swap(outer)

    def seed(self, env: gymnasium.Env[Any, Any], seed: int) -> None:
        """Seed what `Seeding` lists. Run it through `call`, or it seeds the host's global generators."""
        everywhere = self._seeding.everywhere
        if everywhere:
            env.unwrapped.np_random = np.random.default_rng(seed)
            for layer in wrapper_chain(env):
                layer.action_space.seed(_derived(seed, "action_space"))
                layer.observation_space.seed(_derived(seed, "observation_space"))
            with suppress(AttributeError, TypeError, NotImplementedError):  # most have no such method
                cast(Any, env.unwrapped).seed(seed)
        if self._seeding.attributes:
            for path, generator in held_generators(env, everywhere=everywhere):
                _reseed(generator, _derived(seed, path))
        for one in self._globals:
            one.seed(seed)

    def _swap(self, states: list[Any]) -> list[Any]:
        former = [generator.get_state() for generator in self._globals]
        for generator, state in zip(self._globals, states, strict=True):
            generator.set_state(state)
        return former


def held_generators(env: gymnasium.Env[Any, Any], *, everywhere: bool) -> Iterator[tuple[str, Any]]:
    """Find the generators among the attributes of an environment, other than `np_random`, each with its path."""
    wrapped = wrapper_chain(env)
    visited = {id(layer) for layer in wrapped}

    def search(path: str, entries: Iterable[tuple[object, Any]], depth: int) -> Iterator[tuple[str, Any]]:
        for key, value in entries:
            if _is_generator(value):
                yield f"{path}.{key}", value
            elif depth < _SEARCH_DEPTH and id(value) not in visited and (inner := _entries(value)):
                visited.add(id(value))
                yield from search(f"{path}.{key}", inner, depth + 1)

    for place, layer in enumerate(wrapped):
        yield from search(str(place), [item for item in vars(layer).items() if item[0] != "_np_random"], 1)
        for kind in _users_classes(layer) if everywhere else ():
            for owner in (kind, sys.modules.get(kind.__module__, kind)):
                yield from search(kind.__name__, list(vars(owner).items()), _SEARCH_DEPTH - 1)


def _entries(value: Any) -> list[tuple[object, Any]]:
    if isinstance(value, dict | list | tuple):
        if len(value) > _LONGEST_SEARCHED:
            return []
        return list(enumerate(value.values() if isinstance(value, dict) else value))
    if isinstance(value, type | ModuleType | FunctionType | gymnasium.Space):
        return []
    return list(getattr(value, "__dict__", {}).items())


def _is_generator(value: object) -> bool:
    torch_kind = getattr(sys.modules.get("torch"), "Generator", ())
    return isinstance(value, (np.random.Generator, np.random.RandomState, random.Random, torch_kind))


def _derived(seed: int, name: str) -> int:
    return int(np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(1)[0])


def _reseed(generator: Any, seed: int) -> None:
    """Seed it in place, because the environment may hold it under several names."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, np.random.RandomState | random.Random):
        generator.seed(seed)
    else:
        generator.manual_seed(seed)
