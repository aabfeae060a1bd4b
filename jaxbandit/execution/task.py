"""Takes a task through its kernel in short calls, and locates a fault."""

import collections
import functools
import io
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.execution import sharing
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.pool import Pool, by_place, stage_end
from jaxbandit.loop.faults import SimulationError, fault_in
from jaxbandit.loop.kernel import LoopState, Order, Stage, padded_records, places
from jaxbandit.loop.settings import engine_settings
from jaxbandit.loop.tally import Tally
from jaxbandit.vectorize.lanes import VARIES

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


Work = tuple[Cell, range, Paused | None]


def compute(batch: Sequence[Work], device: Any, control: Control) -> list[Tally | Paused | None]:
    """Go on with tasks: all at once if they share blocks, and else in turn.

    After a cancellation it gives back what it was given.
    """
    outcomes: list[Tally | Paused | None] = []
    with engine_settings():
        for group in [batch] if batch[0][0].job.plan.together > 1 else ([x] for x in batch):
            cells, (runs, *_), paused = zip(*group, strict=True)
            if control.cancelled.is_set():
                outcomes += paused
            else:
                outcomes += _Drive(cells, runs, device, control).go_on(paused)
    return outcomes


class _Drive:
    """The same runs of each member. `stage.runs` says how many each of them still has."""

    def __init__(self, cells: Sequence[Cell], runs: range, device: Any, control: Control) -> None:
        self.cells, self.members, self.runs = cells, range(len(cells)), runs
        self.job, self.run, self.control = cells[0].job, cells[0].compiled.run, control
        self.frame, self.records = sharing.frame_of(cells), len(self.job.record_at)
        executable, constants = cells[0].compiled.on(self.frame, device)
        self.executable = executable.compile()
        self.numbers = sharing.numbers_of(cells, self.frame) + constants
        self.record_at = padded_records(self.job.record_at, self.frame)
        self.stage = Stage([len(runs)] * len(cells), 0, 0, self.job.setting.steps)
        self.blank, self.pools = self.executable.blank(), []
        if self.run.remains:
            self.stage = self.stage._replace(end=self._stage_end(0))
            self.pools = [Pool.empty(self.run, len(runs), self.records) for _ in cells]
            numbers = runs.start + np.arange(self.job.plan.task_size, dtype=np.uint32)
            numbers = np.tile(numbers.reshape(self.frame.blocks, -1), self.frame.members)
            self.blank = self.blank._replace(runs=numbers)

    def go_on(self, paused: Sequence[Paused | None]) -> list[Tally] | list[Paused]:
        control, started = self.control, time.monotonic()

        def goes_on(steps: int) -> bool:
            control.report(steps)
            waited = time.monotonic() - started
            least, most = _PAUSE_SECONDS
            is_due = waited > least and waited > min(self._bytes / _BYTES_PER_SECOND, most)
            return not (control.cancelled.is_set() or (control.checkpoints and is_due))

        loop = self._resumed(paused)
        while True:
            loop = self._advance(loop, self.stage.end, goes_on)
            if fault := self._first_fault(loop):
                self._raise_fault(loop, *fault)
            if not self._is_through(loop):
                return self._paused(loop)
            if not self.pools:
                return [self._tally(loop, member) for member in self.members]
            before, loop = self._all_steps_done(loop), self._next_stage(loop)
            wanted = goes_on(self._all_steps_done(loop) - before)
            if not any(self.stage.runs):
                pairs = zip(self.pools, loop.sums, strict=False)
                return [pool.tally(sums[: self.records].copy()) for pool, sums in pairs]
            if not wanted:
                return self._paused(loop)

    def _is_through(self, loop: LoopState) -> bool:
        return int(loop.block) * self.frame.width >= max(self.stage.runs)

    def _tally(self, loop: LoopState, member: int) -> Tally:
        kept = self._by_place(np.asarray(loop.snapshots)[:, : self.records], member)
        return Tally(
            np.asarray(loop.sums)[member, : self.records].copy(),
            self._by_place(loop.totals, member),
            kept.reshape(len(kept), self.records, self.run.snapshots.size),
        )

    def _part(self, loop: LoopState, member: int) -> LoopState:
        return sharing.own_part(loop, self.executable.kinds, self.frame, member)

    def _stage_end(self, t: int) -> int:
        return min(stage_end(t, self.frame.on_cpu), self.job.setting.steps)

    def _next_stage(self, loop: LoopState) -> LoopState:
        stage, kinds, record_at = self.stage, self.executable.kinds, self.job.record_at
        counts, parts = list(stage.runs), [self._part(loop, member) for member in self.members]
        for i in np.flatnonzero(counts):
            own = stage._replace(runs=counts[i])
            counts[i], parts[i] = self.pools[i].after(
                own, parts[i], self.run, kinds, record_at, self.runs[0]
            )
        slot = int(np.searchsorted(record_at, stage.end, "right"))
        self.stage = Stage(counts, stage.end, slot, self._stage_end(stage.end))
        return sharing.joined(parts, kinds, self.frame)._replace(
            block=np.int32(0), t=np.int32(stage.end), slot=np.int32(slot)
        )

    def _state(self, loop: LoopState, member: int) -> Any:
        """It starts with what all members must have in common."""
        (counts, *stage), kinds = self.stage, [kind is VARIES for kind in self.executable.kinds]
        common = np.array([*stage, loop.block, loop.t, *kinds], np.int64)
        pool = self.pools[member] if self.pools else None
        return common, np.int64(counts[member]), self._part(loop, member), pool

    @functools.cached_property
    def _bytes(self) -> int:
        return len(self.cells) * sum(x.nbytes for x in jax.tree.leaves(self._state(self.blank, 0)))

    def _paused(self, loop: LoopState) -> list[Paused]:
        def paused(member: int) -> Paused:
            arrays = (np.asarray(x).tobytes() for x in jax.tree.leaves(self._state(loop, member)))
            return Paused(b"".join(arrays), self._steps_done(loop, self.stage.runs[member]))

        return list(map(paused, self.members))

    def _resumed(self, paused: Sequence[Paused | None]) -> LoopState:
        """Members that were paused in other company may not fit together, and then start again."""
        saved = [own.loop for own in paused if own]
        if not saved or [len(x) * len(paused) for x in saved] != [self._bytes] * len(paused):
            return self.blank
        like = self._state(self.blank, 0)
        common, counts, parts, pools = zip(*(_read(x, like) for x in saved), strict=True)
        since, slot, end, _, _, *kinds = common[0].tolist()
        if np.ptp(common, 0).any() or kinds != [kind is VARIES for kind in self.executable.kinds]:
            return self.blank
        self.stage = Stage(list(map(int, counts)), since, slot, end)
        self.pools = list(pools) if self.pools else []
        return sharing.joined(parts, self.executable.kinds, self.frame)

    def _steps_done(self, loop: LoopState, runs: int) -> int:
        """By a member with so many runs. One that has left counts as having taken all its steps."""
        (_, since, _, end), width = self.stage, self.frame.width
        before = min(int(loop.block) * width, runs)
        within = before * (end - since) + min(width, runs - before) * (int(loop.t) - since)
        return (len(self.runs) - runs) * self.job.setting.steps + runs * since + within

    def _all_steps_done(self, loop: LoopState) -> int:
        counts = collections.Counter(self.stage.runs)
        return sum(members * self._steps_done(loop, runs) for runs, members in counts.items())

    def _advance(self, loop: LoopState, until: int, goes_on: Callable[[int], bool]) -> LoopState:
        """Go on to step `until`, the stage's end, a pause or a fault, in short calls."""
        executable, done = self.executable, self._all_steps_done(loop)
        stage = self.stage._replace(runs=sharing.filled(self.stage.runs, self.frame))
        per_chunk = executable.length * sum(min(self.frame.width, n) for n in self.stage.runs)
        while True:
            chunks, started = executable.chunks, time.perf_counter()
            order = Order.of(self.job.seed, self.runs.start, stage, chunks, until)
            loop, _ = executable.advance(self.numbers, self.record_at, order, loop)
            now, seconds = self._all_steps_done(loop), time.perf_counter() - started
            worked = min(chunks, (now - done) / per_chunk)
            executable.chunks = int(
                min(max(worked * _CALL_SECONDS / seconds, 1), 16 * chunks, 2**30)
            )
            wanted, done = goes_on(now - done), now
            if not wanted or self._is_through(loop) or int(loop.t) == until:
                return loop
            if self._first_fault(loop):
                return loop

    def _by_place(self, packed: Any, member: int) -> np.ndarray:
        own = sharing.own_lanes(packed, self.frame, member)
        return by_place(own, places(self.run, self.frame), self.stage.runs[member])

    def _numbers(self, loop: LoopState, member: int) -> np.ndarray:
        """Of the stage's runs."""
        if loop.runs is None:
            return self.runs.start + np.arange(self.stage.runs[member])
        return self._by_place(loop.runs, member)

    def _faulty(self, loop: LoopState, member: int) -> list[int]:
        totals = self.run.totals.unpack(self._by_place(loop.totals, member))
        flagged = (totals["_bad_arm"] != 0) | (totals["_bad_leaf"] != 0)
        flagged |= ~(np.isfinite(totals["run_reward"]) & np.isfinite(totals["run_regret"]))
        checked = self._numbers(loop, member) >= self.job.first_checked_run
        return np.flatnonzero(flagged & checked).tolist()

    def _first_fault(self, loop: LoopState) -> tuple[int, int] | None:
        """Its member and its block."""
        for member in self.members if self.job.setting.checks else ():
            if faulty := self._faulty(loop, member):
                return member, faulty[0] // self.frame.width
        return None

    def _raise_fault(self, loop: LoopState, member: int, block: int) -> None:
        """Bisect for the block's first faulty step. Faults are sticky, so none is passed."""
        # Without the later blocks and the other members, the task ends where this block does.
        low, high, counts = 0, self.stage.end, [0] * len(self.cells)
        counts[member] = min(self.stage.runs[member], (block + 1) * self.frame.width)
        self.stage = Stage(counts, 0, 0, high)
        good = self.blank._replace(block=np.int32(block), runs=loop.runs)

        def quiet(_: int) -> bool:
            if self.control.cancelled.is_set():
                raise CancelledError
            return True

        while high - low > 1:
            middle = (low + high) // 2
            trial = self._advance(good, middle, quiet)
            has_failed = self._faulty(trial, member)
            good, low, high = (good, low, middle) if has_failed else (trial, middle, high)
        failed = self._advance(good, high, quiet)
        if not self._faulty(failed, member):  # broken chunks round otherwise on an accelerator
            failed = loop
        lane = self._faulty(failed, member)[0]
        totals = self.run.totals.unpack(self._by_place(failed.totals, member)[lane])
        name, run = self.cells[member].job.name, self._numbers(failed, member)[lane]
        cause = fault_in(totals, self.run.state_names, self.job.parts.env.arms)
        raise SimulationError(f"{name}, run {run}, step {high}: {cause}")


def _read(data: bytes, like: Any) -> Any:
    source = io.BytesIO(data)
    return jax.tree.map(
        lambda x: np.frombuffer(source.read(x.nbytes), x.dtype).reshape(x.shape).copy(), like
    )
