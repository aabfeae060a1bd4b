"""Integrals over posteriors: the chance that each arm is best, and upper quantiles."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.agents.bayes.posteriors import Posterior


def chance_of_being_best(posterior: Posterior) -> Array:
    """∫ fᵢ Πⱼ≠ᵢ Fⱼ for each arm i, by Simpson's rule on cells that follow the narrowest density.

    It walks down from above every arm until the best draw can hardly be lower.
    """
    mode, width, above, beneath, log_peak = posterior.outline()
    flat = jnp.isinf(width)
    mode = mode - mode[jnp.argmin(width)]  # so that the smallest cells are not lost to rounding

    def density(x: Array) -> Array:
        return jnp.exp(log_peak - posterior.log_drop(x - mode))

    def rates(f: Array, below: Array) -> Array:
        below = jnp.maximum(below, 1e-12)
        return f / below * below.prod()

    def cell(carry: Any) -> Any:
        x, f0, below, chances = carry
        h = 0.4 * jnp.sqrt(jnp.min(width**2 + (x - mode) ** 2 / 4))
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
    """ln of each arm's chance of being best, up to a constant, however small the chance.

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


# Nodes and weights for ∫ from 0 to ∞, double-exponential in both directions (Mori, 1985).
_GRID = np.arange(-16, 26) * 0.16
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = 0.16 * _NODES * (1 + np.exp(-_GRID))


def upper_quantile(posterior: Posterior, tail: Any) -> Array:
    """The point of each posterior with `tail` of the mass above it, for a tail of at most ½.

    Newton's method on the logarithm of the tail, which is close to a parabola.
    """
    mode, width, _, _, log_peak = posterior.outline()
    nodes, weights = (jnp.asarray(x, float)[:, None] for x in (_NODES, _WEIGHTS))

    def newton(carry: Any) -> Any:
        offset, _, count = carry
        drop, slope = jax.jvp(posterior.log_drop, (offset,), (jnp.ones_like(offset),))
        length = 1 / (jnp.maximum(slope, 0) + jnp.exp(log_peak))  # over which the density falls
        beyond = jax.vmap(posterior.log_drop)(offset[None] + length[None] * nodes)
        mills = length * jnp.sum(weights * jnp.exp(drop[None] - beyond), 0)  # tail over density
        move = (log_peak - drop + jnp.log(mills / tail)) * mills
        return (
            offset + move,
            jnp.max(jnp.where(jnp.isinf(width), 0, jnp.abs(move) / length)),
            count + 1,
        )

    z = -jax.scipy.special.ndtri(jnp.asarray(tail, float))
    start = jnp.where(jnp.isinf(width), 0, z * width), jnp.asarray(jnp.inf, float), 0
    offset = lax.while_loop(lambda c: (c[1] > 3e-3) & (c[2] < 100), newton, start)[0]
    return jnp.where(jnp.isinf(width), jnp.inf, mode + offset)
