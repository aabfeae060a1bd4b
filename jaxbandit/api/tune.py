"""Finding the best configuration without running them all in full."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.api import arguments
from jaxbandit.api.arguments import Agents
from jaxbandit.api.simulate import simulate
from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import MOST_STEPS, whole_number
from jaxbandit.core.environment import Environment
from jaxbandit.interrupts import interruptible
from jaxbandit.results.reading import Reader, mean_and_error, more_is_better

_SHARE = 0.2  # of the full sweep's steps
_CLEAR = 3.5  # paired standard errors behind the leader


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The winner and its score on fresh runs.

    `search` has each configuration's runs and mean during the search. Those figures chose the
    winner, so they flatter it: report `value`, or `regret`.
    """

    best: Agent
    label: str
    value: float  # of the variable that was tuned
    value_se: float
    regret: float
    regret_se: float
    steps_used: int  # by the search and the scoring together
    result: xr.Dataset = dataclasses.field(repr=False)
    search: pd.DataFrame = dataclasses.field(repr=False)


def _of_runs(result: xr.Dataset, variable: str) -> np.ndarray:
    (reader := Reader(result)).require_stopped(variable)
    values = reader.of_runs(variable)[:, 0]
    if not np.isfinite(values).all():
        raise ValueError(f"The {variable} of some runs is NaN or infinite, so it cannot be tuned.")
    return values


def _survivors(losses: np.ndarray, most: int) -> np.ndarray:
    """Return the best rows, at most so many, without those clearly behind the leader."""
    order = np.argsort(losses.mean(1), kind="stable")[:most]
    behind, error = mean_and_error(losses[order] - losses[order[0]])
    return order[~(behind > _CLEAR * error)] if losses.shape[1] >= 16 else order


@interruptible()
def tune(
    agents: Agents,
    env: Environment,
    *,
    runs: int,
    steps: int,
    seed: int = 0,
    variable: str = "regret",
    maximise: bool | None = None,
    **options: Any,
) -> Tuning:
    """Find the agent with the least regret, and score it on `runs` fresh runs.

    `variable` names any other that each run has, such as a recorder's. Less is better, except for
    `reward` and `optimal`, or if `maximise`.

    Each round gives the survivors the same new runs, then drops the clear losers and as many more
    of the worst as the budget requires. From 50 configurations and 10 runs up, the total is at
    most a fifth of the full sweep. `options`, such as `store` and `executor`, go to `simulate`.
    """
    named: dict[str, Any] = arguments.labelled_agents(agents)
    if not isinstance(env, Environment):
        raise TypeError(f"tune takes one environment, got {env!r}.")
    runs, seed = whole_number("runs", runs, 1, arguments.MOST_RUNS), arguments.check_seed(seed)
    steps, sign = (
        whole_number("steps", steps, 1, MOST_STEPS),
        -1 if more_is_better(variable, maximise) else 1,
    )
    named = {name: arguments.agent_for(name, given, env, steps) for name, given in named.items()}
    labels = np.array(list(named), object)
    budget = int(runs * max(_SHARE * len(labels) - 1, min(len(labels), 9)))
    search = pd.DataFrame({"runs": 0, variable: np.nan}, pd.Index(labels, name="agent"))
    alive, losses = np.arange(len(labels)), np.empty((len(labels), 0))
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
        losses = np.hstack([losses, sign * _of_runs(found, variable)])
        search.loc[labels[alive], "runs"] = losses.shape[1]
        search.loc[labels[alive], variable] = sign * losses.mean(1)
        budget -= more * len(alive)
        more = min(losses.shape[1], 4 * runs - losses.shape[1])
        affordable = budget // (3 * more) if more > 0 else 1
        kept = _survivors(losses, affordable if affordable > 1 else 1 + (budget >= 2 * more > 0))
        alive, losses = alive[kept], losses[kept]

    label = labels[alive[0]]
    result = simulate({label: named[label]}, env, runs=runs, steps=steps, seed=seed, **options)
    regret, error = mean_and_error(result.run_regret.values[0, 0])
    used = (int(search.runs.sum()) + runs) * result.steps.item()
    ranked = search.sort_values(["runs", variable], ascending=[False, sign > 0])
    value, value_error = mean_and_error(_of_runs(result, variable)[0])
    return Tuning(
        named[label],
        label,
        float(value),
        float(value_error),
        float(regret),
        float(error),
        used,
        result,
        ranked,
    )
