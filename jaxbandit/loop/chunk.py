"""A chunk of one run's steps: the draws for all of them, then the loop over them."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxbandit.loop.plan import Frame
from jaxbandit.loop.traced_run import TracedRun
from jaxbandit.vectorize.hoisting import drawing_together, hoist_steady, hoist_timed
from jaxbandit.vectorize.program import Program, abstract, trace


class Chunk(NamedTuple):
    prelude: Program  # constants, carry -> steady: what no step changes
    program: Program  # constants, steady, t, steps, spans, rows, carry -> carry, rows
    length: int  # the most steps
    rows: list[jax.ShapeDtypeStruct]  # room for each step's records, used again by the next chunk


def make_chunk(run: TracedRun, frame: Frame) -> Chunk:
    fixed, carried = len(run.start.inputs), len(run.start.outputs)
    given, (now, _, *before) = run.step.inputs[:fixed], run.step.inputs[fixed:]
    kept = [var for var, after in zip(before, run.step.outputs, strict=False) if var is after]

    # Each split hands its results to `rest` as further inputs.
    once, ahead, rest = Program(given, [], []), Program([*given, now], [], []), run.step
    if frame.rewrite:
        once, rest = hoist_steady(rest, given + kept)
        ahead, rest = hoist_timed(rest, given + once.outputs, now)
    prelude = Program(given + before, once.ops, once.outputs)

    curves = len(run.curves)
    observed = run.step.outputs[carried:] + run.snapshot.outputs
    length = frame.chunk(
        sum(
            var.size * (8 if var.is_key else var.dtype.itemsize) for var in ahead.outputs + observed
        )
    )

    def chunk(
        constants: list[Array],
        steady: list[Array],
        t: Array,
        steps: Array,
        spans: Array,
        rows: list[Array],
        carry: list[Array],
    ) -> Any:
        draw = functools.partial(drawing_together, ahead, *constants, *steady)
        drawn = jax.vmap(draw)(t + 1 + lax.iota(np.int32, length))

        def step(i: Array, state: Any) -> Any:
            (carry, rows), row = state, i.astype(np.uint32)

            def written(rows: list[Array], values: list[Array]) -> list[Array]:
                pairs = zip(rows, values, strict=True)
                return [lax.dynamic_update_index_in_dim(a, x, row, 0) for a, x in pairs]

            def snapshot(_: Any, rows: list[Array]) -> list[Array]:
                return written(rows, run.snapshot(*constants, span, *out[carried:], *out[:carried]))

            span, *draws = (lax.dynamic_index_in_dim(x, row, 0, False) for x in (spans, *drawn))
            out = rest(*constants, t + 1 + i.astype(np.int32), span, *carry, *steady, *draws)
            kept = rows[curves:]
            if kept and frame.on_cpu:  # at recorded steps only; a branch would copy the rows
                kept = lax.fori_loop(np.int32(0), lax.min(span, np.int32(1)), snapshot, kept)
            elif kept:
                kept = snapshot(None, kept)
            return out[:carried], written(rows[:curves], out[carried:]) + kept

        any_count = functools.partial(lax.fori_loop, np.int32(0), steps, step, (carry, rows))
        if frame.on_cpu:
            return any_count()
        # With a fixed count, the host need not read the loop's test after each step.
        whole = functools.partial(lax.fori_loop, 0, length, step, (carry, rows))
        return lax.cond(steps == length, whole, any_count)

    rows = [jax.ShapeDtypeStruct((length, *var.shape), var.dtype) for var in observed]
    counts = [jax.ShapeDtypeStruct(shape, np.int32) for shape in ((), (), (length,))]
    shapes = abstract(given), abstract(once.outputs), *counts, rows, abstract(before)
    return Chunk(prelude, trace(chunk, *shapes)[0], length, rows)
