"""Hands tasks to the workers, and returns their tallies in a fixed order."""

import collections
import concurrent.futures as futures
import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

from jaxbandit.execution.cell import Cell
from jaxbandit.execution.checkpoints import Store
from jaxbandit.execution.progress_bar import Meter
from jaxbandit.execution.remote import Remote
from jaxbandit.execution.workers import Ended, Task, Threads, Workers
from jaxbandit.loop.tally import Tally

_LAST_WAIT = 20.0  # seconds for running tasks to hand over their progress after Ctrl-C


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
    store: Store | None = None,
    executor: futures.Executor | None = None,
    threads: int | None = None,
) -> Iterator[Iterator[tuple[Cell, Tally]]]:
    """Start compiling, and give every task's tally, by cell and then by run."""
    meter = Meter(len(runs) * sum(cell.job.setting.steps for cell in cells), progress)
    workers = Remote(executor, meter) if executor else Threads(threads, meter)
    with contextlib.closing(meter):
        try:
            workers.prepare(cell for cell in cells if not (store and store.lists(cell, runs)))
            yield _in_order(cells, runs, workers, store)
        finally:
            for ended in workers.stop(_LAST_WAIT if store else 0):
                _take(ended, store)


def _take(ended: Ended, store: Store | None) -> None:
    """Note what a batch has achieved, and keep it."""
    batch, outcomes = ended
    if isinstance(outcomes, BaseException):
        for task in batch:
            task.error = outcomes
        return
    for task, (tallies, paused) in zip(batch, outcomes, strict=True):
        had_paused = task.paused is not None
        task.tally, task.paused = tallies[-1] if tallies else task.tally, paused
        if store:
            for tally in tallies:
                store.save(task.cell, task.runs[: tally.runs], tally)
            if paused or had_paused:
                store.save_paused(task.cell, task.runs, paused)


def _in_order(
    cells: Sequence[Cell], runs: range, workers: Workers, store: Store | None
) -> Iterator[tuple[Cell, Tally]]:
    """Only a few tallies wait in memory at a time."""
    meter, queue = workers.meter, collections.deque[list[Task]]()

    def tasks() -> Iterator[Task]:
        for cell in cells:
            for part in cell.job.plan.tasks(runs):
                task = Task(cell, part, store is not None)
                if store:
                    task.tally, task.paused = store.load(cell, part), store.load_paused(cell, part)
                meter.add(task.steps_done)
                yield task

    def submit(batch: list[Task]) -> None:
        if left := [task for task in batch if not (task.is_finished or task.error)]:
            workers.submit(left)

    def oldest() -> Iterator[tuple[Cell, Tally]]:
        for task in queue.popleft():
            while not (task.is_finished or task.error):
                for ended in workers.ended(0.1):
                    before = sum(task.steps_done for task in ended[0])
                    _take(ended, store)
                    if isinstance(workers, Remote):  # threads report as they go
                        meter.add(sum(task.steps_done for task in ended[0]) - before)
                    submit(ended[0])
                meter.show()
            if task.error:
                raise task.error
            yield task.cell, cast(Tally, task.tally)

    for batch in _batches(tasks(), min(workers.batch_steps, meter.total // workers.window)):
        submit(batch)
        queue.append(batch)
        if len(queue) >= workers.window:
            yield from oldest()
    while queue:
        yield from oldest()
