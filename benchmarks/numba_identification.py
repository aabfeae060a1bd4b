"""Track-and-Stop and LUCB by hand, for Bernoulli rewards. Each run ends when it stops.

Numba, float64, one thread per core. Entropies are kept between steps, and Newton's method starts
from the last step's answer and stops where jaxbandit's does. Ties are not broken at random.
"""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from benchmarks.numba_baseline import CORES, kl_upper

fast = numba.njit(fastmath=True, nogil=True, error_model="numpy")


@fast
def entropy(p):
    return p * np.log(max(p, 1e-300)) + (1 - p) * np.log(max(1 - p, 1e-300))


@fast
def solve(value, entropies, leader, share, moves, fixed):
    """Each arm's share of its own and the leader's pulls, under the optimal weights."""
    best = value[leader]
    for _ in range(100):
        total = by_level = by_rest = 0.0
        for a in range(len(value)):
            if a != leader:
                gap, rest = best - value[a], 1 - share[a]
                middle = best - share[a] * gap
                up, down = np.log(middle), np.log(1 - middle)
                own = max(entropies[leader] - best * up - (1 - best) * down, 0.0)
                other = max(entropies[a] - value[a] * up - (1 - value[a]) * down, 1e-18)
                inverse, evidence = 1 / other, rest * own + share[a] * other
                slope = gap * gap / (middle * (1 - middle)) * evidence * inverse * inverse
                moves[a], fixed[a] = rest * rest * inverse, evidence * rest * inverse
                total += own * inverse
                by_level += slope * moves[a]
                by_rest += slope * fixed[a]
        level, change = (2 * (np.sqrt(total) - total) + by_rest) / max(by_level, 1e-300), 0.0
        for a in range(len(value)):
            if a != leader:
                after = share[a] + level * moves[a] - fixed[a]
                after = min(max(after, share[a] / 8, 1e-9), 1 - (1 - share[a]) / 4)
                change, share[a] = max(change, abs(after - share[a])), after
        if change < 7.7e-4:
            break


@fast
def track_and_stop(rng, means, delta, steps):
    arms = len(means)
    wins, count, value, entropies = np.zeros(arms), np.zeros(arms), np.zeros(arms), np.zeros(arms)
    share, moves, fixed = np.full(arms, 0.3), np.zeros(arms), np.zeros(arms)
    arm = leader = np.int64(0)
    for t in range(1, steps + 1):
        wins[arm] += rng.random() < means[arm]
        count[arm] += 1
        value[arm] = wins[arm] / count[arm]
        entropies[arm] = entropy(value[arm])
        if t < arms:
            arm = t
            continue
        leader, level = value.argmax(), np.log((np.log(t) + 1) / delta)
        stops, tied = True, 0
        for a in range(arms):
            tied += value[a] == value[leader]
            if stops and a != leader:
                both = count[leader] + count[a]
                apart = count[leader] * entropies[leader] + count[a] * entropies[a]
                stops = apart - both * entropy((wins[leader] + wins[a]) / both) > level
        if stops:
            return t, leader
        arm = count.argmin()
        if count[arm] < np.sqrt(t) - arms / 2:
            continue
        if tied == 1:
            solve(value, entropies, leader, share, moves, fixed)
        total, top = 0.0, -1e30
        for a in range(arms):
            moves[a] = 1.0 if value[a] == value[leader] else (tied == 1) * share[a] / (1 - share[a])
            total += moves[a]
        for a in range(arms):
            behind = t * moves[a] / total - count[a]
            if behind > top:
                arm, top = a, behind
    return steps, leader


@fast
def lucb(rng, means, delta, steps):
    arms = len(means)
    value, count = (rng.random(arms) < means) * 1.0, np.ones(arms)
    wins, leader = value.copy(), 0
    for t in range(arms, steps, 2):
        leader, level = value.argmax(), np.log((np.log(t) + 1) / delta)
        rival, top, best = 0, -1.0, value[leader]
        for a in range(arms):
            if a != leader:
                upper = kl_upper(value[a], level / count[a])
                if upper > top:
                    rival, top = a, upper
        if top < best:
            apart = entropy(best) - best * np.log(top) - (1 - best) * np.log(1 - top)
            if count[leader] * apart > level:
                return t, leader
        for arm in (leader, rival):
            wins[arm] += rng.random() < means[arm]
            count[arm] += 1
            value[arm] = wins[arm] / count[arm]
    return steps, leader


@fast
def play(tracks, rng, means, delta, runs, steps):
    found = np.zeros((runs, 2), np.int64)
    for run in range(runs):
        found[run] = (
            track_and_stop(rng, means, delta, steps) if tracks else lucb(rng, means, delta, steps)
        )
    return found


def simulate(agent, means, delta, runs, steps, seed=0):
    """Each run's stopping time and choice."""
    shares = map(len, np.array_split(np.arange(runs), 8 * CORES))
    jobs = zip(np.random.default_rng(seed).spawn(8 * CORES), shares, strict=True)

    def share(job):
        return play(agent == "TrackAndStop", job[0], np.array(means), delta, job[1], steps)

    with ThreadPoolExecutor(CORES) as pool:
        return np.concatenate(list(pool.map(share, jobs)))
