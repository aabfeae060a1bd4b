"""The agents that integrate over posteriors or look ahead."""

import math

import numpy as np
import pandas as pd

from benchmarks.measuring import HAS_NUMBA, RUNS, problem, rate, warm
from jaxbandit import agents


def bayesian_play():
    """Bayesian agents on 10 arms, over 1,000 steps or the 300 of the finite Beta index"""
    normal = agents.GaussianThompson()
    cases = [(agents.Gittins(), 300), (agents.Gittins(discount=0.99), 1000)]
    others = [agents.Gittins(normal), agents.KnowledgeGradient(), agents.KnowledgeGradient(normal)]
    others += [agents.InformationDirected(), agents.InformationDirected(normal), agents.BayesUCB()]
    others += [agents.Explicit(agents.BetaThompson()), agents.TopTwoThompson()]
    rows = {}
    for agent, steps in cases + [(agent, 1000) for agent in others]:
        env = problem("Gaussian" not in repr(agent))
        own, ucb = (rate(x, env, RUNS // 5, steps) for x in (agent, agents.UCB()))
        rows[repr(agent)] = {"M steps/s": own, "time / UCB's": ucb / own, "× Numba": math.nan}
    if HAS_NUMBA:
        from benchmarks.numba_information import regrets

        assert abs(np.mean(regrets(10, 400, 1000)) - 18.27) < 4
        row = rows["InformationDirected()"]
        row["× Numba"] = row["M steps/s"] * warm(regrets, 10, 200, 1000) / 0.2
    return pd.DataFrame(rows).T
