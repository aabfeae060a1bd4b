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
    program: Program  # constants, steady, t, steps, ends, rows, carry -> carry, rows
    length: int  # the most steps
    rows: list[jax.ShapeDtypeStruct]  # room for its records, used again by the next chunk


def _row(rows: Array, place: Array) -> Array:
    return lax.dynamic_index_in_dim(rows, place.astype(np.uint32), keepdims=False)


def _written(rows: list[Array], values: list[Array], place: Array) -> list[Array]:
    pairs = zip(rows, values, strict=True)
    return [lax.dynamic_update_index_in_dim(a, x, place.astype(np.uint32), 0) for a, x in pairs]


def _step_by_step(
    step: Any, snapshot: Any, t: Array, steps: Array, ends: Array, carry: Any, rows: list[Array]
) -> Any:
    """Each step writes the next record's row, and a recorded step moves on from it."""

    def one(i: Array, state: Any) -> Any:
        carry, rows, filled = state
        is_due = (_row(ends, filled + 1) == t + 1 + i).astype(np.int32)
        span = is_due * (t + 1 + i - _row(ends, filled))
        carry, curves = step(i, span, carry)

        def keep(_: Array, rows: list[Array]) -> list[Array]:
            return _written(rows, snapshot(span, carry, curves), filled)

        if kept := rows[len(curves) :]:  # a branch would copy them
            kept = lax.fori_loop(np.int32(0), is_due, keep, kept)
        return carry, _written(rows[: len(curves)], curves, filled) + kept, filled + is_due

    return lax.fori_loop(np.int32(0), steps, one, (carry, rows, np.int32(0)))[:2]


def make_chunk(run: TracedRun, frame: Frame) -> Chunk:
    """`ends` are the last recorded step, and those to come."""
    fixed, carried = len(run.start.inputs), len(run.start.outputs)
    given, (now, _, *before) = run.step.inputs[:fixed], run.step.inputs[fixed:]
    kept = [var for var, after in zip(before, run.step.outputs, strict=False) if var is after]

    # Each split hands its results to `rest` as further inputs.
    once, ahead, rest = Program(given, [], []), Program([*given, now], [], []), run.step
    if frame.rewrite:
        once, rest = hoist_steady(rest, given + kept)
        ahead, rest = hoist_timed(rest, given + once.outputs, now)
    prelude = Program(given + before, once.ops, once.outputs)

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
        ends: Array,
        rows: list[Array],
        carry: list[Array],
    ) -> Any:
        draw = functools.partial(drawing_together, ahead, *constants, *steady)
        drawn = jax.vmap(draw)(t + 1 + lax.iota(np.int32, length))

        def step(i: Array, span: Array, carry: list[Array]) -> tuple[list[Array], list[Array]]:
            draws = (_row(x, i) for x in drawn)
            out = rest(*constants, t + 1 + i, span, *carry, *steady, *draws)
            return out[:carried], out[carried:]

        def snapshot(span: Array, carry: list[Array], curves: list[Array]) -> list[Array]:
            return run.snapshot(*constants, span, *curves, *carry)

        return _step_by_step(step, snapshot, t, steps, ends, carry, rows)

    rows = [jax.ShapeDtypeStruct((length, *var.shape), var.dtype) for var in observed]
    counts = [jax.ShapeDtypeStruct(shape, np.int32) for shape in ((), (), (length + 1,))]
    shapes = abstract(given), abstract(once.outputs), *counts, rows, abstract(before)
    return Chunk(prelude, trace(chunk, *shapes)[0], length, rows)
