"""Runs that can stop. They advance in stages, and between stages the stopped ones leave.

The rest are packed into fewer blocks. Each stage adds a small share to the steps so far, which is
the most by which a stopped run is carried along. Stages depend on nothing but the runs.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxbandit.loop.kernel import LoopState, Stage
from jaxbandit.loop.plan import LONGEST_CHUNK
from jaxbandit.loop.run_results import RunResults, add_sums
from jaxbandit.loop.traced_run import TracedRun
from jaxbandit.vectorize.lanes import VARIES, Kind

_SHORTEST_STAGE = 32
_GROWTH = 8  # a stage adds this share, 1/8, to the steps so far


def by_place(packed: Any, count: int, words: int = 1) -> np.ndarray:
    """Turn an array of (blocks, ..., lanes) into one of (runs, ...).

    The lanes hold every so-manyth run in turn, as the cipher's `words` lie.
    """
    *leading, lanes = packed.shape
    used = np.asarray(packed).reshape(*leading, words, lanes // words)[: -(-count // lanes)]
    by_run = np.moveaxis(used, (-1, -2), (1, 2)).copy()  # an index array would hold the GIL
    return by_run.reshape(len(used) * lanes, *leading[1:])[:count]


def stage_end(t: int, horizon: int, on_cpu: bool) -> int:
    """Return the last step of the stage that follows step t."""
    steps = max(t // _GROWTH, _SHORTEST_STAGE)
    # An accelerator takes whole chunks, since the host waits at each step of a broken one.
    return min(t + steps + (0 if on_cpu else -steps % LONGEST_CHUNK), horizon)


class StoppedRuns(NamedTuple):
    """What the runs that have left gave. Its arrays are changed in place."""

    totals: np.ndarray  # (runs, totals)
    snapshots: dict[str, np.ndarray]  # each (runs, records, ...)
    sums: np.ndarray  # (2, 3, curves): what they add to the next record, and to each later one

    @classmethod
    def empty(cls, run: TracedRun, runs: int, records: int) -> "StoppedRuns":
        snapshots = run.snapshots.zeros((runs, records))
        return cls(np.zeros((runs, run.totals.size)), snapshots, np.zeros((2, 3, run.curves.size)))

    @np.errstate(invalid="ignore")
    def after(
        self,
        stage: Stage,
        loop: LoopState,
        run: TracedRun,
        kinds: list[Kind],
        record_at: np.ndarray,
        first_run: int,
    ) -> tuple[int, LoopState]:
        """Take in a finished stage, and pack the runs that go on. It also returns their number."""
        gone = len(self.totals) - stage.runs
        slot, sums = int(np.searchsorted(record_at, stage.end, "right")), loop.sums.copy()
        rows, totals, after_stop = (
            by_place(x, stage.runs) for x in (loop.runs - first_run, loop.totals, loop.after_stop)
        )
        self.totals[rows], recorded = totals, slice(stage.slot, slot)
        for name, values in loop.snapshots.items():
            self.snapshots[name][rows, recorded] = by_place(values[:, recorded], stage.runs)
        if gone and slot > stage.slot:
            add_sums(sums[stage.slot], self.sums[0], gone)
            add_sums(sums[stage.slot + 1 : slot], self.sums[1], gone)
            self.sums[0] = self.sums[1]

        leaves = (run.totals.unpack(totals)["stopped"] > 0) | (stage.end == run.options.steps)
        if leaves.any():
            after_stop = after_stop[leaves].reshape(leaves.sum(), 2, -1)
            curves, kept = np.split(after_stop, [run.curves.size], -1)
            for name, values in run.snapshots.unpack(kept).items():
                self.snapshots[name][rows[leaves], slot : slot + 1] = values[:, :1]
                self.snapshots[name][rows[leaves], slot + 1 :] = values[:, 1:]
            deviations = curves - curves[0]
            own = np.stack([curves[0], deviations.sum(0), (deviations**2).sum(0)], 1)
            if gone:
                add_sums(self.sums, own, len(curves))
            else:
                self.sums[:] = own
            loop = _packed(loop, kinds, np.flatnonzero(~leaves))
        if leaves.all():
            sums[slot], sums[slot + 1 : len(record_at)] = self.sums
        return int((~leaves).sum()), loop._replace(sums=sums)

    def results(self, sums: np.ndarray) -> RunResults:
        return RunResults(sums, self.totals, self.snapshots)


def _packed(loop: LoopState, kinds: list[Kind], staying: np.ndarray) -> LoopState:
    """Move runs from the end into the gaps. A last block is filled up with copies of one."""
    width, count = loop.runs.shape[1], len(staying)
    gaps = np.setdiff1d(np.arange(count + -count % width), staying[staying < count], True)
    movers = np.concatenate([staying[staying >= count], staying[:1].repeat(-count % width)])
    (to_block, to_lane), (block, lane) = np.divmod(gaps, width), np.divmod(movers, width)

    def moved(array: np.ndarray) -> np.ndarray:
        new = array.copy()
        if width == 1:
            new[to_block] = array[block]
        else:
            new[to_block, ..., to_lane] = array[block, ..., lane]
        return new

    carry = [
        moved(x) if kind is VARIES or width == 1 else x
        for x, kind in zip(loop.carry, kinds, strict=True)
    ]
    return loop._replace(carry=carry, runs=moved(loop.runs), totals=np.zeros_like(loop.totals))
