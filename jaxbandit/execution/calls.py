"""Calls a task's compiled loop, and reads what each run has in it."""

import collections
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.execution import sharing
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.compiling import loop_for
from jaxbandit.execution.regrouping import StoppedRuns, by_place
from jaxbandit.loop.kernel import CallArgs, LoopState, Stage, padded_records
from jaxbandit.vectorize.philox import WORDS

_CALL_SECONDS = 0.15  # how long the device works before the host may stop it
_UPLOADED: dict[tuple[int, Any], Any] = {}
_UPLOADING = threading.Lock()


def _on_card(array: np.ndarray, device: Any) -> Any:
    """Return a copy on the device, which is kept for as long as the array lives."""
    with _UPLOADING:
        if (key := (id(array), device)) not in _UPLOADED:
            _UPLOADED[key] = jax.device_put(
                array.copy() if device.platform == "cpu" else array, device
            )
            weakref.finalize(array, _UPLOADED.pop, key, None)
        return _UPLOADED[key]


class TaskState(NamedTuple):
    """All that changes as a task goes on."""

    stage: Stage
    loop: LoopState
    stopped: list[StoppedRuns]  # for each config, if runs can stop


class LoopCaller:
    """The compiled loop with its inputs, for the same runs of cells that share their blocks."""

    def __init__(self, cells: Sequence[Cell], runs: range, device: Any) -> None:
        self.cells, self.runs, self.job, self.run = cells, runs, cells[0].job, cells[0].run
        self.kernel_shape = sharing.kernel_shape_of(cells)
        self.compiled, constants = loop_for(self.run, self.kernel_shape, device)
        self.compiled.compile()
        numbers = sharing.numbers_of(cells, self.kernel_shape)
        record_at = padded_records(self.job.record_at, self.kernel_shape)
        if not self.kernel_shape.on_cpu:  # a CPU reads them where they lie
            record_at, *numbers = (_on_card(x, device) for x in (record_at, *numbers))
        self._numbers, self._record_at = numbers + constants, record_at

    def calls(self, state: TaskState, until: int) -> Iterator[TaskState]:
        """Yield the state after each short call, up to step `until` or the end of the stage."""
        compiled, counts, done = self.compiled, state.stage.runs, self.steps_done(state)
        stage = state.stage._replace(runs=sharing.filled(counts, self.kernel_shape))
        per_chunk = compiled.chunk_length * sum(min(self.kernel_shape.width, n) for n in counts)
        while True:
            chunks, started = compiled.chunks_per_call, time.perf_counter()
            call_args = CallArgs.of(self.job.seed, self.runs.start, stage, chunks, until)
            loop = compiled.function(self._numbers, self._record_at, call_args, state.loop)
            state = state._replace(loop=loop)
            before, done = done, self.steps_done(state)
            pace = min(chunks, (done - before) / per_chunk) / (time.perf_counter() - started)
            compiled.chunks_per_call = int(min(max(pace * _CALL_SECONDS, 1), 16 * chunks, 2**30))
            yield state
            if self.stage_is_over(state) or int(loop.t) == until:
                return

    def stage_is_over(self, state: TaskState) -> bool:
        return int(state.loop.block) * self.kernel_shape.width >= max(state.stage.runs)

    def steps_done(self, state: TaskState, config: int | None = None) -> int:
        """Count the steps of one config's runs, or of all. A stopped run has taken all of its."""
        (counts, since, _, end), width, total = state.stage, self.kernel_shape.width, 0
        counts = counts if config is None else [counts[config]]
        for runs, configs in collections.Counter(counts).items():
            before = min(int(state.loop.block) * width, runs)
            within = before * (end - since) + min(width, runs - before) * (
                int(state.loop.t) - since
            )
            stopped = (len(self.runs) - runs) * self.job.options.steps
            total += configs * (stopped + runs * since + within)
        return total

    def by_run(self, packed: Any, state: TaskState, config: int) -> np.ndarray:
        """Turn an array of (blocks, ..., lanes) into one of (runs, ...), for one config."""
        own = sharing.own_lanes(packed, self.kernel_shape, config)
        words = 1 if self.run.can_stop else min(self.kernel_shape.width, WORDS)
        return by_place(own, state.stage.runs[config], words)

    def run_numbers(self, state: TaskState, config: int) -> np.ndarray:
        """Return the run number held by each lane that is still going."""
        if state.loop.runs is None:
            return self.runs.start + np.arange(state.stage.runs[config])
        return self.by_run(state.loop.runs, state, config)

    def own_part(self, state: TaskState, config: int) -> LoopState:
        return sharing.own_part(state.loop, self.compiled.kinds, self.kernel_shape, config)

    def joined(self, parts: Sequence[LoopState]) -> LoopState:
        return sharing.joined(parts, self.compiled.kinds, self.kernel_shape)
