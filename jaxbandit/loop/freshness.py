"""The Python values that users' code reads, so that an edited constant is traced again."""

import collections
import dataclasses
import functools
import hashlib
import os
import pickle
import random
import site
import sys
import sysconfig
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from jaxbandit.core.spec import Spec

_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    )
)
_MOST_VALUES = 20_000
_KEPT_TRACES = 128
T = TypeVar("T")


def is_library_file(path: str) -> bool:
    return path.startswith((*_LIBRARIES, "<frozen"))


@functools.cache
def _is_library(module: str | None) -> bool:
    if module == "__main__":
        return False
    path = getattr(sys.modules.get(module or ""), "__file__", None)
    return is_library_file(path) if path else module in sys.builtin_module_names


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*nested)


def _children(value: Any, names: set[str]) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, property):
        return {"get": value.fget}
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return {"func": value.__func__, "self": getattr(value, "__self__", None)}
    if isinstance(value, types.FunctionType):
        found: dict[Any, Any] = {name: value.__globals__.get(name) for name in sorted(names)}
        for i, cell in enumerate(value.__closure__ or ()):
            found[i] = cell.cell_contents if cell != types.CellType() else None
        return {**found, "__defaults__": (value.__defaults__, value.__kwdefaults__)}
    if isinstance(value, type):
        own = [base for base in reversed(value.__mro__) if not _is_library(base.__module__)]
        members = {name: member for base in own for name, member in vars(base).items()}
        return {k: v for k, v in members.items() if k == "__call__" or not k.startswith("__")}
    if isinstance(value, types.ModuleType) and _is_library(value.__name__):
        return {}
    attributes = getattr(value, "__dict__", {})
    found = {name: attributes[name] for name in sorted(names) if name in attributes}
    return {**found, "__class__": type(value)}


class _GeneratorState(str):
    """The token of a NumPy or Python random generator."""


def _generator_state(value: Any, names: set[str]) -> _GeneratorState | None:
    owner = getattr(value, "__self__", value)
    if value is np.random or (value is np and "random" in names):
        owner = np.random.random.__self__  # type: ignore[attr-defined]
    elif value is random:
        owner = random.random.__self__  # type: ignore[attr-defined]
    if isinstance(owner, np.random.Generator | np.random.RandomState | random.Random):
        return _GeneratorState(hashlib.sha1(pickle.dumps(owner)).hexdigest())
    return None


def read_by(roots: list[Any]) -> dict[tuple[Any, ...], Any]:
    """A comparable token for each global, closure and attribute that the roots' code names."""
    tokens: dict[tuple[Any, ...], Any] = {}
    seen: dict[tuple[int, int], Any] = {}
    pending: list[tuple[tuple[Any, ...], Any, set[str]]] = [((), roots, set())]
    while pending and len(tokens) < _MOST_VALUES:
        path, value, names = pending.pop()
        if isinstance(value, int | float | str | np.generic | None):
            tokens[path] = repr(value)
        elif isinstance(value, jax.Array):
            tokens[path] = id(value), value.shape
        elif isinstance(value, np.ndarray):
            tokens[path] = value.shape, hashlib.sha1(value.tobytes()).digest()
        elif state := _generator_state(value, names):
            tokens[path] = state
        elif isinstance(value, types.FunctionType) and is_library_file(value.__code__.co_filename):
            tokens[path] = value.__code__
        else:
            is_code = isinstance(value, types.FunctionType | type)
            visit = id(value), 0 if is_code else id(names)
            if visit in seen:
                continue
            seen[visit] = value, names  # held, so that no id is reused
            if isinstance(value, types.FunctionType):
                tokens[path], names = value.__code__, _names(value.__code__)
            children = _children(value, names)
            tokens.setdefault(path, len(children))
            pending += [((*path, key), child, names) for key, child in children.items()]
    return tokens


def _users_code(value: Any) -> list[Any]:
    """The classes and functions in a tree of specs, other than those of libraries."""
    if isinstance(value, Spec):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return _users_code([type(value), *fields])
    if isinstance(value, list | tuple):
        return [code for item in value for code in _users_code(item)]
    is_code = callable(value) and not _is_library(getattr(value, "__module__", None))
    return [value] if is_code or isinstance(value, functools.partial) else []


def _steady(before: dict[Any, Any], after: dict[Any, Any], specs: Any) -> dict[Any, Any]:
    """The tokens to watch. What tracing itself changes, such as a call counter, is no input."""
    changed = before.items() ^ after.items()
    if any(isinstance(token, _GeneratorState) for _, token in changed):
        names = [code.__name__ for code in _users_code(specs) if hasattr(code, "__name__")]
        raise TypeError(
            f"{' or '.join(names)}: a draw from numpy.random or random would be made once and "
            "reused at every step. Draw with jax.random from the key."
        )
    return {
        path: token
        for path, token in before.items()
        if not isinstance(token, _GeneratorState)
        and not any(path[: len(p)] == p for p, _ in changed)
    }


class TraceCache(Generic[T]):
    """Things built by tracing, each kept until a Python value that its code reads has changed."""

    def __init__(self) -> None:
        self._entries: collections.OrderedDict[Any, tuple[T, Any]] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Any, specs: Any, build: Callable[[T | None], T], force: bool = False) -> T:
        """`build` receives the outdated entry, if any."""
        code = _users_code(specs)
        with self._lock:
            now = read_by(code)
            entry = self._entries.get(key)
            if force or entry is None or not entry[1].items() <= now.items():
                built = build(entry[0] if entry else None)
                entry = built, _steady(now, read_by(code), specs)
            self._entries[key] = entry
            self._entries.move_to_end(key)
            if len(self._entries) > _KEPT_TRACES:
                self._entries.popitem(last=False)
            return entry[0]
