"""Integrals over posteriors: the chance that each arm is best, and upper quantiles."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.agents.bayes.posteriors import Outline, Posterior
from jaxbandit.sampling.special import LOG_ROOT_TAU, cheap_exp, log_of_positive


def chance_of_being_best(posterior: Posterior) -> Array:
    """Integrate fᵢ Πⱼ≠ᵢ Fⱼ for each arm i, by Simpson's rule on cells sized to the densities.

    It walks down from above every arm until the best draw can hardly be lower.
    """
    mode, width, above, beneath, log_peak = posterior.outline()
    flat = jnp.isinf(width)
    mode = mode - mode[jnp.argmin(width)]  # so that the smallest cells are not lost to rounding

    def density(x: Array) -> Array:
        return cheap_exp(log_peak - posterior.log_drop(x - mode))

    def rates(f: Array, below: Array) -> Array:
        below = jnp.maximum(below, 1e-12)
        return f / below * below.prod()

    def cell(carry: Any) -> Any:
        x, f0, below, chances = carry
        h = 0.6 * jnp.sqrt(jnp.min(width**2 + (x - mode) ** 2 / 4))
        h = jnp.minimum(h, 1 / jnp.sum(f0 / below))  # many arms make the best draw sharper
        h = jnp.maximum(h, 4e-7 * jnp.abs(x))
        f1, f2 = density(x - h / 2), density(x - h)
        middle, end = below - h / 24 * (5 * f0 + 8 * f1 - f2), below - h / 6 * (f0 + 4 * f1 + f2)
        gained = h / 6 * (rates(f0, below) + 4 * rates(f1, middle) + rates(f2, end))
        return x - h, f2, end, chances + gained

    def goes_on(carry: Any) -> Array:
        x, _, below, _ = carry
        return (jnp.maximum(below, 0).prod() > 5e-5) & (x > floor) & ~flat.any()

    top, floor = jnp.max(mode + above), jnp.max(mode - beneath)
    start = top, density(top), jnp.ones_like(mode), jnp.zeros_like(mode)
    chances = jnp.where(flat.any(), flat, lax.while_loop(goes_on, cell, start)[3])
    return chances / chances.sum()


def log_chances_of_rivals(posterior: Posterior) -> Array:
    """Return ln of each arm's chance of being best, up to a constant, however small it is.

    It walks up from below every arm, in cells across which a
    log density is nearly a parabola.
    """
    mode, width, above, beneath, log_peak = posterior.outline()
    mode = mode - mode[jnp.argmin(width)]
    feet = mode - 4.5 * width
    second_foot = jnp.where(jnp.arange(len(mode)) == feet.argmax(), -jnp.inf, feet).max()

    def log_density(x: Array) -> Array:
        return log_peak - posterior.log_drop(x - mode)

    def length(x: Array) -> Array:
        outside = jnp.maximum(jnp.maximum(jnp.minimum(feet, second_foot) - x, x - mode), 0)
        return jnp.maximum(0.3 * jnp.sqrt(jnp.min(width**2 + outside**2 / 4)), 4e-7 * jnp.abs(x))

    def cell(carry: Any) -> Any:
        x, h, start, below, chances = carry
        middle, end = log_density(x + h / 2), log_density(x + h)
        rise, bend = jnp.maximum(jnp.abs(end - start), 1e-3), start - 2 * middle + end
        bulge = -2 * bend / jnp.sqrt(9 + rise**2 / 3)  # its mean above the chord, where mass is
        mass = jnp.maximum(start, end) + jnp.log(-h * jnp.expm1(-rise) / rise) + bulge
        below, following = jnp.logaddexp(below, mass), length(x + h)
        gained = end - below + below.sum() + jnp.log(h + following)
        return x + h, following, end, below, jnp.logaddexp(chances, gained)

    floor, top = jnp.min(mode - beneath), jnp.max(mode + above)
    first = log_density(floor)
    slope = (log_density(floor + 0.1 * width) - first) / (0.1 * width)
    below = first - jnp.log(jnp.maximum(slope, 1 / (mode - floor)))
    start = floor, length(floor), first, below, jnp.full_like(mode, -jnp.inf)
    return lax.while_loop(lambda c: (c[0] < top) & jnp.isfinite(top), cell, start)[4]


def _nodes_and_weights(dtype: Any) -> np.ndarray:
    """Return Gauss and Legendre's rule, mapped onto (0, ∞) so that it suits heavy tails."""
    x, weights = np.polynomial.legendre.leggauss(48 if dtype == np.float64 else 20)
    return 1.5 * np.stack([(1 + x) / (1 - x), 2 * weights / (1 - x) ** 2], 1).astype(dtype)


def _near_quantile(posterior: Posterior, outline: Outline, tail: Any) -> Array:
    """Estimate the quantile's offset from the mode by tail = Φ(-r - ln(u / r) / r)."""
    z = jnp.maximum(-jax.scipy.special.ndtri(jnp.asarray(tail, float)), 0)
    sd, aim = cheap_exp(-outline.log_peak - LOG_ROOT_TAU), jnp.maximum(z, 0.3)

    def newton(_: Array, offset: Array) -> Array:
        drop, slope = posterior.log_drop(offset), posterior.slope(offset)
        r = jnp.sqrt(2 * drop)
        move = (aim - r - log_of_positive(slope * sd / r) / r) * r / slope
        return offset + jnp.clip(move, -0.9 * offset, 4 * offset)

    found = lax.fori_loop(0, 3, newton, aim * outline.width) - (aim - z) * outline.width
    return jnp.where(jnp.isfinite(found), found, 0)


def upper_quantile(posterior: Posterior, tail: Any) -> Array:
    """Return the point of each posterior with `tail` of the mass above it, for a tail of at most ½.

    Halley's method on the logarithm of the tail. From a good start, one round is mostly enough.
    """
    mode, width, _, _, log_peak = outline = posterior.outline()
    rule = _nodes_and_weights(mode.dtype)

    def halley(carry: Any) -> Any:
        offset, _, count = carry
        drop, slope = posterior.log_drop(offset), posterior.slope(offset)
        highest = cheap_exp(log_peak - jnp.where(offset > 0, drop, 0))
        length = 1 / (jnp.maximum(slope, 0) + highest)  # over which the density falls

        def add(total: Array, point: Any) -> tuple[Array, None]:
            beyond = posterior.log_drop(offset + length * point[0])
            return total + point[1] * cheap_exp(drop - beyond), None

        mills = length * lax.scan(add, jnp.zeros_like(offset), rule)[0]  # tail over density
        excess = log_peak - drop + log_of_positive(mills / tail)
        move = excess * mills / jnp.clip(1 + excess * (1 - mills * slope) / 2, 0.5, 2)
        return offset + move, jnp.where(jnp.isinf(width), 0, abs(move) / length).max(), count + 1

    start = _near_quantile(posterior, outline, tail), jnp.asarray(jnp.inf, float), 0
    enough = 3e-3 if mode.dtype == np.float64 else 0.05  # about its cube is left
    offset = lax.while_loop(lambda c: (c[1] > enough) & (c[2] < 100), halley, start)[0]
    return jnp.where(jnp.isinf(width), jnp.inf, mode + offset)
