"""Reading and writing parts of a large array on the CPU, one access after another.

XLA copies a whole array if a read of it might follow a write. And it will not compile a loop
as one function if two accesses to large arrays might run side by side. So each access is
made to depend on the one before, through a zero that no compiler can foresee.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array, lax

from jaxbandit.vectorize.lanes import Block, Value, as_bits, from_bits, has_bits
from jaxbandit.vectorize.philox import in_one_pass
from jaxbandit.vectorize.program import Program, Var

_LARGE_BYTES = 2**17  # XLA's limit is twice this, for all the arrays of one kernel


def overwritten(program: Program) -> set[Var]:
    return {op.inputs[0] for op in program.ops if op.name.startswith(("scatter", "dynamic_update"))}


def is_large(x: Array) -> bool:
    return x.size * x.dtype.itemsize >= _LARGE_BYTES


def _zero_after(block: Block, earlier: Sequence[Array], dtype: Any) -> Array:
    zero = block.hidden_zero(dtype)
    for x in earlier:
        zero &= as_bits(x[(0,) * x.ndim]).astype(dtype)
    return zero


def in_turn(block: Block, source: Value, index: Array) -> Array:
    """Return the same index, for a read that must wait for the last access to a large array."""
    if not (block.on_cpu and block.last_access and is_large(source.array)):
        return index
    return index + _zero_after(block, block.last_access, index.dtype)


def note_read(block: Block, source: Value, read: Array) -> Array:
    """Finish a read of part of an array now, and remember it for `after_reads`."""
    if not (block.on_cpu and has_bits(read.dtype) and read.size):
        return read
    if source.reads is not None or is_large(source.array):
        read = block.stored(read)
    if source.reads is not None:
        source.reads.append(read)
    if is_large(source.array):
        block.last_access = [read]
    return read


def note_write(block: Block, result: Array) -> Array:
    if block.on_cpu and is_large(result):
        result = lax.optimization_barrier(result)
        block.last_access = [result]
    return result


def after_reads(block: Block, target: Value, written: Array) -> Array:
    """Return the same values, in a form that XLA can write into the target in place.

    That needs all reads of the target to come first, and the write's own loop to do none.
    """
    if not block.on_cpu:
        return written
    bits = as_bits(written)
    if earlier := [*(target.reads or ()), *(block.last_access if is_large(target.array) else ())]:
        bits ^= _zero_after(block, earlier, bits.dtype)
    same, flipped = in_one_pass(bits, ~bits)  # with two outputs, it never joins another loop
    return from_bits(same & ~flipped, written.dtype)


def write_each_lane(block: Block, x: Array, position: dict[int, Value], written: Array) -> Array:
    """Scatter by a loop. A real scatter would keep XLA from compiling the step as one function."""
    starts = {
        axis: block.stored(block.lanes(index).astype(np.uint32)) for axis, index in position.items()
    }

    def write(lane: Any, x: Array) -> Array:
        lane, zero = lane.astype(np.uint32), np.uint32(0)
        corner = [starts[axis][lane] if axis in starts else zero for axis in range(x.ndim - 1)]
        return lax.dynamic_update_slice(
            x, lax.dynamic_slice_in_dim(written, lane, 1, -1), (*corner, lane)
        )

    # Not fori_loop: where that holds x in a mutable array, as under JAX_SCAN3, results go wrong.
    return lax.while_loop(lambda c: c[0] < block.width, lambda c: (c[0] + 1, write(*c)), (0, x))[1]
