"""Traced runs and their executables, each made once."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbandit.loop.freshness import Moment, Traces
from jaxbandit.loop.kernel import Kernel, Order, Stage
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.plan import Plan
from jaxbandit.loop.settings import engine_settings
from jaxbandit.loop.tracing import Setting, TracedRun, trace_run
from jaxbandit.vectorize import xla


class Executable:
    """A kernel lowered for one device, with its pace. Compiling is apart: it needs no GIL.

    The run has been traced, so whatever fails from here on is the engine's doing. It then tries
    again without its hints to XLA, and last with plain `jax.vmap`.
    """

    def __init__(self, run: TracedRun, plan: Plan, numbers: list[np.ndarray], device: Any) -> None:
        self.chunks = 1  # how many fit in one call; it affects no result
        self.advance: Any = None
        self._run, self._device, self._lock = run, device, threading.Lock()
        self._numbers = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in numbers]
        self._ways = [(plan, True), (plan, False), (plan._replace(rewrite=False), False)]
        self._lowered: Any = None
        self._somehow(lambda: None)

    def _lower(self, plan: Plan, hinted: bool) -> Any:
        kernel = Kernel(self._run, plan, hinted)
        self.length, self.blank = kernel.chunk.length, jax.device_put(kernel.blank(), self._device)
        self.kinds, self.places = kernel.kinds, kernel.places
        record_at = np.zeros(plan.records + 2, np.int32)
        order = Order.of(0, 0, Stage(0, 0, 0, 0), 0, 0)
        return jax.jit(kernel.advance).lower(self._numbers, record_at, order, self.blank)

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
        return self._lowered.compile(xla.supported(xla.CPU_OPTIONS) if tuned else None)

    def compile(self) -> "Executable":
        with self._lock:
            if self.advance is None:
                self.advance, self._lowered = self._somehow(self._compile), None
        return self


class Compiled:
    """A traced run with its executables, shared by all cells that differ only in numbers."""

    def __init__(self, run: TracedRun) -> None:
        self.run = run
        self.executables: dict[Any, Executable] = {}
        self._lock = threading.Lock()

    @property
    def fingerprint(self) -> str:
        return self.run.fingerprint

    def executable(self, plan: Plan, numbers: list[np.ndarray], device: Any) -> Executable:
        if (plan, device) not in self.executables:
            with self._lock:
                if (plan, device) not in self.executables:
                    self.executables[plan, device] = Executable(self.run, plan, numbers, device)
        return self.executables[plan, device]


_TRACES: Traces[Compiled] = Traces()


def compiled_for(
    moment: Moment, who: str, parts: Participants, static: Any, setting: Setting
) -> Compiled:
    def trace() -> Compiled:
        return Compiled(trace_run(who, parts, setting))

    return _TRACES.get(moment, who, parts, (static, setting), trace)
