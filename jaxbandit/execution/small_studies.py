"""A study with fewer tasks than cores is shared out by block, with the same bits."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxbandit.execution.cell import Cell
from jaxbandit.loop.plan import TASK_STEPS
from jaxbandit.loop.tally import Merger, Tally


def share_sizes(cells: Sequence[Cell], runs: range, cores: int) -> dict[Cell, int]:
    """Nothing, if whole tasks keep the cores busy."""
    tasks = sum(math.ceil(len(runs) / cell.job.plan.task_size) for cell in cells)
    if tasks >= cores or not cells[0].job.plan.frame.on_cpu:
        return {}
    sizes = {cell: _share(cell, runs, math.ceil(cores / len(cells))) for cell in cells}
    return sizes if min(sizes.values()) < len(runs) else {}


def _share(cell: Cell, runs: range, shares: int) -> int:
    """How many runs each core should take: whole blocks, whose sums all fit the frame."""
    (frame, task_size, _), run = cell.job.plan, cell.compiled.run
    if run.remains:
        return task_size
    worthwhile = TASK_STEPS / 16 / (run.setting.steps * run.cost)
    blocks = math.ceil(max(len(runs) / shares, worthwhile) / frame.width)
    return frame.width * min(blocks, frame.blocks, frame.records // len(cell.job.record_at))


def _blocks(cell: Cell, share: Tally) -> Iterator[Tally]:
    records, width = len(cell.job.record_at), cell.job.plan.frame.width
    if len(share.sums) == records:  # one block, or a whole task of runs that can stop
        yield share
        return
    for i, sums in enumerate(np.split(share.sums, len(share.sums) // records)):
        own = slice(i * width, (i + 1) * width)
        yield Tally(sums, share.totals[own], share.snapshots[own])


def as_tasks(shares: Iterator[tuple[Cell, Any]], runs: range) -> Iterator[tuple[Cell, Tally]]:
    """Join the blocks of those shares into the very tallies that whole tasks would have given."""
    merger, done = Merger(0), 0
    for cell, share in shares:
        for block in _blocks(cell, share):
            if merger.runs == merger.wanted:
                merger = Merger(min(cell.job.plan.task_size, len(runs) - done))
            merger.add(block)
            if merger.runs == merger.wanted:
                yield cell, merger.tally
                done = (done + merger.runs) % len(runs)
