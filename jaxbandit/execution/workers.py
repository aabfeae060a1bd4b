"""Where tasks run: on local threads, or on an executor."""

import concurrent.futures as futures
import functools
import os
import pickle
import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

from jaxbandit.execution import task
from jaxbandit.execution.cell import Cell, Job
from jaxbandit.execution.compiling import Compiled, Executable, compiled_for
from jaxbandit.execution.pickling import dumps
from jaxbandit.execution.progress_bar import Meter
from jaxbandit.loop.participants import split_numbers
from jaxbandit.loop.plan import TASK_STEPS
from jaxbandit.loop.tally import Tally
from jaxbandit.vectorize.program import OPAQUE


class Task(NamedTuple):
    cell: Cell
    runs: range
    earlier: Tally | None  # the stored tally of its first runs, or of all
    stored: bool

    @property
    def steps_left(self) -> int:
        done = self.earlier.runs if self.earlier else 0
        return (len(self.runs) - done) * self.cell.job.setting.steps

    @property
    def stages(self) -> list[range]:
        """A store also gets the whole blocks alone, since a larger study can go on from those."""
        whole = len(self.runs) - len(self.runs) % self.cell.job.plan.width
        pauses = self.stored and (self.earlier.runs if self.earlier else 0) < whole < len(self.runs)
        return [self.runs[:whole], self.runs] if pauses else [self.runs]


Done = list[list[Tally]]  # for each task of a batch, each stage's tally


def local_devices() -> list[Any]:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None:
        return jax.local_devices()
    return jax.local_devices(backend=chosen) if isinstance(chosen, str) else [chosen]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    """A thread for each core and one more, or two for each accelerator, so that none idles."""

    def __init__(self, threads: int | None, meter: Meter) -> None:
        self.devices, self.meter = local_devices(), meter
        on_cpu, devices = self.devices[0].platform == "cpu", len(self.devices)
        count = threads or (max(cores(), devices) + 1 if on_cpu else 2 * devices)
        self.pool = futures.ThreadPoolExecutor(count, "jaxbandit")
        self.batch_steps, self.window = TASK_STEPS, 4 * count
        self.cancelled, self.submitted = threading.Event(), 0

    def prepare(self, cells: Iterable[Cell]) -> None:
        free_cores = threading.Semaphore(cores())

        def compile_in_turn(executable: Executable) -> None:
            with free_cores:
                executable.compile()

        for cell in {(cell.compiled, cell.job.plan): cell for cell in cells}.values():
            executable = cell.executable(self.devices[0])
            if executable.advance is None:  # it compiles while the next is lowered
                self.pool.submit(compile_in_turn, executable)

    def submit(self, tasks: list[Task]) -> futures.Future[Done]:
        device = self.devices[self.submitted % len(self.devices)]
        self.submitted += 1
        return self.pool.submit(
            lambda: [task.compute(t.cell, t.stages, t.earlier, device, self._report) for t in tasks]
        )

    def _report(self, steps: int) -> None:
        if self.cancelled.is_set():
            raise futures.CancelledError
        self.meter.add(steps)

    def close(self) -> None:
        self.cancelled.set()
        self.pool.shutdown(wait=False, cancel_futures=True)


class Remote:
    """Any `concurrent.futures.Executor`. Users' classes travel by value."""

    batch_steps, window = 64 * TASK_STEPS, 512

    def __init__(self, executor: futures.Executor, meter: Meter) -> None:
        self.executor, self.meter = executor, meter
        self.pack = functools.lru_cache(maxsize=8)(self._pack)

    @staticmethod
    def _pack(cell: Cell) -> bytes:
        return dumps((cell.job, cell.compiled.run.fingerprint))

    def submit(self, tasks: list[Task]) -> futures.Future[Done]:
        future = self.executor.submit(
            compute_batch, [(self.pack(t.cell), t.stages, t.earlier) for t in tasks]
        )
        future.add_done_callback(lambda _: self.meter.add(sum(task.steps_left for task in tasks)))
        return future

    def close(self) -> None:
        pass


_ON_THIS_WORKER: weakref.WeakValueDictionary[str, Compiled] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=8)
def _unpack(payload: bytes) -> Cell:
    """Unpickled functions are new objects each time, so programs are recognised by fingerprint."""
    job: Job
    job, fingerprint = pickle.loads(payload)
    numbers, static = split_numbers(job.parts, job.setting.wide)
    if (compiled := _ON_THIS_WORKER.get(fingerprint)) is None:
        compiled = compiled_for(job.parts, static, job.setting, retrace=True)
        if compiled.run.fingerprint != fingerprint and not fingerprint.startswith(OPAQUE):
            raise RuntimeError(
                f"{job.name} is a different program on a worker. Install the same versions of "
                "jaxbandit, JAX and your own modules there, and restart the workers after an edit."
            )
        _ON_THIS_WORKER[fingerprint] = compiled
    return Cell(job, compiled, numbers)


def compute_batch(batch: list[tuple[bytes, list[range], Tally | None]]) -> Done:
    """What an executor's worker runs."""
    device = local_devices()[0]
    return [
        task.compute(_unpack(payload), stages, earlier, device, lambda _: None)
        for payload, stages, earlier in batch
    ]
