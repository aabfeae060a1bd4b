"""Adding a block's records to a task's float64 sums, on the device."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.loop.run_results import joined_sums
from jaxbandit.vectorize.lanes import Block, Value, across_lanes, as_bits, from_bits


def packed(arrays: Sequence[Array], width: int) -> Array:
    """Pack arrays side by side as float64, in the shape (numbers, lanes)."""
    return jnp.concatenate([x.astype(np.float64).reshape(-1, width) for x in arrays])


def _lane_sums(deviation: Array, on_cpu: bool) -> tuple[Array, Array]:
    """Return the sums of x and x² over lanes, a vector's width at a time."""
    if not on_cpu:
        return deviation.sum(-1), (deviation**2).sum(-1)
    parts = jnp.split(deviation, max(deviation.shape[-1] // 32, 1), -1)
    return sum(parts[1:], parts[0]).sum(-1), sum((x * x for x in parts[1:]), parts[0] ** 2).sum(-1)


def _block_sums(block: Block, curves: Array) -> Array:
    """Turn (rows, curves, lanes) into (rows, configs, 3, curves), over the block's real lanes.

    Each config is shifted by its first run, to keep the squares small.
    """
    x = curves.reshape(*curves.shape[:2], *block.real.shape)
    deviation = from_bits(as_bits(x - x[..., :1]) & block.real[None, None], np.float64)
    own = jnp.stack([x[..., 0], *_lane_sums(deviation, block.on_cpu)], 1)
    return block.stored(jnp.moveaxis(own, -1, 1))


def over_lanes(configs: int, curves: Array) -> Array:
    """Do the same from within one run's program."""
    shape = len(curves), configs, 3, curves.shape[1]
    return across_lanes.bind(curves, function=_block_sums, shape=shape)


def add_rows(
    block: Block, sums: Array, rows: Value, slot: Array, filled: Array, runs: Array, first: Array
) -> Array:
    """Add the `filled` first rows at `slot`: curves, or their sums `over_lanes`.

    Later blocks join the task's `first`.
    """
    zero = np.int32(0)
    corner = zero, slot, zero, zero

    def add(sums: Array) -> Array:
        own = _block_sums(block, block.lanes(rows)) if len(rows.shape) == 2 else rows.array
        own, count = jnp.swapaxes(own, 0, 1), runs[:, None, None]
        old = lax.dynamic_slice(sums, corner, own.shape)
        joined = joined_sums(old, own, count.astype(np.float64), jnp)
        counts = (lax.broadcasted_iota(np.int32, old.shape, 1) < filled) & (count[..., None] > 0)
        new = jnp.where(counts, jnp.where(first, own, joined), old)
        return lax.dynamic_update_slice(sums, new, corner)

    if not block.on_cpu:
        return add(sums)
    # A loop of at most one round, since a branch would copy the sums.
    start: Any = filled > 0, sums
    return lax.while_loop(lambda c: c[0], lambda c: (False, add(c[1])), start)[1]
