"""How single operations run when a block is one run, so that SIMD works inside its own arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize import in_place
from jaxbandit.vectorize.lanes import VARIES, Block, Value, has_bits
from jaxbandit.vectorize.program import Op
from jaxbandit.vectorize.rules import indexing, reducing
from jaxbandit.vectorize.rules.table import RULES as LANE_RULES

_GROUP = 16  # terms that one pass adds
_MOST_UNROLLED = 4  # passes
_VECTOR = 16
_SMALL_PRODUCT = (
    2**12
)  # multiplications, below which a call of the library costs more than it saves
_LONG = 256  # numbers


def _read(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    if len(args) < 2:
        return None
    source, first, *others = args
    (read,) = op.bind(
        source.array, in_place.in_turn(block, source, first.array), *(x.array for x in others)
    )
    return [in_place.note_read(block, source, read)]


def _write(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    target, new, *starts = args
    if not (has_bits(op.outputs[0].dtype) and op.inputs[1].size):
        return None
    written = in_place.after_reads(block, target, new.array)
    return [
        in_place.note_write(block, op.bind(target.array, written, *(x.array for x in starts))[0])
    ]


def _summed(
    block: Block, term: Callable[[Any], Array], count: int, shape: tuple[int, ...], dtype: Any
) -> Array:
    """Add up the terms, a group in each pass over the total."""

    def with_group(total: list[Array], first: Any, size: int) -> Array:
        return functools.reduce(lax.add, total + [term(first + np.uint32(i)) for i in range(size)])

    groups, total = count // _GROUP, []
    if groups > _MOST_UNROLLED:

        def add(carry: Any) -> Any:
            return carry[0] + np.uint32(_GROUP), with_group([carry[1]], carry[0], _GROUP)

        start = np.uint32(0), jnp.zeros(shape, dtype)
        total = [lax.while_loop(lambda carry: carry[0] < groups * _GROUP, add, start)[1]]
    for first in range(groups * _GROUP * len(total), count, _GROUP):
        partial = with_group(total, np.uint32(first), min(_GROUP, count - first))
        total = [lax.optimization_barrier(block.stored(partial))]
    return total[0]


def _dot(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    """Multiply a matrix and a vector as elementwise work. XLA's own loop for that is scalar."""
    (summed, batched), out = op.params["dimension_numbers"], op.outputs[0]
    is_plain = all(x.dtype == out.dtype for x in op.inputs) and out.dtype in (
        np.float32,
        np.float64,
    )
    if not (is_plain and len(summed[0]) == 1 and all(x.size for x in op.inputs)):
        return None
    terms, larger = args[0].shape[summed[0][0]], int(op.inputs[1].size > op.inputs[0].size)
    if out.size * terms > max(op.inputs[larger].size, _SMALL_PRODUCT):
        return None
    for arg in args:
        block.store(arg)

    def factor(side: int, first: Any, width: int) -> Array:
        """Return one side of `width` terms, in the result's shape with those terms last."""
        x, (axis,), batch = args[side].array, summed[side], batched[side]
        free = [i for i in range(x.ndim) if i != axis and i not in batch]
        start = len(args[0].shape) - 1 if side else len(batch)
        places = *range(len(batch)), *range(start, start + len(free)), len(out.shape)
        part = lax.transpose(lax.dynamic_slice_in_dim(x, first, width, axis), (*batch, *free, axis))
        return lax.broadcast_in_dim(part, (*out.shape, width), places)

    def products(first: Any, width: int) -> Array:
        return factor(0, first, width) * factor(1, first, width)

    # Terms that lie side by side in memory are taken a vector at a time.
    is_last = (
        summed[larger][0] == len(args[larger].shape) - 1
        and out.size * terms <= op.inputs[larger].size
    )
    if not is_last:
        return [_summed(block, lambda i: products(i, 1)[..., 0], terms, out.shape, out.dtype)]
    width = min(terms, _VECTOR)
    total = _summed(
        block,
        lambda i: products(i * np.uint32(width), width),
        terms // width,
        (*out.shape, width),
        out.dtype,
    ).sum(-1)
    return [
        block.stored(
            total + products(terms - terms % width, terms % width).sum(-1)
            if terms % width
            else total
        )
    ]


def _reduced(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    """Merge a long axis as the lanes' rules do, in whole vectors."""
    if op.inputs[0].size < _LONG:
        return None
    is_rowwise = len(args[0].shape) == 2 and op.params.get("dimensions") == (1,)
    if is_rowwise and reducing.starts_from_identity(op):
        # The rows are short, so they serve as the lanes.
        turned = [Value(block.stored(x.array).T, VARIES) if x.shape else x for x in args]
        rows = dataclasses.replace(block, width=args[0].shape[0])
        return reducing.custom(rows, op, turned, (0,))
    if len(args[0].shape) > 1:
        return None
    found = LANE_RULES[op.name](block, op, args)
    return found and [x[..., 0] for x in found]


RULES = {
    **dict.fromkeys(("gather", "dynamic_slice"), _read),
    **dict.fromkeys(indexing.COMBINE, indexing.shared_scatter),
    **dict.fromkeys(("reduce", "argmax", "argmin", *reducing.PLAIN), _reduced),
    "dynamic_update_slice": _write,
    "dot_general": _dot,
}
