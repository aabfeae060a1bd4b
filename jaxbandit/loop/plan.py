"""How runs are cut into blocks and tasks.

On a CPU a plan never depends on the cores, the workers or the other agents, so neither do the
results.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from jaxbandit.loop.traced_run import TracedRun

TASK_STEPS = 2**22  # run-steps: about 20 ms, against 1 ms to start a task and collect it
_LEAST_SHARED = 2**19  # run-steps that are worth a second core
LONGEST_CHUNK = 50
_BLOCK_BYTES = 2**27  # of carry and snapshots, on a CPU
_CACHED_BYTES = 2**18  # of a block's matrices, so that they and their copies stay in the cache


class Accelerators(NamedTuple):
    """The local accelerators."""

    number: int
    free_bytes: int  # on the fullest


class KernelShape(NamedTuple):
    """The sizes that a compiled loop depends on. The horizon is not among them."""

    width: int  # runs of one cell in a block, which advance together
    blocks: int  # the most that one task may have
    records: int  # the most steps that may be recorded
    chunk_bytes: int  # of draws and rows
    on_cpu: bool
    rewrite: bool  # False for plain jax.vmap
    configs: int = 1  # cells that share each block, side by side
    varied: tuple[int, ...] = ()  # which of the numbers differ between them

    @property
    def lanes(self) -> int:
        return self.configs * self.width

    @property
    def in_rounds(self) -> bool:
        """Whether steps go in rounds, whose curves are summed over the lanes at once."""
        return self.rewrite and not self.on_cpu

    def chunk(self, bytes_per_step: int) -> int:
        """Return how many steps' draws are made at once: a number that divides a round horizon."""
        fits = self.chunk_bytes // (max(bytes_per_step, 1) * self.lanes)
        return next(n for n in (LONGEST_CHUNK, 25, 20, 10, 5, 4, 2, 1) if n <= max(fits, 1))


class Plan(NamedTuple):
    kernel_shape: KernelShape
    task_size: int  # runs
    configs_per_block: int = 1  # the most cells that may share a block

    def tasks(self, runs: range) -> Iterator[range]:
        size = self.task_size
        return (runs[first : first + size] for first in range(0, len(runs), size))


def _power_below(count: float) -> int:
    """Return the largest power of 2 that is at most `count`, and at least 1."""
    return 2 ** (max(int(count), 1).bit_length() - 1)


def power_above(count: float) -> int:
    return 2 ** (max(math.ceil(count), 1) - 1).bit_length()


def _capacity_for(records: int, run: TracedRun, usual: int) -> int:
    """Return how many records to make space for: the `usual` number, or else a power of 4."""
    usual = 16 if run.snapshots else min(2**21 // (24 * run.curves.size), usual)
    if records <= usual or records > 4**7:
        return max(records, usual)
    if run.snapshots:  # each call copies them, spare places too
        return power_above(records)
    return 4 ** math.ceil((records - 1).bit_length() / 2)


def _cpu_width(arms: int, runs: int) -> int:
    """Choose the runs in a block: few enough for the cache, and for all cores to get some."""
    widths = {16: 8, 32: 16, 128: 32, 512: 64}
    width = next((width for most, width in widths.items() if runs <= most), 128)
    return min(width, 32) if arms > 64 else width


def _is_large(run: TracedRun) -> bool:
    """Say whether SIMD within one run's arrays beats SIMD across runs.

    The limits are about where the two take equally long. The number of runs has no part in it,
    since the layouts round differently, and a run must be the same in a study of any size.
    """
    # Each lane gathers its slices number by number.
    has_large_matrices = run.matrix_bytes + 4 * run.slice_bytes > 2**15
    return has_large_matrices or run.largest_value >= 2**14 or run.state_bytes > 2**22


def _cpu_plan(run: TracedRun, arms: int, runs: int, records: int, rewrite: bool) -> Plan:
    width = _cpu_width(arms, runs)
    if run.can_stop:  # the last runs to stop each keep a whole block going
        width = min(width, 32)
    while width > 16 and width * run.matrix_bytes > _CACHED_BYTES:
        width //= 2
    capacity = _capacity_for(records, run, 10_000)
    kept_bytes = run.kept_bytes(capacity)
    run_bytes = run.carry_bytes + kept_bytes
    width = min(width, max(_power_below(_BLOCK_BYTES // run_bytes), 4))
    width = 1 if rewrite and _is_large(run) else width
    if run.can_stop:  # enough runs that the slowest few are a small part of the work
        fits = _BLOCK_BYTES // 8 // (run_bytes + run.shared_bytes // width)
        wanted = min(max(runs // 4, 512), runs, 4096, fits)
        used = blocks = power_above(wanted / width)
    else:
        blocks = _power_below(min(4096, 2**22 // kept_bytes) // width)
        work = width * max(run.options.steps * run.cost, run_bytes // 8)
        used = min(max(TASK_STEPS // work, 1), blocks)
        tasks = math.ceil(runs / (used * width))
        if tasks <= 6 and runs * work >= width * _LEAST_SHARED:
            used = math.ceil(runs / width / (tasks + tasks % 2))  # so that cores finish together
    return Plan(KernelShape(width, blocks, capacity, 2**17, True, rewrite), used * width)


def _accelerator_plan(
    run: TracedRun, arms: int, runs: int, records: int, rewrite: bool, cards: Accelerators
) -> Plan:
    """Make each task one block, of as many lanes as the L2 cache and the free memory allow."""
    # A card works on two blocks at once. Each gets a share for its states, and one for a chunk's
    # draws and rows, which are held twice. That leaves a quarter for what XLA adds.
    share = _power_below(cards.free_bytes // 8)
    capacity = _capacity_for(records, run, 1024)
    # The states are held empty, before a call, within it and after it.
    lane_bytes = 4 * (run.carry_bytes + run.kept_bytes(capacity)) + run.working_bytes
    lanes = max(min(_power_below(share // lane_bytes), max(2**22 // power_above(arms), 256)), 4)
    width = min(max(power_above(runs / cards.number), 32), lanes)
    if width > 32 and math.ceil(runs / width) < cards.number:
        width //= 2
    configs_per_block = min(
        lanes // width, _power_below(share // (4 * 24 * capacity * run.curves.size))
    )
    return Plan(
        KernelShape(width, 1, capacity, min(share, 2**30), False, rewrite), width, configs_per_block
    )


def make_plan(
    run: TracedRun, arms: int, runs: int, records: int, cards: Accelerators | None
) -> Plan:
    rewrite = run.options.rewrite and not any(
        program.has_mutable_arrays for program in run.programs
    )
    if cards is None:
        return _cpu_plan(run, arms, runs, records, rewrite)
    return _accelerator_plan(run, arms, runs, records, rewrite, cards)
