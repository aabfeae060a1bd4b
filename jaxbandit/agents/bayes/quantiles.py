"""Upper quantiles of posteriors."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.agents.bayes.posteriors import LogitBeta, Outline, Posterior
from jaxbandit.sampling.special import LOG_ROOT_TAU, cheap_exp, log_of_positive


def _nodes_and_weights(dtype: Any) -> np.ndarray:
    """Return Gauss and Legendre's rule, mapped onto (0, ∞) so that it suits heavy tails."""
    x, weights = np.polynomial.legendre.leggauss(48 if dtype == np.float64 else 20)
    return 1.5 * np.stack([(1 + x) / (1 - x), 2 * weights / (1 - x) ** 2], 1).astype(dtype)


def _mills_ratio(posterior: Posterior, offset: Array, drop: Array, length: Array) -> Array:
    """Return the mass above a point over the density there."""

    def add(total: Array, point: Any) -> tuple[Array, None]:
        beyond = posterior.log_drop(offset + length * point[0])
        return total + point[1] * cheap_exp(drop - beyond), None

    return length * lax.scan(add, jnp.zeros_like(offset), _nodes_and_weights(offset.dtype))[0]


def _beta_mills_ratio(
    posterior: LogitBeta, logit: Array, slope: Array, log_density: Array
) -> Array:
    """Return the same by the continued fraction of DiDonato and Morris (1992).

    It gives the mass below x of a Beta(a, b), on whichever side of the point it converges quickly.
    """
    is_upper = slope > 0.5 - 1 / (1 + cheap_exp(jnp.minimum(-logit, 80)))
    a, b = (jnp.where(is_upper, *pair) for pair in (posterior[::-1], posterior))
    x = 1 / (1 + cheap_exp(jnp.minimum(jnp.where(is_upper, logit, -logit), 80)))
    lead = 1 + jnp.where(is_upper, slope, -slope)
    enough = 1e-12 if x.dtype == np.float64 else 2e-5

    def term(carry: Any) -> Any:
        n, inverse, ratio, change, total = carry  # Steed's recurrence
        following, w = 1 / (a + (2 * n + 1)), n * (b - n) * x * inverse
        top = (a + (n - 1)) * inverse * (a + b + (n - 1)) * x * w
        bottom = n + w + (a + n) * following * (lead + n * (2 - x))
        new = 1 / (bottom + top * ratio)
        change = -top * ratio * new * change
        return n + 1, following, new, change, total + change

    def goes_on(carry: Any) -> Array:
        return jnp.any(abs(carry[3]) > enough * abs(carry[4])) & (carry[0] < 10_000)

    first = (a + 1) / (a * lead)
    start = jnp.ones((), x.dtype), 1 / (a + 1), first, first, first
    ratio = lax.while_loop(goes_on, lambda carry: term(term(carry)), start)[4]
    return jnp.where(is_upper, ratio, cheap_exp(jnp.minimum(-log_density, 80)) - ratio)


def _near_quantile(posterior: Posterior, outline: Outline, tail: Any) -> Array:
    """Estimate the quantile's offset from the mode by tail = Φ(-r - ln(u / r) / r)."""
    z = jnp.maximum(-jax.scipy.special.ndtri(jnp.asarray(tail, float)), 0)
    sd, aim = cheap_exp(-outline.log_peak - LOG_ROOT_TAU), jnp.maximum(z, 0.3)

    def newton(_: Array, offset: Array) -> Array:
        drop, slope = posterior.log_drop(offset), posterior.slope(offset)
        r = jnp.sqrt(2 * drop)
        move = (aim - r - log_of_positive(slope * sd / r) / r) * r / slope
        return offset + jnp.clip(move, -0.9 * offset, 4 * offset)

    found = lax.fori_loop(0, 2, newton, aim * outline.width) - (aim - z) * outline.width
    return jnp.where(jnp.isfinite(found), found, 0)


def upper_quantile(posterior: Posterior, tail: Any) -> Array:
    """Return the point of each posterior with `tail` of the mass above it, for a tail of at most ½.

    Halley's method on the logarithm of the tail. From a good start, one round is mostly enough.
    """
    mode, width, _, _, log_peak = outline = posterior.outline()

    def halley(carry: Any) -> Any:
        offset, _, count = carry
        drop, slope = posterior.log_drop(offset), posterior.slope(offset)
        highest = cheap_exp(log_peak - jnp.where(offset > 0, drop, 0))
        length = 1 / (jnp.maximum(slope, 0) + highest)  # over which the density falls
        if isinstance(posterior, LogitBeta):
            mills = _beta_mills_ratio(posterior, mode + offset, slope, log_peak - drop)
        else:
            mills = _mills_ratio(posterior, offset, drop, length)
        excess = log_peak - drop + log_of_positive(mills / tail)
        move = excess * mills / jnp.clip(1 + excess * (1 - mills * slope) / 2, 0.5, 2)
        return offset + move, jnp.where(jnp.isinf(width), 0, abs(move) / length).max(), count + 1

    start = _near_quantile(posterior, outline, tail), jnp.asarray(jnp.inf, float), 0
    enough = 3e-3 if mode.dtype == np.float64 else 0.05  # about its cube is left
    offset = lax.while_loop(lambda c: (c[1] > enough) & (c[2] < 100), halley, start)[0]
    return jnp.where(jnp.isinf(width), jnp.inf, mode + offset)
