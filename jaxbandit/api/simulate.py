"""`simulate`: every agent in every environment."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandit.api import arguments
from jaxbandit.api.preparing import Preparer
from jaxbandit.api.recording import Recording, quantile_levels
from jaxbandit.api.traces import trace_variables, traced_runs
from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import MOST_STEPS, whole_number
from jaxbandit.core.environment import Environment
from jaxbandit.core.files import PathLike
from jaxbandit.core.pairing import require_runnable, require_suited
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.execution.checkpoints import Store
from jaxbandit.execution.machine import require_memory
from jaxbandit.execution.remote import require_usable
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
    store: PathLike | Store | None = None,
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
        metrics: functions `f(state, step)` by name, read at each recorded step.
        quantiles: levels, such as [0.1, 0.9], of reward and regret over runs.
        trace: runs to keep step by step.
        stop: a rule that ends runs early, such as `PosteriorStop()`.
        store: a folder that keeps finished work, so that a later call does only the rest.
        executor: where to run, such as a Dask client's `get_executor()`.
        threads: how many to use locally; by default enough to fill the cores.
        dtype: "float32" or "float64"; by default whichever each environment and agent needs.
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
    recording, levels = Recording(keep, metrics), quantile_levels(quantiles)
    traced = traced_runs(trace, runs)
    threads = None if threads is None else whole_number("threads", threads, 1)
    if not isinstance(stop, StopRule | None):
        raise TypeError(f"stop must be a rule such as jb.PosteriorStop(), got {stop!r}.")
    if executor is not None:
        require_usable(executor)
    pairs = len(named_agents) * len(named_envs)
    require_memory(8 * pairs * (6 * len(recorded) + 2 * runs), "The result", collect.LESS)
    for env in named_envs.values():
        require_runnable(env, steps)
    pairings = []
    for agent_name, agent in named_agents.items():
        for env_name, env in named_envs.items():
            require_suited(agent, env, steps)
            watcher = stop.watching(agent, env) if stop else None
            kept = recording.kept(agent, env, steps)
            pairings.append(
                (f"{agent_name} in {env_name}", Participants(agent, env, kept, watcher))
            )
    preparer = Preparer(seed, dtype, rewrite=not plain_vmap)
    keeper = store if isinstance(store, Store | None) else Store(store)

    cells, per_run = [], ("regret", "reward") if levels.size else ()
    for name, parts in pairings:
        precision = preparer.precision(parts.agent, parts.env, parts.stop, steps)
        parts = parts._replace(recorders=parts.recorders + recording.measured(precision.agent))
        setting = Setting(steps, precision, len(recorded) == steps, checks, per_run)
        cells.append(preparer.cell(name, parts, setting, runs, recorded))
    collector = collect.Collector(cells, runs, levels)
    traces = trace_variables(preparer, cells, len(named_agents), traced, progress)
    with running(cells, range(runs), progress, keeper, executor, threads) as tallies:
        from jaxbandit.results import labels  # here, so that xarray loads while programs compile

        for cell, tally in tallies:
            collector.add(cell, tally)

    indices = {"step": recorded, "run": np.arange(runs)}
    return labels.study(
        collector.variables(len(named_agents), recording.averaged) | traces,
        indices | ({"quantile": levels} if levels.size else {}),
        named_agents,
        named_envs,
        [cell.job.setting.precision for cell in cells],
        seed=seed,
        runs=runs,
        steps=steps,
        keep=keep,
        metrics=list(metrics or ()),
        stop=stop,
        checks=checks,
        plain_vmap=plain_vmap,
    )
