"""Single runs of a study, step by step."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandit.api import arguments
from jaxbandit.api.preparing import Preparer
from jaxbandit.core.checks import whole_number
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.machine import require_memory
from jaxbandit.execution.scheduler import running
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.traced_run import RunOptions
from jaxbandit.recording.recorders import Totals, Trace
from jaxbandit.vectorize.philox import WORDS

_SHORTER = "Trace fewer runs or steps."


def tracing_cell(
    preparer: Preparer, name: str, parts: Participants, run_options: RunOptions, with_state: bool
) -> Cell:
    parts = parts._replace(recorders=(Totals(), Trace(with_state)))
    every_step = arguments.recorded_steps(run_options.steps, run_options.steps)
    run_options = run_options._replace(per_run=("regret",))
    cell = preparer.cell(name, parts, run_options, 1, every_step)
    # A block's lanes are held three times: blank, before and after a call.
    kernel_shape = cell.job.plan.kernel_shape
    size = (
        24
        * kernel_shape.width
        * kernel_shape.blocks
        * kernel_shape.records
        * cell.run.snapshots.size
    )
    require_memory(size, "The trace", _SHORTER)
    return cell


def steps_of(cell: Cell, run: int, progress: bool | None) -> dict[str, np.ndarray]:
    """Return one run's snapshots, up to its stop.

    Its block starts where the cipher's group does.
    """
    cell = dataclasses.replace(cell, job=cell.job._replace(first_checked_run=run))
    with running([cell], range(run - run % WORDS, run + 1), progress) as finished:
        ((_, (results, _)),) = finished
    traced = cell.run
    last = int(traced.totals.unpack(results.totals[-1]).get("stopped_at", traced.options.steps))
    return traced.snapshots.unpack(results.snapshots[-1, :last].copy())


def value_dims(name: str, rank: int) -> list[str]:
    """Name the axes of one step's value. A list of arms and its feedback share `place`."""
    is_list = rank == 1 and name in ("arm", "feedback_rewards", "feedback_seen")
    return ["place"] if is_list else [f"{name}_{i}" for i in range(rank)]


def traced_runs(trace: Any, runs: int) -> list[int]:
    chosen = [trace] if np.ndim(trace) == 0 else trace
    return list(
        dict.fromkeys(whole_number("Each run in trace", run, 0, runs - 1) for run in chosen)
    )


def trace_variables(
    preparer: Preparer, cells: Sequence[Cell], agents: int, runs: list[int], progress: bool | None
) -> dict[str, Any]:
    """Return the variables that `simulate(trace=runs)` adds. They are NaN after a stop."""
    if not runs:
        return {}
    steps, arms = cells[0].job.options.steps, max(cell.job.parts.env.arms for cell in cells)
    shape = len(cells), len(runs), steps
    require_memory(8 * np.prod(shape, dtype=float) * (3 + 2 * arms), "The trace", _SHORTER)
    found: dict[tuple[int, int], dict[str, np.ndarray]] = {}
    for row, job in enumerate(cell.job for cell in cells):
        cell = tracing_cell(preparer, job.name, job.parts, job.options, with_state=False)
        found |= {(row, column): steps_of(cell, run, progress) for column, run in enumerate(runs)}
    variables, for_arms = {}, dict.fromkeys(("means", "probabilities"), (arms,))
    for name in dict.fromkeys([*for_arms, *(name for own in found.values() for name in own)]):
        parts = {at: own[name] for at, own in found.items() if name in own}
        sizes = itertools.zip_longest(
            for_arms.get(name, ()), *(x.shape[1:] for x in parts.values()), fillvalue=1
        )
        array = np.full((*shape, *map(max, sizes)), np.nan)
        for at, values in parts.items():
            values = np.expand_dims(values, tuple(range(values.ndim, array.ndim - 2)))
            array[at][tuple(map(slice, values.shape))] = values
        own_dims = ["arm"] if name in for_arms else value_dims(name, array.ndim - 3)
        dims = "agent", "env", "trace_run", "trace_step", *own_dims
        variables[f"trace_{name}"] = dims, array.reshape(agents, -1, *array.shape[1:])
    indices = {"trace_run": np.array(runs), "trace_step": np.arange(1, steps + 1)}
    return variables | {name: ((name,), values) for name, values in indices.items()}
