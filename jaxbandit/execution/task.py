"""Takes a task through its kernel in short calls, and locates a fault."""

import io
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.execution.cell import Cell
from jaxbandit.execution.pool import Pool, by_place, stage_after
from jaxbandit.loop.faults import SimulationError
from jaxbandit.loop.kernel import LoopState, Order, Stage, padded_records, places
from jaxbandit.loop.settings import engine_settings
from jaxbandit.loop.tally import Tally

_CALL_SECONDS = 0.15  # how long the device works before the host may stop it
_PAUSE_SECONDS = 10, 60  # between checkpoints: for a small state, and for the largest
_BYTES_PER_SECOND = 2**21  # of state that a second of work is worth writing


class Paused(NamedTuple):
    """A task in the middle of its runs."""

    loop: bytes  # the arrays of its stage, its LoopState and its Pool
    steps: int  # run-steps done


class Control(NamedTuple):
    """How a task reports, and when it hands its state back."""

    report: Callable[[int], None]  # takes run-steps done
    cancelled: threading.Event
    checkpoints: bool


def compute(
    cell: Cell, runs: range, paused: Paused | None, device: Any, control: Control
) -> Tally | Paused | None:
    """Go on with a task. After a cancellation it gives back what it was given."""
    if control.cancelled.is_set():
        return paused
    with engine_settings():
        return _Drive(cell, runs, device, control).go_on(paused)


class _Drive:
    def __init__(self, cell: Cell, runs: range, device: Any, control: Control) -> None:
        self.job, self.run, self.runs, self.control = cell.job, cell.compiled.run, runs, control
        self.frame, self.records = self.job.plan.frame, len(self.job.record_at)
        executable, constants = cell.compiled.on(self.frame, device)
        self.executable, self.numbers = executable.compile(), cell.numbers + constants
        self.record_at = padded_records(self.job.record_at, self.frame)
        self.stage = Stage(len(runs), 0, 0, self.job.setting.steps)
        self.blank, self.pool = self.executable.blank, None
        if self.run.remains:
            self.stage = stage_after(0, 0, len(runs), self.job.setting.steps)
            self.pool = Pool.empty(self.run, len(runs), self.records)
            numbers = runs.start + np.arange(self.job.plan.task_size, dtype=np.uint32)
            self.blank = self.blank._replace(runs=numbers.reshape(self.blank.runs.shape))

    def go_on(self, paused: Paused | None) -> Tally | Paused:
        width, control, started = self.frame.width, self.control, time.monotonic()

        def goes_on(steps: int) -> bool:
            control.report(steps)
            waited = time.monotonic() - started
            least, most = _PAUSE_SECONDS
            is_due = waited > least and waited > min(self._bytes / _BYTES_PER_SECOND, most)
            return not (control.cancelled.is_set() or (control.checkpoints and is_due))

        loop = self._resumed(paused)
        while True:
            loop = self._advance(loop, self.stage.end, goes_on)
            if self.job.setting.checks and (faulty := self._faulty(loop)):
                self._raise_fault(loop, faulty[0] // width)
            if int(loop.block) * width < self.stage.runs:
                return self._paused(loop)
            if self.pool is None:
                snapshots = self._by_place(np.asarray(loop.snapshots)[:, : self.records])
                sums = np.asarray(loop.sums)[: self.records].copy()
                return Tally(sums, self._by_place(loop.totals), snapshots)
            before = self._steps_done(loop)
            self.stage, loop = self.pool.after(
                self.stage, loop, self.run, self.executable.kinds, self.job.record_at, self.runs[0]
            )
            wanted = goes_on(self._steps_done(loop) - before)
            if not self.stage.runs:
                return self.pool.tally(loop.sums[: self.records].copy())
            if not wanted:
                return self._paused(loop)

    def _state(self, loop: LoopState) -> Any:
        return np.array(self.stage, np.int64), loop, self.pool

    @property
    def _bytes(self) -> int:
        return sum(x.nbytes for x in jax.tree.leaves(self._state(self.blank)))

    def _paused(self, loop: LoopState) -> Paused:
        arrays = b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(self._state(loop)))
        return Paused(arrays, self._steps_done(loop))

    def _resumed(self, paused: Paused | None) -> LoopState:
        if not (paused and len(paused.loop) == self._bytes):
            return self.blank
        source = io.BytesIO(paused.loop)
        stage, loop, self.pool = jax.tree.map(
            lambda x: np.frombuffer(source.read(x.nbytes), x.dtype).reshape(x.shape).copy(),
            self._state(self.blank),
        )
        self.stage = Stage._make(stage.tolist())
        return loop

    def _steps_done(self, loop: LoopState) -> int:
        """A run that has left counts as having taken all its steps."""
        (runs, since, _, end), width = self.stage, self.frame.width
        before = min(int(loop.block) * width, runs)
        within = before * (end - since) + min(width, runs - before) * (int(loop.t) - since)
        return (len(self.runs) - runs) * self.job.setting.steps + runs * since + within

    def _advance(self, loop: LoopState, until: int, goes_on: Callable[[int], bool]) -> LoopState:
        """Go on to step `until`, the stage's end, a pause or a fault, in short calls."""
        executable, job = self.executable, self.job
        done = self._steps_done(loop)
        while True:
            chunks, started = executable.chunks, time.perf_counter()
            order = Order.of(job.seed, self.runs.start, self.stage, chunks, until)
            loop, _ = executable.advance(self.numbers, self.record_at, order, loop)
            block, t = int(loop.block), int(loop.t)
            seconds, now = time.perf_counter() - started, self._steps_done(loop)
            worked = min(
                chunks, (now - done) / min(self.frame.width, self.stage.runs) / executable.length
            )
            executable.chunks = int(
                min(max(worked * _CALL_SECONDS / seconds, 1), 16 * chunks, 2**30)
            )
            wanted, done = goes_on(now - done), now
            if not wanted or block * self.frame.width >= self.stage.runs or t == until:
                return loop
            if job.setting.checks and self._faulty(loop):
                return loop

    def _by_place(self, packed: Any) -> np.ndarray:
        return by_place(packed, places(self.run, self.frame), self.stage.runs)

    def _numbers(self, loop: LoopState) -> np.ndarray:
        """Of the stage's runs."""
        if loop.runs is None:
            return self.runs.start + np.arange(self.stage.runs)
        return self._by_place(loop.runs)

    def _faulty(self, loop: LoopState) -> list[int]:
        totals = self.run.totals.unpack(self._by_place(loop.totals))
        flagged = (totals["_bad_arm"] != 0) | (totals["_bad_leaf"] != 0)
        flagged |= ~(np.isfinite(totals["run_reward"]) & np.isfinite(totals["run_regret"]))
        return np.flatnonzero(
            flagged & (self._numbers(loop) >= self.job.first_checked_run)
        ).tolist()

    def _raise_fault(self, loop: LoopState, block: int) -> None:
        """Bisect for the block's first faulty step. Faults are sticky, so none is passed."""
        job = self.job
        # Without the later blocks, the task ends where this one does.
        low, high = 0, self.stage.end
        self.stage = Stage(min(self.stage.runs, (block + 1) * self.frame.width), 0, 0, high)
        good = self.blank._replace(block=np.int32(block), runs=loop.runs)

        def quiet(_: int) -> bool:
            if self.control.cancelled.is_set():
                raise CancelledError
            return True

        while high - low > 1:
            middle = (low + high) // 2
            trial = self._advance(good, middle, quiet)
            good, low, high = (good, low, middle) if self._faulty(trial) else (trial, middle, high)
        failed = self._advance(good, high, quiet)
        lane = self._faulty(failed)[0]
        totals = self.run.totals.unpack(self._by_place(failed.totals)[lane])
        raise SimulationError(
            f"{job.name}, run {self._numbers(failed)[lane]}, step {high}: {self._cause(totals)}"
        )

    def _cause(self, totals: dict[str, np.ndarray]) -> str:
        if totals["_bad_leaf"] > len(self.run.state_names):
            return "the context is NaN or infinite."
        if arm := int(totals["_bad_arm"]):
            hint = " random_argmax and categorical give -1 for a NaN score." if arm == -1 else ""
            last = self.job.parts.env.arms - 1
            return f"select chose arm {arm}, but the arms are 0 to {last}.{hint}"
        if not np.isfinite(totals["run_regret"]):
            return "the environment's means are NaN or infinite."
        if not np.isfinite(totals["run_reward"]):
            return f"the reward is {'NaN' if np.isnan(totals['run_reward']) else 'infinite'}."
        return f"NaN in the agent's state{self.run.state_names[int(totals['_bad_leaf']) - 1]}."
