"""What a range of runs leaves behind, and how ranges add up."""

import math
from collections.abc import Container
from typing import Any, NamedTuple

import jax
import numpy as np


class Layout(dict[str, jax.ShapeDtypeStruct]):
    """Named arrays, in the order in which they are packed side by side."""

    @property
    def size(self) -> int:
        return sum(math.prod(item.shape) for item in self.values())

    def marks(self, names: Container[str]) -> np.ndarray:
        """Which of the packed columns belong to these."""
        sizes = [math.prod(item.shape) for item in self.values()]
        return np.repeat([name in names for name in self], sizes).astype(bool)

    def unpack(self, packed: np.ndarray) -> dict[str, np.ndarray]:
        arrays, start = {}, 0
        for name, item in self.items():
            stop = start + math.prod(item.shape)
            arrays[name] = packed[..., start:stop].reshape((*packed.shape[:-1], *item.shape))
            start = stop
        return arrays


class Tally(NamedTuple):
    sums: np.ndarray  # (records, 3, curves): a shift, and the sums of x - shift and of its square
    totals: np.ndarray  # (runs, totals)
    snapshots: np.ndarray  # (runs, records, snapshots)

    @property
    def runs(self) -> int:
        return len(self.totals)

    @np.errstate(invalid="ignore")  # a custom metric may be infinite
    def mean(self) -> np.ndarray:
        return self.sums[:, 0] + self.sums[:, 1] / self.runs

    @np.errstate(invalid="ignore", divide="ignore")
    def standard_error(self) -> np.ndarray:
        """NaN for a single run."""
        spread = np.maximum(self.sums[:, 2] - self.sums[:, 1] ** 2 / self.runs, 0)
        return np.sqrt(spread / (self.runs - 1) / self.runs)


def joined_sums(sums: Any, other: Any, runs: Any, xp: Any = np) -> Any:
    """`sums` with those of so many `other` runs, which have a shift of their own.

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


class Merger:
    """Adds up the tallies of consecutive runs. Any that it gives can be the first of another."""

    def __init__(self, runs: int) -> None:
        self.wanted, self.runs = runs, 0
        self._all: Tally

    def add(self, tally: Tally) -> None:
        if tally.runs == self.wanted:
            self._all, self.runs = tally, tally.runs
            return
        if not self.runs:
            room = (np.empty((self.wanted, *x.shape[1:])) for x in tally[1:])
            self._all = Tally(tally.sums.copy(), *room)
        else:
            add_sums(self._all.sums, tally.sums, tally.runs)
        part = slice(self.runs, self.runs + tally.runs)
        self._all.totals[part], self._all.snapshots[part] = tally.totals, tally.snapshots
        self.runs += tally.runs

    @property
    def tally(self) -> Tally:
        """Of the runs so far, until more are added."""
        return Tally(
            self._all.sums, self._all.totals[: self.runs], self._all.snapshots[: self.runs]
        )


class Finished(NamedTuple):
    """All runs of a cell."""

    tally: Tally  # without the snapshots that were kept only for their quantiles
    quantiles: np.ndarray  # (levels, records, those snapshots)

    @classmethod
    def of(cls, tally: Tally, spread: np.ndarray, levels: np.ndarray) -> "Finished":
        """`spread` marks the snapshots that are kept for their quantiles."""
        quantiles = np.empty((len(levels), len(tally.sums), spread.sum()))
        for i, column in enumerate(np.flatnonzero(spread)):
            by_step = np.ascontiguousarray(tally.snapshots[..., column].T)
            quantiles[..., i] = np.quantile(
                by_step, levels, axis=1, overwrite_input=by_step.base is None
            )
        kept = tally.snapshots[..., ~spread] if spread.any() else tally.snapshots
        return cls(tally._replace(snapshots=kept), quantiles)
