"""One agent in one environment."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxbandit.loop.participants import Participants
from jaxbandit.loop.plan import Plan
from jaxbandit.loop.run_results import RunResults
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
    # Takes a trace out of each task's results, on the task's thread
    sink: Callable[[range, RunResults], RunResults] | None = None
