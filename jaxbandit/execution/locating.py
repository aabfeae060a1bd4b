"""Finds the run and the step at which a fault first showed."""

import threading
from concurrent.futures import CancelledError

import numpy as np

from jaxbandit.execution.calls import LoopCaller, TaskState
from jaxbandit.loop.faults import SimulationError, fault_in, is_faulty
from jaxbandit.loop.kernel import Stage


def _faulty_runs(caller: LoopCaller, state: TaskState, config: int) -> list[int]:
    totals = caller.run.totals.unpack(caller.by_run(state.loop.totals, state, config))
    checked = caller.run_numbers(state, config) >= caller.job.first_checked_run
    return np.flatnonzero(is_faulty(totals) & checked).tolist()


def raise_first_fault(caller: LoopCaller, state: TaskState, cancelled: threading.Event) -> None:
    """Raise a SimulationError if any run has gone wrong so far."""
    every_lane = np.moveaxis(np.asarray(state.loop.totals), 1, -1)  # padding too
    if not (caller.job.options.checks and is_faulty(caller.run.totals.unpack(every_lane)).any()):
        return
    for config in range(len(caller.cells)):
        if faulty := _faulty_runs(caller, state, config):
            raise _located(caller, state, config, faulty[0] // caller.kernel_shape.width, cancelled)


def _located(
    caller: LoopCaller, state: TaskState, config: int, block: int, cancelled: threading.Event
) -> SimulationError:
    """Bisect for the block's first faulty step. A fault stays flagged, so none is passed."""

    def advanced(start: TaskState, until: int) -> TaskState:
        for reached in caller.calls(start, until):
            if cancelled.is_set():
                raise CancelledError
            if _faulty_runs(caller, reached, config):
                break
        return reached

    # Without the later blocks and the other configs, the task ends where this block does.
    low, high, counts = 0, state.stage.end, [0] * len(caller.cells)
    counts[config] = min(state.stage.runs[config], (block + 1) * caller.kernel_shape.width)
    loop = caller.compiled.empty_state()._replace(block=np.int32(block), runs=state.loop.runs)
    good = TaskState(Stage(counts, 0, 0, high), loop, [])
    while high - low > 1:
        trial = advanced(good, middle := (low + high) // 2)
        has_failed = _faulty_runs(caller, trial, config)
        good, low, high = (good, low, middle) if has_failed else (trial, middle, high)
    failed = advanced(good, high)
    if not _faulty_runs(caller, failed, config):  # broken chunks round otherwise on a GPU
        failed = state
    lane, run = _faulty_runs(caller, failed, config)[0], caller.run
    totals = run.totals.unpack(caller.by_run(failed.loop.totals, failed, config)[lane])
    name, number = caller.cells[config].job.name, caller.run_numbers(failed, config)[lane]
    cause = fault_in(totals, run.state_names, caller.job.parts.env.arms)
    return SimulationError(f"{name}, run {number}, step {high}: {cause}")
