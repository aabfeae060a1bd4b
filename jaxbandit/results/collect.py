"""Collects tallies into the arrays of a result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandit.execution.cell import Cell
from jaxbandit.execution.machine import require_memory
from jaxbandit.loop.estimates import ESTIMATORS
from jaxbandit.loop.tally import Moments, Tally

_FIRST = "reward optimal regret reward_se optimal_se regret_se run_reward run_regret".split()
RESERVED = frozenset(
    """agent env step run arm arm_name quantile precision pulls payout probability hindsight_regret
    run_hindsight_regret realised_regret run_realised_regret recommended simple_regret error stopped
    stopped_at true_mean estimate reward_quantile regret_quantile last_optimal steps runs seed span
    contrast state_precision""".split()
).union(_FIRST, ESTIMATORS)
_TYPES = {
    "stopped": bool,
    "error": bool,
    "last_optimal": bool,
    "stopped_at": np.int64,
    "recommended": np.int64,
}


FLOWS = ("reward", "optimal", "probability")
AVERAGED = {"cell_methods": "step: mean"}  # as the CF conventions mark a mean over an interval
LESS = "Record less with record_at=100, drop keep= or quantiles=, or split the runs or the grid."


class Collector:
    """Takes every cell's tallies in order, and fills arrays of shape (cells, ...)."""

    def __init__(self, cells: Sequence[Cell], runs: int, quantiles: np.ndarray) -> None:
        self.runs, self.quantiles = runs, quantiles
        self.index = {cell: i for i, cell in enumerate(cells)}
        run, records = cells[0].compiled.run, len(cells[0].job.record_at)
        arms = max(cell.job.parts.env.arms for cell in cells)
        sizes = {"step": records, "run": runs, "arm": arms, "quantile": len(quantiles)}

        self.dims: dict[str, tuple[str, ...]] = {}
        for layout, dims in (
            (run.curves, ("step",)),
            (run.totals, ("run",)),
            (run.snapshots, ("run", "step")),
        ):
            for name, item in layout.items():
                full = dims + ("arm",) * len(item.shape)
                if layout is run.curves:
                    self.dims[name] = self.dims[f"{name}_se"] = full
                elif layout is run.snapshots and name in run.setting.per_run:
                    self.dims[f"{name}_quantile"] = ("quantile", "step")
                elif not name.startswith("_"):
                    self.dims[name] = full
        shapes = {
            name: (len(cells), *(sizes[dim] for dim in dims)) for name, dims in self.dims.items()
        }
        spread = runs, records, len(run.setting.per_run)  # one cell's curves, run by run
        require_memory(
            8 * (sum(map(math.prod, shapes.values())) + 2 * math.prod(spread)), "The result", LESS
        )
        self.arrays = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
        self.spread = {name: np.empty((records, runs)) for name in run.setting.per_run}
        self.moments: Moments | None = None

    def add(self, cell: Cell, tally: Tally) -> None:
        run, row = cell.compiled.run, self.index[cell]
        if self.moments is None:
            self.moments = Moments(tally)
        else:
            self.moments.add(tally)
        part = slice(self.moments.runs - tally.runs, self.moments.runs)
        snapshots = run.snapshots.unpack(tally.snapshots)
        for name, curves in self.spread.items():
            curves[:, part] = snapshots.pop(name).T
        for name, values in (run.totals.unpack(tally.totals) | snapshots).items():
            if name in self.arrays:
                _put(self.arrays[name][row, part], values)
        if self.moments.runs == self.runs:
            for suffix, packed in (
                ("", self.moments.mean()),
                ("_se", self.moments.standard_error()),
            ):
                for name, values in run.curves.unpack(packed).items():
                    _put(self.arrays[name + suffix][row], values)
            for name, curves in self.spread.items():
                self.arrays[f"{name}_quantile"][row] = np.quantile(
                    curves, self.quantiles, axis=1
                ).reshape(len(self.quantiles), -1)
            self.moments = None

    def variables(self, agents: int, averaged: Sequence[str]) -> dict[str, Any]:
        variables = {}
        for name in dict.fromkeys([*_FIRST, *self.arrays]):
            array: np.ndarray = self.arrays[name].astype(_TYPES.get(name, float), copy=False)
            variables[name] = (
                ("agent", "env", *self.dims[name]),
                array.reshape(agents, -1, *array.shape[1:]),
                AVERAGED if name in (*FLOWS, *averaged) else {},
            )
        return variables


def _put(target: np.ndarray, values: np.ndarray) -> None:
    """Fill the target; NaN remains where this environment has fewer arms."""
    target[..., : values.shape[-1]] = values
