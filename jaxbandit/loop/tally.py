"""What a range of runs leaves behind, and how ranges add up."""

import math
from typing import NamedTuple

import jax
import numpy as np


class Layout(dict[str, jax.ShapeDtypeStruct]):
    """Named arrays, in the order in which they are packed side by side."""

    @property
    def size(self) -> int:
        return sum(math.prod(item.shape) for item in self.values())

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


class Moments:
    """The mean and standard error of each curve, over the tallies added so far."""

    def __init__(self, first: Tally) -> None:
        self.runs = first.runs
        self.shift, self.total, self.squares = np.moveaxis(first.sums, 1, 0).copy()

    @np.errstate(invalid="ignore")  # a custom metric may be infinite
    def add(self, tally: Tally) -> None:
        shift, total, squares = np.moveaxis(tally.sums, 1, 0)
        offset = shift - self.shift
        moved = total + tally.runs * offset
        self.squares += squares + offset * (total + moved)
        self.total += moved
        self.runs += tally.runs

    @np.errstate(invalid="ignore")
    def mean(self) -> np.ndarray:
        return self.shift + self.total / self.runs

    @np.errstate(invalid="ignore", divide="ignore")
    def standard_error(self) -> np.ndarray:
        """NaN for a single run."""
        spread = np.maximum(self.squares - self.total**2 / self.runs, 0)
        return np.sqrt(spread / (self.runs - 1) / self.runs)
