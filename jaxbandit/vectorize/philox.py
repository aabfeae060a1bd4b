"""The engine's random keys: Philox4x32-10 (Salmon et al., 2011) behind JAX's key interface.

A key is (seed, path, run). Splitting or folding it only hashes the 64-bit path, which is the
same for every run. The cipher runs once per draw: its key is the seed, and its counter is
(element, run // 4, path). Four neighbouring runs take one each of its four words. With the run
in second place, the first round's multiplications are the same for all runs.

Everything here is traced with 64-bit types enabled.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

u32, u64 = np.uint32, np.uint64
WORDS = 4
ONE_PASS_LANES = 32  # from this many, a loop of several outputs is SIMD
_FOLD = 1 << 32  # keeps fold_in(key, i) apart from split(key)[i]
Seed = tuple[Any, Any]  # its low and high 32 bits


def philox(key: Seed, counter: tuple[Any, ...]) -> tuple[Array, ...]:
    (k0, k1), (c0, c1, c2, c3) = key, counter
    m0, m1 = u32(0xD2511F53), u32(0xCD9E8D57)
    for _ in range(10):
        c0, c1, c2, c3 = lax.mulhi(c2, m1) ^ c1 ^ k0, c2 * m1, lax.mulhi(c0, m0) ^ c3 ^ k1, c0 * m0
        k0, k1 = lax.add(k0, u32(0x9E3779B9)), lax.add(k1, u32(0xBB67AE85))
    return c0, c1, c2, c3


def halves(value: Any) -> tuple[Any, Any]:
    return value.astype(u32), (value >> u64(32)).astype(u32)


def _joined(low: Array, high: Array) -> Array:
    return low.astype(u64) | (high.astype(u64) << u64(32))


@jax.jit
def _child(path: Array, index: Array) -> Array:
    """Hash a path by SplitMix64's step, which gives distinct children for distinct indices."""
    x = path + (index + u64(1)) * u64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> u64(27))) * u64(0x94D049BB133111EB)
    return x ^ (x >> u64(31))


def _spread(path: Array, shape: tuple[int, ...], dtype: Any) -> tuple[Array, Array]:
    """Return each path and each element's number, both with shape (*path.shape, *shape)."""
    full = (*path.shape, *shape)
    element = lax.broadcast(lax.iota(dtype, math.prod(shape)).reshape(shape), path.shape)
    return lax.broadcast_in_dim(path, full, range(path.ndim)), element


def split_path(path: Array, shape: tuple[int, ...]) -> Array:
    return _child(*_spread(jnp.asarray(path), shape, u64))


def fold_path(path: Array, index: Any) -> Array:
    return _child(path, jnp.asarray(index).astype(u32).astype(u64) + u64(_FOLD))


def _assemble(seed: Seed, path: Array, run: Array) -> Array:
    """Put a key's data together from its parts."""
    return jnp.stack(jnp.broadcast_arrays(*seed, *halves(path), run), axis=-1)


def _parts(data: Array) -> tuple[Seed, Array, Array]:
    return (data[0], data[1]), _joined(data[2], data[3]), data[4]


def _derive(move: Any, data: Array, how: Any) -> Array:
    seed, path, run = _parts(data)
    return _assemble(seed, move(path, how), run)


def _in_width(words: Any, width: int) -> Array:
    """Make random bits of any width from `words(i)`, the i-th independent 32-bit array."""
    return _joined(words(0), words(1)) if width == 64 else words(0).astype(f"uint{width}")


def _cipher(seed: Seed, counters: tuple[Array, ...], half: int) -> tuple[Array, ...]:
    """Run the cipher for a draw. A 64-bit draw takes two calls, told apart by `half`."""
    group, element, *path = counters
    return philox(seed, (element * u32(2) + u32(half), group, *path))


def _random_bits(data: Array, width: int, shape: tuple[int, ...]) -> Array:
    seed, path, run = _parts(data)
    path, element = _spread(path, shape, u32)
    group, word = divmod(run, u32(WORDS))
    group = lax.broadcast(group, shape)

    def words(half: int) -> Array:
        return lax.select_n(
            word.astype(np.int32), *_cipher(seed, (group, element, *halves(path)), half)
        )

    return _in_width(words, width)


PHILOX = define_prng_impl(
    key_shape=(5,),
    seed=lambda seed: _assemble(halves(seed.astype(u64)), jnp.uint64(0), jnp.uint32(0)),
    split=functools.partial(_derive, split_path),
    fold_in=functools.partial(_derive, fold_path),
    random_bits=_random_bits,
    name="jaxbandit_philox",
    tag="path",
)


def key(seed: Seed = (0, 0), path: Any = 0, run: Any = 0) -> Array:
    low, high, run = (jnp.asarray(word, u32) for word in (*seed, run))
    data = _assemble((low, high), jnp.asarray(path, u64), run)
    return jax.random.wrap_key_data(data, impl=PHILOX)


def _as_path(data: Array) -> Array:
    return lax.bitcast_convert_type(data, u64)


def _as_data(path: Array) -> Array:
    return lax.bitcast_convert_type(path, u32)


# Keys that are a path alone, with its hash as their bits. They compile quickly, but have not
# passed BigCrush, so no result is drawn from them.
ROUGH = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_data(seed.astype(u64)),
    split=lambda data, shape: _as_data(split_path(_as_path(data), shape)),
    fold_in=lambda data, index: _as_data(fold_path(_as_path(data), index)),
    random_bits=lambda data, width, shape: split_path(_as_path(data), shape).astype(f"uint{width}"),
    name="jaxbandit_rough",
    tag="rough",
)


def lane_order(width: int) -> np.ndarray:
    """Return which of a block's runs each lane holds. The cipher's words lie side by side."""
    return np.arange(width, dtype=u32).reshape(-1, min(width, WORDS)).T.reshape(-1)


def in_one_pass(*arrays: Array) -> tuple[Array, ...]:
    """Return unsigned arrays unchanged, but make XLA compute them once, in one loop.

    XLA recomputes a cheap expression in every loop that reads it, and gives a loop one
    output. A reduction is the exception to both, so each array passes through a trivial one.
    """
    first = lax.broadcasted_iota(np.int32, (2, *arrays[0].shape), 0) == 0
    zeros = tuple(np.zeros((), x.dtype) for x in arrays)
    padded = tuple(
        lax.select(first, lax.broadcast(x, (2,)), lax.full(first.shape, 0, x.dtype)) for x in arrays
    )
    return lax.reduce(padded, zeros, lambda a, b: tuple(map(lax.bitwise_or, a, b)), (0,))


@jax.jit(static_argnums=(3, 4, 5))
def block_bits(
    seed: Seed, path: Array, first_run: Array, lanes: int, width: int, shape: tuple[int, ...]
) -> Array:
    """Return the same bits as each run's own key gives, for a block of runs along a last axis."""
    path, element = _spread(path, shape, u32)
    full = (*path.shape, lanes)
    counters: tuple[Array, ...] = (element, *halves(path))
    axis = path.ndim
    if lanes < ONE_PASS_LANES:  # too few for the inner loop, so they go first
        axis, counters = 0, tuple(in_one_pass(x.reshape(-1))[0] for x in counters)
    wide = (jnp.repeat(jnp.expand_dims(x, axis), lanes // WORDS, axis) for x in counters)
    element, *path_words = wide
    group = first_run // u32(WORDS) + lax.broadcasted_iota(u32, element.shape, axis)

    def words(half: int) -> Array:
        made = in_one_pass(*_cipher(seed, (group, element, *path_words), half))
        side_by_side = jnp.moveaxis(jnp.concatenate(made, axis), axis, -1).reshape(full)
        return lax.optimization_barrier(side_by_side)  # fused into a reader, it would gather

    return _in_width(words, width)


@jax.jit(static_argnums=(3, 4), static_argnames="stored")
def own_bits(
    seed: Seed, path: Array, runs: Array, width: int, shape: tuple[int, ...], stored: bool = False
) -> Array:
    """Return the bits of any runs. They share no call of the cipher, so it costs four times more.

    Unless they are `stored`, XLA may compute them within the loop that reads them.
    """
    path, element = _spread(path, shape, u32)
    full, counters = (*path.shape, len(runs)), (element, *halves(path))
    counted = [
        jnp.broadcast_to(x[..., None], full)
        for x in (in_one_pass(*counters) if stored else counters)
    ]
    run = jnp.broadcast_to(runs, full)
    odd, high = run & u32(1) != 0, run & u32(2) != 0

    def words(half: int) -> Array:
        a, b, c, d = _cipher(seed, (run // u32(WORDS), *counted), half)
        own = lax.select(high, lax.select(odd, d, c), lax.select(odd, b, a))
        return lax.optimization_barrier(in_one_pass(own)[0]) if stored else own

    return _in_width(words, width)
