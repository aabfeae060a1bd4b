"""Makes sure that a traced program comes from the code and values as they are now.

Users' code is traced again if its digest has changed, or if it reads something that the digest
cannot see. The result is recognised by its fingerprint, so only a real change compiles.
"""

import collections
import dataclasses
import functools
import itertools
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbandit.core.code_digest import CodeDigest, code_digest
from jaxbandit.core.spec import Spec
from jaxbandit.loop.executables import Traced
from jaxbandit.loop.outside_draws import require_pure
from jaxbandit.loop.settings import engine_settings
from jaxbandit.vectorize.program import OPAQUE

_KEPT, _MOST_CACHE_KEYS = 256, 48
_BUILT_IN = ("jaxbandit.agents", "jaxbandit.envs", "jaxbandit.sampling")
_PLAIN = (bool, int, float, str, np.ndarray, np.generic, jax.Array, type(None))

# JAX keys its own cache of traces by this value, so a new one also reaches into jitted helpers.
_TRACE_CONTEXT = jax.make_user_context(0)
_NUMBERS = itertools.count(1)


def is_built_in(value: Any) -> bool:
    """Say whether tracing this runs no code but the package's and Optax's."""
    if isinstance(value, Spec):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return type(value).__module__.startswith("jaxbandit.") and all(map(is_built_in, fields))
    if isinstance(value, tuple | dict):
        return all(map(is_built_in, value.values() if isinstance(value, dict) else value))
    name = getattr(value, "__name__", "")
    return isinstance(value, _PLAIN) or getattr(sys.modules.get("optax"), name, None) is value


@functools.lru_cache(maxsize=1)
def _built_in_modules(loaded: int) -> list[str]:
    return [name for name in sys.modules.copy() if name.startswith(_BUILT_IN)]


def _definitions() -> list[Any]:
    found: list[Any] = []
    for name in filter(sys.modules.__contains__, _built_in_modules(len(sys.modules))):
        found += (values := list(vars(sys.modules[name]).values()))
        for value in values:
            if isinstance(value, type) and value.__module__ == name:
                found += vars(value).values()
    return found


_package: tuple[list[Any], int] = [], 0


class CodeVersion:
    """Values that change whenever the package's code, or the user's, may have changed."""

    def __init__(self) -> None:
        global _package
        now, (known, _) = _definitions(), _package
        if len(now) != len(known) or not all(map(operator.is_, now, known)):
            _package = now, next(_NUMBERS)
        self.of_package, self._of_call = _package[1], next(_NUMBERS)

    def of(self, parts: Any) -> Any:
        """Return a value that differs if the code of these parts, or what it reads, may differ."""
        digest = CodeDigest("", "", True) if is_built_in(parts) else code_digest(parts)
        return self.of_package, digest.exact if digest.complete else self._of_call


_TRACES: collections.OrderedDict[Any, Any] = collections.OrderedDict()  # the most recent last
_CACHE_KEYS: set[Any] = set()
_LOCK = threading.RLock()


def _keep[T: Traced](key: Any, found: T) -> T:
    _TRACES[key] = _TRACES.pop(key, found)
    if len(_TRACES) > _KEPT:
        _TRACES.popitem(last=False)
    return _TRACES[key]


def _limit_jaxs_caches(cache_key: Any) -> None:
    """Empty JAX's caches after many versions of users' code. Each leaves half a megabyte there."""
    _CACHE_KEYS.add(cache_key)
    if len(_CACHE_KEYS) > _MOST_CACHE_KEYS:
        jax.clear_caches()
        _CACHE_KEYS.clear()


def known(fingerprint: str) -> Any:
    """Return what has been traced with this fingerprint, if it is still kept."""
    return _TRACES.get(fingerprint)


def traced[T: Traced](
    version: CodeVersion, who: str, parts: Any, key: Any, trace: Callable[[], T]
) -> T:
    """Return the same object for the same program, so that what is compiled for it is kept.

    `key` is all but the code that decides what `trace` makes of `parts`.
    """

    def traced_in(cache_key: Any) -> T:
        _limit_jaxs_caches(cache_key)
        with engine_settings(), _TRACE_CONTEXT(cache_key):
            return trace()

    with _LOCK:
        code = version.of(parts)
        if (key := (code, key)) in _TRACES:
            return _keep(key, _TRACES[key])
        found = traced_in(code)
        is_opaque = found.fingerprint.startswith(OPAQUE)
        if found.fingerprint not in _TRACES and not is_built_in(parts):
            is_new = all(x.code_hash != found.code_hash for x in _TRACES.values())

            def again() -> str:
                return traced_in(next(_NUMBERS) if is_new else code).fingerprint

            require_pure(who, again, None if is_opaque else found.fingerprint, is_new)
        if is_opaque:
            return found
        found = _keep(found.fingerprint, found)
        return _keep(key, found) if isinstance(code[1], str) else found
