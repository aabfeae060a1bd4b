"""Traced runs and their executables, each made once."""

import functools
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxbandit.loop.disk_cache import Entry
from jaxbandit.loop.freshness import Moment, Traces
from jaxbandit.loop.kernel import Kernel, LoopState, blank
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.plan import Frame
from jaxbandit.loop.settings import engine_settings
from jaxbandit.loop.traced_run import Setting, TracedRun
from jaxbandit.loop.tracing import trace_run
from jaxbandit.vectorize import xla
from jaxbandit.vectorize.lanes import Kind


def _abstract(array: Any, sharding: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)


def _zeros(shapes: LoopState) -> LoopState:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)


class Executable:
    """A kernel for one device, with its pace. Compiling is apart from lowering: it needs no GIL.

    The run has been traced, so whatever fails from here on is the engine's doing. It then tries
    again without its hints to XLA, and last with plain `jax.vmap`.
    """

    def __init__(self, run: TracedRun, frame: Frame, device: Any) -> None:
        self.chunks = 1  # how many fit in one call; it affects no result
        self.advance: Any = None
        self._run, self._device, self._lock = run, device, threading.Lock()
        self._ways = [(frame, True), (frame, False), (frame._replace(rewrite=False), False)]
        self._lowered: Any = None
        with engine_settings():
            self._entry = Entry(run.programs, device, run.form, frame)
            if found := self._entry.load():
                self.advance = found[0]
                self._take(frame, *found[1])
        if not found:
            self._somehow(lambda: None)

    def _take(self, frame: Frame, kinds: list[Kind], length: int) -> None:
        self.kinds, self.length = kinds, length
        there = jax.device_put(0, self._device).sharding
        zeros = blank(self._run, frame, kinds)
        self._shapes = jax.tree.map(lambda x: _abstract(x, there), zeros)
        self.blank: Callable[[], LoopState]
        if frame.on_cpu:
            held = jax.device_put(zeros, self._device)
            self.blank = lambda: held
        else:  # held for every program, they would fill a card
            self.blank = jax.jit(functools.partial(_zeros, self._shapes), out_shardings=there)

    def _lower(self, frame: Frame, hinted: bool) -> Any:
        kernel = Kernel(self._run, frame, hinted)
        self._take(frame, kernel.kinds, kernel.chunk.length)
        return jax.jit(kernel.advance).lower(*kernel.arguments()[:-1], self._shapes)

    def _somehow(self, then: Callable[[], Any]) -> Any:
        while True:
            try:
                with engine_settings():
                    self._lowered = self._lowered or self._lower(*self._ways[0])
                    return then()
            except Exception as error:
                self._lowered = None
                if len(self._ways) == 1:
                    raise
                (failed, _), (following, _) = self._ways.pop(0), self._ways[0]
                if failed.rewrite and not following.rewrite:
                    warnings.warn(
                        f"This study runs with plain jax.vmap, which gives the same results more "
                        f"slowly, since the vectoriser failed on it: {error!r:.200}",
                        stacklevel=1,
                    )

    def _compile(self) -> Any:
        tuned = self._device.platform == "cpu" and len(self._ways) > 1
        compiled = self._lowered.compile(xla.supported(xla.CPU_OPTIONS) if tuned else None)
        if len(self._ways) == 3:  # a fallback is tried again, and warns again
            self._entry.keep(self._lowered, compiled, (self.kinds, self.length))
        return compiled

    def compile(self) -> "Executable":
        with self._lock:
            if self.advance is None:
                self.advance, self._lowered = self._somehow(self._compile), None
        return self


_EXECUTABLES: weakref.WeakValueDictionary[Any, Executable] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


class Compiled:
    """A traced run, shared by all cells that differ only in floats. It holds its executables."""

    def __init__(self, run: TracedRun) -> None:
        self.run = run
        self._ready: dict[Any, tuple[Executable, list[Any]]] = {}

    @property
    def form(self) -> str:
        return self.run.form

    @property
    def fingerprint(self) -> str:
        return self.run.fingerprint

    def on(self, frame: Frame, device: Any) -> tuple[Executable, list[Any]]:
        """The executable, which all runs of this form share, and this one's constants."""
        if (frame, device) not in self._ready:
            with _LOCK, engine_settings():
                key = self.run.form, frame, device
                shared = _EXECUTABLES.get(key) or Executable(self.run, frame, device)
                _EXECUTABLES[key] = shared
                self._ready[frame, device] = shared, jax.device_put(self.run.constants, device)
        return self._ready[frame, device]


_TRACES: Traces[Compiled] = Traces()


def compiled_for(
    moment: Moment, who: str, parts: Participants, static: Any, setting: Setting
) -> Compiled:
    def trace() -> Compiled:
        return Compiled(trace_run(who, parts, setting))

    return _TRACES.get(moment, who, parts, (static, setting), trace)
