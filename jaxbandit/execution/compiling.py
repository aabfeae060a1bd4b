"""Traced runs and their executables, each made once."""

import threading
from typing import Any

import jax
import numpy as np

from jaxbandit.loop.freshness import TraceCache
from jaxbandit.loop.kernel import Kernel, Order
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.plan import Plan
from jaxbandit.loop.tracing import Setting, TracedRun, trace_run
from jaxbandit.vectorize.xla import CPU_OPTIONS


class Executable:
    """A kernel lowered for one device, with its pace. Compiling is apart: it needs no GIL."""

    def __init__(self, run: TracedRun, plan: Plan, numbers: list[np.ndarray], device: Any) -> None:
        kernel = Kernel(run, plan)
        self.length, self.blank = kernel.chunk.length, jax.device_put(kernel.blank(), device)
        self.chunks = 1  # how many fit in one call; it affects no result
        self.advance: Any = None
        record_at, order = np.zeros(plan.records + 2, np.int32), Order.of(0, range(0), 0, 0)
        self._lowered = jax.jit(kernel.advance).lower(numbers, record_at, order, self.blank)
        self._options = CPU_OPTIONS if device.platform == "cpu" else None
        self._lock = threading.Lock()

    def compile(self) -> "Executable":
        with self._lock, jax.enable_x64(True):
            if self.advance is None:
                self.advance = self._lowered.compile(self._options)
                del self._lowered
        return self


class Compiled:
    """A traced run with its executables, shared by all cells that differ only in numbers."""

    def __init__(self, run: TracedRun) -> None:
        self.run = run
        self.executables: dict[Any, Executable] = {}
        self._lock = threading.Lock()

    def executable(self, plan: Plan, numbers: list[np.ndarray], device: Any) -> Executable:
        if (plan, device) not in self.executables:
            with self._lock, jax.enable_x64(True):
                if (plan, device) not in self.executables:
                    self.executables[plan, device] = Executable(self.run, plan, numbers, device)
        return self.executables[plan, device]


_CACHE: TraceCache[Compiled] = TraceCache()


def compiled_for(parts: Participants, static: Any, setting: Setting, retrace: bool) -> Compiled:
    def build(known: Compiled | None) -> Compiled:
        run = trace_run(parts, setting)
        return known if known and known.run.fingerprint == run.fingerprint else Compiled(run)

    return _CACHE.get((static, setting), parts, build, retrace)
