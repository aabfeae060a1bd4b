"""Runs of a study, step by step."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandit.api.preparing import Preparer
from jaxbandit.core.checks import whole_number
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.machine import require_memory
from jaxbandit.execution.scheduler import running
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.run_results import RunResults
from jaxbandit.loop.traced_run import RunOptions
from jaxbandit.recording.recorders import TRACED, Totals, Trace
from jaxbandit.vectorize.philox import WORDS

_SHORTER = (
    "Trace fewer runs, as with trace=range(100), or make several calls with a seed each. To "
    "measure something at every step of every run, metrics= needs no trace."
)
_FOR_EACH_ARM = ("means", "probabilities")
_GAP_STEPS = 2**17  # of runs between two traced ones, which cost less to play than to skip


def tracing_cell(
    preparer: Preparer, name: str, parts: Participants, options: RunOptions, runs: int, trace: Trace
) -> Cell:
    parts, every_step = parts._replace(recorders=(Totals(), trace)), np.arange(options.steps) + 1
    cell = preparer.cell(name, parts, options._replace(per_run=()), runs, every_step)
    # A block's lanes are held three times: blank, before and after a call.
    shape = cell.job.plan.kernel_shape
    size = 3 * shape.width * shape.blocks * cell.run.kept_bytes(shape.records)
    require_memory(size, "The trace", "Trace fewer steps.", preparer.cards)
    return cell


def _traced(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(TRACED): x for name, x in named.items() if name.startswith(TRACED)}


def steps_of(cell: Cell, run: int, progress: bool | None) -> dict[str, np.ndarray]:
    """Return one run's snapshots, up to its stop. Its block starts with the cipher's group."""
    cell = dataclasses.replace(cell, job=cell.job._replace(first_checked_run=run))
    with running([cell], range(run - run % WORDS, run + 1), progress) as finished:
        ((_, (results, _)),) = finished
    last = cell.run.totals.unpack(results.totals[-1]).get("stopped_at", cell.job.options.steps)
    return {name: x[-1, : int(last)].copy() for name, x in _traced(results.snapshots).items()}


def step_dims(name: str, rank: int) -> list[str]:
    """Name the axes of one step's value. A list of arms and its feedback share `place`."""
    is_list = rank == 1 and name in ("arm", "feedback_rewards", "feedback_seen")
    return ["place"] if is_list else [f"{name}_{i}" for i in range(rank)]


def traced_runs(trace: Any, runs: int) -> Sequence[int]:
    if isinstance(trace, str):
        if trace != "all":
            raise ValueError(f"trace must be 'all' or a list of runs, got {trace!r}.")
        return range(runs)
    chosen = np.atleast_1d(trace)
    fits = (
        chosen.dtype.kind in "iu" and chosen.ndim == 1 and np.all((chosen >= 0) & (chosen < runs))
    )
    checked = (whole_number("Each run in trace", run, 0, runs - 1) for run in chosen.tolist())
    return list(dict.fromkeys(chosen.tolist() if fits else checked))


class _Form(NamedTuple):
    shape: tuple[int, ...]  # of one step's value, the largest among the cells
    dtype: np.dtype
    is_padded: bool  # with NaN, where a cell has less or a run has stopped


def _form(name: str, cells: Sequence[Cell]) -> _Form:
    items = [(cell.run.snapshots | cell.run.totals).get(TRACED + name) for cell in cells]
    shapes = [item.shape for item in items if item is not None]
    shapes += [(cell.job.parts.env.arms,) for cell in cells if name in _FOR_EACH_ARM]
    shape = tuple(map(max, itertools.zip_longest(*shapes, fillvalue=1)))
    is_padded = None in items or len(set(shapes)) > 1 or any(x.run.can_stop for x in cells)
    types = [item.dtype for item in items if item is not None] + [np.float32] * is_padded
    return _Form(shape, np.result_type(*types), is_padded)


def trace_recorder(preparer: Preparer, pairs: Sequence[Participants], steps: int) -> Trace:
    steady = all(preparer.scale(x.env, steps).steady and not x.can_stop for x in pairs)
    return Trace(with_state=False, steady=steady)


class Traces:
    """The variables that `simulate(trace=runs)` adds. Making one checks that they fit in memory.

    Cells that lack the recorder are played again after the study, which has checked them.
    """

    def __init__(
        self, preparer: Preparer, cells: Sequence[Cell], runs: Sequence[int], trace: Trace
    ) -> None:
        jobs = [cell.job for cell in cells]
        self.steps = steps = whole_number("With trace, steps", jobs[0].options.steps, 1, 10**7)
        self.plays_again = not _traced(cells[0].run.snapshots)
        if self.plays_again:
            cells = [
                tracing_cell(
                    preparer, x.name, x.parts, x.options._replace(checks=False), len(runs), trace
                )
                for x in jobs
            ]
        self.cells = cells
        recorded = dict.fromkeys(name for x in cells for name in _traced(x.run.snapshots))
        self.forms = {name: _form(name, self.cells) for name in (*_FOR_EACH_ARM, *recorded)}
        # What no step changes is held once for each run, and shown at every step as a view.
        self.shapes = {
            name: (len(jobs), len(runs), steps if name in recorded else 1, *form.shape)
            for name, form in self.forms.items()
        }
        size = sum(math.prod(self.shapes[k]) * x.dtype.itemsize for k, x in self.forms.items())
        require_memory(size, f"The trace of {len(runs):,} runs", _SHORTER)
        self.arrays = {name: np.empty(self.shapes[name], x.dtype) for name, x in self.forms.items()}
        for name in (name for name, form in self.forms.items() if form.is_padded):
            self.arrays[name].fill(np.nan)
        self.numbers = np.arange(len(runs)) if isinstance(runs, range) else np.array(runs)
        self.order = np.argsort(self.numbers, kind="stable")
        self.in_order = self.numbers[self.order]
        for row, cell in enumerate(cells):
            cell.sink = functools.partial(self._take, row)

    def _take(self, row: int, runs: range, results: RunResults) -> RunResults:
        """Copy a task's traced runs to their places, and return the rest of its results."""
        wanted = slice(*np.searchsorted(self.in_order, [runs.start, runs.stop]))
        own = self.in_order[wanted] - runs.start
        places: Any = self.order[wanted]
        if len(places) and np.all(np.diff(places) == 1):  # a slice lets other threads go on
            places = slice(places[0], places[-1] + 1)
        totals = self.cells[row].run.totals.unpack(results.totals)
        once = {name: values[:, None] for name, values in _traced(totals).items()}
        for name, values in (_traced(results.snapshots) | once).items():
            array = self.arrays[name][row]
            values = values if len(own) == len(runs) else values[own]
            values = np.expand_dims(values, tuple(range(values.ndim, array.ndim)))
            if "stopped_at" in totals:
                values = values.astype(array.dtype)
                values[np.arange(self.steps) >= totals["stopped_at"][own, None]] = np.nan
            array[places, *map(slice, values.shape[1:])] = values
        others = {k: x for k, x in results.snapshots.items() if not k.startswith(TRACED)}
        return results._replace(snapshots=others)

    def _play(self, progress: bool | None, threads: int | None) -> None:
        longest_gap = max(_GAP_STEPS // (self.steps * self.cells[0].run.cost), WORDS)
        starts = np.flatnonzero(np.diff(self.in_order) > longest_gap) + 1
        for near in np.split(self.in_order, starts):
            played = range(near[0] - near[0] % WORDS, near[-1] + 1)  # from a group of the cipher
            with running(self.cells, played, progress, threads=threads) as finished:
                list(finished)

    def variables(self, agents: int, progress: bool | None, threads: int | None) -> dict[str, Any]:
        if self.plays_again:
            self._play(progress, threads)
        for cell in self.cells:
            cell.sink = None  # or the arrays would wait for the garbage collector
        variables = {}
        for name, array in self.arrays.items():
            own = ["arm"] if name in _FOR_EACH_ARM else step_dims(name, array.ndim - 3)
            array = array.reshape(agents, -1, *array.shape[1:])
            if array.shape[3] < self.steps:
                array = np.broadcast_to(array, (*array.shape[:3], self.steps, *array.shape[4:]))
            variables[f"trace_{name}"] = ("agent", "env", "trace_run", "trace_step", *own), array
        indices = {"trace_run": self.numbers, "trace_step": np.arange(1, self.steps + 1)}
        return variables | {name: ((name,), values) for name, values in indices.items()}
