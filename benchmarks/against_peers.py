"""jaxbandit against hand-written loops. A ratio above 1 means that jaxbandit is faster."""

import numpy as np
import pandas as pd

import jaxbandit as jb
from benchmarks import peers
from benchmarks.measuring import (
    ON_CPU,
    RUNS,
    SIX,
    cold_and_warm,
    numba_seconds,
    problem,
    rate,
    warm,
)
from benchmarks.textbook import TEXTBOOK_AGENTS, TextbookThompson, TextbookUCB
from jaxbandit import agents

_MOST_NUMBA_WORK = 10**9  # arms × runs × steps; its time is proportional to the runs
_SLOW_PEER_RUNS = 2000  # NumPy and plain JAX are at their fastest here on a CPU


def _geometric_mean(values):
    return float(np.exp(np.log(values).mean()))


def _six(arms, runs, steps, slow_peers=False):
    rows = {}
    for name, (agent, parameter, bernoulli) in SIX.items():
        cold, ours = cold_and_warm(
            jb.simulate, agent, problem(bernoulli, arms), runs=runs, steps=steps, progress=False
        )
        speed, numba_runs = runs * steps / ours, min(runs, _MOST_NUMBA_WORK // (arms * steps))
        rows[name] = {
            "M steps/s": speed / 1e6,
            "× Numba": speed
            * numba_seconds(name, parameter, arms, numba_runs, steps)
            / (numba_runs * steps),
        }
        if slow_peers:
            few, plain_runs = _SLOW_PEER_RUNS, _SLOW_PEER_RUNS if ON_CPU else runs // 4
            plain = warm(
                peers.plain_jax, peers.TEXTBOOK_FORMS[name], bernoulli, arms, plain_runs, steps
            )
            rows[name] |= {
                "× NumPy": speed
                * warm(peers.numpy_loop, name, parameter, arms, few, steps)
                / (few * steps),
                "× jit(vmap(scan))": speed * plain / (plain_runs * steps),
                "first call, s": cold,
            }
    table = pd.DataFrame(rows).T
    table.loc["geometric mean"] = table.apply(_geometric_mean)
    return table


def headline():
    """10 arms, 20,000 runs (2²⁰ on a GPU), 1,000 steps"""
    return _six(10, RUNS, 1000, slow_peers=True)


def two_arms():
    """2 arms, 100,000 runs (5 × 2²⁰ on a GPU), 1,000 steps"""
    return _six(2, 5 * RUNS, 1000)


def many_arms():
    """1,000 arms, 400 runs, 20,000 steps"""
    return _six(1000, 400, 20_000)


def few_runs():
    """10 arms, 16 runs, 10⁶ steps"""
    return _six(10, 16, 10**6)


def awkward_shapes():
    """Times Numba's speed, by (arms, runs, steps)"""
    shapes = [(10, 2000, 1000), (17, 1500, 1000), (23, 1500, 1000), (10, 900, 900)]
    shapes += [(5, 24, 300_000), *((10, runs, 10**5) for runs in (16, 17, 33, 64))]
    return pd.DataFrame({str(shape): _six(*shape)["× Numba"] for shape in shapes}).T


def arm_counts():
    """ε-greedy, 8,192 runs, 1,000 steps"""
    rows = {}
    for arms in (3, 5, 13, 17, 23, 31, 33, 47, 65, 101, 257):
        ours = rate(agents.EpsilonGreedy(), problem(False, arms), 8192, 1000)
        theirs = 8.192 / numba_seconds("epsilon_greedy", 0.1, arms, 8192, 1000)
        rows[f"{arms} arms"] = {"M steps/s": ours, "× Numba": ours / theirs}
    return pd.DataFrame(rows).T


def small_call():
    """A warm call of 100 runs and 100 steps"""
    rows = {}
    for name, (agent, parameter, bernoulli) in SIX.items():
        ours = warm(jb.simulate, agent, problem(bernoulli), runs=100, steps=100)
        rows[name] = {
            "ms": 1000 * ours,
            "× NumPy": warm(peers.numpy_loop, name, parameter, 10, 100, 100) / ours,
        }
    return pd.DataFrame(rows).T


def users_agents():
    """Agents written the textbook way (benchmarks/textbook.py), 10 arms, 1,000 steps"""
    rows = {}
    for agent in TEXTBOOK_AGENTS:
        rejects = isinstance(agent, TextbookThompson)
        runs = RUNS // 40 if rejects else RUNS // 4
        ours = rate(agent, problem(rejects), runs, 1000)
        plain = runs / 1e3 / warm(peers.plain_jax, agent, rejects, 10, runs, 1000)
        rows[type(agent).__name__] = {"M steps/s": ours, "× jit(vmap(scan))": ours / plain}
    table = pd.DataFrame(rows).T
    table.loc["geometric mean without Thompson"] = table.drop("TextbookThompson").apply(
        _geometric_mean
    )
    for agent, name in ((TextbookUCB(), "ucb"), (TextbookThompson(), "beta_thompson")):
        _, parameter, bernoulli = SIX[name]
        for column, runs in (("× Numba", RUNS), ("× Numba, 2,000 runs", 2000)):
            few = min(runs, 20_000)
            numba = few / 1000 / numba_seconds(name, parameter, 10, few, 1000)
            ours = rate(agent, problem(bernoulli), runs, 1000)
            table.loc[type(agent).__name__, column] = ours / numba
    return table
