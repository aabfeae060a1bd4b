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
from jaxbandit.results.directions import more_is_better
from jaxbandit.results.reading import Reader, mean_and_error, weighted_runs

_SHARE = 0.2  # of the full sweep's steps
_LEAST_RUNS = 16  # before any configuration is dropped
_ENOUGH_RUNS = 64  # before any is dropped just to save steps
_FINALISTS = 3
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
    """Return each run's value and its weight, as (2, agents, runs)."""
    (reader := Reader(result)).require_rankable(variable)
    values, weights = reader.of_runs(variable), reader.weights(variable)
    if not np.isfinite(values).all():
        raise ValueError(f"The {variable} of some runs is NaN or infinite, so it cannot be tuned.")
    return np.stack(np.broadcast_arrays(values, 1 if weights is None else weights))[:, :, 0]


def _survivors(losses: np.ndarray, most: int) -> np.ndarray:
    """Return the best rows, at most so many, without those clearly behind the leader."""
    order = np.argsort(losses.mean(1), kind="stable")[:most]
    behind, error = mean_and_error(losses[order] - losses[order[0]])
    return order[~(behind > _CLEAR * error)] if losses.shape[1] >= _LEAST_RUNS else order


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

    `variable` names any other that each run has. For one of your own, `maximise` must say whether
    more is better.

    Each round gives the survivors the same new runs, and drops the clear losers. Once they have had
    64 runs, it also drops as many of the worst as the budget requires. From 50 configurations and
    1,000 runs up, the total is at most a fifth of the full sweep. `options`, such as `store` and
    `executor`, go to `simulate`.
    """
    named: dict[str, Any] = arguments.labelled_agents(agents)
    if not isinstance(env, Environment):
        raise TypeError(f"tune takes one environment, got {env!r}.")
    runs, seed = whole_number("runs", runs, 1, arguments.MOST_RUNS), arguments.check_seed(seed)
    steps = whole_number("steps", steps, 1, MOST_STEPS)
    if (more_is := more_is_better(variable, maximise)) is None:
        raise ValueError(f"Say whether more {variable} is better, with maximise=True or False.")
    sign = -1 if more_is else 1
    named = {name: arguments.agent_for(name, given, env, steps) for name, given in named.items()}
    labels = np.array(list(named), object)
    budget = int(runs * max(_SHARE * len(labels) - 1, min(len(labels), 9)))
    search = pd.DataFrame({"runs": 0, variable: np.nan}, pd.Index(labels, name="agent"))
    alive, seen = np.arange(len(labels)), np.empty((2, len(labels), 0))
    searching: dict[str, Any] = options | {"record_at": 1}
    more = max(int(0.4 * budget / len(labels)), min(runs, _LEAST_RUNS))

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
        seen = np.dstack([seen, _of_runs(found, variable)])
        losses, had = sign * weighted_runs(*seen), seen.shape[2]
        search.loc[labels[alive], "runs"] = had
        search.loc[labels[alive], variable] = sign * losses.mean(1)
        budget -= more * len(alive)
        more = min(had, 4 * runs - had)
        if had < min(runs, _ENOUGH_RUNS):
            more, most = min(more, min(runs, _ENOUGH_RUNS) - had), len(alive)
        else:  # a few finalists go on even past the budget, since near winners are hard to part
            most = (
                max(budget // (3 * more), _FINALISTS if had < runs else 1 + (budget >= 2 * more))
                if more > 0
                else 1
            )
        kept = _survivors(losses, most)
        alive, seen = alive[kept], seen[:, kept]

    label = labels[alive[0]]
    result = simulate({label: named[label]}, env, runs=runs, steps=steps, seed=seed, **options)
    regret, error = mean_and_error(result.run_regret.values[0, 0])
    used = (int(search.runs.sum()) + runs) * result.steps.item()
    ranked = search.sort_values(["runs", variable], ascending=[False, sign > 0])
    value, value_error = mean_and_error(weighted_runs(*_of_runs(result, variable))[0])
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
