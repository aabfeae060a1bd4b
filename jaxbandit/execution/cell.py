"""One agent in one environment."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxbandit.loop.participants import Participants
from jaxbandit.loop.plan import Plan
from jaxbandit.loop.traced_run import RunOptions, TracedRun


class Job(NamedTuple):
    """All that defines a cell's work. It can be pickled for another machine."""

    name: str
    parts: Participants
    options: RunOptions
    plan: Plan
    record_at: np.ndarray
    seed: int
    levels: tuple[float, ...] = ()  # of the quantiles over runs
    first_checked_run: int = 0  # earlier ones only fill a block, so their faults do not count


@dataclasses.dataclass(eq=False)
class Cell:
    job: Job
    run: TracedRun
    numbers: list[np.ndarray]

    @property
    def quantile_columns(self) -> np.ndarray:
        """Which columns of the snapshots are kept only for their quantiles."""
        return self.run.snapshots.marks(self.run.options.per_run if self.job.levels else ())
