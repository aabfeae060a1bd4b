"""Runs that stop: against hand-written loops, and under a horizon that they never reach."""

import pandas as pd

import jaxbandit as jb
from benchmarks.measuring import HAS_NUMBA, warm
from jaxbandit import agents, envs

PROBLEMS = [0.5, 0.45, 0.43, 0.4], [0.3, 0.21, 0.2, 0.19, 0.18], [0.6] + [0.45] * 19
CONTENDERS = agents.TrackAndStop(0.1), agents.LUCB(0.1)


def best_arm():
    """Best-arm identification, δ = 0.1, 4,000 runs, each until it stops"""
    rows = {}
    for means in PROBLEMS:
        for agent in CONTENDERS:
            name = type(agent).__name__

            def ours(agent=agent, means=means):
                return jb.simulate(agent, envs.Bernoulli(means), runs=4000, steps=200_000)

            rate = float(ours().stopped_at.sum()) / warm(ours)
            rows[label := f"{name}, {len(means)} arms"] = {"M pulls/s": rate / 1e6}
            if HAS_NUMBA:
                from benchmarks.numba_identification import simulate

                job = name, means, 0.1, 4000, 200_000
                rows[label]["× Numba"] = rate / (simulate(*job)[:, 0].sum() / warm(simulate, *job))
    return pd.DataFrame(rows).T


def long_horizons():
    """Time with a horizon 100 times as long as any run needs, over time with one that suffices"""
    hard, easy = envs.Bernoulli(PROBLEMS[0]), envs.Bernoulli([0.3, 0.6])
    design, stop = agents.Batched(agents.Explicit(agents.BetaThompson()), 50), jb.PosteriorStop()

    def plain(agent, env, stop=None):
        return lambda steps: jb.simulate(agent, env, runs=4000, steps=steps, stop=stop)

    def trial(steps):
        return jb.operating_characteristics(
            design, easy, runs=4000, steps=steps, stop=jb.PosteriorStop(0.8)
        )

    cases = {repr(agent): (plain(agent, hard), 100_000) for agent in CONTENDERS}
    cases["Uniform, ChernoffStop"] = plain(agents.Uniform(), hard, jb.ChernoffStop(0.1)), 100_000
    cases["batched Thompson, PosteriorStop"] = plain(design, easy, stop), 20_000
    cases["UCB, PosteriorStop"] = plain(agents.UCB(), easy, stop), 20_000
    cases["operating_characteristics"] = trial, 100_000
    rows = {name: warm(call, 100 * n) / warm(call, n) for name, (call, n) in cases.items()}
    return pd.DataFrame({"time": rows})
