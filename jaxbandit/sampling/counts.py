"""Exact Poisson draws."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.sampling.scalar import uniform
from jaxbandit.sampling.special import LOG_ROOT_TAU, log_of_positive, log_remainder, stirling_error


def _by_inversion(key: Array, mean: Array) -> Array:
    """Walk up the distribution, for a mean below 10. One draw, so different arms share it."""
    least = jnp.finfo(mean.dtype).eps / 8  # rounding may leave more than the whole tail can take
    count, chance, left = jnp.zeros_like(mean), jnp.exp(-mean), -jnp.expm1(-mean) - uniform(key)
    for k in itertools.count(1):
        count = jnp.where((left > 0) & (chance > least), k, count)
        if math.exp(-10) * 10**k / math.factorial(k) <= least:
            break
        chance = chance * (mean * (1 / k))
        left = left - chance
    return count


def _by_rejection(key: Array, mean: Array) -> Array:
    """Draw by Hörmann's transformed rejection (1993), for a mean of at least 10."""
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a, inverse_alpha = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)

    def attempt(carry: Any) -> Any:
        u, v = uniform(jax.random.fold_in(key, carry[1]), (2,))
        edge = 0.5 - jnp.abs(u - 0.5)
        count = jnp.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
        k = jnp.maximum(count, 1)
        log_chance = (
            -k * log_remainder(mean / k) - log_of_positive(k) / 2 - LOG_ROOT_TAU - stirling_error(k)
        )
        log_chance = jnp.where(count == 0, -mean, log_chance)
        accepted = (edge > 0) & (
            log_of_positive(v * inverse_alpha / (a / edge**2 + b)) <= log_chance
        )
        return jnp.where(accepted, count, -1), carry[1] + 1

    start = jnp.where(jnp.isfinite(mean), -1, mean), 0
    return lax.while_loop(lambda carry: carry[0] < 0, attempt, start)[0]


@jax.jit
def poisson(key: Array, mean: Any) -> Array:
    """Make one Poisson draw, as a float. It takes any key, unlike `jax.random.poisson`."""
    mean = lax.stop_gradient(jnp.asarray(mean, float))
    draw = lax.cond(
        mean < 10,
        lambda: _by_inversion(key, jnp.minimum(mean, 10)),
        lambda: _by_rejection(key, jnp.maximum(mean, 10)),
    )
    return jnp.where(mean >= 0, draw, jnp.nan)
