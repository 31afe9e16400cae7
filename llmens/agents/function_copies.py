"""Copies of a user's function that share no state with it, so that each episode can have its own.

`copy.deepcopy` would not do. It shares functions and classes, and so their closures, globals and class attributes, and
it copies random generators, so that every episode would draw the same numbers.
"""

import copy
import dis
import functools
import operator
import random
import sys
from abc import ABCMeta
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from numbers import Number
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from llmens.core.user_code import is_live_model, is_users

_LARGEST_ARRAY = 16_000_000  # in bytes. A larger one is shared, and cannot be written to
_LONGEST_SEARCHED = 1_000  # a longer list or dict holds data: it is copied, and its entries are shared
_CONSTANTS = (type(None), Number, str, bytes, frozenset, range, slice, np.generic, np.dtype, np.ufunc)
_SHARED = (random.Random, np.random.Generator, np.random.RandomState, gymnasium.Space, gymnasium.Env)


class Copy(NamedTuple):
    function: Callable[[Any], Any]
    has_state: bool
    """Whether it can reach anything that it may change. If not, the original serves as well."""


def copy_function(function: Callable[[Any], Any]) -> Copy:
    copier = _Copier(str(getattr(getattr(function, "func", function), "__module__", "")).partition(".")[0])
    try:
        return Copy(copier.copy(function), copier.has_state)
    except (RecursionError, TypeError, AttributeError):  # the check for memory then has the last word
        return Copy(function, has_state=False)


class _CannotCopy(Exception):
    """A part of a library's object cannot be copied, such as a lock or a socket. The whole object is then shared."""


class _Code(NamedTuple):
    """What a function and the functions inside it do."""

    globals: frozenset[str]
    attributes: frozenset[str]
    assigns: bool
    """Whether it assigns to a global, to an attribute, or to a variable of an enclosing function."""


@functools.lru_cache(maxsize=1024)
def _read(code: CodeType) -> _Code:
    inner = [_read(one) for one in code.co_consts if isinstance(one, CodeType)]
    steps = [(one.opname, one.argval) for one in dis.get_instructions(code) if isinstance(one.argval, str)]
    assigns = "setattr" in code.co_names or any(
        step in ("STORE_GLOBAL", "STORE_ATTR") or (step == "STORE_DEREF" and name in code.co_freevars)
        for step, name in steps
    )
    return _Code(
        frozenset(name for step, name in steps if step == "LOAD_GLOBAL").union(*(one.globals for one in inner)),
        frozenset(code.co_names).union(*(one.attributes for one in inner)),
        assigns or any(one.assigns for one in inner),
    )


class _Copier:
    def __init__(self, package: str) -> None:
        self.has_state = False
        self._package = "" if package in sys.stdlib_module_names else package
        """The function's own package, which counts as the user's code even where it is installed."""
        self._twins: dict[int, tuple[Any, Any]] = {}
        """Each original and its copy, by the id of the original."""
        self._in_library_object = False

    def copy(self, value: Any) -> Any:
        if id(value) in self._twins:
            return self._twins[id(value)][1]
        match value:
            case _ if isinstance(value, _CONSTANTS + _SHARED):
                return value
            case FunctionType():
                return self._function(value)
            case MethodType():
                owner = self.copy(value.__self__)
                return value if owner is value.__self__ else MethodType(self.copy(value.__func__), owner)
            case BuiltinFunctionType():  # it may be a method, such as the `append` of a list
                owner = self.copy(value.__self__)
                return value if owner is value.__self__ else getattr(owner, value.__name__)
            case staticmethod() | classmethod():
                return type(value)(self.copy(value.__func__))
            case property():
                return property(*map(self.copy, (value.fget, value.fset, value.fdel)))
            case functools.partial():
                keywords = {key: self.copy(one) for key, one in value.keywords.items()}
                return functools.partial(self.copy(value.func), *self.copy(value.args), **keywords)
            case ModuleType():
                return self._module(vars(value)) if self._is_users(value.__name__) else value
            case type():
                return self._class(value)
            case tuple():
                parts = [self.copy(one) for one in value[:_LONGEST_SEARCHED]]
                is_same = all(map(operator.is_, parts, value))
                return value if is_same else tuple.__new__(type(value), [*parts, *value[_LONGEST_SEARCHED:]])
            case np.ndarray() if value.nbytes > _LARGEST_ARRAY:
                view, self.has_state = value.view(), True
                view.flags.writeable = False
                return view
        return self._object(value)

    def _is_users(self, module: str) -> bool:
        package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
        if package in ("llmens", "numpy", "torch") or package in sys.stdlib_module_names:
            return False
        return package == self._package or not file or is_users(file)

    def _keep(self, value: Any, twin: Any) -> Any:
        self._twins[id(value)] = value, twin
        return twin

    def _function(self, function: FunctionType) -> FunctionType:
        """A library's function keeps its globals. Its closure is copied, as it may be a decorator of the user's."""
        is_own = self._is_users(function.__globals__.get("__name__", "__main__"))
        if not (is_own or function.__closure__):
            return function
        namespace = vars(self._module(function.__globals__)) if is_own else function.__globals__
        originals = function.__closure__ or ()
        unfilled = [one for one in originals if id(one) not in self._twins]
        cells = tuple(
            self._keep(one, CellType()) if id(one) not in self._twins else self.copy(one) for one in originals
        )
        twin: FunctionType = self._keep(function, FunctionType(function.__code__, namespace, None, None, cells))
        for cell in unfilled:
            with suppress(ValueError):  # it is empty
                self.copy(cell).cell_contents = self.copy(cell.cell_contents)
        twin.__defaults__ = self.copy(function.__defaults__)
        twin.__kwdefaults__ = {key: self.copy(one) for key, one in (function.__kwdefaults__ or {}).items()}
        vars(twin).update({key: self.copy(one) for key, one in vars(function).items()})
        if is_own:
            code = _read(function.__code__)
            self.has_state |= code.assigns
            self._fill(function.__globals__, code.globals, code.attributes, set())
        return twin

    def _module(self, namespace: dict[str, Any]) -> ModuleType:
        """Return a module with the same entries. `_fill` replaces those that are used with copies."""
        if id(namespace) not in self._twins:
            vars(self._keep(namespace, ModuleType("copy"))).update(namespace)
        twin: ModuleType = self._twins[id(namespace)][1]
        return twin

    def _fill(
        self, namespace: dict[str, Any], names: frozenset[str], attributes: frozenset[str], met: set[int]
    ) -> None:
        twin = vars(self._module(namespace))
        for name in names & namespace.keys():
            twin[name] = self.copy(value := namespace[name])
            if isinstance(value, ModuleType) and twin[name] is not value and id(value) not in met:
                self._fill(vars(value), attributes, attributes, met | {id(value)})

    def _class(self, kind: type) -> type:
        """Copy a plain class of the user's, for its attributes and for the globals of its methods."""
        is_plain = type(kind) in (type, ABCMeta) and "__slots__" not in vars(kind)
        if not (is_plain and self._is_users(kind.__module__)) or issubclass(kind, (BaseException, tuple, *_SHARED)):
            return kind
        entries = {key: one for key, one in vars(kind).items() if key not in ("__dict__", "__weakref__", "_abc_impl")}
        bases = tuple(map(self.copy, kind.__bases__))
        if id(kind) not in self._twins:  # a method of a base may refer to it
            metaclass: Any = type(kind)
            twin = self._keep(kind, metaclass(kind.__name__, bases, entries))
            for key, one in entries.items():
                if isinstance(one, FunctionType | classmethod | staticmethod) or not key.startswith("__"):
                    setattr(twin, key, self.copy(one))
        return self._twins[id(kind)][1]  # type: ignore[no-any-return]

    def _object(self, value: Any) -> Any:
        kind, outer = type(value), self._in_library_object
        is_container = isinstance(value, list | dict | deque)
        is_own = self._is_users(kind.__module__)
        is_torch = kind.__module__.startswith("torch") and kind.__name__ != "Tensor"
        if not is_own and (is_torch or is_live_model(value)):  # networks and their weights
            return value
        self._in_library_object = not is_own and (outer or not is_container)
        had_state = self.has_state
        try:
            return self._parts(value)
        except _CannotCopy:
            if outer:
                raise
            self.has_state = had_state
            return self._keep(value, value)
        finally:
            self._in_library_object = outer

    def _parts(self, value: Any) -> Any:
        """Make a shallow copy, and then replace its attributes and entries with copies."""
        if hasattr(type(value), "__del__"):  # a copy would close what the original holds
            raise _CannotCopy
        copies_itself = hasattr(type(value), "__deepcopy__") and not isinstance(value, deque)
        try:
            twin = self._keep(value, copy.deepcopy(value) if copies_itself else copy.copy(value))
        except Exception:
            raise _CannotCopy from None
        self.has_state |= twin is not value
        if copies_itself or twin is value:
            return twin
        if (kind := self.copy(type(value))) is not type(value):
            object.__setattr__(twin, "__class__", kind)
        if hasattr(twin, "__dict__"):
            object.__setattr__(twin, "__dict__", {key: self.copy(one) for key, one in vars(twin).items()})
        for name in getattr(type(value), "__slots__", ()):
            with suppress(AttributeError, TypeError):
                object.__setattr__(twin, name, self.copy(getattr(value, name)))
        if isinstance(twin, list | dict | deque) and len(twin) <= _LONGEST_SEARCHED:
            for key in list(twin) if isinstance(twin, dict) else range(len(twin)):
                twin[key] = self.copy(twin[key])
        return twin
