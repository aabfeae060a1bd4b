"""Traced programs and their machine code, which is made once and kept in memory and on disk."""

import dataclasses
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.loop.disk_cache import Entry
from jaxbandit.loop.settings import engine_settings
from jaxbandit.vectorize import xla
from jaxbandit.vectorize.program import Program, fingerprint, with_constants


class Attempt(NamedTuple):
    """One way to compile a function."""

    lower: Callable[[], tuple[Any, Any]]  # gives JAX's Lowered, and notes to keep with it
    options: dict[str, Any]
    warning: str = ""  # to give if the earlier attempts failed


class Executable:
    """Loads or lowers a function at once. `compile` comes later, since it needs no GIL.

    Users' code has been traced by now, so a failure is the engine's, and the next attempt is made.
    """

    def __init__(self, entry: Entry, attempts: Sequence[Attempt]) -> None:
        self._entry, self._attempts, self._lock = entry, list(attempts), threading.Lock()
        self._is_first, self._lowered = True, None
        self.function: Any
        self.notes: Any
        self.function, self.notes = entry.load() or (None, None)
        if self.function is None:
            self._with_fallbacks(compiles=False)
        else:
            self._attempts = []

    def _with_fallbacks(self, compiles: bool) -> None:
        while True:
            try:
                with engine_settings():
                    return self._try(self._attempts[0], compiles)
            except Exception as error:
                if len(self._attempts) == 1:
                    raise
                self._attempts, self._is_first, self._lowered = self._attempts[1:], False, None
                if warning := self._attempts[0].warning:
                    warnings.warn(f"{warning}: {error!r:.200}", stacklevel=1)

    def _try(self, attempt: Attempt, compiles: bool) -> None:
        lowered, self.notes = (self._lowered, self.notes) if self._lowered else attempt.lower()
        self._lowered = lowered
        if compiles:
            self.function = lowered.compile(xla.supported(attempt.options))
            self._attempts, self._lowered = [], None  # they may hold large inputs
            if self._is_first:  # a later process tries again, and warns again
                self._entry.keep(lowered, self.function, self.notes)

    def compile(self) -> None:
        with self._lock:
            if self.function is None:
                self._with_fallbacks(compiles=True)


_EXECUTABLES: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


@dataclasses.dataclass(eq=False)
class Traced:
    """Programs, with the `constants` that were lifted out of them to become inputs."""

    constants: list[np.ndarray]

    def __post_init__(self) -> None:
        self._ready: dict[Any, Any] = {}

    @property
    def programs(self) -> list[Program]:
        raise NotImplementedError

    @property
    def details(self) -> Any:
        """All else that tells two of them apart."""
        return None

    @functools.cached_property
    def code_hash(self) -> str:
        """Those with the same hash share their machine code, whatever their constants."""
        return fingerprint(self.programs)

    @functools.cached_property
    def fingerprint(self) -> str:
        return with_constants(self.code_hash, self.constants, self.details)

    def executable[Made: Executable](
        self, device: Any, variant: Any, make: Callable[[Entry], Made]
    ) -> tuple[Made, list[Any]]:
        """Return the executable of this variant, and the constants on its device."""
        if (variant, device) not in self._ready:
            with _LOCK, engine_settings():
                key = self.code_hash, variant, device
                shared = _EXECUTABLES.get(key) or make(Entry(self.programs, device, *key[:2]))
                _EXECUTABLES[key] = shared
                self._ready[variant, device] = shared, jax.device_put(self.constants, device)
        return self._ready[variant, device]
