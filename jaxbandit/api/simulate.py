"""`simulate`: every agent in every environment."""

import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandit.api import arguments
from jaxbandit.api.arguments import Agents, Environments
from jaxbandit.api.preparing import Preparer
from jaxbandit.api.recording import Recording, listed, quantile_levels
from jaxbandit.api.traces import Traces, trace_recorder, traced_runs
from jaxbandit.core.checks import whole_number
from jaxbandit.core.environment import Environment
from jaxbandit.core.fields import Numbers
from jaxbandit.core.files import PathLike
from jaxbandit.core.pairing import require_runnable, require_suited
from jaxbandit.core.recorder import Recorder
from jaxbandit.core.schedule import tabulated
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.checkpoints import Store
from jaxbandit.execution.machine import require_memory
from jaxbandit.execution.remote import require_usable
from jaxbandit.execution.scheduler import running
from jaxbandit.interrupts import interruptible
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.traced_run import RunOptions
from jaxbandit.results import collect

if TYPE_CHECKING:
    import xarray as xr


@interruptible()
def simulate(
    agents: Agents,
    envs: Environments,
    *,
    runs: int,
    steps: int | Numbers,
    seed: int = 0,
    record_at: int | str | Numbers | None = None,
    keep: str | Recorder | Sequence[str | Recorder] = (),
    metrics: Mapping[str, Any] | None = None,
    quantiles: Sequence[float] | None = None,
    trace: str | Sequence[int] = (),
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
        agents, envs: one object, a list, or a dict from label to object. In place of an
            agent, a function `f(env, steps)` makes one for each problem.
        runs, steps: how many independent runs, and the length of each. A list of lengths
            gives a `horizon` dimension with each one's final values, in place of curves.
        seed: from 0 to 2⁶⁴ - 1. Run r meets the same means and noise under every agent.
        record_at: how many steps to record, which, or "log". By default all up to 10,000, and
            otherwise 1,000.
        keep: your own recorders, and any of "arms", "estimates", "hindsight_regret", "means",
            "probabilities", "realised_regret" and "recommendation".
        metrics: functions `f(state, step)` by name, read at each recorded step.
        quantiles: levels, such as [0.1, 0.9], of reward and regret over runs.
        trace: a list of runs to keep step by step, or "all".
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
    horizons, seed = arguments.horizons(steps), arguments.check_seed(seed)
    recording, levels, traced = (
        Recording(keep, metrics),
        quantile_levels(quantiles),
        traced_runs(trace, runs),
    )
    if by_horizon := np.ndim(steps) > 0:  # type: ignore[arg-type]
        if record_at is not None or traced:
            raise ValueError(
                "A list of steps keeps final values only. Leave out record_at and trace."
            )
        record_at = 1
    recorded = {horizon: arguments.recorded_steps(record_at, horizon) for horizon in horizons}
    threads = None if threads is None else whole_number("threads", threads, 1)
    if executor is not None:
        require_usable(executor)
    least = sum(6 * len(at) + 2 * runs for at in recorded.values())
    require_memory(8 * len(named_agents) * len(named_envs) * least, "The result", collect.LESS)
    pairings = {n: _pairings(named_agents, named_envs, n, stop) for n in horizons}
    for n, pairs in pairings.items():
        recording.add_unasked([stop, *(x.agent for _, x in pairs)], named_envs.values(), n)
    preparer = Preparer(seed, dtype, not plain_vmap, executor)
    keeper = store if isinstance(store, Store | None) else Store(store)
    first = horizons[0]
    tracing = trace_recorder(preparer, [x for _, x in pairings[first]], first) if traced else None
    # A study that records every step of the traced runs here and now need not play them twice.
    is_local = keeper is None and executor is None
    at_once: list[Any] = [tracing] * (
        len(traced) == runs and len(recorded[first]) == first and is_local
    )

    def cell(name: str, parts: Participants, horizon: int) -> Cell:
        kept = recording.kept(
            parts.agent, parts.env, horizon, lambda: preparer.scale(parts.env, horizon).steady
        )
        precision = preparer.precision(parts.agent, parts.env, parts.stop, horizon)
        parts = parts._replace(
            recorders=(*kept, *recording.measured(precision.agent or precision.env), *at_once)
        )
        run_options = RunOptions(horizon, precision, checks, ("regret", "reward") if levels else ())
        return preparer.cell(name, parts, run_options, runs, recorded[horizon], levels)

    cells = {n: [cell(*pairing, n) for pairing in pairings[n]] for n in horizons}
    collectors = {n: collect.Collector(cells[n], runs) for n in horizons}
    size = sum(part.size for part in collectors.values()) * (1 + by_horizon)
    require_memory(size + collectors[horizons[-1]].spare, "The result", collect.LESS)
    here = Preparer(seed, dtype, not plain_vmap) if tracing and executor else preparer
    tracer = tracing and Traces(here, cells[first], traced, tracing)
    everything = list(itertools.chain(*cells.values()))
    with running(everything, range(runs), progress, keeper, executor, threads) as finished:
        from jaxbandit.results import combining, labels  # xarray loads while the programs compile

        for done, results in finished:
            collectors[done.job.options.steps].add(done, results)
    traces = tracer.variables(len(named_agents), progress, threads) if tracer else {}

    studies = [
        labels.study(
            collectors[n].variables(len(named_agents), recording.attributes(cells[n])) | traces,
            named_agents,
            named_envs,
            cells[n],
            runs,
            stop,
        )
        for n in horizons
    ]
    result = (
        combining.combine(map(combining.final_values, studies)).drop_attrs(deep=False)
        if by_horizon
        else studies[0]
    )
    result.attrs["precision"] = ", ".join(sorted(set(result.variables["precision"].values.ravel())))
    result.attrs |= labels.provenance(
        labels.made_agents(named_agents, named_envs, cells),
        named_envs,
        seed=seed,
        runs=runs,
        steps=horizons if by_horizon else horizons[0],
        keep=keep if isinstance(keep, str) else listed(keep),
        metrics=list(metrics or ()),
        stop=stop,
        checks=checks,
        plain_vmap=plain_vmap,
    )
    return result


def _pairings(
    agents: dict[str, Any],
    envs: dict[str, Environment],
    steps: int,
    stop: StopRule | None,
) -> list[tuple[str, Participants]]:
    """Return each agent in each environment, checked."""
    ready = {name: tabulated(env, steps) for name, env in envs.items()}
    for env in ready.values():
        require_runnable(env, steps)
    pairings = []
    for agent_name, given in agents.items():
        given = tabulated(given, steps)
        for env_name, env in ready.items():
            agent = arguments.agent_for(agent_name, given, env, steps)
            require_suited(agent, env, steps)
            watcher = arguments.stop_for(stop, agent, env, steps)
            parts = Participants(agent, env, (), watcher)
            pairings.append((f"{agent_name} in {env_name}", parts))
    return pairings
