"""Exact gamma and Beta draws by Marsaglia and Tsang's rejection method (2000)."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.sampling import bitsets
from jaxbandit.sampling.scalar import normal, uniform
from jaxbandit.sampling.special import log1p_remainder, log_of_positive


def _attempt(key: Array, shape: Array) -> Array:
    """Return one proposal for each shape >= 1, or -1 where it is rejected."""
    normal_key, uniform_key = jax.random.split(key)
    d = shape - 1 / 3
    y = normal(normal_key, shape.shape) * lax.rsqrt(9 * d)
    # The log acceptance ratio is 3d (ln(1 + y) - y + y²/2 - y³/3), in which d y² is about 1/9.
    remainder = y**2 * (1 / 2 - y / 3) - log1p_remainder(y)
    rejected = (y <= -1) | (log_of_positive(uniform(uniform_key, shape.shape)) > 3 * d * remainder)
    return jnp.where(rejected, -1, d * (1 + y) ** 3)


def _gamma_from_one(key: Array, shape: Array) -> Array:
    """Draw for shapes >= 1: one proposal for all, then retries for the few rejected."""
    shapes = bitsets.in_groups(shape.reshape(-1), 1)
    bits = bitsets.member_bits(shapes.shape)

    def retry(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        draws, pending, attempt = carry
        first, own_key = pending & -pending, jax.random.fold_in(key, attempt)
        if len(shapes) == 1:  # one entry can be read and written alone
            place = 31 - lax.clz(first[0] | 1).astype(jnp.int32)
            again = _attempt(own_key, shapes[0].at[place].get(mode="promise_in_bounds")[None])
            draws = draws.at[:, place].set(again, wrap_negative_indices=False)
        else:
            chosen = first[:, None] == bits
            again = _attempt(own_key, jnp.where(chosen, shapes, 0).sum(1))
            draws = jnp.where(chosen, again[:, None], draws)
        return draws, jnp.where(again < 0, pending, pending ^ first), attempt + 1

    draws = _attempt(jax.random.fold_in(key, 0), shapes)
    start = (draws, bitsets.pack(draws < 0), jnp.uint32(1))
    draws = lax.while_loop(lambda carry: carry[1].max() != 0, retry, start)[0]
    return draws.reshape(-1)[: shape.size].reshape(shape.shape)


def _drawn(
    key: Array,
    shapes: list[Any],
    of_main: Callable[[Array], Array],
    scaled: Callable[[Array, Array], Array],
) -> Array:
    """Make a stack of gamma draws as G exp(L), and return `scaled(of_main(G), L)`.

    L is 0 from shape 1 up. Below that the draw itself can underflow, but L cannot.
    """
    parts = jnp.broadcast_arrays(*(lax.stop_gradient(jnp.asarray(x, float)) for x in shapes))
    main_key, small_key = jax.random.split(key)

    def with_small_shapes(value: Array) -> Array:
        shape = jnp.stack(parts)
        factor = jnp.log(uniform(small_key, shape.shape)) / shape
        return scaled(value, jnp.where(shape < 1, jnp.where(shape > 0, factor, jnp.nan), 0))

    raised = jnp.stack([jnp.where(x < 1, jnp.abs(x) + 1, x) for x in parts])
    # As `x < 1`, whose mask XLA would keep in memory for both uses
    is_small = functools.reduce(jnp.logical_or, (1 - x > 0 for x in parts))
    value = of_main(_gamma_from_one(main_key, raised))
    return lax.cond(is_small.any(), with_small_shapes, lambda value: value, value)


@jax.jit
def gamma(key: Array, shape: Any) -> Array:
    """Make one Gamma(shape, 1) draw for each shape."""
    return _drawn(key, [shape], lambda g: g[0], lambda x, log: x * jnp.exp(log[0]))


@jax.jit
def log_gamma(key: Array, shape: Any) -> Array:
    """Return the logarithm of a gamma draw, finite however small the shape."""
    return _drawn(key, [shape], lambda g: jnp.log(g[0]), lambda x, log: x + log[0])


@jax.jit
def logit_beta(key: Array, alpha: Any, beta: Any) -> Array:
    """Draw ln(X / (1 - X)) of a Beta X. It keeps apart draws that would round to 0 or 1."""
    return _drawn(
        key, [alpha, beta], lambda g: jnp.log(g[0] / g[1]), lambda x, log: x + (log[0] - log[1])
    )


@jax.jit
def beta(key: Array, alpha: Any, beta: Any) -> Array:
    """Make one Beta(alpha, beta) draw for each pair of shapes."""
    return jax.nn.sigmoid(logit_beta(key, alpha, beta))


@jax.jit
def student_t(key: Array, df: Any) -> Array:
    """Make one draw of Student's t for each number of degrees of freedom."""
    normal_key, gamma_key = jax.random.split(key)
    half = jnp.asarray(df, float) / 2
    return normal(normal_key, half.shape) * jnp.sqrt(half / gamma(gamma_key, half))
