"""Sets, lists and duels against a hand-written loop."""

import functools

import numpy as np
import pandas as pd

from benchmarks.measuring import HAS_NUMBA, rate, warm
from jaxbandit import agents, envs

FIVE, SIXTEEN = [0.7, 0.6, 0.5, 0.4, 0.3], [0.2] * 4 + [0.05] * 12
LADDER = 0.5 + 0.05 * (np.arange(8) - np.arange(8)[:, None])
INNER = {"ucb": agents.UCB(1.5**0.5), "thompson": agents.BetaThompson()}


def _cases():
    """Yield a name, our agent and environment, and the Numba function's name and arguments."""
    for title, cls, means, size in (
        ("2 of 5", envs.SemiBandit, FIVE, 2),
        ("cascade, 4 of 16", envs.Cascade, SIXTEEN, 4),
    ):
        for name, agent in INNER.items():
            ours = agents.MultiplePlay(agent, size), cls(envs.Bernoulli(means), size)
            yield f"{title}, {name}", ours, ("lists", name, means, size, cls is envs.Cascade)
    for name, agent in {"rucb": agents.RUCB(), "thompson": agents.DoubleThompson()}.items():
        yield f"duels, {name}", (agent, envs.Duels(LADDER)), ("duels", name, LADDER)


def _numba_rate(function, *args, runs, steps):
    if not HAS_NUMBA:
        return float("nan")
    from benchmarks import numba_lists

    play = functools.partial(getattr(numba_lists, function), *args)
    return runs * steps / 1e6 / warm(play, runs, steps)


def lists_and_duels():
    """Sets, lists and duels: × Numba"""
    sizes = {"2,000 runs × 2,000 steps": (2000, 2000), "20 runs × 10⁵ steps": (20, 10**5)}
    rows = {
        name: {
            title: rate(*ours, runs, steps) / _numba_rate(*theirs, runs=runs, steps=steps)
            for title, (runs, steps) in sizes.items()
        }
        for name, ours, theirs in _cases()
    }
    return pd.DataFrame(rows).T


def long_lists():
    """UCB's list of 10 from 1,000 items, 128 runs × 3,000 steps"""
    items, agent = envs.Bernoulli(np.linspace(0.01, 0.3, 1000)), agents.UCB()
    single = rate(agent, items, 128, 3000)
    rows = {
        cls.__name__: single / rate(agents.MultiplePlay(agent, 10), cls(items, 10), 128, 3000)
        for cls in (envs.SemiBandit, envs.Cascade)
    }
    return pd.DataFrame({"times as long as a single choice": rows})
