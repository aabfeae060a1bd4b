"""How runs are cut into blocks and tasks.

A plan never depends on the cores, the workers or the other agents, so neither do the results.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbandit.loop.tracing import TracedRun

TASK_STEPS = 2**20  # run-steps: a few milliseconds, against a fraction of one to dispatch
_BLOCK_BYTES = {True: 2**27, False: 2**32}  # of carry and snapshots, on a CPU and elsewhere
_CACHED_BYTES = 2**18  # of a block's matrices, so that they and their copies stay in the cache
_CHUNK_BYTES = {True: 2**16, False: 2**30}  # of draws and rows


class Plan(NamedTuple):
    width: int  # runs in a block, which advance together
    blocks: int  # blocks in a task
    records: int
    interval: int  # the usual number of steps between recorded ones
    on_cpu: bool
    rewrite: bool  # False for plain jax.vmap

    def chunk(self, bytes_per_step: int, steps: int, dense: bool) -> int:
        """How many steps' draws are made at once."""
        fits = _CHUNK_BYTES[self.on_cpu] // (max(bytes_per_step, 1) * self.width)
        longest = min(max(fits, 1), 256 if self.on_cpu else 32)
        span = steps if dense else self.interval
        return math.ceil(span / math.ceil(span / longest))

    @property
    def task_size(self) -> int:
        return self.width * self.blocks

    def tasks(self, runs: range) -> Iterator[range]:
        size = self.task_size
        return (runs[first : first + size] for first in range(0, len(runs), size))


def _cpu_width(arms: int, runs: int, steps: int) -> int:
    """Blocks that stay in the cache, and narrower ones where there are few runs to share out."""
    if runs <= 16:
        return 8
    if runs <= 64 or arms > 64 or (runs <= 512 and steps > 2**14):
        return 32
    return 128


def _accelerator_width(arms: int, runs: int) -> int:
    """All runs at once, up to a state that fits a large GPU's L2 cache."""
    most = max(2 ** (22 - (arms - 1).bit_length()), 256)
    return min(max(4 ** math.ceil(math.log(runs, 4)), 256), most)


def _pooled_blocks(runs: int, width: int, run_bytes: int, on_cpu: bool) -> int:
    """Enough runs that the slowest few are a small part of the work, whatever the horizon."""
    wanted = min(max(runs // 4, 512), runs, 4096, _BLOCK_BYTES[on_cpu] // 8 // run_bytes)
    return 2 ** (math.ceil(max(wanted, 1) / width) - 1).bit_length()


def make_plan(
    run: TracedRun, arms: int, runs: int, record_at: np.ndarray, on_cpu: bool, rewrite: bool
) -> Plan:
    steps = run.setting.steps
    width = _cpu_width(arms, runs, steps) if on_cpu else _accelerator_width(arms, runs)
    if on_cpu and run.remains:  # the last runs to stop each keep a whole block going
        width = min(width, 32)
    while on_cpu and width > 16 and width * run.matrix_bytes > _CACHED_BYTES:
        width //= 2
    run_bytes = run.carry_bytes + 8 * len(record_at) * run.snapshots.size
    while width > 4 and width * run_bytes > _BLOCK_BYTES[on_cpu]:
        width //= 2
    work = width * max(steps * run.cost, run_bytes // 8, 16)
    blocks = 2 ** (max(TASK_STEPS // work, 1).bit_length() - 1)
    if run.remains:
        blocks = _pooled_blocks(runs, width, run_bytes, on_cpu)
    interval = int(np.percentile(np.diff(record_at, prepend=0), 75, method="higher"))
    rewrite = rewrite and not any(p.has_mutable_arrays for p in (run.start, run.step, run.finish))
    return Plan(width, blocks, len(record_at), interval, on_cpu, rewrite)
