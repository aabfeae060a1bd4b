"""Information-directed sampling on uniform coins, by hand, with each posterior on a grid."""

import numba
import numpy as np

POINTS = 200


@numba.njit(fastmath=True)
def _choice(regret, gain):
    least, choice = np.inf, 0
    draw = np.random.random()
    for i in range(len(regret)):
        for j in range(len(regret)):
            more_regret, more_gain, share = regret[j] - regret[i], gain[j] - gain[i], 0.0
            if more_regret > 0 and more_gain > 0:
                share = min(max(regret[i] / more_regret - 2 * gain[i] / more_gain, 0.0), 1.0)
            ratio = (regret[i] + share * more_regret) ** 2 / (gain[i] + share * more_gain + 1e-300)
            if ratio < least:
                least, choice = ratio, j if draw < share else i
    return choice


@numba.njit(fastmath=True)
def _tabulate(mass, x, inverse, lower_mean):
    """Fill in 1 / F and the mean below each point, and return the mean."""
    below, moment = 1e-30, 0.0
    for g in range(POINTS):
        inverse[g] = 1 / (below + mass[g] / 2)
        lower_mean[g] = (moment + x[g] * mass[g] / 2) * inverse[g]
        below, moment = below + mass[g], moment + x[g] * mass[g]
    return moment


@numba.njit(parallel=True, fastmath=True)
def regrets(arms, runs, steps):
    totals, x = np.zeros(runs), (np.arange(POINTS) + 0.5) / POINTS
    for run in numba.prange(runs):
        truth, mass = np.random.random(arms), np.full((arms, POINTS), 1 / POINTS)
        inverse, lower_mean, mean = np.empty_like(mass), np.empty_like(mass), np.empty(arms)
        joint, gain = np.empty(POINTS), np.empty(arms)
        for i in range(arms):
            mean[i] = _tabulate(mass[i], x, inverse[i], lower_mean[i])
        for _ in range(steps):
            product, best = np.ones(POINTS), 0.0
            for i in range(arms):
                for g in range(POINTS):
                    product[g] /= inverse[i, g]
            gain[:] = 0
            for j in range(arms):
                chance = 1e-300
                for g in range(POINTS):
                    joint[g] = mass[j, g] * inverse[j, g] * product[g]
                    chance += joint[g]
                for i in range(arms):
                    values, moment = x if i == j else lower_mean[i], 0.0
                    for g in range(POINTS):
                        moment += joint[g] * values[g]
                    gain[i] += chance * (moment / chance - mean[i]) ** 2
                    best += moment * (i == j)
            arm = _choice(np.maximum(best - mean, 0), gain)
            mass[arm] *= x if np.random.random() < truth[arm] else 1 - x
            mass[arm] = np.maximum(mass[arm] / mass[arm].sum(), 1e-100)
            mean[arm] = _tabulate(mass[arm], x, inverse[arm], lower_mean[arm])
            totals[run] += truth.max() - truth[arm]
    return totals
