"""How single operations run for a block, with the lane axis kept last.

A rule returns the outputs' arrays, or None to leave the operation to `jax.vmap`.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.sampling.special import log_of_positive
from jaxbandit.vectorize.lanes import Block, Value
from jaxbandit.vectorize.primitives import ELEMENTWISE, POLYNOMIALS, REDUCTIONS
from jaxbandit.vectorize.program import Op
from jaxbandit.vectorize.rules import indexing, matrices, reducing

Rule = Callable[[Block, Op, list[Value]], list[Array] | None]

# Their parameters count axes from the front, so one more axis at the back changes nothing.
_LEADING_AXES = {"concatenate", "rev", "sort", "split", "squeeze", "stack", "unstack"}
_SHORT_SUM = 16


def _elementwise(block: Block, op: Op, args: list[Value]) -> list[Array]:
    return op.bind(*(block.expand(arg, op.outputs[0].shape) for arg in args))


def _series(block: Block, op: Op, args: list[Value]) -> list[Array]:
    """Run a function that XLA expands to a polynomial in a flat loop of its own.

    LLVM unrolls a short inner loop before it vectorises, and then leaves the polynomial scalar.
    """
    if not block.on_cpu or op.outputs[0].size == 1:
        return _elementwise(block, op, args)
    full = (*op.outputs[0].shape, block.width)
    flat = [block.stored(block.expand(arg, full[:-1])).reshape(-1) for arg in args]
    return [block.stored(op.bind(*flat)[0]).reshape(full)]


def _root(block: Block, op: Op, args: list[Value]) -> list[Array]:
    """Take a float64 root in a flat loop, since XLA's own rsqrt is scalar."""
    if not block.on_cpu or op.outputs[0].dtype != np.float64:
        return _elementwise(block, op, args)
    x = block.stored(block.lanes(args[0]))
    root = block.stored(lax.sqrt(x.reshape(-1)))
    return [(root if op.name == "sqrt" else block.stored(1 / root)).reshape(x.shape)]


def _log(block: Block, op: Op, args: list[Value]) -> list[Array]:
    """Take a float64 logarithm by a series, since XLA calls the C library for each number."""
    if not block.on_cpu or op.outputs[0].dtype != np.float64:
        return _series(block, op, args)
    x = block.stored(block.lanes(args[0]))
    edge = jnp.where(x == 0, -np.inf, jnp.where(x < 0, np.nan, x))
    return [block.stored(jnp.where((x > 0) & (x < np.inf), log_of_positive(x), edge))]


def _leading_axes(block: Block, op: Op, args: list[Value]) -> list[Array]:
    return op.bind(*map(block.lanes, args))


def _broadcast(block: Block, op: Op, args: list[Value]) -> list[Array]:
    return [block.expand(args[0], op.outputs[0].shape, op.params["broadcast_dimensions"])]


def _reshape(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    if op.params["dimensions"] is not None:
        return None
    return [block.lanes(args[0]).reshape(*op.outputs[0].shape, block.width)]


def _transpose(block: Block, op: Op, args: list[Value]) -> list[Array]:
    order = op.params["permutation"]
    return [lax.transpose(block.lanes(args[0]), (*order, len(order)))]


def _slice(block: Block, op: Op, args: list[Value]) -> list[Array]:
    start, limit = op.params["start_indices"], op.params["limit_indices"]
    strides = op.params["strides"] or (1,) * len(start)
    return [lax.slice(block.lanes(args[0]), (*start, 0), (*limit, block.width), (*strides, 1))]


def _cumsum(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    x, axis, reverse = block.lanes(args[0]), op.params["axis"], op.params["reverse"]
    if not block.on_cpu or x.shape[axis] == 0:
        return op.bind(x)
    rows = jnp.moveaxis(x, axis, 0)
    if len(rows) <= _SHORT_SUM:
        full = (len(rows), *rows.shape)
        term, row = (lax.broadcasted_iota(np.int32, full, i) for i in (0, 1))
        included = term >= row if reverse else term <= row
        sums = jnp.where(included, rows[:, None], np.zeros((), x.dtype)).sum(0, dtype=x.dtype)
    else:
        start = jnp.zeros_like(rows[0])
        sums = lax.scan(lambda total, row: (total + row,) * 2, start, rows, reverse=reverse)[1]
    return [jnp.moveaxis(sums, 0, axis)]


def _bitcast(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    return op.bind(block.lanes(args[0])) if args[0].shape == op.outputs[0].shape else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(POLYNOMIALS, _series),
    **dict.fromkeys(REDUCTIONS, reducing.plain),
    **dict.fromkeys(_LEADING_AXES, _leading_axes),
    **dict.fromkeys(indexing.COMBINE, indexing.scatter),
    **dict.fromkeys(("rsqrt", "sqrt"), _root),
    "argmax": reducing.arg_extreme,
    "argmin": reducing.arg_extreme,
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast,
    "cumsum": _cumsum,
    "cholesky": matrices.cholesky,
    "dot_general": matrices.dot,
    "lu": matrices.lu,
    "triangular_solve": matrices.triangular_solve,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "gather": indexing.gather,
    "log": _log,
    "reduce": reducing.custom,
    "reshape": _reshape,
    "slice": _slice,
    "transpose": _transpose,
}
