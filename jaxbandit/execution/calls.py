"""Calls a task's compiled loop, and reads what each run has in it."""

import collections
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandit.execution import sharing
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.compiling import loop_for
from jaxbandit.execution.pool import Pool, by_place
from jaxbandit.loop.kernel import LoopState, Order, Stage, padded_records, places

_CALL_SECONDS = 0.15  # how long the device works before the host may stop it


class TaskState(NamedTuple):
    """All that changes as a task goes on."""

    stage: Stage
    loop: LoopState
    pools: list[Pool]  # for each member, if runs can stop


class LoopCaller:
    """The compiled loop with its inputs, for the same runs of cells that share their blocks."""

    def __init__(self, cells: Sequence[Cell], runs: range, device: Any) -> None:
        self.cells, self.runs, self.job, self.run = cells, runs, cells[0].job, cells[0].run
        self.frame = sharing.frame_of(cells)
        self.compiled, constants = loop_for(self.run, self.frame, device)
        self.compiled.compile()
        self._numbers = sharing.numbers_of(cells, self.frame) + constants
        self._record_at = padded_records(self.job.record_at, self.frame)

    def calls(self, state: TaskState, until: int) -> Iterator[TaskState]:
        """Yield the state after each short call, up to step `until` or the end of the stage."""
        compiled, counts, done = self.compiled, state.stage.runs, self.steps_done(state)
        stage = state.stage._replace(runs=sharing.filled(counts, self.frame))
        per_chunk = compiled.chunk_length * sum(min(self.frame.width, n) for n in counts)
        while True:
            chunks, started = compiled.chunks_per_call, time.perf_counter()
            order = Order.of(self.job.seed, self.runs.start, stage, chunks, until)
            loop, _ = compiled.function(self._numbers, self._record_at, order, state.loop)
            state = state._replace(loop=loop)
            before, done = done, self.steps_done(state)
            pace = min(chunks, (done - before) / per_chunk) / (time.perf_counter() - started)
            compiled.chunks_per_call = int(min(max(pace * _CALL_SECONDS, 1), 16 * chunks, 2**30))
            yield state
            if self.stage_is_over(state) or int(loop.t) == until:
                return

    def stage_is_over(self, state: TaskState) -> bool:
        return int(state.loop.block) * self.frame.width >= max(state.stage.runs)

    def steps_done(self, state: TaskState, member: int | None = None) -> int:
        """Count the steps of one member's runs, or of all. A stopped run has taken all of its."""
        (counts, since, _, end), width, total = state.stage, self.frame.width, 0
        counts = counts if member is None else [counts[member]]
        for runs, members in collections.Counter(counts).items():
            before = min(int(state.loop.block) * width, runs)
            within = before * (end - since) + min(width, runs - before) * (
                int(state.loop.t) - since
            )
            stopped = (len(self.runs) - runs) * self.job.setting.steps
            total += members * (stopped + runs * since + within)
        return total

    def by_run(self, packed: Any, state: TaskState, member: int) -> np.ndarray:
        """Turn an array of (blocks, ..., lanes) into one of (runs, ...), for one member."""
        own = sharing.own_lanes(packed, self.frame, member)
        return by_place(own, places(self.run, self.frame), state.stage.runs[member])

    def run_numbers(self, state: TaskState, member: int) -> np.ndarray:
        """Return the run number held by each lane that is still going."""
        if state.loop.runs is None:
            return self.runs.start + np.arange(state.stage.runs[member])
        return self.by_run(state.loop.runs, state, member)

    def own_part(self, state: TaskState, member: int) -> LoopState:
        return sharing.own_part(state.loop, self.compiled.kinds, self.frame, member)

    def joined(self, parts: Sequence[LoopState]) -> LoopState:
        return sharing.joined(parts, self.compiled.kinds, self.frame)
