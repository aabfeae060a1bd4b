"""Values of a block of runs. Each run is one lane of an array's last axis."""

import dataclasses
import enum
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxbandit.vectorize import philox

_UNROLLED, _SHUFFLED = 16, 64  # the most lanes, and numbers, for which LLVM does so
_MATRIX = 64  # numbers for each run, from which a scalar loop is worth preventing


class Kind(enum.Enum):
    SAME = "one value for all runs, with no lane axis"
    PATH = "the engine's keys, held as the path that all runs share"
    VARIES = "one value for each run, along a last axis"

    def join(self, other: "Kind") -> "Kind":
        return self if self is other else Kind.VARIES


SAME, PATH, VARIES = Kind

# Within one run's program, `function(block, the lanes of x)`, which all runs then share.
across_lanes = core.Primitive("across_lanes")
across_lanes.def_abstract_eval(lambda x, function, shape: x.update(shape=shape))


@dataclasses.dataclass(eq=False)
class Value:
    array: Any
    kind: Kind = SAME
    cost: int = 0  # operations that XLA would redo to get it, since the last value in memory
    reads: list[Array] | None = None  # parts taken from it so far, if it is to be overwritten

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that one run sees."""
        return self.array.shape[:-1] if self.kind is VARIES else self.array.shape


def as_bits(x: Array) -> Array:
    """View any bools or real numbers as unsigned integers, NaN and -0.0 included."""
    if x.dtype == bool:
        return x.astype(np.uint32)
    return lax.bitcast_convert_type(x, np.dtype(f"uint{8 * x.dtype.itemsize}"))


def from_bits(bits: Array, dtype: Any) -> Array:
    return bits != 0 if dtype == np.dtype(bool) else lax.bitcast_convert_type(bits, dtype)


def unfused(product: Array, zero: Array) -> Array:
    """Return the same floats, rounded now and not in a multiply-add.

    No compiler may foresee `zero`.
    """
    bits = as_bits(product)
    return from_bits(bits ^ zero.astype(bits.dtype), product.dtype)


def fresh(values: Sequence[Value]) -> list[Value]:
    """Copy Values for a nested program, since they cache arrays of their own scope."""
    return [Value(value.array, value.kind) for value in values]


def has_bits(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "biuf" or dtype == jnp.bfloat16)


@dataclasses.dataclass(eq=False)
class Block:
    """`width` lanes of one seed: `copies` of the runs from `first_run` on, or `chosen` runs."""

    width: int
    seed: philox.Seed
    first_run: Array
    on_cpu: bool
    chosen: Array | None = None
    copies: int = 1
    real: Any = None  # (copies, runs): all bits set in the lanes that are not padding
    last_access: Sequence[Array] = ()  # to a large array in the present program, if any

    @property
    def runs(self) -> Array:
        if self.chosen is not None:
            return self.chosen
        return self.first_run + np.tile(philox.lane_order(self.width // self.copies), self.copies)

    def random_bits(self, path: Array, width: int, shape: tuple[int, ...]) -> Array:
        if not self.on_cpu:  # sharing the cipher's words would pass them through memory
            return philox.own_bits(self.seed, path, self.runs, width, shape)
        if self.chosen is None:
            return philox.block_bits(self.seed, path, self.first_run, self.width, width, shape)
        return philox.own_bits(self.seed, path, self.chosen, width, shape, stored=True)

    def lanes(self, value: Value) -> Array:
        """Return the value with a lane axis, whatever its kind."""
        if value.kind is VARIES:
            return value.array
        full = (*value.shape, self.width)
        if value.kind is SAME:
            return self._spread(value.array, full, range(len(value.shape)))
        paths = lax.broadcast_in_dim(value.array, full, range(len(value.shape)))
        return philox.key(self.seed, paths, lax.broadcast(self.runs, value.shape))

    def convert(self, value: Value, kind: Kind) -> Array:
        return value.array if value.kind is kind else self.lanes(value)

    def expand(self, value: Value, shape: tuple[int, ...], axes: Any = None) -> Array:
        """Broadcast one run's value to `shape`, with a lane axis. Its axes map to `axes`."""
        axes = tuple(range(len(value.shape)) if axes is None else axes)
        full = (*shape, self.width)
        if value.kind is SAME:
            return self._spread(value.array, full, axes)
        if self.on_cpu and np.prod(shape) > np.prod(value.shape):
            self.store(value)  # or each arm would compute it again
        array = self.lanes(value)
        if array.shape == full:
            return array
        spread = lax.broadcast_in_dim(array, full, (*axes, len(shape)))
        is_outer = np.prod(shape) >= _MATRIX and array.size < spread.size
        return self._not_unrolled(spread) if is_outer else spread

    def _not_unrolled(self, x: Array) -> Array:
        """Return the same array. LLVM would make a very short loop over few lanes scalar code."""
        if not (self.on_cpu and 1 < self.width <= _UNROLLED and has_bits(x.dtype)):
            return x
        bits = as_bits(x)
        zero = self.hidden_zero(bits.dtype)
        return from_bits((bits ^ zero) + zero, x.dtype)

    def _spread(self, x: Array, full: tuple[int, ...], axes: Sequence[int]) -> Array:
        """Broadcast an array that all runs share over the lanes.

        LLVM unrolls a loop over few lanes, and then shuffles such an array in a register. With
        AVX-512 it aborts the process if it loaded that as a vector of only 64 bits. So the array
        goes through memory as 64-bit numbers, of which no vector is that short.
        """
        is_narrow = has_bits(x.dtype) and x.dtype.itemsize < 8 and 1 < x.size <= _SHUFFLED
        if not (is_narrow and self.on_cpu and 1 < self.width <= _UNROLLED):
            return lax.broadcast_in_dim(x, full, axes)
        bits = as_bits(x)
        words = lax.broadcast_in_dim(self.stored(bits.astype(np.uint64)), full, axes)
        zeros = lax.broadcasted_iota(np.uint64, full, len(full) - 1) & self.hidden_zero(np.uint64)
        return from_bits((words ^ zeros).astype(bits.dtype), x.dtype)

    def hidden_zero(self, dtype: Any) -> Array:
        """Return a zero that no compiler can foresee: run numbers are below 2³¹."""
        return (self.first_run >> np.uint32(31)).astype(dtype)

    def blend(self, mask: Array, new: Array, old: Array) -> Array:
        """Do what `select` does, for a result that overwrites `old`.

        LLVM would make that a masked store, which some processors do very slowly. A mask whose
        bits it cannot foresee prevents this.
        """
        if not (self.on_cpu and has_bits(old.dtype)):
            return lax.select(mask, new, old)
        bits = as_bits(old)
        ones = ~self.hidden_zero(bits.dtype)
        flips = (bits ^ as_bits(new)) & jnp.where(mask, ones, np.zeros((), bits.dtype))
        return from_bits(bits ^ flips, old.dtype)

    def stored(self, x: Array) -> Array:
        """Return the same array, which XLA will compute once, whatever reads it."""
        if not self.on_cpu:
            return lax.optimization_barrier(x)
        # For a value of few operations, a barrier is slower in a narrow block.
        return from_bits(philox.in_one_pass(as_bits(x))[0], x.dtype)

    def stored_together(self, *arrays: Array) -> tuple[Array, ...]:
        """Do the same for arrays of one shape, in one loop where that is still SIMD."""
        if not self.on_cpu or self.width < philox.ONE_PASS_LANES:
            return tuple(map(self.stored, arrays))
        made = philox.in_one_pass(*map(as_bits, arrays))
        return tuple(from_bits(bits, x.dtype) for bits, x in zip(made, arrays, strict=True))

    def store(self, value: Value) -> None:
        if value.cost and has_bits(value.array.dtype):
            value.array, value.cost = self.stored(value.array), 0


def any_lane(mask: Array) -> Array:
    return jnp.sum(mask, dtype=np.int32) > 0  # a maximum would go lane by lane


def join_all(*kinds: Kind) -> Kind:
    return functools.reduce(Kind.join, kinds)
