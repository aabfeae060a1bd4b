"""Runs a program with its small arrays taken apart into single numbers.

Batched, each operation is then elementwise over the lanes, and XLA's GPU back end joins whole
steps into one kernel. With an axis for the arms, it starts a new kernel at each change of shape.
An array that is apart is a NumPy array of objects.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize.lanes import has_bits, unfused
from jaxbandit.vectorize.primitives import ELEMENTWISE
from jaxbandit.vectorize.program import Op, Program, Var
from jaxbandit.vectorize.rules.indexing import COMBINE, Mode
from jaxbandit.vectorize.rules.reducing import PLAIN, in_pairs, starts_from_identity

_SMALL = 32  # numbers
_PRODUCTS = {"div", "integer_pow", "mul", "square"}


def is_small(x: Any) -> bool:
    return 0 < x.size <= _SMALL and has_bits(x.dtype)


def objects(items: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(len(items), object)
    for i, item in enumerate(items):  # NumPy must not look inside a tracer
        array[i] = item
    return array.reshape(shape)


def _is_apart(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object


def apart(x: Any) -> np.ndarray:
    if _is_apart(x):
        return x
    return objects([x[place] if place else x for place in np.ndindex(x.shape)], x.shape)


def whole(x: Any) -> Any:
    if not _is_apart(x):
        return x
    return jnp.stack(list(x.flat)).reshape(x.shape) if x.shape else x.item()


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    arrays = np.broadcast_arrays(*arrays)
    items = zip(*(x.flat for x in arrays), strict=True)
    return objects([function(*numbers) for numbers in items], arrays[0].shape)


def _rows(x: np.ndarray, axes: Sequence[int]) -> list[np.ndarray]:
    moved = np.moveaxis(x, axes, range(len(axes)))
    return [moved[(*place, ...)] for place in np.ndindex(moved.shape[: len(axes)])]


def _broadcast(op: Op, x: np.ndarray) -> list[np.ndarray]:
    shape, axes = op.outputs[0].shape, list(op.params["broadcast_dimensions"])
    widened = np.expand_dims(x, tuple(i for i in range(len(shape)) if i not in axes))
    return [np.broadcast_to(widened, shape)] if axes == sorted(axes) else []


def _slice(op: Op, x: np.ndarray) -> list[np.ndarray]:
    bounds = op.params["start_indices"], op.params["limit_indices"]
    place: Any = (*map(slice, *bounds, op.params["strides"] or [1] * x.ndim), ...)
    return [x[place]]


def _iota(op: Op) -> list[np.ndarray]:
    (out,) = op.outputs
    return [apart(np.indices(out.shape, out.dtype)[op.params["dimension"]])]


def _reduce(op: Op, x: np.ndarray) -> list[np.ndarray]:
    return [in_pairs(functools.partial(_each, PLAIN[op.name]), _rows(x, op.params["axes"]))]


def _custom_reduce(op: Op, *args: np.ndarray) -> list[np.ndarray]:
    (body,), shape = op.bodies["jaxpr"], op.outputs[0].shape
    columns = [_rows(x, op.params["dimensions"]) for x in args[: len(args) // 2]]
    if not starts_from_identity(op):
        starts = (np.broadcast_to(x, shape) for x in args[len(columns) :])
        columns = [[start, *rows] for start, rows in zip(starts, columns, strict=True)]
    merged = [
        in_pairs(
            lambda a, b: body(*a, *b), [[x[i] for x in row] for row in zip(*columns, strict=True)]
        )
        for i in np.ndindex(shape)
    ]
    return [objects(results, shape) for results in zip(*merged, strict=True)]


def _arg_extreme(op: Op, x: np.ndarray) -> list[np.ndarray]:
    beats, dtype = lax.gt if op.name == "argmax" else lax.lt, op.outputs[0].dtype

    def first_best(*numbers: Array) -> Any:
        top, place = numbers[0], dtype.type(0)
        for i, number in enumerate(numbers[1:], 1):
            ahead = beats(number, top) | ((number != number) & (top == top))
            top, place = lax.select(ahead, number, top), lax.select(ahead, dtype.type(i), place)
        return place

    return [_each(first_best, *_rows(x, op.params["axes"]))]


def _gather(op: Op, x: np.ndarray, index: np.ndarray) -> list[np.ndarray]:
    axes, (out,) = op.params["dimension_numbers"].start_index_map, op.outputs
    window = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if index.shape != (1,) or op.params["slice_sizes"] != window:
        return []
    picked = _picked(x, axes[0], index.item())
    if op.params["mode"] is Mode.FILL_OR_DROP:
        inside = (index.item() >= 0) & (index.item() < x.shape[axes[0]])
        fill = np.array(op.params["fill_value"], out.dtype)
        picked = _each(lambda number: lax.select(inside, number, fill), picked)
    return [picked.reshape(out.shape)]


def _dynamic_slice(op: Op, x: np.ndarray, *starts: np.ndarray) -> list[np.ndarray]:
    for axis, size in enumerate(op.params["slice_sizes"]):
        if size not in (1, x.shape[axis]):
            return []
        if size < x.shape[axis]:
            x = np.expand_dims(_picked(x, axis, starts[axis].item()), axis)
    return [x]


def _picked(x: np.ndarray, axis: int, index: Array) -> np.ndarray:
    """Return the row at the nearest index in range."""
    picked, *others = _rows(x, [axis])
    for i, row in enumerate(others, 1):
        picked = _each(functools.partial(lax.select, index >= i), row, picked)
    return picked


def _scatter(op: Op, x: np.ndarray, index: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    numbers = op.params["dimension_numbers"]
    axes = numbers.scatter_dims_to_operand_dims
    applies_function = op.name == "scatter" and op.params["update_jaxpr"] is not None
    if index.shape != (1,) or numbers.inserted_window_dims != axes or applies_function:
        return []
    rows, place = _rows(x, axes), index.item()
    if new.shape != rows[0].shape:
        return []
    if op.params["mode"] is Mode.CLIP:
        place = jnp.clip(place, 0, len(rows) - 1)
    written = [
        _each(functools.partial(lax.select, place == i), _each(COMBINE[op.name], row, new), row)
        for i, row in enumerate(rows)
    ]
    return [np.stack(written, axes[0])]


def _elementwise(op: Op, *args: np.ndarray) -> list[np.ndarray]:
    same_size = op.outputs[0].size == max(x.size for x in args)  # not so for some bit casts
    return [_each(lambda *numbers: op.bind(*numbers)[0], *args)] if same_size else []


# A rule gives no outputs to leave the operation as it is.
_RULES: dict[str, Callable[..., list[np.ndarray]]] = {
    **dict.fromkeys((*ELEMENTWISE, "bitcast_convert_type"), _elementwise),
    **dict.fromkeys(PLAIN, _reduce),
    **dict.fromkeys(COMBINE, _scatter),
    **dict.fromkeys(("argmax", "argmin"), _arg_extreme),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op, *x: [np.concatenate(x, op.params["dimension"])],
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "iota": _iota,
    "reduce": _custom_reduce,
    "reshape": lambda op, x: [
        x.transpose(op.params["dimensions"] or range(x.ndim)).reshape(op.outputs[0].shape)
    ],
    "slice": _slice,
    "squeeze": lambda op, x: [x.reshape(op.outputs[0].shape)],
    "stack": lambda op, *x: [np.stack(x, op.params["axis"])],
    "transpose": lambda op, x: [x.transpose(op.params["permutation"])],
    "unstack": lambda op, x: _rows(x, [op.params["axis"]]),
}


def _has_rule(op: Op) -> bool:
    return op.name in _RULES and all(map(is_small, op.inputs + op.outputs))


def operations(program: Program) -> int:
    """Count roughly how many operations the program has once its arrays are apart."""

    def largest(variables: list[Var]) -> int:
        return max(var.size for var in variables)

    return sum(largest(op.inputs + op.outputs) if _has_rule(op) else 1 for op in program.walk())


def evaluate(program: Program, args: Sequence[Any], zero: Array) -> list[Any]:
    """Run the program on whole arrays or single numbers.

    No compiler may foresee that `zero` is 0.
    """

    def apply(op: Op, values: list[Any]) -> list[Any]:
        out = _RULES[op.name](op, *map(apart, values)) if _has_rule(op) else []
        if out and op.name in _PRODUCTS and op.outputs[0].dtype.kind == "f":
            # Two kernels may each compute it, and only one of them in a multiply-add.
            return [_each(lambda x: unfused(x, zero), out[0])]
        return out or op.bind(*map(whole, values))

    return program.interpret(args, apply, lambda value: value)
