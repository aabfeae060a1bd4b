"""What a researcher waits for: new processes, and values that were not compiled for."""

import tempfile

import numpy as np
import pandas as pd

from benchmarks.measuring import HAS_NUMBA, once, python, warm

_OURS = """
import jaxbandit as jb
from jaxbandit.agents import UCB, EpsilonGreedy, GradientBandit
agents = jb.grid(EpsilonGreedy, epsilon=[2.0**i for i in range(-7, -1)])
agents += jb.grid(GradientBandit, step_size=[2.0**i for i in range(-5, 2)])
agents += jb.grid(UCB, c=[2.0**i for i in range(-4, 3)])
agents += jb.grid(EpsilonGreedy, epsilon=0, step_size=0.1, initial_value=[0.25, 0.5, 1, 2, 4])
testbed = jb.envs.Gaussian(jb.envs.NormalMeans(10))
jb.simulate(agents, testbed, runs=2000, steps=1000, progress=False)
"""
_THEIRS = """
from benchmarks.numba_baseline import simulate
for agent, low, high in ("epsilon_greedy", -7, -1), ("gradient", -5, 2), ("ucb", -4, 3):
    for i in range(low, high):
        simulate(agent, 2.0**i)
for _ in range(5):
    simulate("epsilon_greedy", 0)
"""


_TIMED = """
import time, jaxbandit as jb
from jaxbandit import agents as a, envs as e
from benchmarks.textbook import TextbookUCB
coins, started = e.Bernoulli(e.UniformMeans(10)), time.perf_counter()
for n in {}:
    jb.simulate({}, runs=1000, progress=False)
    print(time.perf_counter() - started)
"""


def _with_empty_and_filled_cache(measure, repeats=3):
    """The least of each. `measure` takes the environment variable."""
    found = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            found.append([measure(JAXBANDIT_CACHE=folder) for _ in range(2)])
    return np.min(found, 0)


def _seconds(values, study, **variables):
    """Since the start, after each value."""
    return np.array(python("-c", _TIMED.format(values, study), **variables).split(), float)


def figure():
    """The 25 configurations of figure 2.6. Numba compiles in each new process"""
    empty, filled = _with_empty_and_filled_cache(lambda **x: once(python, "-c", _OURS, **x))
    cold, theirs = np.nan, np.nan
    if HAS_NUMBA:
        cold, theirs = min(once(python, "-c", _THEIRS) for _ in range(3)), warm(exec, _THEIRS, {})
    rows = {
        "a new process, empty cache": (empty, cold),
        "a new process, filled cache": (filled, cold),
        "warm": (warm(exec, _OURS, {}), theirs),
    }
    return pd.DataFrame({k: {"seconds": a, "× Numba": b / a} for k, (a, b) in rows.items()}).T


def first_calls():
    """Seconds for a new process's first call with its imports, 1,000 runs × 1,000 steps"""
    four = "[a.EpsilonGreedy(), a.UCB(), a.GradientBandit(), a.BetaThompson()]"
    rows = {}
    for agent in ("a.UCB()", "a.BetaThompson()", "TextbookUCB()", four):
        study = f"{agent}, coins, steps=1000"
        empty, filled = _with_empty_and_filled_cache(lambda s=study, **x: _seconds([0], s, **x)[0])
        rows[agent.replace("a.", "")] = {
            "empty cache": empty,
            "filled": filled,
            "ratio": empty / filled,
        }
    return pd.DataFrame(rows).T


def new_values():
    """Six values in turn from an empty cache, 1,000 runs and by default 1,000 steps"""
    counts, horizons = [5, 10, 25, 50, 100, 250], [500, 1000, 1001, 2000, 3000, 5000]
    changing = "e.Bernoulli(e.Piecewise([[0, 1], [1, 0]], [n]))"
    studies = {
        "horizon": (horizons, "a.UCB(), coins, steps=n"),
        "horizon, a user's agent": (horizons, "TextbookUCB(), coins, steps=n"),
        "record_at": ([1, 7, 10, 100, 1000, "log"], "a.UCB(), coins, steps=1000, record_at=n"),
        "batch size": (counts, "a.Batched(a.BetaThompson(), n), coins, steps=1000"),
        "burn-in": (counts, "a.BurnIn(a.UCB(), n), coins, steps=1000"),
        "exploring pulls": (counts, "a.ExploreThenCommit(n), coins, steps=1000"),
        "change point": (counts, f"a.UCB(), {changing}, steps=1000"),
        "window": (counts, "a.SlidingWindow(a.UCB(), n), coins, steps=1000"),
        "delay": (counts, "a.Delayed(a.UCB(), n), coins, steps=1000"),
    }
    rows = {}
    for name, study in studies.items():
        one, *_, six = _seconds(*study, JAXBANDIT_CACHE="off")
        rows[name] = {"one, s": one, "six, s": six, "ratio": six / one}
    return pd.DataFrame(rows).T
