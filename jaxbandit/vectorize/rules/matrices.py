"""Products, factorisations and solves of small matrices, with a matrix in each lane.

A library call would take the runs one at a time. Here each step of the textbook algorithm is
elementwise, and so works on all runs at once. Arrays are (..., rows, columns, lanes).
"""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize.lanes import Block, Value, has_bits
from jaxbandit.vectorize.program import Op
from jaxbandit.vectorize.rules.reducing import fold, in_pairs

_TERMS = 16  # of a sum of products that one loop takes
_LONGEST_SUM = 512
_SMALL_PRODUCT = 4096  # multiplications that an accelerator does better lane by lane
_LARGEST = 64  # rows; beyond this a library is faster


def dot(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    (summed, batched), out = op.params["dimension_numbers"], op.outputs[0]
    terms = math.prod(args[0].shape[axis] for axis in summed[0])
    same_type = all(var.dtype == out.dtype for var in op.inputs)
    plain = has_bits(out.dtype) and out.dtype != bool and out.dtype.itemsize >= 4
    suits = terms <= _LONGEST_SUM if block.on_cpu else out.size * terms <= _SMALL_PRODUCT
    if not (same_type and plain and suits and terms and out.size):
        return None

    def factors(side: int, position: int) -> list[Array]:
        """Return one side of each term, with its free axes from this position of the result's."""
        arg, shared = args[side], len(batched[side])
        if math.prod(arg.shape) < out.size * terms or terms > _TERMS:
            block.store(arg)  # or each of its readers would compute it again
        free = [i for i in range(len(arg.shape)) if i not in (*summed[side], *batched[side])]
        x, order = block.lanes(arg), (*batched[side], *free, len(arg.shape))
        axes = (*range(shared), *range(position, position + len(free)), len(out.shape))
        found = []
        for index in np.ndindex(*(arg.shape[axis] for axis in summed[side])):
            places = dict(zip(summed[side], index, strict=True))
            part = x[tuple(places.get(axis, slice(None)) for axis in range(x.ndim))]
            part = lax.transpose(part, np.argsort(np.argsort(order)).tolist())
            found.append(lax.broadcast_in_dim(part, (*out.shape, block.width), axes))
        return found

    left = factors(0, len(batched[0]))
    products = list(map(lax.mul, left, factors(1, len(args[0].shape) - len(summed[0]))))
    total: list[Array] = []
    for start in range(0, terms, _TERMS):
        partial = functools.reduce(lax.add, total + products[start : start + _TERMS])
        total = [lax.optimization_barrier(block.stored(partial)) if terms > 1 else partial]
    return total


def _suits(block: Block, op: Op) -> bool:
    *_, rows, columns = (matrix := op.inputs[0]).shape
    is_real = matrix.dtype in (np.float32, np.float64)
    return block.on_cpu and is_real and rows == columns <= _LARGEST and op.outputs[0].size > 0


def _places(x: Array, axis: int) -> Array:
    return lax.broadcasted_iota(np.int32, x.shape, x.ndim + axis)


def _line(block: Block, x: Array, j: Any, axis: int) -> Array:
    """Return a row (axis -3) or a column (-2), kept apart so that x can be changed in place."""
    return block.stored(lax.dynamic_slice_in_dim(x, j, 1, x.ndim + axis))


def _over_rows(block: Block, merge: Any, x: Array) -> Array:
    (merged,) = fold(block, lambda rows: (in_pairs(merge, [y for (y,) in rows]),), (x,), x.ndim - 3)
    return jnp.expand_dims(merged, -3)


def _steps(count: int, step: Any, start: Any) -> Any:
    return lax.fori_loop(np.int32(0), np.int32(count), step, start)


def cholesky(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    if not _suits(block, op):
        return None

    def next_column(j: Array, lower: Array) -> Array:
        """Find column j.

        `lower` holds the columns as rows, so that each is written in one piece.
        """
        done = _over_rows(block, lax.add, lower * _line(block, lower, j, -2))
        column = block.stored(_line(block, a, j, -2).swapaxes(-2, -3) - done)
        root = block.stored(lax.sqrt(_line(block, column, j, -2)))
        column = block.stored(jnp.where(_places(column, -2) < j, 0, column / root))
        return lax.dynamic_update_slice_in_dim(lower, column, j, lower.ndim - 3)

    a = block.lanes(args[0])
    lower = _steps(op.inputs[0].shape[-1], next_column, jnp.zeros_like(a)).swapaxes(-2, -3)
    return [jnp.where(lower[..., -1:, -1:, :] > 0, lower, np.nan)]  # as JAX marks a failure


def triangular_solve(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    if not _suits(block, op):
        return None
    (a, b), size, on_left = map(block.lanes, args), op.inputs[0].shape[-1], op.params["left_side"]
    if is_vector := b.ndim < a.ndim:
        b = jnp.expand_dims(b, -2 if on_left else -3)
    transposed = op.params["transpose_a"] == on_left
    b = b if on_left else b.swapaxes(-2, -3)
    downwards = op.params["lower"] != transposed

    def substitute(i: Array, b: Array) -> Array:
        j = i if downwards else size - 1 - i
        column = _line(block, a, j, -3).swapaxes(-2, -3) if transposed else _line(block, a, j, -2)
        x = lax.dynamic_slice_in_dim(b, j, 1, b.ndim - 3)
        x = block.stored(x if op.params["unit_diagonal"] else x / _line(block, column, j, -3))
        later = _places(b, -3) > j if downwards else _places(b, -3) < j
        return block.blend(later | (_places(b, -3) == j), jnp.where(later, b - column * x, x), b)

    x = _steps(size, substitute, b)
    x = x if on_left else x.swapaxes(-2, -3)
    return [x.reshape(*op.outputs[0].shape, block.width) if is_vector else x]


def lu(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    """Factor with partial pivoting, as LAPACK's getrf does."""
    if not _suits(block, op):
        return None

    def swapped(x: Array, j: Array, pivot: Array) -> tuple[Array, Array]:
        """x with rows j and `pivot` exchanged, and its new row j."""
        rows = _places(x, -3)
        picked = block.stored(_over_rows(block, lax.add, jnp.where(rows == pivot, x, 0)))
        own = _line(block, x, j, -3)
        return jnp.where(rows == j, picked, jnp.where(rows == pivot, own, x)), picked

    def eliminate(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, pivots, order = carry
        column = _line(block, a, j, -2)
        rows = _places(column, -3)
        size = jnp.where(rows < j, -1, jnp.where(column == column, jnp.abs(column), np.inf))
        largest = size == _over_rows(block, lax.max, size)
        pivot = block.stored(_over_rows(block, lax.min, jnp.where(largest, rows, _LARGEST)))
        (a, row), (column, head) = swapped(a, j, pivot), swapped(column, j, pivot)
        factors = block.stored(column / jnp.where(head == 0, 1, head))
        below, columns = _places(a, -3) > j, _places(a, -2)
        changed = jnp.where(columns == j, factors, a - factors * row)
        a = jnp.where(below & (columns >= j), changed, a)
        return a, jnp.where(rows == j, pivot, pivots), swapped(order, j, pivot)[0]

    a = block.lanes(args[0])
    rows = _places(a[..., :1, :], -3)
    a, pivots, order = _steps(op.inputs[0].shape[-1], eliminate, (a, rows, rows))
    return [a, pivots[..., 0, :], order[..., 0, :]]
