"""The speed yardstick for linear bandits: the loop that a careful researcher writes by hand.

Numba, float64, one thread per core, Sherman-Morrison updates, ridge 1, unit reward noise.
Parameters are N(0, 1) for each run, and features N(0, 1/d) anew at each step. With `shared`
there is one parameter vector and a feature row for each arm; without, one context and a
parameter vector for each arm. It records what numba_baseline.py does, and breaks no ties.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

AGENTS = ("linucb", "linear_thompson")
CORES = len(os.sched_getaffinity(0))


@numba.njit(fastmath=True, inline="always")
def times(matrix, x, out):
    """Set out = matrix x, and return x' matrix x."""
    form = 0.0
    for i in range(len(x)):
        total = 0.0
        for j in range(len(x)):
            total += matrix[i, j] * x[j]
        out[i] = total
        form += total * x[i]
    return form


@numba.njit(fastmath=True, inline="always")
def dot(a, b):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@numba.njit(fastmath=True, inline="always")
def posterior_draw(rng, mean, covariance, lower, noise, out):
    for i in range(len(mean)):
        for j in range(i + 1):
            rest = covariance[i, j] - dot(lower[i, :j], lower[j, :j])
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
        noise[i] = rng.standard_normal()
        out[i] = mean[i] + dot(lower[i, : i + 1], noise[: i + 1])


@numba.njit(fastmath=True, nogil=True)
def play(thompson, shared, alpha, rng, arms, d, runs, steps):
    sums, models, rows = np.zeros((steps, 5)), 1 if shared else arms, arms if shared else 1
    features, lower = np.zeros((rows, d)), np.zeros((d, d))
    gain, noise, drawn = np.zeros(d), np.zeros(d), np.zeros(d)
    for _ in range(runs):
        truth, mean = rng.standard_normal((models, d)), np.zeros((models, d))
        covariance, regret = np.zeros((models, d, d)), 0.0
        covariance[:] = np.eye(d)
        for t in range(steps):
            for row in range(rows):
                for i in range(d):
                    features[row, i] = rng.standard_normal() / np.sqrt(d)
            if thompson and shared:
                posterior_draw(rng, mean[0], covariance[0], lower, noise, drawn)
            arm, top, best = 0, -1e30, -1e30
            for j in range(arms):
                x, model = features[j if shared else 0], 0 if shared else j
                best = max(best, dot(x, truth[model]))
                if thompson and shared:
                    index = dot(x, drawn)
                else:  # separate models are independent, so one scalar draw for each is exact
                    width = np.sqrt(times(covariance[model], x, gain))
                    scale = rng.standard_normal() if thompson else alpha
                    index = dot(x, mean[model]) + scale * width
                if index > top:
                    arm, top = j, index
            x, model = features[arm if shared else 0], 0 if shared else arm
            expected = dot(x, truth[model])
            reward = expected + rng.standard_normal()
            share = 1 / (1 + times(covariance[model], x, gain))
            surprise = (reward - dot(x, mean[model])) * share
            for i in range(d):
                mean[model, i] += surprise * gain[i]
                for j in range(d):
                    covariance[model, i, j] -= gain[i] * gain[j] * share
            regret += best - expected
            sums[t, 0] += reward
            sums[t, 1] += reward * reward
            sums[t, 2] += best - expected < 1e-12
            sums[t, 3] += regret
            sums[t, 4] += regret * regret
    return sums


def simulate(agent, shared, alpha=1.0, arms=10, dimension=10, runs=2000, steps=1000, seed=0):
    """Per-step means of (reward, reward², optimal, regret, regret²) over all runs."""
    shares = [len(part) for part in np.array_split(np.arange(runs), CORES)]
    rngs = np.random.default_rng(seed).spawn(CORES)
    fixed = bool(AGENTS.index(agent)), shared, float(alpha)
    with ThreadPoolExecutor(CORES) as pool:
        parts = pool.map(lambda g, n: play(*fixed, g, arms, dimension, n, steps), rngs, shares)
        return sum(parts) / runs
