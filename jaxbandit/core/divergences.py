"""Kullback-Leibler divergences between means of one family, and their upper bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.checks import one_of
from jaxbandit.sampling.special import log1p_remainder, log_remainder
from jaxbandit.support import NON_NEGATIVE_REAL, REAL, UNIT, Support

_TINY = 1e-25
_MOST_BUDGET = 1e6  # a discounted count can be almost 0


def _poisson(p: Array, q: Array) -> Array:
    p = jnp.maximum(p, _TINY)
    return p * log_remainder(jnp.maximum(q, _TINY) * (1 / p))


def _bernoulli(p: Array, q: Array) -> Array:
    return _poisson(p, q) + _poisson(1 - p, 1 - q)


def _exponential(p: Array, q: Array) -> Array:
    return log_remainder(jnp.maximum(p, _TINY) / jnp.maximum(q, _TINY))


def _poisson_apart(p: Array, offset: Array) -> Array:
    p = jnp.maximum(p, _TINY)
    return p * log1p_remainder(offset * (1 / p))


def _halley(excess: Array, slope: Array, curvature: Array) -> Array:
    """Return the move towards a root, given the function and its first two derivatives in any one
    unit."""
    denominator = jnp.maximum(slope**2 - excess * curvature / 2, slope**2 / 2)
    return excess * slope / jnp.maximum(denominator, 1e-37)


def _rounds(x: Array, enough_for_float32: int) -> range:
    return range(enough_for_float32 + (x.dtype == jnp.float64))


def _poisson_start(p: Array, budget: Array) -> Array:
    return p + budget + jnp.sqrt(budget * (budget + 2 * p))


def _poisson_bound(p: Array, budget: Array) -> Array:
    p, budget = jnp.maximum(p, 0), jnp.minimum(budget, _MOST_BUDGET)
    q = _poisson_start(p, budget)
    for _ in _rounds(q, 3):
        unit = jnp.maximum(q, _TINY)
        q = q - q * _halley((_poisson(p, q) - budget) / unit, 1 - p / unit, p / unit)
    return jnp.maximum(q, p)


def _far(p: Array, budget: Array) -> tuple[Array, Array]:
    """Return 1 - q for the Bernoulli bound q, and its exponent. They are exact as q nears 1."""
    exponent = (p * jnp.log(jnp.maximum(p, _TINY)) - budget) / jnp.maximum(1 - p, _TINY)
    return (1 - p) * jnp.exp(exponent), exponent


def _nearness_to_one(p: Array, budget: Array) -> Array:
    """Return a number above 1 that orders the Bernoulli bounds which round to 1."""
    gap, exponent = _far(p, budget)
    # A float's bits rise with it. Where the gap underflows, its exponent is all that matters.
    bits = lax.bitcast_convert_type(gap, np.dtype(f"int{8 * gap.dtype.itemsize}"))
    by_bits = (jnp.iinfo(bits.dtype).max - bits).astype(gap.dtype)
    return jnp.where(gap > 0, by_bits, jnp.where(p < 1, jnp.minimum(-1e20 * exponent, 1e37), 2e37))


def _bernoulli_bound(p: Array, budget: Array) -> Array:
    far = 1 - _far(p, budget)[0]
    p, budget = jnp.clip(p, 0, 1), jnp.minimum(budget, _MOST_BUDGET)
    # Three upper bounds on the root: tight for a small mean, a small budget and a large budget.
    variance = jnp.where(p < 0.5, 0.25, p * (1 - p))
    q = jnp.minimum(
        jnp.minimum(_poisson_start(p, budget), p + jnp.sqrt(2 * variance * budget)), far
    )
    for _ in _rounds(q, 2):
        unit = q * (1 - q)
        q = q - unit * _halley(_bernoulli(p, q) - budget, q - p, (q - p) ** 2 + p * (1 - p))
    return jnp.clip(q, p, 1)


def _exponential_bound(p: Array, budget: Array) -> Array:
    """Return p eˣ, where e⁻ˣ - 1 + x is the budget."""
    budget = jnp.minimum(budget, _MOST_BUDGET)
    x = jnp.minimum(budget + 1, budget + jnp.sqrt(2 * budget))
    for _ in _rounds(x, 3):
        fall = jnp.expm1(-x)
        x = x - _halley(fall + x - budget, -fall, fall + 1)
    return jnp.maximum(p, 0) * jnp.exp(jnp.minimum(x, 60))


class DivergenceRules(NamedTuple):
    """In units in which a Gaussian reward has sd 1."""

    support: Support
    divergence: Callable[[Array, Array], Array]
    bound: Callable[[Array, Array], Array]
    apart: Callable[[Array, Array], Array]  # kl(p, p + offset), even where that sum rounds to p
    variance: Callable[[Array], Any]


FAMILIES = {
    "bernoulli": DivergenceRules(
        UNIT,
        _bernoulli,
        _bernoulli_bound,
        lambda p, offset: _poisson_apart(p, offset) + _poisson_apart(1 - p, -offset),
        lambda p: p * (1 - p),
    ),
    "gaussian": DivergenceRules(
        REAL,
        lambda p, q: (p - q) ** 2 / 2,
        lambda p, budget: p + jnp.sqrt(2 * budget),
        lambda p, offset: offset**2 / 2,
        lambda p: 1.0,
    ),
    "poisson": DivergenceRules(
        NON_NEGATIVE_REAL, _poisson, _poisson_bound, _poisson_apart, lambda p: p
    ),
    "exponential": DivergenceRules(
        NON_NEGATIVE_REAL,
        _exponential,
        _exponential_bound,
        lambda p, offset: log1p_remainder(-offset / jnp.maximum(p + offset, _TINY)),
        lambda p: p**2,
    ),
}
FAMILY_NAMES = one_of(*FAMILIES)


def divergence(family: str, p: Array, q: Array, sd: Any = 1.0) -> Array:
    """Return kl(p, q) between two means of a family. Only the Gaussian family reads `sd`."""
    found = FAMILIES[family].divergence(p, q)
    return found / sd**2 if family == "gaussian" else found


def kl_upper_bound(family: str, mean: Any, budget: Any, sd: Any = 1.0) -> Array:
    """Return the largest q with kl(mean, q) <= budget, by Halley's method from above.

    >>> round(float(kl_upper_bound("bernoulli", 0.1, 0.2)), 5)
    0.37839
    """
    mean, budget = jnp.asarray(mean, float), jnp.asarray(budget, float)
    return FAMILIES[family].bound(mean, budget * sd**2 if family == "gaussian" else budget)


def upper_bound_ranks(family: str, mean: Array, budget: Array, sd: Any) -> Array:
    """Return scores in the order of the true upper bounds, even where those round to 1."""
    bound = kl_upper_bound(family, mean, budget, sd)
    if family != "bernoulli":
        return bound
    rounds_to_one = bound > 1 - 16 * jnp.finfo(bound.dtype).eps
    return jnp.where(rounds_to_one, _nearness_to_one(mean, budget), bound)
