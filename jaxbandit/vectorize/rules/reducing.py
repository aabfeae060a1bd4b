"""Reductions over arms, in forms that XLA vectorises along the lanes."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize.lanes import SAME, Block, Value, has_bits
from jaxbandit.vectorize.primitives import ELEMENTWISE
from jaxbandit.vectorize.program import Op

Rows = tuple[Array, ...]  # of arrays that are reduced together
Merge = Callable[[Rows, Rows], Rows]
FAN_IN = 12  # rows merged in one loop; XLA stores a producer that is read much more often

PLAIN = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
    "reduce_xor": lax.bitwise_xor,
}
_BEATS, _FEW = {"reduce_max": lax.gt, "reduce_min": lax.lt}, 4


def in_pairs(merge: Callable[[Any, Any], Any], parts: list[Any]) -> Any:
    """Merge the parts as a tree. In a chain, each merge would wait for the one before."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return merge(in_pairs(merge, parts[:half]), in_pairs(merge, parts[half:]))


def _extreme(beats: Callable[[Array, Array], Array], parts: list[Rows]) -> Rows:
    """Merge floats by one instruction each, and look for NaN apart. XLA's `max` takes four."""
    best = in_pairs(lambda a, b: lax.select(beats(a, b), a, b), [x for (x,) in parts])
    return (jnp.where(in_pairs(lax.bitwise_or, [x != x for (x,) in parts]), np.nan, best),)


def fold(block: Block, merge: Callable[[list[Rows]], Rows], arrays: Rows, axis: int) -> Rows:
    """Reduce arrays together, a few rows at a time, elementwise. XLA's own inner loop is scalar."""

    def rows(start: int, count: int) -> tuple[Array, ...]:
        return tuple(lax.slice_in_dim(x, start, start + count, axis=axis) for x in arrays)

    size, leftovers = arrays[0].shape[axis], []
    while size > 1:
        parts = (
            size
            if size <= FAN_IN
            else max(range(FAN_IN // 2, FAN_IN + 1), key=lambda n: (-(size % n), n))
        )
        count = size // parts
        if size % parts:
            leftovers.append(fold(block, merge, rows(parts * count, size % parts), axis))
        merged = merge([rows(i * count, count) for i in range(parts)])
        arrays, size = block.stored_together(*merged), count
    found = tuple(lax.squeeze(x, (axis,)) for x in arrays)
    return functools.reduce(lambda a, b: merge([a, b]), leftovers, found)


def over_axes(block: Block, name: str, x: Array, axes: tuple[int, ...]) -> Array | None:
    """Return a plain reduction, where the axes are too long for XLA's own."""
    beats = _BEATS.get(name) if x.dtype.kind == "f" else None
    long = np.prod([x.shape[axis] for axis in axes]) > (_FEW if beats else FAN_IN)
    if not (block.on_cpu and long and has_bits(x.dtype) and x.dtype != np.float16):
        return None

    def merge(parts: list[Rows]) -> Rows:
        return _extreme(beats, parts) if beats else (in_pairs(PLAIN[name], [x for (x,) in parts]),)

    for axis in sorted(axes, reverse=True):
        (x,) = fold(block, merge, (x,), axis)
    return x


def plain(block: Block, op: Op, args: list[Value]) -> list[Array]:
    x = block.lanes(args[0])
    folded = over_axes(block, op.name, x, op.params["axes"])
    return op.bind(x) if folded is None else [folded]


def _together(
    block: Block, merge: Merge, arrays: tuple[Array, ...], start: tuple[Any, ...], axis: int
) -> list[Array]:
    """Reduce several arrays at once along an axis, from `start`, the merge's identity."""
    if block.on_cpu and arrays[0].shape[axis] and all(has_bits(x.dtype) for x in arrays):
        return list(fold(block, functools.partial(in_pairs, merge), arrays, axis))
    return list(lax.reduce(arrays, start, merge, (axis,)))


def starts_from_identity(op: Op) -> bool:
    """Say whether a `lax.reduce` is the package's own, whose initial value can be left out."""
    return str(getattr(op.params["computation"], "__module__", "")).startswith("jaxbandit.")


def custom(block: Block, op: Op, args: list[Value], axes: Any = None) -> list[Array] | None:
    operands, initial = args[: len(args) // 2], args[len(args) // 2 :]
    if any(value.kind is not SAME for value in initial):
        return None
    (body,), axes = op.bodies["jaxpr"], axes or op.params["dimensions"]
    arrays, start = tuple(map(block.lanes, operands)), tuple(x.array for x in initial)
    if len(axes) != 1 or any(step.name not in ELEMENTWISE for step in body.ops):
        return op.bind(*arrays, *start)

    def merge(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        def widened(constant: Any) -> Array:
            return lax.broadcast(constant, a[0].shape)

        return tuple(body.interpret([*a, *b], lambda step, values: step.bind(*values), widened))

    found = _together(block, merge, arrays, start, axes[0])
    if starts_from_identity(op) or not block.on_cpu:
        return found
    return list(merge(tuple(lax.broadcast(x, found[0].shape) for x in start), tuple(found)))


def arg_extreme(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    """Find the first NaN, or else the first extreme, by a merge that XLA can vectorise."""
    x, (axis,) = block.lanes(args[0]), op.params["axes"]
    if x.dtype.kind not in "iuf":
        return None
    largest, size = op.name == "argmax", x.shape[axis]
    beats = lax.gt if largest else lax.lt
    index = lax.broadcasted_iota(np.int32, x.shape, axis)
    limits: Any = (-np.inf, np.inf)
    if x.dtype.kind == "f":
        # A NaN becomes the best value, with an index ahead of every real one.
        index = jnp.where(x != x, index - size, index)
        x = jnp.where(x != x, limits[largest], x)
    else:
        limits = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)

    def merge(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        ahead = beats(a[0], b[0])
        first = lax.select(a[0] == b[0], lax.min(a[1], b[1]), b[1])
        return lax.select(ahead, a[0], b[0]), lax.select(ahead, a[1], first)

    initial = (np.array(limits[not largest], x.dtype), np.int32(size))
    best = _together(block, merge, (x, index), initial, axis)[1]
    return [jnp.where(best < 0, best + size, best).astype(op.outputs[0].dtype)]
