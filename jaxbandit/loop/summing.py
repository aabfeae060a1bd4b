"""Adding a block's records to a task's float64 sums, on the device."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.loop.run_results import joined_sums
from jaxbandit.vectorize.lanes import Block, as_bits, from_bits


def packed(arrays: Sequence[Array], width: int) -> Array:
    """Pack arrays side by side as float64, in the shape (numbers, lanes)."""
    return jnp.concatenate([x.astype(np.float64).reshape(-1, width) for x in arrays])


def _lane_sums(deviation: Array, on_cpu: bool) -> tuple[Array, Array]:
    """Return the sums of x and x² over lanes, a vector's width at a time."""
    if not on_cpu:
        return deviation.sum(-1), (deviation**2).sum(-1)
    parts = jnp.split(deviation, max(deviation.shape[-1] // 32, 1), -1)
    return sum(parts[1:], parts[0]).sum(-1), sum((x * x for x in parts[1:]), parts[0] ** 2).sum(-1)


def add_rows(
    block: Block,
    sums: Array,
    curves: Array,
    slot: Array,
    filled: Array,
    real: Array,
    runs: Array,
    first: Array,
) -> Array:
    """Add the `filled` first rows of the curves at `slot`, for each config's `real` lanes.

    A block is shifted by its first run, to keep the squares small. Later blocks join the
    task's `first`.
    """
    zero = np.int32(0)
    corner = zero, slot, zero, zero

    def add(sums: Array) -> Array:
        x, count = curves.reshape(*curves.shape[:2], *real.shape), runs[:, None, None]
        deviation = from_bits(as_bits(x - x[..., :1]) & real[None, None], np.float64)
        own = jnp.stack([x[..., 0], *_lane_sums(deviation, block.on_cpu)], 1)
        own = block.stored(jnp.moveaxis(own, -1, 0))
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
