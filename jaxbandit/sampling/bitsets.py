"""Sets of arms as the bits of 32-bit words, one word for each group of arms."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def group_width(size: int) -> int:
    """Choose a width up to 32: one that divides the size if a fair one does, else the most even."""
    most_even = math.ceil(size / math.ceil(size / 32))
    return next(
        (width for width in range(32, 15, -1) if size % width == 0 and size > 32), most_even
    )


def in_groups(values: Array, fill: Any) -> Array:
    """Reshape a vector to (groups, width), padding the last group."""
    size, width = len(values), group_width(len(values))
    if size % width:
        values = jnp.concatenate([values, jnp.full(-size % width, fill, values.dtype)])
    return values.reshape(-1, width)


def member_bits(shape: tuple[int, ...]) -> Array:
    """Return the bit that stands for each member of each group."""
    return jnp.uint32(1) << lax.broadcasted_iota(jnp.uint32, shape, 1)


def pack(members: Array) -> Array:
    """Return one word for each row of a (groups, width) mask."""
    bits = jnp.where(members, member_bits(members.shape), jnp.uint32(0))
    return jnp.sum(bits, axis=1, dtype=jnp.uint32)


def _partial_counts(word: Array, width: int) -> list[Array]:
    """Return the number of set bits in each field of 1, 2, 4, ... bits, up to a field that holds
    all."""
    counts = [word]
    for level in range((width - 1).bit_length()):
        size = 1 << level
        lower_halves = np.uint32(0xFFFFFFFF // ((1 << size) + 1))
        counts.append((counts[-1] & lower_halves) + ((counts[-1] >> size) & lower_halves))
    return counts


def count(word: Array, width: int) -> Array:
    return _partial_counts(word, width)[-1].astype(jnp.int32)


def nth_member(word: Array, n: Array, width: int) -> Array:
    """Return the position of the word's n-th set bit, from 0, by halving."""
    position = jnp.uint32(0)
    for level, counts in reversed(list(enumerate(_partial_counts(word, width)[:-1]))):
        size = 1 << level
        below = ((counts >> position) & ((1 << size) - 1)).astype(jnp.int32)
        position, n = (
            jnp.where(below <= n, position + size, position),
            jnp.where(below <= n, n - below, n),
        )
    return position.astype(jnp.int32)
