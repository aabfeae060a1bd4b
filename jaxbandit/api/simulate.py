"""`simulate`: every agent in every environment."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandit.api import arguments
from jaxbandit.api.preparing import cell_maker, is_wide
from jaxbandit.api.recording import quantile_levels, recorders_from
from jaxbandit.api.traces import trace_variables, traced_runs
from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import whole_number
from jaxbandit.core.environment import Environment
from jaxbandit.core.pairing import MOST_STEPS, require_runnable, require_suited
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.execution.checkpoints import Store
from jaxbandit.execution.scheduler import running
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.tracing import Setting
from jaxbandit.results import collect

if TYPE_CHECKING:
    import xarray as xr

Agents = Agent | Sequence[Agent] | Mapping[str, Agent]
Environments = Environment | Sequence[Environment] | Mapping[str, Environment]


def simulate(
    agents: Agents,
    envs: Environments,
    *,
    runs: int,
    steps: int,
    seed: int = 0,
    record_at: int | Sequence[int] | None = None,
    keep: str | Sequence[str] = (),
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    quantiles: Sequence[float] | None = None,
    trace: Sequence[int] = (),
    stop: StopRule | None = None,
    store: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
    dtype: Any = None,
    checks: bool = True,
    plain_vmap: bool = False,
    progress: bool | None = None,
) -> "xr.Dataset":
    """Run every agent in every environment, and return curves and per-run totals.

    Args:
        agents, envs: one object, a list, or a dict from label to object.
        runs, steps: how many independent runs, and the length of each.
        seed: from 0 to 2⁶⁴ - 1. Run r meets the same means and noise under every agent.
        record_at: how many steps to record, or which. By default all up to 10,000, else 1,000.
        keep: any of "arms", "estimates", "hindsight_regret", "probabilities",
            "realised_regret" and "recommendation".
        metrics: functions `f(state, step)` by name, averaged like the reward.
        quantiles: levels, such as [0.1, 0.9], of reward and regret over runs.
        trace: runs to keep step by step.
        stop: a rule that ends runs early, such as `PosteriorStop()`.
        store: a folder that keeps finished work, so that a later call does only the rest.
        executor: where to run, such as a Dask client's `get_executor()`.
        threads: how many to use locally; by default enough to fill the cores.
        dtype: "float32" or "float64"; by default whichever each environment needs.
        checks: stop at an arm out of range or a NaN.
        plain_vmap: batch with `jax.vmap` alone, without the engine's rewrites.
        progress: show a bar; by default in a terminal or notebook, after two seconds.

    >>> from jaxbandit import agents, envs
    >>> result = simulate(agents.UCB(), envs.Bernoulli([0.5, 0.5]), runs=10, steps=5)
    >>> result.regret.values
    array([[[0., 0., 0., 0., 0.]]])
    """
    named_agents = arguments.labelled_agents(agents)
    named_envs = arguments.labelled_envs(envs)
    runs = whole_number("runs", runs, 1, arguments.MOST_RUNS)
    steps = whole_number("steps", steps, 1, MOST_STEPS)
    seed, recorded = arguments.check_seed(seed), arguments.recorded_steps(record_at, steps)
    recorders, levels = recorders_from(keep, metrics), quantile_levels(quantiles)
    traced = traced_runs(trace, runs)
    threads = None if threads is None else whole_number("threads", threads, 1)
    if not isinstance(stop, StopRule | None):
        raise TypeError(f"stop must be a rule such as jb.PosteriorStop(), got {stop!r}.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, got {executor!r}. "
            "For Dask, pass client.get_executor()."
        )
    pairs = len(named_agents) * len(named_envs)
    collect.require_memory(8 * pairs * (6 * len(recorded) + 2 * runs), collect.LESS)
    for env in named_envs.values():
        require_runnable(env, steps)
    pairings = {}
    for agent_name, agent in named_agents.items():
        for env_name, env in named_envs.items():
            require_suited(agent, env, steps)
            watcher = stop.watching(agent, env) if stop else None
            pairings[agent_name, env_name] = Participants(agent, env, recorders(agent), watcher)
    keeper = None if store is None else Store(store)

    wide = {name: is_wide(env, steps, dtype) for name, env in named_envs.items()}
    make = cell_maker(runs, recorded, seed, rewrite=not plain_vmap, retrace=keeper is not None)
    per_run = ("regret", "reward") if levels.size else ()
    cells = [
        make(
            f"{agent} in {env}",
            parts,
            Setting(steps, wide[env], len(recorded) == steps, checks, per_run),
        )
        for (agent, env), parts in pairings.items()
    ]
    collector = collect.Collector(cells, runs, levels)
    traces = trace_variables(cells, len(named_agents), traced, progress)
    with running(cells, range(runs), progress, keeper, executor, threads) as tallies:
        from jaxbandit.results import labels

        for cell, tally in tallies:
            collector.add(cell, tally)

    indices = {"step": recorded, "run": np.arange(runs)}
    return labels.study(
        collector.variables(len(named_agents)) | traces,
        indices | ({"quantile": levels} if levels.size else {}),
        named_agents,
        named_envs,
        wide,
        seed=seed,
        runs=runs,
        steps=steps,
        keep=keep,
        metrics=list(metrics or ()),
        stop=stop,
        checks=checks,
        plain_vmap=plain_vmap,
    )
