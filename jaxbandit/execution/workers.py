"""What the scheduler hands out, and the local threads that take it."""

import abc
import concurrent.futures as futures
import dataclasses
import threading
from collections.abc import Iterable
from typing import Any

from jaxbandit.core.progress_bar import Progress
from jaxbandit.execution import machine
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.compiling import CompiledLoop, loop_for
from jaxbandit.execution.pausing import Paused
from jaxbandit.execution.sharing import kernel_shape_of
from jaxbandit.execution.task import Control, compute
from jaxbandit.loop.plan import TASK_STEPS
from jaxbandit.loop.run_results import CellResults, RunResults


@dataclasses.dataclass(eq=False)
class Task:
    cell: Cell
    runs: range
    stored: bool
    state: CellResults | RunResults | Paused | None = None
    error: BaseException | None = None

    @property
    def paused(self) -> Paused | None:
        return self.state if isinstance(self.state, Paused) else None

    @property
    def has_ended(self) -> bool:
        return isinstance(self.state, RunResults | CellResults) or self.error is not None

    @property
    def steps_done(self) -> int:
        if isinstance(self.state, RunResults | CellResults):
            return len(self.runs) * self.cell.job.options.steps
        return self.state.steps if self.state else 0


Ended = tuple[list[Task], list[RunResults | Paused | None] | BaseException]


class Workers(abc.ABC):
    batch_steps: int  # run-steps that are worth one submission
    window: int  # batches that may be under way

    def __init__(self, progress_bar: Progress) -> None:
        self.progress_bar = progress_bar
        self.pending: dict[futures.Future[Any], list[Task]] = {}

    def prepare(self, groups: Iterable[list[Cell]]) -> None:  # noqa: B027
        """Start on what these groups of cells will need."""

    @abc.abstractmethod
    def submit(self, batch: list[Task]) -> None: ...

    def ended(self, seconds: float) -> list[Ended]:
        """Return the batches that have ended, after waiting at most so long for one."""
        done = futures.wait(self.pending, seconds, futures.FIRST_COMPLETED).done
        return [(self.pending.pop(future), _outcome(future)) for future in done]

    def stop(self, seconds: float) -> list[Ended]:
        """Cancel what has not begun, and return what can be had of the rest in so long."""
        ended = [
            (self.pending[future], _outcome(future)) for future in self.pending if future.done()
        ]
        for future in self.pending:
            future.cancel()
        self.pending.clear()
        return ended


def _outcome(future: futures.Future[Any]) -> Any:
    return futures.CancelledError() if future.cancelled() else future.exception() or future.result()


class Threads(Workers):
    """A thread for each core and one more, or two for each accelerator, so that none idles.

    Each card has threads of its own, since the plan leaves it memory for only two blocks.
    """

    def __init__(self, threads: int | None, progress_bar: Progress, on_cpu: bool) -> None:
        super().__init__(progress_bar)
        self.devices = machine.local_devices()
        if on_cpu:
            count = threads or max(machine.cores(), len(self.devices)) + 1
            self.pools = [futures.ThreadPoolExecutor(count, "jaxbandit")] * len(self.devices)
        else:
            self.devices = self.devices[:threads]
            count = min(threads or 2 * len(self.devices), 2 * len(self.devices))
            each = count // len(self.devices)
            self.pools = [futures.ThreadPoolExecutor(each, "jaxbandit") for _ in self.devices]
        self.batch_steps, self.window = TASK_STEPS, 4 * count
        self.cancelled, self.submitted = threading.Event(), 0

    def prepare(self, groups: Iterable[list[Cell]]) -> None:
        free_cores = threading.Semaphore(machine.cores())

        def compile_in_turn(executable: CompiledLoop) -> None:
            with free_cores:
                executable.compile()

        started = set()
        for run, kernel_shape in dict.fromkeys((x[0].run, kernel_shape_of(x)) for x in groups):
            executable, _ = loop_for(run, kernel_shape, self.devices[0])
            if not (executable.function or executable in started):  # while the next is lowered
                started.add(executable)
                self.pools[0].submit(compile_in_turn, executable)

    def submit(self, batch: list[Task]) -> None:
        place = self.submitted % len(self.devices)
        self.submitted += 1
        control = Control(self.progress_bar.add, self.cancelled, batch[0].stored)
        work = [(task.cell, task.runs, task.paused) for task in batch]
        self.pending[self.pools[place].submit(compute, work, self.devices[place], control)] = batch

    def stop(self, seconds: float) -> list[Ended]:
        self.cancelled.set()
        for pool in self.pools:
            pool.shutdown(wait=False, cancel_futures=True)
        futures.wait([future for future in self.pending if not future.cancelled()], seconds)
        return super().stop(0)
