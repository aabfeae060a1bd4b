"""The loop over a chunk's steps, in the CPU's form and in an accelerator's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize import scalars
from jaxbandit.vectorize.kept_roots import KeptRoots
from jaxbandit.vectorize.primitives import LOOPS
from jaxbandit.vectorize.program import Program, Var

_MOST_APART = 3000  # operations in a round, beyond which compiling takes too long
_LONGEST_ROUND = 5


class Steps(NamedTuple):
    """The steps of one chunk, with their random draws already made."""

    program: Program  # -> carry, curves
    arguments: Callable[[Array, Array, list[Any]], list[Any]]  # from a row, a span and the carry
    snapshot: Callable[[Array, list[Array], list[Array]], list[Array]]  # span, curves, carry
    t: Array  # the step before its first
    ends: Array  # the last recorded step, and those to come
    rooted: list[Var]  # the carry's inputs, if keeping their roots would pay


def row(rows: Array, place: Array) -> Array:
    return lax.dynamic_index_in_dim(rows, place.astype(np.uint32), keepdims=False)


def _written(rows: list[Array], values: list[Array], place: Array) -> list[Array]:
    pairs = zip(rows, values, strict=True)
    return [lax.dynamic_update_index_in_dim(a, x, place.astype(np.uint32), 0) for a, x in pairs]


def one_by_one(steps: Steps, count: Array, carry: list[Array], rows: list[Array]) -> Any:
    """Loop over the steps. Each writes the next record's row, and a recorded step keeps it."""
    program = KeptRoots(steps.program, steps.rooted)

    def step(i: Array, state: Any) -> Any:
        (before, rows, filled, roots), now = state, steps.t + 1 + i
        is_due = (row(steps.ends, filled + 1) == now).astype(np.int32)
        span = is_due * (now - row(steps.ends, filled))
        out, roots = program(steps.arguments(i, span, before), roots)
        after, curves = out[: len(carry)], out[len(carry) :]

        def keep(_: Array, rows: list[Array]) -> list[Array]:
            return _written(rows, steps.snapshot(span, curves, after), filled)

        (table, *kept), column = rows, 0
        for curve in curves:
            corner = filled.astype(np.uint32), np.uint32(column)
            table = lax.dynamic_update_slice(
                table, curve.astype(table.dtype).reshape(1, -1), corner
            )
            column += curve.size
        if kept:  # a branch would copy them
            kept = lax.fori_loop(np.int32(0), is_due, keep, kept)
        return after, [table, *kept], filled + is_due, roots

    return lax.fori_loop(
        np.int32(0), count, step, (carry, rows, np.int32(0), program.first(carry))
    )[:2]


def in_rounds(
    steps: Steps, summed: Callable[[Array], Array], carry: list[Array], rows: list[Array]
) -> Any:
    """Loop over a whole chunk. With a fixed count, the host need not read the loop's test.

    Where the step is small enough to take apart, several make a round and share their kernels.
    A round's curves are `summed` over the lanes at once, since to keep them would copy them.
    """
    length, program = len(steps.ends) - 1, steps.program
    due, places = steps.ends[1:] - (steps.t + 1), lax.iota(np.int32, length)
    is_due = due[:, None] == places[None]
    spans = jnp.where(is_due, jnp.diff(steps.ends)[:, None], 0).sum(0, np.int32)
    has_loops = any(op.name in LOOPS for op in program.walk())
    fits = 0 if has_loops else min(_MOST_APART // scalars.operations(program), _LONGEST_ROUND)
    each = max((n for n in range(1, fits + 1) if length % n == 0), default=1)
    small = [fits and scalars.is_small(x) for x in carry]

    def held(values: list[Any]) -> list[Any]:
        pairs = zip(values, small, strict=True)
        return [list(scalars.apart(x).flat) if apart else scalars.whole(x) for x, apart in pairs]

    def taken(state: list[Any]) -> list[Any]:
        pairs = zip(state, carry, strict=True)
        return [scalars.objects(x, to.shape) if isinstance(x, list) else x for x, to in pairs]

    def one_round(state: list[Any], first: Array) -> Any:
        now, seen = taken(state), list[Any]()
        for i in range(each):
            if i == each // 2 > 0:  # the old state is then free to be overwritten, with no copy
                state, seen = lax.optimization_barrier((held(now), seen))
                now = taken(state)
            span = row(spans, first + i)
            args = steps.arguments(first + i, span, now)
            out = scalars.evaluate(program, args, steps.t >> 31) if fits else program(*args)
            now, curves = out[: len(carry)], list(map(scalars.whole, out[len(carry) :]))
            kept = steps.snapshot(span, curves, list(map(scalars.whole, now))) if rows[1:] else []
            seen.append((curves, kept))
        by_step, snapshots = zip(*seen, strict=True)
        flat = [x.astype(np.float64).ravel() for step in by_step for x in step]
        sums = summed(jnp.concatenate(flat).reshape(each, -1))
        return held(now), [sums, *map(jnp.stack, zip(*snapshots, strict=True))]

    state, seen = lax.scan(one_round, held(carry), places[::each])
    picked = [x.reshape(length, *x.shape[2:]).at[due].get(mode="clip") for x in seen]
    return list(map(scalars.whole, taken(state))), picked
