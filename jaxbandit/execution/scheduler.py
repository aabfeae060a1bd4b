"""Hands tasks to the workers, and returns their tallies in a fixed order."""

import collections
import concurrent.futures as futures
import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Protocol

from jaxbandit.execution.cell import Cell
from jaxbandit.execution.progress_bar import Meter
from jaxbandit.execution.workers import Done, Remote, Task, Threads
from jaxbandit.loop.tally import Tally


class Keeper(Protocol):
    def lists(self, cell: Cell, runs: range) -> bool: ...
    def load(self, cell: Cell, runs: range) -> Tally | None: ...
    def save(self, cell: Cell, runs: range, tally: Tally) -> None: ...


def _batches(tasks: Iterator[Task], steps: int) -> Iterator[list[Task]]:
    batch, size = [], 0
    for task in tasks:
        batch.append(task)
        size += len(task.runs) * task.cell.job.setting.steps * task.cell.compiled.run.cost
        if size >= steps or len(batch) == 64:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@contextlib.contextmanager
def running(
    cells: Sequence[Cell],
    runs: range,
    progress: bool | None,
    keeper: Keeper | None = None,
    executor: futures.Executor | None = None,
    threads: int | None = None,
) -> Iterator[Iterator[tuple[Cell, Tally]]]:
    """Start compiling, and give every task's tally, by cell and then by run."""
    with contextlib.ExitStack() as stack:
        meter = Meter(len(runs) * sum(cell.job.setting.steps for cell in cells), progress)
        workers = Remote(executor, meter) if executor else Threads(threads, meter)
        tallies = _in_order(cells, runs, workers, keeper)
        for part in (meter, workers, tallies):
            stack.callback(part.close)
        if isinstance(workers, Threads):
            workers.prepare(cell for cell in cells if not (keeper and keeper.lists(cell, runs)))
        yield tallies


def _in_order(
    cells: Sequence[Cell], runs: range, workers: Threads | Remote, keeper: Keeper | None
) -> Generator[tuple[Cell, Tally], None, None]:
    """Only a few tallies wait in memory at a time."""
    meter = workers.meter
    queue: collections.deque[tuple[list[Task], futures.Future[Done] | None]] = collections.deque()
    pending: dict[futures.Future[Done], list[Task]] = {}

    def tasks() -> Iterator[Task]:
        for cell in cells:
            for part in cell.job.plan.tasks(runs):
                earlier = keeper.load(cell, part) if keeper else None
                meter.add(earlier.runs * cell.job.setting.steps if earlier else 0)
                yield Task(cell, part, earlier, keeper is not None)

    def oldest() -> Iterator[tuple[Cell, Tally]]:
        batch, future = queue.popleft()
        while future in pending:
            for finished in futures.wait(pending, 0.1, futures.FIRST_COMPLETED).done:
                computed = pending.pop(finished)
                if keeper and not finished.exception():
                    for task, tallies in zip(computed, finished.result(), strict=True):
                        for tally in tallies:
                            keeper.save(task.cell, task.runs[: tally.runs], tally)
            meter.show()
        fresh = (tallies[-1] for tallies in (future.result() if future else ()))
        for task in batch:
            yield task.cell, task.earlier if task.earlier and not task.steps_left else next(fresh)

    try:
        for batch in _batches(tasks(), min(workers.batch_steps, meter.total // workers.window)):
            unfinished, future = [task for task in batch if task.steps_left], None
            if unfinished:
                future = workers.submit(unfinished)
                pending[future] = unfinished
            queue.append((batch, future))
            if len(queue) >= workers.window:
                yield from oldest()
        while queue:
            yield from oldest()
    finally:
        for future in pending:
            future.cancel()
