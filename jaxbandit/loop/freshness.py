"""Makes sure that a traced program comes from the code and values as they are now.

Users' code is traced at every call, and recognised by its fingerprint, so only a real change
compiles. Built-in parts are traced again only if something in their modules has been replaced.
"""

import collections
import dataclasses
import itertools
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

import jax
import numpy as np

from jaxbandit.core.spec import Spec
from jaxbandit.loop.outside_draws import require_pure
from jaxbandit.loop.settings import engine_settings
from jaxbandit.vectorize.program import OPAQUE

_KEPT = 256
_BUILT_IN = ("jaxbandit.agents", "jaxbandit.envs", "jaxbandit.sampling")
_PLAIN = (bool, int, float, str, np.ndarray, np.generic, jax.Array, type(None))

# JAX keys its own cache of traces by this value, so a new one also reaches into jitted helpers.
_EDITION = jax.make_user_context(0)
_NUMBERS = itertools.count(1)


def is_built_in(value: Any) -> bool:
    """Whether tracing this runs no code but the package's and Optax's."""
    if isinstance(value, Spec):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return type(value).__module__.startswith("jaxbandit.") and all(map(is_built_in, fields))
    if isinstance(value, tuple | dict):
        return all(map(is_built_in, value.values() if isinstance(value, dict) else value))
    name = getattr(value, "__name__", "")
    return isinstance(value, _PLAIN) or getattr(sys.modules.get("optax"), name, None) is value


def _definitions() -> list[Any]:
    found: list[Any] = []
    for name, module in sys.modules.copy().items():
        if name.startswith(_BUILT_IN):
            found += (values := list(vars(module).values()))
            for value in values:
                if isinstance(value, type) and value.__module__ == name:
                    found += vars(value).values()
    return found


_package: tuple[list[Any], int] = [], 0


class Moment:
    """The code as one call finds it."""

    def __init__(self) -> None:
        global _package
        now, (known, _) = _definitions(), _package
        if len(now) != len(known) or not all(map(operator.is_, now, known)):
            _package = now, next(_NUMBERS)
        self.of_package, self.of_users_code = _package[1], next(_NUMBERS)


class _Traced(Protocol):
    @property
    def fingerprint(self) -> str: ...
    @property
    def form(self) -> str: ...


T = TypeVar("T", bound=_Traced)


class Traces(Generic[T]):
    """Returns the same object for the same program, so that what is compiled for it is kept."""

    def __init__(self) -> None:
        self._kept: collections.OrderedDict[Any, T] = collections.OrderedDict()
        self._lock = threading.RLock()

    def _keep(self, key: Any, traced: T) -> T:
        self._kept[key] = traced
        self._kept.move_to_end(key)
        if len(self._kept) > _KEPT:
            self._kept.popitem(last=False)
        return traced

    def get(self, moment: Moment, who: str, parts: Any, key: Any, trace: Callable[[], T]) -> T:
        """`key` is all but the code that decides what `trace` makes of `parts`."""

        def traced_in(edition: int) -> T:
            with engine_settings(), _EDITION(edition):
                return trace()

        with self._lock:
            if is_built_in(parts):
                known = moment.of_package, key
                traced = self._kept.get(known) or traced_in(moment.of_package)
                traced = self._keep(traced.fingerprint, self._kept.get(traced.fingerprint, traced))
                return self._keep(known, traced)
            traced = traced_in(moment.of_users_code)
            found = traced.fingerprint
            if found not in self._kept:
                expected = None if found.startswith(OPAQUE) else found
                is_new = all(x.form != traced.form for x in self._kept.values())
                require_pure(who, lambda: traced_in(next(_NUMBERS)).fingerprint, expected, is_new)
            return self._keep(found, self._kept.get(found, traced))
