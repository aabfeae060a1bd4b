"""Collects results into the arrays of a result."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxbandit.execution.cell import Cell
from jaxbandit.loop.run_results import CellResults, PackedLayout

_FIRST = "reward optimal regret reward_se optimal_se regret_se run_reward run_regret".split()
INTERVAL_MEANS = ("reward", "optimal", "probability")
AVERAGED = {"cell_methods": "step: mean"}  # as the CF conventions mark a mean over an interval
BEST_ARM = {"aim": "best arm"}  # marks `error` in a study of agents that try to name it
LESS = "Record less with record_at=100, drop keep= or quantiles=, or split the runs or the grid."


def _dimensions(cell: Cell) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    """Yield each variable's name, its dimensions after the agent and the environment, and its
    type."""
    run = cell.run
    for name, item in run.curves.items():
        for suffix in ("", "_se"):
            yield name + suffix, ("step", "arm")[: 1 + len(item.shape)], float
    for name, item in run.totals.items():
        if not name.startswith("_"):
            whole = float if item.shape else {"b": bool, "i": np.int64}.get(item.dtype.kind, float)
            yield name, ("run", "arm")[: 1 + len(item.shape)], whole
    for name, item in run.snapshots.items():
        if name in run.options.per_run:
            yield f"{name}_quantile", ("quantile", "step"), float
        else:
            yield name, ("run", "step", "arm")[: 2 + len(item.shape)], float


class Collector:
    """Fills arrays of shape (cells, ...). NaN remains where a cell has fewer arms or variables."""

    def __init__(self, cells: Sequence[Cell], runs: int) -> None:
        self.index, job = {cell: i for i, cell in enumerate(cells)}, cells[0].job
        arms = max(cell.job.parts.env.arms for cell in cells)
        sizes = {"step": len(job.record_at), "run": runs, "arm": arms, "quantile": len(job.levels)}
        forms = [
            {name: (dims, kind) for name, dims, kind in _dimensions(cell)}
            for cell in {cell.run: cell for cell in cells}.values()
        ]
        self.dims = {name: dims for form in forms for name, (dims, _) in form.items()}
        self.types = {}
        for name, dims in self.dims.items():
            if any(form.get(name, (dims,))[0] != dims for form in forms):
                raise ValueError(
                    f"{name!r} has one number for some agents, and one for each arm for others."
                )
            kinds = {form.get(name, (dims, float))[1] for form in forms}
            self.types[name] = kinds.pop() if len(kinds) == 1 else float
        self.shapes = {
            name: (len(cells), *map(sizes.__getitem__, dims)) for name, dims in self.dims.items()
        }
        run = cells[0].run
        self.spare = 8 * runs * (run.totals.size + 1.5 * sizes["step"] * run.snapshots.size)

    @property
    def size(self) -> int:
        """In bytes. One cell's runs take `spare` more while they are merged."""
        return 8 * sum(map(math.prod, self.shapes.values()))

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.full(shape, np.nan) for name, shape in self.shapes.items()}

    def add(self, cell: Cell, finished: CellResults) -> None:
        run, (results, quantiles) = cell.run, finished
        spread = PackedLayout({k: x for k, x in run.snapshots.items() if k in run.options.per_run})
        kept = PackedLayout({k: x for k, x in run.snapshots.items() if k not in spread})
        spans = np.diff(cell.job.record_at, prepend=0)[:, None]
        spans = np.where(run.curves.marks(run.interval_means), spans, 1)
        for suffix, named in (
            ("", run.curves.unpack(results.mean() / spans)),
            ("_se", run.curves.unpack(results.standard_error() / spans)),
            ("", run.totals.unpack(results.totals) | kept.unpack(results.snapshots)),
            ("_quantile", spread.unpack(quantiles)),
        ):
            for name, values in named.items():
                if name + suffix in self.arrays:
                    self.arrays[name + suffix][self.index[cell], ..., : values.shape[-1]] = values

    def variables(self, agents: int, attributes: dict[str, Any]) -> dict[str, Any]:
        variables = {}
        for name in dict.fromkeys([*_FIRST, *self.arrays]):
            array = self.arrays[name].astype(self.types[name], copy=False)
            variables[name] = (
                ("agent", "env", *self.dims[name]),
                array.reshape(agents, -1, *array.shape[1:]),
                attributes.get(name, {}),
            )
        return variables
