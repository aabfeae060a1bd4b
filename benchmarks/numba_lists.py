"""The yardstick for sets, lists and duels: the loops that a careful researcher writes by hand.

Numba, float64, one thread per core. Each returns every run's regret and
records no curve. Ties between scores are broken at random, so the regrets are reference values too.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

CORES = len(os.sched_getaffinity(0))


@numba.njit(inline="always")
def best_of(rng, scores):
    best, top, tied = 0, -np.inf, 0
    for i in range(len(scores)):
        if scores[i] > top:
            best, top, tied = i, scores[i], 1
        elif scores[i] == top and top > -np.inf:
            tied += 1
            if rng.random() * tied < 1:
                best = i
    return best


@numba.njit(nogil=True)
def play_lists(rng, runs, steps, means, size, cascade, thompson):
    arms, regrets, top = len(means), np.zeros(runs), np.sort(means)[-size:]
    best = 1 - np.prod(1 - top) if cascade else top.sum()
    scores = np.zeros(arms)
    for run in range(runs):
        count, paid = np.zeros(arms), np.zeros(arms)
        for t in range(1, steps + 1):
            level = 1.5 * np.log(t)
            for i in range(arms):
                if thompson:
                    scores[i] = rng.beta(1 + paid[i], 1 + count[i] - paid[i])
                else:
                    scores[i] = paid[i] / count[i] + np.sqrt(level / count[i]) if count[i] else 1e9
            value, clicked = 0.0, False
            for _ in range(size):
                arm = best_of(rng, scores)
                scores[arm] = -np.inf
                value += means[arm] * (1 - value) if cascade else means[arm]
                if not clicked:
                    reward = rng.random() < means[arm]
                    count[arm], paid[arm] = count[arm] + 1, paid[arm] + reward
                    clicked = cascade and reward
            regrets[run] += best - value
    return regrets


@numba.njit(nogil=True)
def play_duels(rng, runs, steps, chances, alpha, thompson):
    arms, regrets = len(chances), np.zeros(runs)
    winner = np.argmax((chances >= 0.5).sum(1))
    upper, hopes, scores = np.zeros((arms, arms)), np.zeros(arms), np.zeros(arms)
    for run in range(runs):
        wins, champion = np.zeros((arms, arms)), -1
        for t in range(1, steps + 1):
            level, hopes[:] = alpha * np.log(t), 0
            for i in range(arms):
                for j in range(arms):
                    n = wins[i, j] + wins[j, i]
                    upper[i, j] = 0.5 if i == j else wins[i, j] / n + np.sqrt(level / n) if n else 1
                    hopes[i] += upper[i, j] >= 0.5
            if thompson:
                scores[:] = arms * hopes
                for i in range(arms):
                    for j in range(i):
                        scores[i if rng.beta(wins[i, j] + 1, wins[j, i] + 1) > 0.5 else j] += 1
                first = best_of(rng, scores)
                for i in range(arms):
                    drawn = 0.5 if i == first else rng.beta(wins[i, first] + 1, wins[first, i] + 1)
                    scores[i] = drawn if upper[first, i] >= 0.5 else -1
                second = np.argmax(scores)
            else:
                scores[:] = hopes == arms
                if champion >= 0 and not scores[champion]:
                    champion = -1
                if scores.sum() == 1:
                    first = champion = np.argmax(scores)
                elif champion >= 0 and rng.random() < 0.5:
                    first = champion
                else:
                    if champion >= 0:
                        scores[champion] = 0
                    first = best_of(rng, scores)
                second = best_of(rng, upper[:, first])
            regrets[run] += (chances[winner, first] + chances[winner, second] - 1) / 2
            if rng.random() < chances[first, second]:
                wins[first, second] += 1
            else:
                wins[second, first] += 1
    return regrets


def _on_all_cores(play, runs, steps, *problem):
    shares = [len(part) for part in np.array_split(np.arange(runs), CORES)]
    rngs = np.random.default_rng(0).spawn(CORES)
    with ThreadPoolExecutor(CORES) as pool:
        return np.concatenate(
            list(pool.map(lambda g, n: play(g, n, steps, *problem), rngs, shares))
        )


def lists(agent, means, size, cascade, runs, steps):
    """`agent` is "ucb", with c = √1.5, or "thompson"."""
    problem = np.array(means, float), size, cascade, agent == "thompson"
    return _on_all_cores(play_lists, runs, steps, *problem)


def duels(agent, chances, runs, steps, alpha=0.51):
    """`agent` is "rucb" or "thompson"."""
    problem = np.array(chances, float), alpha, agent == "thompson"
    return _on_all_cores(play_duels, runs, steps, *problem)
