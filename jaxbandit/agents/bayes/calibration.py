"""Gittins indices by calibration: dynamic programming of one arm against a sure pay.

Each function yields, for n pulls from the last to none, how far the index lies above the posterior
mean. With no discount it gives a column for each number of steps left, from 1 to `horizon` - n.
With one it gives a single column, and the arm learns nothing after `horizon` pulls.
"""

import math
from collections.abc import Iterator

import numpy as np

_GROUPS = 16  # of nearby pays, which are worked out together
_REACH = 3.5  # sds of what can still be learned, beyond which an arm is kept or dropped for good
_POINTS = 161  # of a normal mean's distance from the pay


def _lifetimes(n: int, horizon: int, discount: float | None) -> np.ndarray:
    return np.array([1 / (1 - discount)]) if discount else np.arange(1.0, horizon - n + 1)


def beta_bonuses(
    alpha: float, beta: float, horizon: int, discount: float | None
) -> Iterator[np.ndarray]:
    """Yield arrays of (successes, steps left).

    The best stopping rule against a pay earns so much more for each step that it goes on. The index
    is the most that any rule earns for a step, so the best of many pays' rules is close to it.
    """
    pays = _GROUPS * ((32 if horizon < 1000 else 72) if discount else max(horizon // 13, 12))
    ends = np.arcsin(np.sqrt(np.array([alpha, alpha + horizon]) / (alpha + beta + horizon)))
    groups = np.linspace(ends[0], ends[1], pays).reshape(_GROUPS, -1)
    later = [(0, np.zeros((2, groups.shape[1], 0, 0), np.float32))] * _GROUPS
    for n in reversed(range(horizon)):
        lifetimes, total = _lifetimes(n, horizon, discount).astype(np.float32), alpha + beta + n
        means = (alpha + np.arange(n + 1)) / total
        learnable = 3 / (1 - discount) if discount else horizon - n
        reach = _REACH * math.sqrt(1 / total - 1 / (total + learnable)) / 2
        bands = np.searchsorted(
            np.arcsin(np.sqrt(means)), np.add(groups[:, [0, -1]], [-reach, reach])
        )
        bonus = np.zeros((n + 1, len(lifetimes)), np.float32)
        for i, (low, high) in enumerate(np.clip(np.add(bands, [-2, 2]), 0, n + 1).tolist()):
            pay, (start, known) = np.sin(groups[i, :, None, None]) ** 2, later[i]
            # The gain over the pay, and the time taken. Outside the band nothing is left to learn.
            lead = ((alpha + np.arange(low, high + 1)[:, None]) / (total + 1) - pay).astype("f4")
            following = np.empty((2, len(pay), high + 1 - low, len(lifetimes)), np.float32)
            first = max(start, low) - low
            last = max(min(start + known.shape[2], high + 1) - low, first)
            for part in (slice(first), slice(last, None)):
                settled = np.stack([np.maximum(lead[:, part], 0), lead[:, part] > 0])
                following[:, :, part] = settled * (lifetimes - (not discount))
            following[:, :, first:last, : int(not discount)] = 0
            own = known[:, :, first + low - start : last + low - start]
            following[:, :, first:last, len(lifetimes) - own.shape[3] :] = own

            mean = means[low:high, None]
            outcome = np.diff(following, axis=2)
            outcome *= mean.astype("f4")
            outcome += following[:, :, :-1]
            if discount:
                outcome *= discount
            outcome[0] += (lead := (mean - pay).astype("f4"))
            outcome[1] += 1
            earned = outcome[0] / outcome[1] - lead
            np.maximum(bonus[low:high], earned.max(0), out=bonus[low:high])
            outcome *= outcome[0] > 0
            later[i] = low, outcome
        yield bonus


def normal_bonuses(prior: float, horizon: int, discount: float | None) -> Iterator[np.ndarray]:
    """Yield arrays of (1, steps left), for noise of sd 1 and a prior worth so many pulls.

    The arm's worth is held as a broken line in its mean's lead over the pay. The mean of such a
    line after a normal step has a closed form.
    """
    from scipy import special  # slow to load

    learnable = 3 / (1 - discount) if discount else horizon

    def leads(n: int) -> np.ndarray:
        sd = math.sqrt(1 / (prior + n) - 1 / (prior + n + learnable))
        return np.linspace(-_REACH * sd, _REACH * sd, _POINTS if n else 8 * _POINTS)

    later = leads(horizon)
    worth = np.maximum(later, 0)[:, None] * _lifetimes(horizon, horizon, discount)
    for n in reversed(range(horizon)):
        if prior + n == 0:
            yield np.full((1, len(_lifetimes(n, horizon, discount))), np.inf)
            return
        lead, spacing = leads(n), later[1] - later[0]
        variance = 1 / ((prior + n) * (prior + n + 1))
        sd = math.sqrt(max(variance - spacing**2 / 6, variance / 9))  # the line's corners add some
        z = (lead[:, None] - later) / sd
        hinges = sd * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
        steepest = _lifetimes(n + 1, horizon, discount)[None]  # of an arm that is kept for good
        bends = np.diff(np.diff(worth, axis=0) / spacing, axis=0, prepend=0, append=steepest)
        future = hinges @ bends
        future = discount * future if discount else np.pad(future, ((0, 0), (1, 0)))
        going = lead[:, None] + future
        yield -_roots(lead, going)[None]
        later, worth = lead, np.maximum(going, 0)


def _roots(x: np.ndarray, rising: np.ndarray) -> np.ndarray:
    """Return where each column crosses 0, by a parabola through three of its points."""
    middle = np.clip(np.abs(rising).argmin(0), 1, len(x) - 2)
    before, at, after = np.take_along_axis(rising, middle + np.array([[-1], [0], [1]]), 0)
    slope, bend = (after - before) / 2, after - 2 * at + before
    return x[middle] - (x[1] - x[0]) * 2 * at / (slope + np.sqrt(np.abs(slope**2 - 2 * bend * at)))
