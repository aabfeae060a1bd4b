"""Adding a block's records to a task's float64 sums, on the device."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize.lanes import Block, as_bits, from_bits


def packed(arrays: Sequence[Array], leading: tuple[int, ...], width: int) -> Array:
    """Float64 of shape (*leading, numbers, lanes)."""
    flat = [
        x.astype(np.float64).reshape(*leading, math.prod(x.shape[len(leading) : -1]), width)
        for x in arrays
    ]
    return jnp.concatenate(flat, -2) if flat else jnp.zeros((*leading, 0, width))


def _lane_sums(deviation: Array, on_cpu: bool) -> tuple[Array, Array]:
    """The sums of x and x² over lanes, a vector's width at a time."""
    if not on_cpu:
        return deviation.sum(-1), (deviation**2).sum(-1)
    parts = jnp.split(deviation, max(deviation.shape[-1] // 32, 1), -1)
    return sum(parts[1:], parts[0]).sum(-1), sum((x * x for x in parts[1:]), parts[0] ** 2).sum(-1)


def add_rows(
    block: Block,
    sums: Array,
    curves: list[Array],
    slot: Array,
    filled: Array,
    real: Array,
    first: Array,
) -> Array:
    """Add the `filled` first rows of each curve at `slot`, for the lanes whose bits are `real`.

    They are shifted by the task's first run, in its `first` block, to keep the squares small.
    """
    rows, corner = len(curves[0]), (slot, np.int32(0), np.int32(0))
    old = lax.dynamic_slice(sums, corner, (rows, *sums.shape[1:]))
    columns, start = [], 0
    for curve in curves:
        x = curve.reshape(rows, -1, block.width)
        shift = jnp.where(first, x[..., 0], old[:, 0, start : start + x.shape[1]])
        deviation = from_bits(as_bits(x - shift[..., None]) & real[None, None], np.float64)
        columns.append(jnp.stack([shift, *_lane_sums(deviation, block.on_cpu)], 1))
        start += x.shape[1]
    added = jnp.concatenate(columns, -1)
    row, part = (lax.broadcasted_iota(np.int32, old.shape, axis) for axis in (0, 1))
    new = jnp.where(row < filled, jnp.where(part == 0, added, old + added), old)
    return lax.dynamic_update_slice(sums, new, corner)
