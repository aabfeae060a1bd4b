"""Finding the best configuration without running them all in full."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.api import arguments
from jaxbandit.api.simulate import Agents, simulate
from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import whole_number
from jaxbandit.core.environment import Environment
from jaxbandit.results.reading import mean_and_error

_SHARE = 0.2  # of the full sweep's steps
_CLEAR = 3.5  # paired standard errors behind the leader


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The winner and its score on fresh runs.

    `search` has each configuration's runs and mean regret during the search. Those figures
    chose the winner, so they flatter it: report `regret`.
    """

    best: Agent
    label: str
    regret: float
    regret_se: float
    steps_used: int  # by the search and the scoring together
    result: xr.Dataset = dataclasses.field(repr=False)
    search: pd.DataFrame = dataclasses.field(repr=False)


def _survivors(regrets: np.ndarray, most: int) -> np.ndarray:
    """The best rows, at most so many, without those clearly behind the leader."""
    order = np.argsort(regrets.mean(1), kind="stable")[:most]
    behind, error = mean_and_error(regrets[order] - regrets[order[0]])
    return order[~(behind > _CLEAR * error)] if regrets.shape[1] >= 16 else order


def tune(
    agents: Agents, env: Environment, *, runs: int, steps: int, seed: int = 0, **options: Any
) -> Tuning:
    """Find the agent with the least regret, and score it on `runs` fresh runs.

    Each round gives the survivors the same new runs, then drops the clear losers and as many more
    of the worst as the budget requires. From 50 configurations and 10 runs up, the total is at
    most a fifth of the full sweep. `options`, such as `store` and `executor`, go to `simulate`.
    """
    named = arguments.labelled_agents(agents)
    if not isinstance(env, Environment):
        raise TypeError(f"tune takes one environment, got {env!r}.")
    runs, seed = whole_number("runs", runs, 1, arguments.MOST_RUNS), arguments.check_seed(seed)
    labels = np.array(list(named), object)
    budget = int(runs * max(_SHARE * len(labels) - 1, min(len(labels), 9)))
    search = pd.DataFrame({"runs": 0, "regret": np.nan}, pd.Index(labels, name="agent"))
    alive, regrets = np.arange(len(labels)), np.empty((len(labels), 0))
    searching: dict[str, Any] = options | {"record_at": 1}
    more = max(int(0.4 * budget / len(labels)), 1)

    for stage in itertools.count():
        if len(alive) == 1:
            break
        racing = {label: named[label] for label in labels[alive]}
        found = simulate(
            racing,
            env,
            runs=more,
            steps=steps,
            seed=arguments.derived_seed(seed, stage),
            **searching,
        )
        regrets = np.hstack([regrets, found.run_regret.values[:, 0]])
        search.loc[labels[alive], "runs"] = regrets.shape[1]
        search.loc[labels[alive], "regret"] = regrets.mean(1)
        budget -= more * len(alive)
        more = min(regrets.shape[1], 4 * runs - regrets.shape[1])
        affordable = budget // (3 * more) if more > 0 else 1
        kept = _survivors(regrets, affordable if affordable > 1 else 1 + (budget >= 2 * more > 0))
        alive, regrets = alive[kept], regrets[kept]

    label = labels[alive[0]]
    result = simulate({label: named[label]}, env, runs=runs, steps=steps, seed=seed, **options)
    regret, error = mean_and_error(result.run_regret.values[0, 0])
    used = (int(search.runs.sum()) + runs) * result.steps.item()
    ranked = search.sort_values(["runs", "regret"], ascending=[False, True])
    return Tuning(named[label], label, float(regret), float(error), used, result, ranked)
