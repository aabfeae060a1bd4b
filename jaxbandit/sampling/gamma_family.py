"""Exact gamma and Beta draws by Marsaglia and Tsang's rejection method (2000)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.sampling import bitsets
from jaxbandit.sampling.scalar import normal, uniform
from jaxbandit.sampling.special import log_of_positive, polynomial

_TAIL_SERIES = tuple((-1.0) ** (power + 1) / power for power in range(16, 3, -1))


def _attempt(key: Array, shape: Array) -> Array:
    """Return one proposal for each shape >= 1, or -1 where it is rejected."""
    normal_key, uniform_key = jax.random.split(key)
    d = shape - 1 / 3
    y = normal(normal_key, shape.shape) * lax.rsqrt(9 * d)
    # The log acceptance ratio is 3d (ln(1 + y) - y + y²/2 - y³/3). With a large shape, y is
    # small and those terms cancel, so the rest of the logarithm's series takes their place.
    series = _TAIL_SERIES if y.dtype == jnp.float64 else _TAIL_SERIES[-6:]
    direct = log_of_positive(1 + y) - y * polynomial((1 / 3, -1 / 2, 1.0), y)
    remainder = jnp.where(jnp.abs(y) < 0.125, y**4 * polynomial(series, y), direct)
    rejected = (y <= -1) | (log_of_positive(uniform(uniform_key, shape.shape)) > 3 * d * remainder)
    return jnp.where(rejected, -1, d * (1 + y) ** 3)


def _gamma_from_one(key: Array, shape: Array) -> Array:
    """Draw for shapes >= 1: one proposal for all, then retries for the few rejected."""
    shapes = bitsets.in_groups(shape.reshape(-1), 1)
    bits = bitsets.member_bits(shapes.shape)

    def retry(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        draws, pending, attempt = carry
        first = pending & -pending
        chosen = first[:, None] == bits
        again = _attempt(jax.random.fold_in(key, attempt), jnp.where(chosen, shapes, 0).sum(1))
        pending = jnp.where(again < 0, pending, pending ^ first)
        return jnp.where(chosen, again[:, None], draws), pending, attempt + 1

    draws = _attempt(jax.random.fold_in(key, 0), shapes)
    start = (draws, bitsets.pack(draws < 0), jnp.uint32(1))
    draws = lax.while_loop(lambda carry: carry[1].max() != 0, retry, start)[0]
    return draws.reshape(-1)[: shape.size].reshape(shape.shape)


def _factors(key: Array, shape: Any) -> tuple[Array, Array]:
    """Make a gamma draw as G exp(L). Below shape 1 the draw itself can underflow, but L cannot."""
    shape = lax.stop_gradient(jnp.asarray(shape, float))
    main_key, small_key = jax.random.split(key)
    small = shape < 1

    def log_factor() -> Array:
        factor = jnp.log(uniform(small_key, shape.shape)) / shape
        return jnp.where(small, jnp.where(shape > 0, factor, jnp.nan), 0)

    main = _gamma_from_one(main_key, jnp.where(small, jnp.abs(shape) + 1, shape))
    return main, lax.cond(small.any(), log_factor, lambda: jnp.zeros_like(shape))


@jax.jit
def gamma(key: Array, shape: Any) -> Array:
    """Make one Gamma(shape, 1) draw for each shape."""
    main, log_factor = _factors(key, shape)
    return main * jnp.exp(log_factor)


@jax.jit
def log_gamma(key: Array, shape: Any) -> Array:
    """Return the logarithm of a gamma draw, finite however small the shape."""
    main, log_factor = _factors(key, shape)
    return jnp.log(main) + log_factor


@jax.jit
def logit_beta(key: Array, alpha: Any, beta: Any) -> Array:
    """Draw ln(X / (1 - X)) of a Beta X. It keeps apart draws that would round to 0 or 1."""
    main, log_factor = _factors(key, jnp.stack(jnp.broadcast_arrays(alpha, beta)))
    return jnp.log(main[0] / main[1]) + (log_factor[0] - log_factor[1])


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
