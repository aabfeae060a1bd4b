"""What a range of runs leaves behind, and how ranges add up."""

import math
from collections.abc import Container
from typing import Any, NamedTuple

import jax
import numpy as np


class PackedLayout(dict[str, jax.ShapeDtypeStruct]):
    """Named arrays, in the order in which they are packed side by side."""

    @property
    def size(self) -> int:
        return sum(math.prod(item.shape) for item in self.values())

    @property
    def nbytes(self) -> int:
        """The size of the arrays in their own types."""
        return sum(math.prod(item.shape) * item.dtype.itemsize for item in self.values())

    def zeros(self, before: tuple[int, ...], after: tuple[int, ...] = ()) -> dict[str, np.ndarray]:
        """Return each array in its own type, with further axes before and after its own."""
        return {k: np.zeros((*before, *x.shape, *after), x.dtype) for k, x in self.items()}

    def marks(self, names: Container[str]) -> np.ndarray:
        """Return a mask of the packed columns that belong to these names."""
        sizes = [math.prod(item.shape) for item in self.values()]
        return np.repeat([name in names for name in self], sizes).astype(bool)

    def unpack(self, packed: np.ndarray) -> dict[str, np.ndarray]:
        arrays, start = {}, 0
        for name, item in self.items():
            stop = start + math.prod(item.shape)
            arrays[name] = packed[..., start:stop].reshape((*packed.shape[:-1], *item.shape))
            start = stop
        return arrays


class RunResults(NamedTuple):
    sums: np.ndarray  # (records, 3, curves): a shift, and the sums of x - shift and of its square
    totals: np.ndarray  # (runs, totals)
    snapshots: dict[str, np.ndarray]  # each (runs, records, ...), in its own type

    @property
    def runs(self) -> int:
        return len(self.totals)

    @np.errstate(invalid="ignore")  # a custom metric may be infinite
    def mean(self) -> np.ndarray:
        return self.sums[:, 0] + self.sums[:, 1] / self.runs

    @np.errstate(invalid="ignore", divide="ignore")
    def standard_error(self) -> np.ndarray:
        """Return each curve's standard error over the runs, which is NaN for a single run."""
        spread = np.maximum(self.sums[:, 2] - self.sums[:, 1] ** 2 / self.runs, 0)
        return np.sqrt(spread / (self.runs - 1) / self.runs)


def joined_sums(sums: Any, other: Any, runs: Any, xp: Any = np) -> Any:
    """Add to `sums` those of so many `other` runs, which have a shift of their own.

    `xp` is NumPy or jax.numpy.
    """
    shift, total, squares = (other[..., i, :] for i in range(3))
    offset = shift - sums[..., 0, :]
    moved = total + runs * offset
    squares = squares + offset * (total + moved)
    return xp.stack([sums[..., 0, :], sums[..., 1, :] + moved, sums[..., 2, :] + squares], -2)


@np.errstate(invalid="ignore")
def add_sums(sums: np.ndarray, other: np.ndarray, runs: int) -> None:
    sums[...] = joined_sums(sums, other, runs)


class ResultMerger:
    """Adds up the results of consecutive runs. Any that it gives can be the first of another."""

    def __init__(self, runs: int) -> None:
        self.wanted, self.runs = runs, 0
        self._all: RunResults

    def add(self, results: RunResults) -> None:
        if results.runs == self.wanted:
            self._all, self.runs = results, results.runs
            return
        if not self.runs:
            by_run = jax.tree.map(
                lambda x: np.empty((self.wanted, *x.shape[1:]), x.dtype), results[1:]
            )
            self._all = RunResults(results.sums.copy(), *by_run)
        else:
            add_sums(self._all.sums, results.sums, results.runs)
        part = slice(self.runs, self.runs + results.runs)
        self._all.totals[part] = results.totals
        for name, values in results.snapshots.items():
            self._all.snapshots[name][part] = values
        self.runs += results.runs

    @property
    def results(self) -> RunResults:
        """The results of the runs so far. They change when more are added."""
        return RunResults(self._all.sums, *jax.tree.map(lambda x: x[: self.runs], self._all[1:]))


class CellResults(NamedTuple):
    """All runs of a cell."""

    results: RunResults  # without the snapshots that were kept only for their quantiles
    quantiles: dict[str, np.ndarray]  # each (levels, records)

    @classmethod
    def of(cls, results: RunResults, names: Container[str], levels: np.ndarray) -> "CellResults":
        """Replace the snapshots with these names by their quantiles over the runs."""
        quantiles = {
            name: np.quantile(values.T.copy(), levels, axis=1, overwrite_input=True)
            for name, values in results.snapshots.items()
            if name in names
        }
        kept = {name: x for name, x in results.snapshots.items() if name not in names}
        return cls(results._replace(snapshots=kept), quantiles)
