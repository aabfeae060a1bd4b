"""Estimators of a policy's value, from sums over logged rows. A log and a simulation share them.

w is the policy's chance of the logged arm over the logged chance, r the reward, and q a model of
it. `xp` is NumPy or jax.numpy.
"""

from typing import Any, NamedTuple

Z95 = 1.959964
LEAST_EFFECTIVE_ROWS = 20  # for an interval


class Sums(NamedTuple):
    """Sums over rows. Rewards enter as d = r - origin, so that their squares keep their digits."""

    rows: Any
    w: Any
    w_w: Any
    wd: Any
    wd_w: Any
    wd_wd: Any
    modelled_rows: Any  # those that have a model
    direct: Any  # Σπq - origin
    robust: Any  # that and w (r - q)
    robust_robust: Any

    @classmethod
    def terms(cls, w: Any, d: Any, q: Any, expected_q: Any, modelled: Any = 1.0) -> "Sums":
        """Return what each row adds. `q` of the logged arm and Σπq are less the origin, like d."""
        wd, direct = w * d, modelled * expected_q
        robust = direct + modelled * w * (d - q)
        return cls(1.0, w, w * w, wd, wd * w, wd * wd, modelled, direct, robust, robust * robust)


class Extremes(NamedTuple):
    weight: Any  # the largest
    least_reward: Any
    most_reward: Any


class Estimate(NamedTuple):
    """A value with its 95% interval, which is infinite where the rows support none."""

    value: Any
    se: Any
    low: Any
    high: Any


def effective_rows(sums: Sums, xp: Any) -> Any:
    return sums.w**2 / xp.where(sums.w_w > 0, sums.w_w, 1)


def _error_of_mean(total: Any, squares: Any, rows: Any, xp: Any) -> Any:
    return xp.sqrt(xp.maximum(squares - total**2 / rows, 0) / rows / (rows - 1))


def _margin(se: Any, step: Any, xp: Any) -> Any:
    """Solve h = z √(se² + h × step), as Wilson's interval does.

    A value that is off by h may lack rare rows that each move it by `step`, and with them a
    variance of h × step.
    """
    half = Z95**2 * xp.maximum(step, 0) / 2
    return half + xp.sqrt(half**2 + (Z95 * se) ** 2)


def estimates(sums: Sums, extremes: Extremes, origin: Any, xp: Any) -> dict[str, Estimate]:
    """Return IPS, SNIPS, DM and DR."""
    rows, (weight, least, most) = sums.rows, extremes
    is_supported = (effective_rows(sums, xp) >= LEAST_EFFECTIVE_ROWS) & (most > least)
    # Weights average 1. What they surely lack is a part of the policy that no row shows.
    unseen = xp.maximum(1 - sums.w / rows - Z95 * _error_of_mean(sums.w, sums.w_w, rows, xp), 0)

    def estimate(value: Any, se: Any, down: Any, up: Any, centre: Any) -> Estimate:
        """One row can move the sum `down` or `up`. The unseen has been taken to pay `centre`."""
        low = value - _margin(se, down / rows, xp) - unseen * xp.maximum(centre - least, 0)
        high = value + _margin(se, up / rows, xp) + unseen * xp.maximum(most - centre, 0)
        ends = ((se, xp.inf), (low, -xp.inf), (high, xp.inf))
        return Estimate(value, *(xp.where(is_supported, end, none) for end, none in ends))

    # w r is w d + origin × w, and its mean is taken less the origin.
    total = sums.wd + origin * (sums.w - rows)
    squares = (
        sums.wd_wd + 2 * origin * (sums.wd_w - sums.wd) + origin**2 * (sums.w_w - 2 * sums.w + rows)
    )
    value, se = origin + total / rows, _error_of_mean(total, squares, rows, xp)
    lightest = xp.where(sums.w_w == rows, weight, 0)  # all weights are 1 for the logger itself
    down = value - xp.minimum(weight * least, lightest * least)
    ips = estimate(value, se, down, xp.maximum(weight * most, lightest * most) - value, 0)

    mean = sums.wd / sums.w
    spread = xp.maximum(sums.wd_wd - 2 * mean * sums.wd_w + mean**2 * sums.w_w, 0)
    value, se = origin + mean, xp.sqrt(spread * rows / (rows - 1)) / sums.w
    snips = estimate(value, se, weight * (value - least), weight * (most - value), value)

    value = origin + sums.robust / sums.modelled_rows
    se = _error_of_mean(sums.robust, sums.robust_robust, sums.modelled_rows, xp)
    dr = estimate(value, se, weight * (value - least), weight * (most - value), value)

    # Only the weights can show how wrong the model is, so DM leans on DR.
    value = origin + sums.direct / sums.modelled_rows
    ends = xp.minimum(dr.low, value), xp.maximum(dr.high, value)
    dm = Estimate(value, xp.hypot(dr.se, value - dr.value), *ends)
    return {"ips": ips, "snips": snips, "dm": dm, "dr": dr}
