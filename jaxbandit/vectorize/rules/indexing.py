"""Reading and writing at one position, such as `q[arm]` and `q.at[arm].add(x)`.

Over a few arms a mask is much faster than a gather or a scatter. Every form keeps JAX's
meaning for indices out of range: reads clamp or fill, and writes clamp or drop.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize import in_place
from jaxbandit.vectorize.lanes import SAME, VARIES, Block, Value, as_bits, from_bits, has_bits
from jaxbandit.vectorize.program import Op

_MASKED = {True: 32, False: 16}  # the most positions for which a mask wins, by `on_cpu`
Mode = lax.GatherScatterMode
Position = dict[int, Value]  # an index for each indexed axis
Combine = Callable[[Array, Array], Array]

COMBINE: dict[str, Combine] = {
    "scatter": lambda old, new: new,
    "scatter-add": jnp.add,
    "scatter-sub": jnp.subtract,
    "scatter-mul": jnp.multiply,
    "scatter-min": jnp.minimum,
    "scatter-max": jnp.maximum,
}


def _clamp(position: Position, shape: tuple[int, ...]) -> tuple[Position, Value]:
    """Return the nearest position in range, and whether it was in range already."""
    clamped, inside = {}, []
    for axis, index in position.items():
        dtype = index.array.dtype
        last = np.array(min(shape[axis] - 1, np.iinfo(dtype).max), dtype)
        nearest = lax.clamp(np.zeros((), dtype), index.array, last)
        clamped[axis] = Value(nearest.astype(np.int32), index.kind)
        inside.append(nearest == index.array)
    everywhere = functools.reduce(jnp.logical_and, inside)
    return clamped, Value(everywhere, VARIES if everywhere.ndim else SAME)


def _hits(block: Block, position: Position, shape: tuple[int, ...]) -> Array:
    full = (*shape, block.width)
    matches = (
        lax.broadcasted_iota(np.int32, full, axis) == block.expand(index, shape)
        for axis, index in position.items()
    )
    return functools.reduce(lax.bitwise_and, matches)


def _is_shared(position: Position) -> bool:
    return all(index.kind is SAME for index in position.values())


def _corner(position: Position, rank: int) -> list[Any]:
    return [position[axis].array if axis in position else np.int32(0) for axis in range(rank)]


def _window(position: Position, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if axis in position else size for axis, size in enumerate(shape))


def _coordinates(block: Block, position: Position) -> Array:
    return jnp.stack([*map(block.lanes, position.values()), lax.iota(np.int32, block.width)], -1)


def _chosen(block: Block, x: Array, axis: int, index: Value) -> Array:
    """Return each lane's own row along an axis. Each bit of the index halves the rows."""
    rows = [lax.slice_in_dim(x, i, i + 1, axis=axis) for i in range(x.shape[axis])]
    place = block.expand(index, rows[0].shape[:-1])
    for bit in range((len(rows) - 1).bit_length()):
        is_second = place & np.int32(1 << bit) != 0
        pairs = zip(rows[1::2], rows[::2], strict=False)
        rows = [lax.select(is_second, *pair) for pair in pairs] + rows[len(rows) // 2 * 2 :]
    return rows[0]


def _masked(block: Block, x: Array, position: Position) -> Array:
    """Read from a few positions. On an accelerator a sum joins other kernels more readily."""
    if not block.on_cpu:
        bits = as_bits(x)
        hit = lax.select(_hits(block, position, x.shape[:-1]), bits, jnp.zeros_like(bits))
        return from_bits(hit.sum(tuple(position), dtype=bits.dtype), x.dtype)
    for axis, index in position.items():
        x = _chosen(block, x, axis, index)
    return block.stored(x)


def _read(block: Block, source: Value, position: Position) -> Array:
    """Return the window at a position in range, with its indexed axes kept at size 1."""
    shape, window = source.shape, _window(position, source.shape)
    position = {
        axis: dataclasses.replace(index, array=in_place.in_turn(block, source, index.array))
        for axis, index in position.items()
    }
    if _is_shared(position):
        x = block.lanes(source)
        return in_place.note_read(
            block, source, lax.dynamic_slice(x, _corner(position, x.ndim), (*window, block.width))
        )
    if math.prod(shape[axis] for axis in position) <= _MASKED[block.on_cpu]:
        picked = _masked(block, block.lanes(source), position)
    else:
        coordinates, axes, sizes = _coordinates(block, position), tuple(position), window
        if source.kind is SAME:
            coordinates = coordinates[:, :-1]
        else:
            axes, sizes = (*axes, len(shape)), (*window, 1)
        kept = tuple(range(len(shape) - len(position)))
        numbers = lax.GatherDimensionNumbers(kept, tuple(sorted(axes)), axes)
        picked = in_place.note_read(
            block,
            source,
            lax.gather(source.array, coordinates, numbers, sizes, mode=Mode.PROMISE_IN_BOUNDS),
        )
    return picked.reshape(*window, block.width)


def _write(
    block: Block, target: Value, position: Position, new: Value, combine: Combine, clip: bool
) -> Array:
    shape, window = target.shape, _window(position, target.shape)
    x = block.lanes(target)
    clamped, inside = _clamp(position, shape)
    update = Value(block.lanes(new).reshape(*window, block.width), VARIES, new.cost)
    size = math.prod(shape[axis] for axis in position)
    few_lanes = block.on_cpu and block.width <= 8  # then writing each one beats a mask
    if size <= _MASKED[block.on_cpu] and not (_is_shared(position) or few_lanes):
        if clip:
            position = clamped
        elif any(index.array.dtype != np.int32 for index in position.values()):
            position = {
                axis: Value(jnp.where(inside.array, index.array, -1), index.kind.join(inside.kind))
                for axis, index in clamped.items()
            }
        return block.blend(
            _hits(block, position, shape), combine(x, block.expand(update, shape)), x
        )

    old = _read(block, Value(x, VARIES), clamped)
    written = combine(old, update.array)
    if not clip:
        written = lax.select(block.expand(inside, window), written, old)
    written = in_place.after_reads(block, target, written)
    if _is_shared(position):
        return in_place.note_write(
            block, lax.dynamic_update_slice(x, written, _corner(clamped, x.ndim))
        )
    if block.on_cpu:
        return in_place.note_write(block, in_place.write_each_lane(block, x, clamped, written))
    axes = (*position, len(shape))
    kept = tuple(range(len(shape) - len(position)))
    return lax.scatter(
        x,
        _coordinates(block, clamped),
        lax.squeeze(written, tuple(position)),
        lax.ScatterDimensionNumbers(kept, tuple(sorted(axes)), axes),
        unique_indices=True,
        mode=Mode.PROMISE_IN_BOUNDS,
    )


def _narrowed(shape: tuple[int, ...], sizes: tuple[int, ...], starts: list[Value]) -> Position:
    """Return the position of a slice that is one wide or whole along each axis; otherwise empty."""
    if 0 in shape or any(size not in (1, full) for size, full in zip(sizes, shape, strict=True)):
        return {}
    return {axis: starts[axis] for axis, full in enumerate(shape) if sizes[axis] != full}


def _unpacked(indices: Value, axes: tuple[int, ...]) -> Position:
    if len(axes) == 1:
        return {axes[0]: Value(indices.array[0], indices.kind, indices.cost)}
    return {axis: Value(indices.array[i], indices.kind, 1) for i, axis in enumerate(axes)}


def dynamic_slice(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    source, starts, sizes = args[0], args[1:], op.params["slice_sizes"]
    if all(start.kind is SAME for start in starts) and starts:
        first, *others = (start.array for start in starts)
        corner = [in_place.in_turn(block, source, first), *others, np.zeros((), first.dtype)]
        (read,) = op.bind(block.lanes(source), *corner, slice_sizes=(*sizes, block.width))
        return [in_place.note_read(block, source, read)]
    if sizes == source.shape:
        return [block.lanes(source)]
    position = _narrowed(source.shape, sizes, starts)
    if not (position and has_bits(op.inputs[0].dtype)):
        return None
    return [_read(block, source, _clamp(position, source.shape)[0])]


def dynamic_update_slice(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    target, new, starts = args[0], args[1], args[2:]
    if all(start.kind is SAME for start in starts) and starts:
        corner = [*(start.array for start in starts), np.zeros((), starts[0].array.dtype)]
        return op.bind(block.lanes(target), block.lanes(new), *corner)
    position = _narrowed(target.shape, new.shape, starts)
    if not (position and has_bits(op.inputs[0].dtype)):
        return None
    return [_write(block, target, position, new, COMBINE["scatter"], clip=True)]


def gather(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    (source, indices), numbers, out = args, op.params["dimension_numbers"], op.outputs[0]
    if len(indices.shape) != 1 or 0 in source.shape or not has_bits(out.dtype):
        return None
    position = _unpacked(indices, numbers.start_index_map)
    if not position or op.params["slice_sizes"] != _window(position, source.shape):
        return None
    clamped, inside = _clamp(position, source.shape)
    picked = _read(block, source, clamped).reshape(*out.shape, block.width)
    if op.params["mode"] is Mode.FILL_OR_DROP:
        fill = np.array(op.params["fill_value"], out.dtype)
        return [jnp.where(block.expand(inside, out.shape), picked, fill)]
    return [picked] if op.params["mode"] in (Mode.CLIP, Mode.PROMISE_IN_BOUNDS) else None


def _one_window(op: Op, args: list[Value]) -> Position:
    """Return the position of a scatter that writes one whole row or entry, and else nothing."""
    (target, indices, new), numbers = args, op.params["dimension_numbers"]
    applies_function = op.name == "scatter" and op.params["update_jaxpr"] is not None
    if len(indices.shape) != 1 or 0 in target.shape or applies_function:
        return {}
    position = _unpacked(indices, numbers.scatter_dims_to_operand_dims)
    whole = tuple(size for axis, size in enumerate(target.shape) if axis not in position)
    fits = new.shape == whole and set(numbers.inserted_window_dims) == set(position)
    return position if fits and has_bits(op.outputs[0].dtype) else {}


def scatter(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    if not (position := _one_window(op, args)):
        return None
    return [
        _write(block, args[0], position, args[2], COMBINE[op.name], op.params["mode"] is Mode.CLIP)
    ]


def shared_scatter(block: Block, op: Op, args: list[Value]) -> list[Array] | None:
    """Write what all runs share as a slice, in place. XLA is slow with a real scatter."""
    if not (block.on_cpu and op.name in COMBINE and (position := _one_window(op, args))):
        return None
    target, _, new = args
    (position, inside), window = _clamp(position, target.shape), _window(position, target.shape)
    corner = _corner(position, len(window))
    old = lax.dynamic_slice(
        target.array, [in_place.in_turn(block, target, corner[0]), *corner[1:]], window
    )
    written = COMBINE[op.name](old, jnp.reshape(new.array, window))
    if op.params["mode"] is not Mode.CLIP:
        written = jnp.where(inside.array, written, old)
    written = in_place.after_reads(block, target, written)
    return [in_place.note_write(block, lax.dynamic_update_slice(target.array, written, corner))]
