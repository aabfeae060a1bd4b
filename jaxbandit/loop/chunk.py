"""A chunk of one run's steps: the draws for all of them, then the loop over them."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxbandit.loop import summing
from jaxbandit.loop.plan import KernelShape
from jaxbandit.loop.stepping import Steps, in_rounds, one_by_one, row
from jaxbandit.loop.traced_run import TracedRun
from jaxbandit.vectorize.hoisting import drawing_together, hoist_steady, hoist_timed
from jaxbandit.vectorize.program import Program, abstract, trace

_CHEAPER_IN_STEP = 16  # draws, beyond which an accelerator saves more bytes there than kernels
_LEAST_FOR_ROOTS = 4  # steps in a chunk, at whose start all roots are taken


class Chunk(NamedTuple):
    prelude: Program  # constants, carry -> steady: what no step changes
    program: Program  # constants, steady, t, steps, ends, rows, carry -> carry, rows or sums
    length: int  # the most steps
    rows: list[jax.ShapeDtypeStruct]  # space for the curves, then for each snapshot


def make_chunk(run: TracedRun, kernel_shape: KernelShape) -> Chunk:
    """Split the step into work done once, work done for a chunk, and the loop over its steps."""
    fixed, carried = len(run.start.inputs), len(run.start.outputs)
    given, (now, _, *before) = run.step.inputs[:fixed], run.step.inputs[fixed:]
    kept = [var for var, after in zip(before, run.step.outputs, strict=False) if var is after]

    # Each split hands its results to `rest` as further inputs.
    once, ahead, rest = Program(given, [], []), Program([*given, now], [], []), run.step
    if kernel_shape.rewrite:
        once, rest = hoist_steady(rest, given + kept)
        ahead, rest = hoist_timed(
            rest, given + once.outputs, now, np.inf if kernel_shape.on_cpu else _CHEAPER_IN_STEP
        )
    prelude = Program(given + before, once.ops, once.outputs)

    observed = run.step.outputs[carried:] + run.snapshot.outputs
    length = kernel_shape.chunk(
        sum(
            var.size * (8 if var.is_key else var.dtype.itemsize) for var in ahead.outputs + observed
        )
    )
    keeps_roots = kernel_shape.on_cpu and kernel_shape.rewrite and length >= _LEAST_FOR_ROOTS

    def chunk(
        constants: list[Array],
        steady: list[Array],
        t: Array,
        steps: Array,
        ends: Array,
        rows: list[Array],
        carry: list[Array],
    ) -> Any:
        together = functools.partial(drawing_together, ahead) if kernel_shape.on_cpu else ahead
        draw = functools.partial(together, *constants, *steady)
        drawn = jax.vmap(draw)(t + 1 + lax.iota(np.int32, length))

        def arguments(i: Array, span: Array, carry: list[Any]) -> list[Any]:
            return [*constants, t + 1 + i, span, *carry, *steady, *(row(x, i) for x in drawn)]

        def snapshot(span: Array, curves: list[Array], carry: list[Array]) -> list[Array]:
            return run.snapshot(*constants, span, *curves, *carry)

        ready = Steps(rest, arguments, snapshot, t, ends, before if keeps_roots else [])
        if not kernel_shape.in_rounds:
            return one_by_one(ready, steps, carry, rows)
        summed = functools.partial(summing.over_lanes, kernel_shape.configs)

        def broken(carry: list[Array], rows: list[Array]) -> Any:
            carry, (table, *kept) = one_by_one(ready, steps, carry, rows)
            return carry, [summed(table), *kept]

        whole = functools.partial(in_rounds, ready, summed)
        return lax.cond(steps == length, whole, broken, carry, rows)

    rows = [jax.ShapeDtypeStruct((length, run.curves.size), np.float64)]
    rows += [jax.ShapeDtypeStruct((length, *x.shape), x.dtype) for x in run.snapshot.outputs]
    counts = [jax.ShapeDtypeStruct(shape, np.int32) for shape in ((), (), (length + 1,))]
    shapes = abstract(given), abstract(once.outputs), *counts, rows, abstract(before)
    return Chunk(prelude, trace(chunk, *shapes)[0], length, rows)
