"""Hands tasks to the workers, and returns their results in a fixed order."""

import collections
import concurrent.futures as futures
import contextlib
import heapq
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxbandit.core.progress_bar import Progress
from jaxbandit.execution import sharing
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.checkpoints import Store
from jaxbandit.execution.remote import Remote
from jaxbandit.execution.workers import Ended, Task, Threads, Workers
from jaxbandit.loop.run_results import CellResults, ResultMerger, RunResults

_LAST_WAIT = 20.0  # seconds for running tasks to hand over their progress after Ctrl-C


def _batches(tasks: Iterator[list[Task]], steps: int) -> Iterator[list[Task]]:
    """Gather tasks into batches of so many steps. Tasks that share a block stay one batch."""
    batch: list[Task] = []
    size = 0
    for shared in tasks:
        cell, runs = shared[0].cell, shared[0].runs
        if cell.job.plan.configs_per_block > 1:
            yield shared
            continue
        batch += shared
        size += len(runs) * cell.job.options.steps * cell.run.cost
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
) -> Iterator[Iterator[tuple[Cell, CellResults]]]:
    """Start compiling, and give each cell's runs once they are all done."""
    progress_bar = Progress(len(runs) * sum(cell.job.options.steps for cell in cells), progress)
    on_cpu = cells[0].job.plan.kernel_shape.on_cpu
    workers = Remote(executor, progress_bar) if executor else Threads(threads, progress_bar, on_cpu)
    with contextlib.closing(progress_bar):
        try:
            kept = [cell for cell in cells if store and store.has_finished(cell, runs)]
            to_do = list(sharing.groups(itertools.filterfalse(set(kept).__contains__, cells)))
            workers.prepare(to_do)
            parts = _in_order([[cell] for cell in kept] + to_do, runs, workers, store)
            yield _merged(parts, runs, store)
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
    for task, state in zip(batch, outcomes, strict=True):
        if store and state is not task.state:
            store.save(task.cell, task.runs, state)
        task.state = state


def _merged(
    parts: Iterator[tuple[Cell, RunResults | CellResults]], runs: range, store: Store | None
) -> Iterator[tuple[Cell, CellResults]]:
    mergers: dict[Cell, ResultMerger] = {}
    for cell, part in parts:
        if isinstance(part, RunResults):
            merger = mergers.setdefault(cell, ResultMerger(len(runs)))
            ends = merger.runs + part.runs == len(runs)
            is_ragged = merger.runs and part.runs < cell.job.plan.task_size
            of_whole = [merger.results.sums.copy()] if store and is_ragged else []
            merger.add(part)
            if not ends:
                continue
            spread = cell.job.options.per_run
            part = CellResults.of(merger.results, spread, np.array(cell.job.levels))
            del mergers[cell]
            if store:
                store.save_finished(cell, part, of_whole)
        yield cell, part


def _in_order(
    groups: list[list[Cell]],
    runs: range,
    workers: Workers,
    store: Store | None,
) -> Iterator[tuple[Cell, RunResults | CellResults]]:
    """Yield each task's results, in order of run. Only a few wait in memory at a time."""
    progress_bar, queue = workers.progress_bar, collections.deque[list[Task]]()

    def tasks_of(cell: Cell) -> Iterator[Task]:
        done = 0
        if store and (kept := store.load_start(cell, runs)):
            done = (kept.results if isinstance(kept, CellResults) else kept).runs
            progress_bar.add(done * cell.job.options.steps)
            yield Task(cell, runs[:done], True, kept)
        for part in cell.job.plan.tasks(runs[done:]):
            task = Task(cell, part, store is not None, store.load(cell, part) if store else None)
            progress_bar.add(task.steps_done)
            yield task

    def tasks() -> Iterator[list[Task]]:
        first_run = operator.attrgetter("runs.start")
        for group in groups:
            merged = heapq.merge(*map(tasks_of, group), key=first_run)
            yield from (list(shared) for _, shared in itertools.groupby(merged, first_run))

    def submit(batch: list[Task]) -> None:
        if left := [task for task in batch if not task.has_ended]:
            workers.submit(left)

    def oldest() -> Iterator[tuple[Cell, Any]]:
        for task in queue.popleft():
            while not task.has_ended:
                for ended in workers.ended(0.1):
                    before = sum(task.steps_done for task in ended[0])
                    _take(ended, store)
                    if isinstance(workers, Remote):  # threads report as they go
                        progress_bar.add(sum(task.steps_done for task in ended[0]) - before)
                    submit(ended[0])
                progress_bar.show()
            if task.error:
                raise task.error
            yield task.cell, task.state

    for batch in _batches(tasks(), min(workers.batch_steps, progress_bar.total // workers.window)):
        submit(batch)
        queue.append(batch)
        if len(queue) >= workers.window:
            yield from oldest()
    while queue:
        yield from oldest()
