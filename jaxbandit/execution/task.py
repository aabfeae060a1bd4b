"""Takes a task from its start or its checkpoint to its end or its next pause."""

import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.execution import pausing
from jaxbandit.execution.calls import LoopCaller, TaskState
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.locating import raise_first_fault
from jaxbandit.execution.pausing import Paused
from jaxbandit.execution.regrouping import StoppedRuns, stage_end
from jaxbandit.loop.kernel import Stage
from jaxbandit.loop.run_results import RunResults
from jaxbandit.loop.settings import engine_settings

_PAUSE_SECONDS = 10, 60  # between checkpoints: for a small state, and for the largest
_BYTES_PER_SECOND = 2**21  # of state that a second of work is worth writing


class Control(NamedTuple):
    """How a task reports, and when it hands its state back."""

    report: Callable[[int], None]  # takes the steps done since the last report, over all runs
    cancelled: threading.Event
    checkpoints: bool


Work = tuple[Cell, range, Paused | None]


def compute(
    batch: Sequence[Work], device: Any, control: Control
) -> list[RunResults | Paused | None]:
    """Go on with tasks: all at once if they share blocks, and else in turn.

    After a cancellation it gives back what it was given.
    """
    outcomes: list[RunResults | Paused | None] = []
    with engine_settings():
        for group in (
            [batch] if batch[0][0].job.plan.configs_per_block > 1 else ([x] for x in batch)
        ):
            cells, (runs, *_), paused = zip(*group, strict=True)
            if control.cancelled.is_set():
                outcomes += paused
            else:
                outcomes += TaskRunner(LoopCaller(cells, runs, device), control).run(paused)
    return outcomes


class TaskRunner:
    """Runs the stages of one task. There is only one stage, unless runs can stop."""

    def __init__(self, caller: LoopCaller, control: Control) -> None:
        self.caller, self.control, self.job = caller, control, caller.job

    def run(self, paused: Sequence[Paused | None]) -> list[RunResults] | list[Paused]:
        caller, control, started = self.caller, self.control, time.monotonic()
        state = pausing.resume(caller, self._start(), paused)
        done = caller.steps_done(state)
        for state in self._states(state):  # noqa: B020
            before, done = done, caller.steps_done(state)
            control.report(done - before)
            must_pause = control.cancelled.is_set() or self._checkpoint_is_due(state, started)
            if must_pause and not caller.stage_is_over(state):
                return pausing.pause(caller, state)
        return [self._results(state, config) for config in range(len(caller.cells))]

    def _start(self) -> TaskState:
        caller, runs, steps = self.caller, self.caller.runs, self.job.options.steps
        stage, loop = (
            Stage([len(runs)] * len(caller.cells), 0, 0, steps),
            caller.compiled.empty_state(),
        )
        if not caller.run.can_stop:
            return TaskState(stage, loop, [])
        stopped = [
            StoppedRuns.empty(caller.run, len(runs), len(self.job.record_at)) for _ in caller.cells
        ]
        numbers = runs.start + np.arange(self.job.plan.task_size, dtype=np.uint32)
        numbers = np.tile(
            numbers.reshape(caller.kernel_shape.blocks, -1), caller.kernel_shape.configs
        )
        stage = stage._replace(end=stage_end(0, steps, caller.kernel_shape.on_cpu))
        return TaskState(stage, loop._replace(runs=numbers), stopped)

    def _states(self, state: TaskState) -> Iterator[TaskState]:
        """Yield the state after each call to the device, and after each regrouping."""
        while any(state.stage.runs):
            for state in self.caller.calls(state, state.stage.end):  # noqa: B020
                raise_first_fault(self.caller, state, self.control.cancelled)
                yield state
            if not state.stopped:
                return
            yield (state := self._regrouped(state))

    def _regrouped(self, state: TaskState) -> TaskState:
        """Start the next stage, without the runs that have stopped."""
        caller, stage, record_at = self.caller, state.stage, self.job.record_at
        counts, parts = (
            list(stage.runs),
            [caller.own_part(state, i) for i in range(len(stage.runs))],
        )
        for i in np.flatnonzero(counts):
            own, kinds = stage._replace(runs=counts[i]), caller.compiled.kinds
            counts[i], parts[i] = state.stopped[i].after(
                own, parts[i], caller.run, kinds, record_at, caller.runs[0]
            )
        slot = int(np.searchsorted(record_at, stage.end, "right"))
        end = stage_end(stage.end, self.job.options.steps, caller.kernel_shape.on_cpu)
        loop = caller.joined(parts)._replace(
            block=np.int32(0), t=np.int32(stage.end), slot=np.int32(slot)
        )
        return TaskState(Stage(counts, stage.end, slot, end), loop, state.stopped)

    def _checkpoint_is_due(self, state: TaskState, started: float) -> bool:
        waited, (least, most) = time.monotonic() - started, _PAUSE_SECONDS
        if not (self.control.checkpoints and waited > least):
            return False
        size = len(self.caller.cells) * pausing.bytes_of(self.caller, state)
        return waited > min(size / _BYTES_PER_SECOND, most)

    def _results(self, state: TaskState, config: int) -> RunResults:
        caller, loop, records = self.caller, state.loop, len(self.job.record_at)
        sums = np.asarray(loop.sums)[config, :records].copy()
        if state.stopped:
            results = state.stopped[config].results(sums)
        else:
            kept = {name: np.asarray(x)[:, :records] for name, x in loop.snapshots.items()}
            by_run = functools.partial(caller.by_run, state=state, config=config)
            results = RunResults(sums, *jax.tree.map(by_run, (loop.totals, kept)))
        return sink(caller.runs, results) if (sink := caller.cells[config].sink) else results
