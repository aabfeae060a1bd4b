"""One run as programs, which is all that the engine knows of it."""

import dataclasses
import functools
import heapq
from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxbandit.core.interaction import Precision
from jaxbandit.loop.executables import Traced
from jaxbandit.loop.run_results import PackedLayout
from jaxbandit.vectorize import variation
from jaxbandit.vectorize.lanes import PATH, SAME
from jaxbandit.vectorize.primitives import ELEMENTWISE, MATRICES
from jaxbandit.vectorize.program import Program, Var


def _bytes(values: Iterable[Var]) -> int:
    return sum(var.size * var.dtype.itemsize for var in values)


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
        return max((sum(var.size for var in made) + _bytes(self._matrices) // 4) // 400, 1)

    @property
    def _matrices(self) -> set[Var]:
        return {var for op in self.step.walk() if op.name in MATRICES for var in op.inputs}

    @functools.cached_property
    def _shared(self) -> set[Var]:
        """The step's inputs that are the same in all runs, such as a data set."""
        given = [SAME] * (len(self.start.inputs) - 1) + [PATH, SAME, SAME]
        carry = variation.settle(
            variation.infer(self.start, given[:-2]),
            lambda carry: variation.infer(self.step, given + carry),
        )
        kinds = zip(self.step.inputs, given + carry * self.options.rewrite, strict=False)
        return {var for var, kind in kinds if kind is SAME}

    @functools.cached_property
    def matrix_bytes(self) -> int:
        """The size of a run's own matrices that each step reads whole."""
        return _bytes(self._matrices - self._shared)

    @functools.cached_property
    def slice_bytes(self) -> int:
        """The size of the slices that a step takes from arrays."""
        return _bytes(
            op.outputs[0] for op in self.step.walk() if op.name in ("gather", "dynamic_slice")
        )

    @functools.cached_property
    def largest_value(self) -> int:
        """The most numbers that a step computes in one elementwise operation."""
        ops = (op for op in self.step.walk() if op.name in ELEMENTWISE)
        return max(
            (op.outputs[0].size for op in ops if not self._shared.issuperset(op.inputs)), default=0
        )

    @property
    def _carry(self) -> list[Var]:
        return self.step.inputs[len(self.start.inputs) + 2 :]

    @functools.cached_property
    def carry_bytes(self) -> int:
        """The size of the carry, without what all runs share."""
        return _bytes(var for var in self._carry if var not in self._shared)

    @functools.cached_property
    def shared_bytes(self) -> int:
        """The rest of the carry, which a block holds once."""
        return _bytes(self._carry) - self.carry_bytes

    @functools.cached_property
    def state_bytes(self) -> int:
        """The agent's part of `carry_bytes`."""
        return _bytes(
            var for var in self._carry[: len(self.state_names)] if var not in self._shared
        )

    @functools.cached_property
    def working_bytes(self) -> int:
        """Roughly what a step needs beside its carry: its few largest values."""
        made = (var for op in self.step.walk() for var in op.outputs)
        return 8 * sum(heapq.nlargest(4, (var.size for var in made)))

    def kept_bytes(self, records: int) -> int:
        return 8 * self.totals.size + records * self.snapshots.nbytes
