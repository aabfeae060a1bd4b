"""Right answers from a separate float64 simulator, as (value, standard error).

The tests hold them, and the benchmark checks them on its device before it times anything.
"""

import math

import jaxbandit as jb
from jaxbandit.agents import (
    IMED,
    KLUCB,
    MOSS,
    UCB,
    BetaThompson,
    Discounted,
    EpsilonGreedy,
    GaussianThompson,
    GradientBandit,
    LinearThompson,
    LinUCB,
    SlidingWindow,
    UCBTuned,
)
from jaxbandit.envs import (
    Bernoulli,
    Gaussian,
    LinearMeans,
    NormalMeans,
    Piecewise,
    RandomWalk,
    UniformMeans,
)

_SEGMENTS = [[0.3, 0.5, 0.9], [0.3, 0.2, 0.9], [0.3, 0.2, 0.1], [0.7, 0.2, 0.1], [0.7, 0.5, 0.1]]
_FIXED_FEATURES = LinearMeans(
    30, 5, UniformMeans(5, -(5**-0.5), 5**-0.5), NormalMeans(5, sd=10**0.5), redraw=False
)

# Each is (environment, runs, steps, [(agent, regret, share optimal at the last step)]).
PROBLEMS = {
    "testbed": (Gaussian(NormalMeans(10)), 10_000, 1000, [
        (EpsilonGreedy(0), (519.2, 1.9), (0.3559, 0.0015)),
        (EpsilonGreedy(0.01), (344.4, 1.3), (0.6020, 0.0015)),
        (EpsilonGreedy(0.1), (233.85, 0.39), (0.7997, 0.0013)),
        (EpsilonGreedy(0, 0.1, 5), (241.67, 0.12), (0.8595, 0.0011)),
        (EpsilonGreedy(0.1, 0.1), (288.84, 0.61), (0.7602, 0.0014)),
        (UCB(2), (148.35, 0.11), (0.8585, 0.0011)),
        (GaussianThompson(), (69.06, 0.17), (0.9184, 0.0014)),
        (GaussianThompson(prior_sd=math.inf), (75.94, 0.15), None),
        (IMED("gaussian"), (81.82, 0.12), None),
    ]),
    "testbed + 4": (Gaussian(NormalMeans(10, mean=4)), 10_000, 1000, [
        (GradientBandit(0.1), (186.09, 0.44), (0.8517, 0.0018)),
        (GradientBandit(0.1, False), (456.5, 2.3), (0.4891, 0.0025)),
        (GradientBandit(0.4), (149.6, 1.1), (0.7312, 0.0022)),
        (GradientBandit(0.4, False), (789.4, 3.6), (0.2771, 0.0022)),
    ]),
    "random walk": (Gaussian(RandomWalk([0] * 10, 0.01)), 2000, 10_000, [
        (EpsilonGreedy(0.1), (3206, 19), (0.453, 0.006)),
        (EpsilonGreedy(0.1, 0.1), (1528.8, 2.6), (0.762, 0.006)),
    ]),
    "uniform Bernoulli": (Bernoulli(UniformMeans(10)), 5000, 1000, [
        (BetaThompson(), (28.12, 0.10), None),
        (IMED(), (32.03, 0.09), None),
        (UCB(), (130.43, 0.14), None),
        (UCBTuned(), (36.04, 0.08), None),
        (MOSS(), (48.35, 0.07), None),
        (KLUCB(), (33.48, 0.15), None),
    ]),
    "two arms": (Bernoulli([0.8, 0.9]), 1000, 20_000, [(BetaThompson(), (11.08, 0.25), None)]),
    "rare rewards": (Bernoulli([0.1] + [0.05] * 3 + [0.03] * 3 + [0.01] * 3), 600, 20_000, [
        (BetaThompson(), (93.72, 0.48), None),
    ]),
    "piecewise": (Bernoulli(Piecewise(_SEGMENTS, [1000, 2000, 3000, 4000])), 2000, 5000, [
        (KLUCB(), (275.9, 1.2), None),
        (BetaThompson(), (494.1, 2.7), None),
        (SlidingWindow(KLUCB(), 206), (178.54, 0.24), None),
        (SlidingWindow(UCB(1), 200), (310.89, 0.25), None),
        (Discounted(UCB(1), 0.99), (421.94, 0.24), None),
        (Discounted(BetaThompson(), 0.95), (424.33, 0.25), None),
    ]),
    "one linear model": (Gaussian(LinearMeans(10, 10)), 2000, 1000, [
        (LinUCB(), (41.68, 0.11), None),
        (LinearThompson(), (74.21, 0.14), None),
    ]),
    "a linear model for each arm": (Gaussian(LinearMeans(10, 10, shared=False)), 2000, 1000, [
        (LinUCB(), (290.55, 0.32), None),
        (LinearThompson(), (436.91, 0.31), None),
    ]),
    "fixed features": (Gaussian(_FIXED_FEATURES), 4000, 250, [
        (LinearThompson(prior_sd=10**0.5), (37.80, 0.20), None),
    ]),
}  # fmt: skip


def misses(problem):
    """The figures that are more than four combined standard errors from the right answer."""
    env, runs, steps, cases = problem
    table = jb.summary(jb.simulate([case[0] for case in cases], env, runs=runs, steps=steps))
    return [
        f"{agent!r}: {name} is {row[name]:.4g} ± {row[f'{name}_se']:.2g}, not {expected[0]}"
        for (agent, *figures), (_, row) in zip(cases, table.iterrows(), strict=True)
        for name, expected in zip(("regret", "optimal"), figures, strict=True)
        if expected
        and not abs(row[name] - expected[0]) <= 4 * math.hypot(row[f"{name}_se"], expected[1])
    ]


if __name__ == "__main__":
    for problem in PROBLEMS.values():
        print(*misses(problem), sep="\n")
