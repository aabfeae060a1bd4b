"""What each agent, wrapper, environment and check costs."""

import numpy as np
import pandas as pd

import jaxbandit as jb
from benchmarks.catalogue import AGENTS, ENVIRONMENTS
from benchmarks.measuring import RUNS, SIX, once, problem, rate, warm
from jaxbandit import agents, envs


def every_agent():
    """Every agent on 10 Bernoulli arms, 1,000 steps"""
    rates = pd.Series(
        {repr(agent): rate(agent, problem(True), RUNS // 5, 1000) for agent in AGENTS}
    )
    return pd.DataFrame({"M steps/s": rates, "time / UCB's": rates["UCB()"] / rates})


def every_environment():
    """Every environment with UCB, 10 arms, 1,000 steps"""
    rates = pd.Series(
        {name: rate(agents.UCB(), env, RUNS // 5, 1000) for name, env in ENVIRONMENTS.items()}
    )
    return pd.DataFrame({"M steps/s": rates, "time / Bernoulli's": rates["Bernoulli"] / rates})


def _time_ratio(arms, first, second):
    """Of two (agent, options), timed in turns so that a change in the machine's load hits both."""
    env, runs = problem(True, arms), RUNS * 5 // arms
    rounds = [
        [
            once(jb.simulate, agent, env, runs=runs, steps=1000, **options)
            for agent, options in (first, second)
        ]
        for _ in range(12)
    ]
    return np.divide(*np.min(rounds, 0))


def overheads():
    """Time with a feature over time without it, on Bernoulli arms"""
    table = {}
    names = "epsilon_greedy", "ucb", "gradient", "beta_thompson"
    for name, arms in [*((name, 10) for name in names), ("ucb", 100)]:
        agent = SIX[name][0]
        others = {
            "Batched, 50": (agents.Batched(agent, 50), {}),
            "Delayed, 50": (agents.Delayed(agent, 50), {}),
            "BurnIn, 50": (agents.BurnIn(agent, 50), {}),
            "float64": (agent, {"dtype": "float64"}),
        }
        column = {label: _time_ratio(arms, other, (agent, {})) for label, other in others.items()}
        column["checks"] = _time_ratio(arms, (agent, {}), (agent, {"checks": False}))
        table[f"{name}, {arms} arms"] = column
    return pd.DataFrame(table)


def windows():
    """SlidingWindow(UCB()), 10 arms, 50,000 steps"""
    lengths = (10, 1000, 40_000)
    rates = pd.Series(
        {
            f"window {n:,}": rate(
                agents.SlidingWindow(agents.UCB(), n), problem(True), 1024, 50_000
            )
            for n in lengths
        }
    )
    return pd.DataFrame({"M steps/s": rates, "time / the shortest's": rates.iloc[0] / rates})


def slow_agents():
    """3 arms, 1,000 runs, 5,000 steps, compiling included"""
    env = envs.Bernoulli([0.3, 0.5, 0.9])
    slow = [agents.Restarting(agents.KLUCB(), agents.GLR()), agents.BayesUCB()]
    seconds = {
        repr(agent): once(jb.simulate, agent, env, runs=1000, steps=5000, progress=False)
        for agent in slow
    }
    return pd.DataFrame({"seconds": seconds})


def measuring():
    """Time with a trace of 20,000 runs of 100 steps, or with OffPolicy, over the bare study's"""
    asked = {
        'trace="all"': ({"runs": 20_000, "steps": 100}, {"trace": "all"}),
        "OffPolicy": ({"runs": 5000, "steps": 1000}, {"keep": jb.OffPolicy([0.1] * 10)}),
    }
    table = {
        (label, name): warm(jb.simulate, agent, problem(False), **size, **options)
        / warm(jb.simulate, agent, problem(False), **size)
        for label, (size, options) in asked.items()
        for name, (agent, _, bernoulli) in SIX.items()
        if not bernoulli and (label != "OffPolicy" or agent.offers("probabilities"))
    }
    return pd.Series(table).unstack(0)
