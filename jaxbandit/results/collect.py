"""Collects results into the arrays of a result."""

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxbandit.execution.cell import Cell
from jaxbandit.loop.run_results import CellResults, PackedLayout
from jaxbandit.loop.traced_run import TracedRun

_FIRST = "reward optimal regret reward_se optimal_se regret_se run_reward run_regret".split()
INTERVAL_MEANS = ("reward", "optimal", "probability")
AVERAGED = {"cell_methods": "step: mean"}  # as the CF conventions mark a mean over an interval
BEST_ARM = {"aim": "best arm"}  # marks `error` in a study of agents that try to name it
_WHOLE = {"b": bool, "i": np.int64}
LESS = "Record less with record_at=100, drop keep= or quantiles=, or split the runs or the grid."


def value_dims(name: str, shapes: Sequence[tuple[int, ...]], arms: Sequence[int]) -> list[str]:
    """Name a value's axes, given its shape and the number of arms in each cell that has it.

    The first axis that is always as long as the arms is `arm`. The others are NAME_0 and so on.
    """
    if len({len(shape) for shape in shapes}) > 1:
        found = " and ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"{name!r} has the shapes {found}. All need the same number of axes.")
    dims = [f"{name}_{i}" for i in range(len(shapes[0]))]
    if (lengths := tuple(arms)) in (axes := list(zip(*shapes, strict=True))):
        dims[axes.index(lengths)] = "arm"
    return dims


def _values(run: TracedRun) -> Iterator[tuple[str, str, tuple[str, ...], Any]]:
    """Yield each variable's stem and suffix, its leading dimensions, and its shape and type."""
    for name, item in run.curves.items():
        yield from ((name, suffix, ("step",), item) for suffix in ("", "_se"))
    yield from ((name, "", ("run",), x) for name, x in run.totals.items() if name[0] != "_")
    for name, item in run.snapshots.items():
        if name in run.options.per_run:
            yield name, "_quantile", ("quantile", "step"), item
        elif name[0] != "_":
            yield name, "", ("run", "step"), item


class Collector:
    """Fills arrays of shape (cells, ...). NaN remains where a cell has fewer arms or variables."""

    def __init__(self, cells: Sequence[Cell], runs: int) -> None:
        self.index, job = {cell: i for i, cell in enumerate(cells)}, cells[0].job
        arms = {cell.run: cell.job.parts.env.arms for cell in cells}
        self.sizes = {"step": len(job.record_at), "run": runs, "quantile": len(job.levels)}
        self.sizes["arm"] = max(arms.values())
        spans = np.diff(job.record_at, prepend=0).astype(float)
        self._spans = {
            run: np.where(run.curves.marks(run.interval_means)[:, None], spans, 1).T for run in arms
        }
        found = collections.defaultdict(list)
        for run, count in arms.items():
            for name, suffix, leading, item in _values(run):
                found[name, suffix, leading].append((item.shape, item.dtype.kind, count))
        self.dims, self.types = {}, {}
        for (name, suffix, leading), each in found.items():
            shapes, kinds, counts = zip(*each, strict=True)
            own = value_dims(name.removesuffix("_se"), shapes, counts)
            for dim, lengths in zip(own, zip(*shapes, strict=True), strict=True):
                self.sizes[dim] = max(self.sizes.get(dim, 0), *lengths)
            self.dims[name + suffix] = *leading, *own
            is_whole = (*leading, *own) == ("run",) and kinds.count(kinds[0]) == len(arms)
            self.types[name + suffix] = _WHOLE.get(kinds[0], float) if is_whole else float
        if clashes := self.sizes.keys() & self.dims.keys():
            raise ValueError(f"{min(clashes)!r} names an axis of another value. Rename it.")
        self.shapes = {
            name: (len(cells), *map(self.sizes.__getitem__, dims))
            for name, dims in self.dims.items()
        }
        run = cells[0].run
        merged = PackedLayout({k: x for k, x in run.snapshots.items() if k[0] != "_"})
        self.spare = runs * (8 * run.totals.size + 2 * len(job.record_at) * merged.nbytes)

    @property
    def size(self) -> int:
        """In bytes. One cell's runs take `spare` more while they are merged."""
        return 8 * sum(map(math.prod, self.shapes.values()))

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.full(shape, np.nan) for name, shape in self.shapes.items()}

    def add(self, cell: Cell, finished: CellResults) -> None:
        run, (results, quantiles) = cell.run, finished
        spans = self._spans[run]
        results = results._replace(sums=np.asfortranarray(results.sums))  # steps innermost
        for suffix, named in (
            ("", run.curves.unpack(results.mean() / spans)),
            ("_se", run.curves.unpack(results.standard_error() / spans)),
            ("", run.totals.unpack(results.totals) | results.snapshots),
            ("_quantile", quantiles),
        ):
            for name, values in named.items():
                if name + suffix in self.arrays:
                    own = self.arrays[name + suffix][self.index[cell]]
                    own[tuple(map(slice, values.shape))] = values

    def variables(self, agents: int, attributes: dict[str, Any]) -> dict[str, Any]:
        variables = {}
        for name in dict.fromkeys([*_FIRST, *self.arrays]):
            array: np.ndarray = self.arrays[name].astype(self.types[name], copy=False)
            variables[name] = (
                ("agent", "env", *self.dims[name]),
                array.reshape(agents, -1, *array.shape[1:]),
                attributes.get(name, {}),
            )
        own = [dim for dim in self.sizes if dim not in ("step", "run", "quantile", "arm")]
        return variables | {dim: ((dim,), np.arange(self.sizes[dim])) for dim in own}
