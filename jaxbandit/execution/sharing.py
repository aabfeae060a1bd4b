"""Lets cells that differ only in floats share a block on an accelerator, each as one config."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxbandit.execution.cell import Cell
from jaxbandit.loop.kernel import LoopState
from jaxbandit.loop.plan import KernelShape, power_above
from jaxbandit.vectorize.lanes import VARIES, Kind

_BY_LANE = 256  # the most numbers of an array that each lane may have for itself
_LEAST_LANES, _MOST_BLOCKS = 2**15, 8  # with fewer lanes, a card waits for its kernels to start


def groups(cells: Iterable[Cell]) -> Iterator[list[Cell]]:
    """Yield the cells that can share blocks, in groups of even size."""
    alike = collections.defaultdict(list)
    for cell in cells:
        large = (id(x) for x in cell.numbers if x.size > _BY_LANE)
        alike[(cell.run, *large) if cell.job.plan.configs_per_block > 1 else cell].append(cell)
    for configs in alike.values():
        count = math.ceil(len(configs) / configs[0].job.plan.configs_per_block)
        size = math.ceil(len(configs) / count)
        yield from (configs[first : first + size] for first in range(0, len(configs), size))


def kernel_shape_of(configs: Sequence[Cell]) -> KernelShape:
    """Return a group's shape, padded to a power of two so that like groups compile once."""
    shape = configs[0].job.plan.kernel_shape
    if len(configs) > 1:
        columns = enumerate(zip(*(cell.numbers for cell in configs), strict=True))
        varied = (
            i for i, x in columns if x[0].size <= _BY_LANE and len({v.tobytes() for v in x}) > 1
        )
        shape = shape._replace(configs=power_above(len(configs)), varied=tuple(varied))
    if shape.on_cpu or not configs[0].run.can_stop:
        return shape
    # Stopped runs save time only once they have left a whole block.
    blocks = max(min(shape.lanes // _LEAST_LANES, shape.width // 32, _MOST_BLOCKS), 1)
    return shape._replace(width=shape.width // blocks, blocks=blocks)


def filled(configs: Sequence[Any], kernel_shape: KernelShape) -> list[Any]:
    """Pad a list with one entry for each config to the kernel's size, by repeating the first."""
    return [*configs, *[configs[0]] * (kernel_shape.configs - len(configs))]


def numbers_of(configs: Sequence[Cell], kernel_shape: KernelShape) -> list[np.ndarray]:
    numbers = list(configs[0].numbers)
    for i in kernel_shape.varied:
        numbers[i] = np.stack([cell.numbers[i] for cell in filled(configs, kernel_shape)], -1)
    return numbers


def own_lanes(array: Any, kernel_shape: KernelShape, config: int) -> np.ndarray:
    return np.asarray(array)[..., config * kernel_shape.width : (config + 1) * kernel_shape.width]


def _each_array(by_lane: Any, shared: Any, kinds: list[Kind], *loops: LoopState) -> LoopState:
    carries = zip(kinds, *(loop.carry for loop in loops), strict=True)
    names = "totals", "snapshots", *(() if loops[0].runs is None else ("runs", "after_stop"))
    return loops[0]._replace(
        carry=[(by_lane if kind is VARIES else shared)(*x) for kind, *x in carries],
        **{name: jax.tree.map(by_lane, *(getattr(loop, name) for loop in loops)) for name in names},
    )


def own_part(
    loop: LoopState, kinds: list[Kind], kernel_shape: KernelShape, config: int
) -> LoopState:
    """Return the state as if that config were alone, on the host."""
    part = _each_array(lambda x: own_lanes(x, kernel_shape, config), np.asarray, kinds, loop)
    return part._replace(sums=np.asarray(loop.sums)[config])


def joined(parts: Sequence[LoopState], kinds: list[Kind], kernel_shape: KernelShape) -> LoopState:
    if kernel_shape.configs == 1:
        return parts[0]._replace(sums=parts[0].sums[None])
    parts = filled(parts, kernel_shape)
    loop = _each_array(lambda *x: np.concatenate(x, -1), lambda *x: x[0], kinds, *parts)
    return loop._replace(sums=np.stack([part.sums for part in parts]))
