"""Takes a task through its kernel in short calls, and locates a fault."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbandit.execution.cell import Cell
from jaxbandit.loop.faults import SimulationError
from jaxbandit.loop.kernel import LoopState, Order
from jaxbandit.loop.tally import Tally
from jaxbandit.vectorize import philox

_CALL_SECONDS = 0.15  # how long the device works before the host may stop it
Report = Callable[[int], None]  # takes run-steps done; raises to cancel


def compute(
    cell: Cell, stages: list[range], earlier: Tally | None, device: Any, report: Report
) -> list[Tally]:
    """The tallies of ever longer ranges of one task's runs, each going on from the last."""
    tallies = []
    with jax.enable_x64(True):  # a worker thread does not inherit it
        for runs in stages:
            earlier = _Drive(cell, runs, device, report).finish(earlier)
            tallies.append(earlier)
    return tallies


class _Drive:
    def __init__(self, cell: Cell, runs: range, device: Any, report: Report) -> None:
        self.job, self.run, self.runs, self.report = cell.job, cell.compiled.run, runs, report
        self.executable = cell.executable(device).compile()
        self.numbers = cell.numbers
        self.record_at = np.concatenate([[0], self.job.record_at, [0]]).astype(np.int32)

    def finish(self, earlier: Tally | None) -> Tally:
        plan, steps, done = self.job.plan, self.job.setting.steps, earlier.runs if earlier else 0
        loop = self._from_block(done // plan.width)
        if earlier:
            sums = np.array(loop.sums)
            sums[: plan.records] = earlier.sums
            loop = loop._replace(sums=sums)
        loop = self._advance(loop, steps, self.report)
        if self.job.setting.checks and (faulty := self._faulty(loop)):
            self._raise_fault(faulty[0] // plan.width)
        totals = self._by_run(loop.totals)
        snapshots = self._by_run(loop.snapshots)[:, : plan.records]
        if earlier:
            totals[:done], snapshots[:done] = earlier.totals, earlier.snapshots
        return Tally(np.asarray(loop.sums)[: plan.records], totals, snapshots)

    def _from_block(self, block: int) -> LoopState:
        blank = self.executable.blank
        return blank._replace(block=np.int32(block)) if block else blank

    def _steps_done(self, block: int, t: int) -> int:
        width = self.job.plan.width
        before = min(block * width, len(self.runs))
        return before * self.job.setting.steps + min(width, len(self.runs) - before) * t

    def _advance(self, loop: LoopState, until: int, report: Report) -> LoopState:
        """Go on to step `until`, to the end of the task or to a fault, in short calls."""
        executable, job = self.executable, self.job
        done = self._steps_done(int(loop.block), int(loop.t))
        while True:
            chunks, started = executable.chunks, time.perf_counter()
            order = Order.of(job.seed, self.runs, chunks, until)
            loop, _ = executable.advance(self.numbers, self.record_at, order, loop)
            block, t = int(loop.block), int(loop.t)
            seconds, now = time.perf_counter() - started, self._steps_done(block, t)
            worked = min(
                chunks, (now - done) / min(job.plan.width, len(self.runs)) / executable.length
            )
            executable.chunks = int(
                min(max(worked * _CALL_SECONDS / seconds, 1), 16 * chunks, 2**30)
            )
            report(now - done)
            done = now
            if block * job.plan.width >= len(self.runs) or t == until:
                return loop
            if job.setting.checks and self._faulty(loop):
                return loop

    def _by_run(self, packed: Any) -> np.ndarray:
        """(blocks, ..., lanes) as (runs, ...)."""
        array, plan = np.asarray(packed), self.job.plan
        inner = array.shape[1:-1]
        words = array.reshape(plan.blocks, *inner, philox.WORDS, plan.width // philox.WORDS)
        ordered = np.moveaxis(words, (-1, -2), (1, 2)).copy()
        return ordered.reshape(plan.blocks * plan.width, *inner)[: len(self.runs)]

    def _faulty(self, loop: LoopState) -> list[int]:
        totals = self.run.totals.unpack(self._by_run(loop.totals))
        flagged = (totals["_bad_arm"] != 0) | (totals["_bad_leaf"] != 0)
        flagged |= ~(np.isfinite(totals["run_reward"]) & np.isfinite(totals["run_regret"]))
        flagged[: max(self.job.first_checked_run - self.runs.start, 0)] = False
        return np.flatnonzero(flagged).tolist()

    def _raise_fault(self, block: int) -> None:
        """Bisect for the block's first faulty step. Faults are sticky, so none is passed."""
        job = self.job
        # Without the later blocks, the task ends where this one does.
        self.runs = self.runs[: (block + 1) * job.plan.width]
        good, low, high = self._from_block(block), 0, job.setting.steps
        quiet = functools.partial(lambda report, _: report(0), self.report)
        while high - low > 1:
            middle = (low + high) // 2
            trial = self._advance(good, middle, quiet)
            good, low, high = (good, low, middle) if self._faulty(trial) else (trial, middle, high)
        failed = self._advance(good, high, quiet)
        lane = self._faulty(failed)[0]
        totals = self.run.totals.unpack(self._by_run(failed.totals)[lane])
        raise SimulationError(
            f"{job.name}, run {self.runs[lane]}, step {high}: {self._cause(totals)}"
        )

    def _cause(self, totals: dict[str, np.ndarray]) -> str:
        if arm := int(totals["_bad_arm"]):
            hint = " random_argmax and categorical give -1 for a NaN score." if arm == -1 else ""
            return f"select chose arm {arm}, but the arms are 0 to {self.job.parts.env.arms - 1}.{hint}"
        if not np.isfinite(totals["run_regret"]):
            return "the environment's means are NaN or infinite."
        if not np.isfinite(totals["run_reward"]):
            return f"the reward is {'NaN' if np.isnan(totals['run_reward']) else 'infinite'}."
        return f"NaN in the agent's state{self.run.state_names[int(totals['_bad_leaf']) - 1]}."
