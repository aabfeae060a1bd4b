"""The evidence that one arm is the best, and the shares of pulls that gather it fastest.

Garivier and Kaufmann (2016), sections 2 and 3.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.checks import one_of
from jaxbandit.core.divergences import FAMILIES

THRESHOLDS = one_of("heuristic", "proven")
_MOST_ROUNDS = 100


def _to_between(family: str, best: Array, means: Array, share: Array) -> tuple[Array, Array]:
    """Return the divergences from the best mean, and from each arm's, to that arm's `share` of
    the way."""
    apart, gap = FAMILIES[family].apart, best - means
    return apart(jnp.broadcast_to(best, gap.shape), -share * gap), apart(means, (1 - share) * gap)


def likelihood_ratios(
    family: str, means: Any, counts: Any, sd: Any = 1.0, leader: Any = None
) -> Array:
    """Return Z(a), the log-likelihood ratio that the `leader` is better than each arm a.

    The leader is by default the first arm with the best mean. Its own Z is inf.

    >>> likelihood_ratios("gaussian", [1.0, 0.0], [8, 8]).tolist()
    [inf, 2.0]
    """
    means, counts = jnp.asarray(means, float), jnp.asarray(counts, float)
    leader = jnp.argmax(means) if leader is None else leader
    best, most = means[leader], counts[leader]
    own, other = _to_between(family, best, means, counts / jnp.maximum(counts + most, 1e-30))
    ratios = (most * own + counts * other) / (sd**2 if family == "gaussian" else 1)
    return jnp.where(jnp.arange(len(means)) == leader, jnp.inf, jnp.where(means < best, ratios, 0))


def threshold_at(kind: str, family: str, delta: Any, arms: int, pulls: Any) -> Array:
    """Return β(t, δ), which the least Z(a) must pass."""
    t = jnp.maximum(jnp.asarray(pulls, float), 1)
    if kind == "heuristic":
        return jnp.log((jnp.log(t) + 1) / delta)
    if family == "bernoulli":  # their theorem 10
        return jnp.log(2 * t * max(arms - 1, 1) / delta)
    # By Chernoff's bound, with a chance of δ/(k n (n + 1)) for each arm and count n, no arm's
    # N kl(Q, mean) passes half of this on its misleading side. A wrong Z is at most two of those.
    return 2 * jnp.log(arms * t * (t + 1) / delta)


def optimal_weights(family: str, means: Any) -> Array:
    """Return w*, the shares of pulls under which the least Z(a) grows fastest.

    Arms that tie for the best share all pulls evenly.

    >>> [round(w, 3) for w in optimal_weights("bernoulli", [0.5, 0.45, 0.43, 0.4]).tolist()]
    [0.417, 0.39, 0.136, 0.057]
    """
    means = jnp.asarray(means, float)
    best, variance = means.max(), FAMILIES[family].variance
    worse = means < best
    unique = worse.sum() == len(means) - 1
    gap, tolerance = best - means, jnp.finfo(means.dtype).eps ** 0.45  # a last move squares it

    # Each worse arm's unknown is its share of its own and the best arm's pulls. Their Z must be
    # equal, and the ratios of the two divergences in each must add up to 1.
    def newton(share: Array, own: Array, other: Array, curvature: Array) -> Array:
        rest, inverse = 1 - share, 1 / other
        reach, ratio = rest * inverse, own * inverse
        evidence = rest * own + share * other  # Z for each pull of the two
        slope = curvature * evidence * inverse**2  # of the ratio in the share
        moves, fixed = rest * reach, evidence * reach  # the share changes by level × moves - fixed
        total, by_level, by_rest = (
            jnp.where(worse, x, 0).sum() for x in (ratio, slope * moves, slope * fixed)
        )
        level = (2 * (jnp.sqrt(total) - total) + by_rest) / by_level
        return jnp.clip(share + level * moves - fixed, share / 8, 1 - rest / 4)

    # Divergences are in units of the closest arm's, so that nothing underflows.
    sizes = gap**2 / jnp.maximum(variance(best - gap / 2), 1e-30)
    unit = 1 / jnp.maximum(jnp.where(worse, sizes, jnp.inf).min(), 1e-30)
    sizes = jnp.clip(sizes * unit, 1, 1e12)

    # The start is close to the answer for Gaussian arms with those variances.
    nearness = jnp.where(worse, 1 / sizes, 0)
    common = 1 / (1 + jnp.sqrt(jnp.sum(nearness**2)))
    for _ in range(2):
        inverse = 1 / (1 - common * nearness)
        odds = nearness * inverse
        total = jnp.sum(odds**2)
        common -= (common * total - jnp.sqrt(total)) / jnp.sum(odds**2 * inverse)

    def improve(carry: Any) -> Any:
        share, _, count = carry
        own, other = (x * unit for x in _to_between(family, best, means, share))
        curvature = gap**2 * unit / jnp.maximum(variance(best - share * gap), 1e-30)
        after = jnp.where(worse & unique, newton(share, own, other, curvature), share)
        return after, jnp.max(jnp.abs(after - share)), count + 1

    start = jnp.where(worse, common * nearness, 0.5), jnp.asarray(jnp.inf, float), 0
    share = lax.while_loop(lambda c: (c[1] > tolerance) & (c[2] < _MOST_ROUNDS), improve, start)[0]
    weights = jnp.where(worse, jnp.where(unique, share / (1 - share), 0), 1)
    return weights / weights.sum()


@jax.jit(static_argnums=0)
def characteristic_time(family: str, means: Array, sd: Any) -> Array:
    """Return T*. No rule that errs at most δ of the time averages under T* kl(δ, 1 - δ) pulls."""
    return 1 / likelihood_ratios(family, means, optimal_weights(family, means), sd).min()
