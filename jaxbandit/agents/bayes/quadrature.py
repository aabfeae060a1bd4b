"""Integrals over all arms' posteriors at once: which is best, and what that says of each mean."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.agents.bayes.posteriors import LogitBeta, Normal, Outline, Posterior
from jaxbandit.sampling.special import log_of_positive, rough_exp

_SPENT = 10  # ln of the factor below its peak at which an integrand is dropped


def _centred(posterior: Posterior) -> tuple[Outline, Callable[[Array], Array]]:
    """Return the outline and the log densities, on an axis that starts at a leading arm's mode.

    So the smallest cells that matter are not lost to rounding.
    """
    outline = posterior.outline()
    leader = jnp.argmax(outline.mode - 4.5 * outline.width)
    mode = outline.mode - outline.mode[leader]
    if not isinstance(posterior, LogitBeta):
        return outline._replace(
            mode=mode
        ), lambda x: outline.log_peak - posterior.log_drop(x - mode)

    # The logarithms of Beta densities differ only by a line and a factor, so one serves for all.
    own, totals = LogitBeta(*(x[leader] for x in posterior)), posterior.alpha + posterior.beta
    level, slope = outline.log_peak - posterior.log_drop(-mode), posterior.slope(-mode)
    factor = totals / totals[leader]
    return outline._replace(mode=mode), lambda x: level - slope * x - factor * own.log_drop(x)


def _over_the_best(posterior: Posterior, term: Callable[[Array, Array], Any]) -> Any:
    """Integrate term(f / F, Π F) by Simpson's rule, on cells sized to the densities f.

    It walks down from above every arm until the best draw can hardly be lower.
    """
    (mode, width, above, beneath, _), log_density = _centred(posterior)

    def cell(carry: Any) -> Any:
        x, last, f0, below, sums = carry
        ratio = f0 / jnp.maximum(below, 1e-8)
        h = 0.6 * jnp.sqrt(jnp.min(width**2 + (x - mode) ** 2 / 4))
        h = jnp.minimum(h, 1 / ratio.sum())  # many arms make the best draw sharper
        h = jnp.maximum(h, 4e-7 * jnp.abs(x))
        f1, f2 = rough_exp(log_density(x - h / 2)), rough_exp(log_density(x - h))
        middle = jnp.maximum(below - h * (5 / 24 * f0 + 8 / 24 * f1 - 1 / 24 * f2), 1e-8)
        gained = (
            term(ratio, (last + h) * (1 / 6) * below.prod()),
            term(f1 / middle, h * (2 / 3) * middle.prod()),
        )
        end = jnp.maximum(below - h * (1 / 6) * (f0 + 4 * f1 + f2), 0)
        return x - h, h, f2, end, jax.tree.map(lambda a, b, c: a + b + c, sums, *gained)

    def goes_on(carry: Any) -> Array:
        x, _, _, below, _ = carry
        return (below.prod() > 5e-5) & (x > floor) & jnp.isfinite(top)

    top, floor = jnp.max(mode + above), jnp.max(mode - beneath)
    sums = jax.tree.map(jnp.zeros_like, term(mode, top))
    start = top, jnp.zeros_like(top), rough_exp(log_density(top)), jnp.ones_like(mode), sums
    return lax.while_loop(goes_on, cell, start)[-1]


def chance_of_being_best(posterior: Posterior) -> Array:
    """Integrate fᵢ Πⱼ≠ᵢ Fⱼ for each arm i. A flat posterior comes first."""
    flat = jnp.isinf(posterior.outline().width)
    chances = jnp.where(flat.any(), flat, _over_the_best(posterior, jnp.multiply))
    return chances / chances.sum()


def regrets_and_gains(posterior: LogitBeta | Normal) -> tuple[Array, Array]:
    """Return each arm's expected regret, and the variance of its mean given which arm is best.

    Given that arm j is best, another arm's mean is lower by cᵢ Sᵢⱼ / Pⱼ. Here c is its
    `tail_factor`, and Sᵢⱼ the integral of fᵢ fⱼ times the other arms' F. Arms with the same
    posterior get the very same numbers, since their sums have the same terms in the same order.
    """

    def term(ratio: Array, weight: Array) -> tuple[Array, Array]:
        return ratio * weight, (ratio * weight)[:, None] * ratio[None]

    chances, pairs = _over_the_best(posterior, term)
    own, inverse = jnp.diagonal(pairs), 1 / jnp.maximum(chances, 1e-12)
    rise = pairs.sum(1) - own  # times c / Pᵢ, where arm i is itself the best
    spread = jnp.sum(pairs**2 * inverse[None], 1) + (rise**2 - own**2) * inverse
    gaps = posterior.mean.max() - posterior.mean
    least = jnp.sum(posterior.tail_factor * rise - chances * gaps)
    return gaps + jnp.maximum(least, 0), posterior.tail_factor**2 * jnp.maximum(spread, 0)


def _larger(a: Array, b: Array) -> Array:
    return jnp.where(a > b, a, b)  # a quarter of the work of jnp.maximum, which looks for NaN


def log_chances_of_rivals(posterior: Posterior) -> Array:
    """Return ln of each arm's chance of being best, up to a constant, however small it is.

    It walks up from below every arm, in cells across which a log density is nearly a parabola.
    """
    (mode, width, above, beneath, _), log_density = _centred(posterior)
    feet = mode - 4.5 * width
    second_foot = jnp.where(jnp.arange(len(mode)) == feet.argmax(), -jnp.inf, feet).max()
    fine_from, peak = jnp.minimum(feet, second_foot), mode.max()

    def length(x: Array) -> Array:
        outside = _larger(fine_from - x, jnp.maximum((x - mode) / 2, 0))
        return jnp.maximum(0.3 * jnp.sqrt(jnp.min(width**2 + outside**2)), 4e-7 * jnp.abs(x))

    def added(scale: Array, total: Array, log: Array, factor: Array) -> tuple[Array, Array]:
        """Add factor × exp(log) to a sum that is held as total × exp(scale)."""
        ratio = rough_exp(-jnp.abs(scale - log))
        more = jnp.where(scale > log, total + factor * ratio, total * ratio + factor)
        return _larger(scale, log), more

    def cell(carry: Any) -> Any:
        x, h, start, below, chances = carry
        middle, end = log_density(x + h / 2), log_density(x + h)
        rise, bend = jnp.maximum(jnp.abs(end - start), 1e-2), start - 2 * middle + end
        bulge = -2 * bend * lax.rsqrt(9 + rise**2 / 3)  # its mean above the chord, where mass is
        share = jnp.where(
            rise < 0.04, 1 - jnp.abs(end - start) * 0.495, (1 - rough_exp(-rise)) / rise
        )
        scale, total = added(below, jnp.ones_like(below), _larger(start, end) + bulge, h * share)
        below, following = scale + log_of_positive(total), length(x + h)
        gained = end - below + below.sum()
        has_ended = (x > peak) & (jnp.max(gained - chances[0]) < -_SPENT)
        chances = added(chances[0], chances[1], gained, h + following)
        return jnp.where(has_ended, top, x + h), following, end, below, chances

    floor, top = jnp.min(mode - beneath), jnp.max(mode + above)
    first, slope = log_density(floor), -posterior.slope(floor - mode)
    below = first - jnp.log(jnp.maximum(slope, 1 / (mode - floor)))
    start = floor, length(floor), first, below, (jnp.full_like(mode, -jnp.inf), 0 * mode)
    scale, total = lax.while_loop(lambda c: (c[0] < top) & jnp.isfinite(top), cell, start)[4]
    return scale + jnp.log(total)
