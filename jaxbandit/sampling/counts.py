"""Exact Poisson draws."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.sampling.scalar import uniform
from jaxbandit.sampling.special import LOG_ROOT_TAU, log_remainder, stirling_error


def _by_inversion(key: Array, mean: Array) -> Array:
    """Walk up the distribution. One uniform draw, so different arms share their noise."""

    def next_count(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, chance, left = carry
        chance = chance * mean / (count + 1)
        return count + 1, chance, left - chance

    def goes_on(carry: tuple[Array, Array, Array]) -> Array:
        # Rounding may leave more than the whole tail can take.
        return (carry[2] > 0) & (carry[1] > jnp.finfo(mean.dtype).eps / 8)

    none = jnp.exp(-mean)
    start = jnp.zeros_like(mean), none, -jnp.expm1(-mean) - uniform(key)
    return lax.while_loop(goes_on, next_count, start)[0]


def _by_rejection(key: Array, mean: Array) -> Array:
    """Hörmann's transformed rejection (1993), for a mean of at least 10."""
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a, inverse_alpha = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)

    def attempt(carry: Any) -> Any:
        u, v = uniform(jax.random.fold_in(key, carry[1]), (2,))
        edge = 0.5 - jnp.abs(u - 0.5)
        count = jnp.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
        k = jnp.maximum(count, 1)
        log_chance = (
            -k * log_remainder(mean / k) - jnp.log(k) / 2 - LOG_ROOT_TAU - stirling_error(k)
        )
        log_chance = jnp.where(count == 0, -mean, log_chance)
        accepted = (edge > 0) & (jnp.log(v * inverse_alpha / (a / edge**2 + b)) <= log_chance)
        return jnp.where(accepted, count, -1), carry[1] + 1

    start = jnp.where(jnp.isfinite(mean), -1, mean), 0
    return lax.while_loop(lambda carry: carry[0] < 0, attempt, start)[0]


@jax.jit
def poisson(key: Array, mean: Any) -> Array:
    """One Poisson draw, as a float. It takes any key, unlike `jax.random.poisson`."""
    mean = lax.stop_gradient(jnp.asarray(mean, float))
    draw = lax.cond(
        mean < 10,
        lambda: _by_inversion(key, jnp.minimum(mean, 10)),
        lambda: _by_rejection(key, jnp.maximum(mean, 10)),
    )
    return jnp.where(mean >= 0, draw, jnp.nan)
