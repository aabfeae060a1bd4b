"""One run as programs, which is all that the engine knows of it."""

import dataclasses
import functools
import heapq
from typing import Any, NamedTuple

from jaxbandit.core.interaction import Precision
from jaxbandit.loop.executables import Traced
from jaxbandit.loop.run_results import PackedLayout
from jaxbandit.vectorize.primitives import MATRICES
from jaxbandit.vectorize.program import Program


class RunOptions(NamedTuple):
    steps: int
    precision: Precision
    checks: bool
    per_run: tuple[str, ...] = ()  # curves that are also kept for each run
    rewrite: bool = True  # False for plain jax.vmap


@dataclasses.dataclass(eq=False)
class TracedRun(Traced):
    """Each program first takes the participants' numbers, the `constants` and the run's key.

    A `span` is the number of steps since the last record, or 0 at a step that is not recorded.
    """

    start: Program  # -> carry
    step: Program  # t, span, carry -> carry, curves
    snapshot: Program  # span, curves, carry -> snapshots
    finish: Program  # carry -> totals
    # If runs can stop: span, carry -> a stopped run's next record, and each later one
    after_stop: Program | None
    curves: PackedLayout
    snapshots: PackedLayout
    totals: PackedLayout
    interval_means: list[str]  # the curves that are sums over a span
    sources: dict[str, int]  # the recorder that each variable comes from
    state_names: list[str]
    options: RunOptions

    @property
    def programs(self) -> list[Program]:
        usual = [self.start, self.step, self.snapshot, self.finish]
        return [*usual, self.after_stop] if self.after_stop else usual

    @property
    def can_stop(self) -> bool:
        return self.after_stop is not None

    @property
    def details(self) -> Any:
        layouts = [list(layout) for layout in (self.curves, self.snapshots, self.totals)]
        return layouts, sorted(self.sources.items()), self.state_names, self.options

    @functools.cached_property
    def cost(self) -> int:
        """Roughly how many of the cheapest agent's steps one step is worth."""
        made = (var for op in self.step.walk() if "scatter" not in op.name for var in op.outputs)
        return max((sum(var.size for var in made) + self.matrix_bytes // 4) // 400, 1)

    @functools.cached_property
    def matrix_bytes(self) -> int:
        """The size of the matrices that each step reads whole."""
        read = {var for op in self.step.walk() if op.name in MATRICES for var in op.inputs}
        return sum(var.size * var.dtype.itemsize for var in read)

    @functools.cached_property
    def carry_bytes(self) -> int:
        return sum(var.size * var.dtype.itemsize for var in self.start.outputs)

    @functools.cached_property
    def working_bytes(self) -> int:
        """Roughly what a step needs beside its carry: its few largest values."""
        made = (var for op in self.step.walk() for var in op.outputs)
        return 8 * sum(heapq.nlargest(4, (var.size for var in made)))

    def kept_bytes(self, records: int) -> int:
        return 8 * (self.totals.size + records * self.snapshots.size)
