"""A chunk of one run's steps: the draws for all of them, then the loop over them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxbandit.loop.plan import Plan
from jaxbandit.loop.tracing import TracedRun
from jaxbandit.vectorize.hoisting import drawing_together, hoist_steady, hoist_timed
from jaxbandit.vectorize.program import Program, trace


class Chunk(NamedTuple):
    prelude: Program  # constants, carry -> steady: what no step changes
    program: Program  # constants, steady, t, steps, window length, rows, carry -> carry, rows
    length: int  # the most steps
    rows: list[jax.ShapeDtypeStruct]  # room for each step's records, used again by the next chunk


def _abstract(variables: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(var.shape, var.dtype) for var in variables]


def make_chunk(run: TracedRun, plan: Plan) -> Chunk:
    fixed, carried, dense = len(run.start.inputs), len(run.start.outputs), run.setting.dense
    given, (now, *before) = run.step.inputs[:fixed], run.step.inputs[fixed:]
    kept = [var for var, after in zip(before, run.step.outputs, strict=False) if var is after]

    # Each split hands its results to `rest` as further inputs.
    once, ahead, rest = Program(given, [], []), Program([*given, now], [], []), run.step
    if plan.rewrite:
        once, rest = hoist_steady(rest, given + kept)
        ahead, rest = hoist_timed(rest, given + once.outputs, now)
    prelude = Program(given + before, once.ops, once.outputs)

    observed = run.step.outputs[carried:]
    per_step = sum(
        var.size * (8 if var.is_key else var.dtype.itemsize) for var in ahead.outputs + observed
    )
    length = plan.chunk(per_step, run.setting.steps, dense)

    # A part of the carry that only repeats a record need not be written at each step.
    repeats = {
        i: observed.index(after)
        for i, (var, after) in enumerate(zip(before, run.step.outputs, strict=False))
        if plan.rewrite and after in observed and var not in run.step.used
    }

    def chunk(
        constants: list[Array],
        steady: list[Array],
        t: Array,
        steps: Array,
        window: Array,
        rows: list[Array],
        carry: list[Array],
    ) -> Any:
        draw = functools.partial(drawing_together, ahead, *constants, *steady)
        drawn = jax.vmap(draw)(t + 1 + lax.iota(np.int32, length))

        def step(i: Array, state: Any) -> Any:
            row = i.astype(np.uint32)
            draws = [lax.dynamic_index_in_dim(x, row, keepdims=False) for x in drawn]
            out = rest(*constants, t + 1 + i.astype(np.int32), *state[0], *steady, *draws)
            pairs = zip(state[1], out[carried:], strict=True)
            after = [state[0][i] if i in repeats else out[i] for i in range(carried)]
            return after, [lax.dynamic_update_index_in_dim(a, x, row, 0) for a, x in pairs]

        state = carry, rows
        any_count = functools.partial(lax.fori_loop, np.int32(0), steps, step, state)
        if plan.on_cpu:
            carry, rows = any_count()
        else:  # with a fixed count, the host need not read the loop's test after each step
            whole = functools.partial(lax.fori_loop, 0, length, step, state)
            carry, rows = lax.cond(steps == length, whole, any_count)
        for i, row in repeats.items():
            carry[i] = lax.dynamic_index_in_dim(rows[row], steps - 1, keepdims=False)
        if dense:
            return carry, rows
        closed = run.close(window, *carry)
        return closed[:carried], [x[None] for x in closed[carried:]]

    rows = [jax.ShapeDtypeStruct((length, *var.shape), var.dtype) for var in observed]
    counts = [jax.ShapeDtypeStruct((), np.int32)] * 3
    shapes = _abstract(given), _abstract(once.outputs), *counts, rows, _abstract(before)
    return Chunk(prelude, trace(chunk, *shapes)[0], length, rows)
