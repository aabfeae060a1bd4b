"""How runs are cut into blocks and tasks.

A plan never depends on the cores, the workers or the other agents, so neither do the results.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from jaxbandit.loop.traced_run import TracedRun

TASK_STEPS = 2**20  # run-steps: a few milliseconds, against a fraction of one to dispatch
_BLOCK_BYTES = {True: 2**27, False: 2**32}  # of carry and snapshots, on a CPU and elsewhere
_CACHED_BYTES = 2**18  # of a block's matrices, so that they and their copies stay in the cache
_CHUNK_BYTES = {True: 2**17, False: 2**30}  # of draws and rows
LONGEST_CHUNK = 50
_USUAL_RECORDS = 10_000


class Frame(NamedTuple):
    """All of a plan that the machine code depends on. The horizon does not enter."""

    width: int  # runs in a block, which advance together
    blocks: int  # there is room for so many
    records: int  # and for so many of these
    on_cpu: bool
    rewrite: bool  # False for plain jax.vmap

    def chunk(self, bytes_per_step: int) -> int:
        """How many steps' draws are made at once: a number that divides a round horizon."""
        fits = _CHUNK_BYTES[self.on_cpu] // (max(bytes_per_step, 1) * self.width)
        return next(n for n in (LONGEST_CHUNK, 25, 20, 10, 5, 4, 2, 1) if n <= max(fits, 1))


class Plan(NamedTuple):
    frame: Frame
    task_size: int  # runs

    def tasks(self, runs: range, by_block: bool = False) -> Iterator[range]:
        size = self.frame.width if by_block else self.task_size
        return (runs[first : first + size] for first in range(0, len(runs), size))


def _power_below(count: float) -> int:
    """Of 2, and at least 1."""
    return 2 ** (max(int(count), 1).bit_length() - 1)


def _cpu_width(arms: int, runs: int) -> int:
    """Blocks that stay in the cache, and narrower ones where there are few runs to share out."""
    width = next(
        w for w, most in ((8, 16), (16, 32), (32, 128), (64, 512), (128, runs)) if runs <= most
    )
    return min(width, 32) if arms > 64 else width


def _accelerator_width(arms: int, runs: int) -> int:
    """All runs at once, up to a state that fits a large GPU's L2 cache."""
    most = max(2 ** (22 - (arms - 1).bit_length()), 256)
    return min(max(4 ** math.ceil(math.log(runs, 4)), 256), most)


def _pooled_blocks(runs: int, width: int, run_bytes: int, on_cpu: bool) -> int:
    """Enough runs that the slowest few are a small part of the work, whatever the horizon."""
    wanted = min(max(runs // 4, 512), runs, 4096, _BLOCK_BYTES[on_cpu] // 8 // run_bytes)
    return 2 ** (math.ceil(max(wanted, 1) / width) - 1).bit_length()


def _room_for(records: int, run: TracedRun) -> int:
    """For any usual horizon, unless a record is large. Then it grows in steps of four."""
    usual = 16 if run.snapshots else min(2**21 // (24 * run.curves.size), _USUAL_RECORDS)
    if records <= usual or records > 4**7:
        return max(records, usual)
    return 4 ** math.ceil((records - 1).bit_length() / 2)


def make_plan(
    run: TracedRun, arms: int, runs: int, records: int, on_cpu: bool, rewrite: bool
) -> Plan:
    width = _cpu_width(arms, runs) if on_cpu else _accelerator_width(arms, runs)
    if on_cpu and run.remains:  # the last runs to stop each keep a whole block going
        width = min(width, 32)
    while on_cpu and width > 16 and width * run.matrix_bytes > _CACHED_BYTES:
        width //= 2
    room = _room_for(records, run)
    kept_bytes = 8 * (run.totals.size + room * run.snapshots.size)
    run_bytes = run.carry_bytes + kept_bytes
    while width > 4 and width * run_bytes > _BLOCK_BYTES[on_cpu]:
        width //= 2
    if run.remains:
        used = blocks = _pooled_blocks(runs, width, run_bytes, on_cpu)
    else:
        blocks = _power_below(min(4096, 2**22 // kept_bytes) // width)
        work = width * max(run.setting.steps * run.cost, run_bytes // 8)
        used = min(_power_below(TASK_STEPS // work), blocks)
    rewrite = rewrite and not any(p.has_mutable_arrays for p in run.programs)
    return Plan(Frame(width, blocks, room, on_cpu, rewrite), used * width)
