"""Traces the functions of one run into programs."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbandit.core.interaction import (
    threefry_key,
)
from jaxbandit.loop import faults
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.run_functions import Carry, RunFunctions
from jaxbandit.loop.run_results import PackedLayout
from jaxbandit.loop.traced_run import RunOptions, TracedRun
from jaxbandit.vectorize import lifting, philox, variation
from jaxbandit.vectorize.lanes import PATH, SAME, Kind
from jaxbandit.vectorize.program import Program, is_key, rewriting, trace
from jaxbandit.vectorize.samplers import with_own_samplers


def _lifted(start: Program, *others: Program) -> tuple[list[Program], list[np.ndarray]]:
    """Make inputs of the horizon, of all that `init` computes, and of the whole numbers."""
    given = [SAME] * (len(start.inputs) - 1) + [PATH]
    carry = variation.settle(
        variation.infer(start, given),
        lambda carry: variation.infer(others[0], [*given, SAME, SAME, *carry]),
    )

    def kinds(program: Program) -> list[Kind]:
        return given + [SAME] * (len(program.inputs) - len(given) - len(carry)) + carry

    each = [lifting.lifted(start, given, lifting.any_shared)]
    each += [lifting.lifted(program, kinds(program), lifting.counts) for program in others]
    return lifting.sharing_inputs(each, len(given) - 1), [x for _, own in each for x in own]


def _trace(parts: Participants, options: RunOptions, adapters: dict[str, Any]) -> TracedRun:
    numbers, static = parts.split(options.precision)
    key = jax.eval_shape(philox.key)
    t = jax.ShapeDtypeStruct((), np.int32)
    sources: dict[str, int] = {}
    key_kinds: list[Any] = []  # of each leaf of the carry; None for a plain array

    # Between steps a key in a state is held as its data, so that the carry is plain arrays.
    def pack(carry: Carry) -> Carry:
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, carry)

    def unpack(carry: Carry) -> Carry:
        def leaf(x: Array, like: Any) -> Array:
            return x if like is None else jax.random.wrap_key_data(x, impl=like)

        leaves, structure = jax.tree.flatten(carry)
        return jax.tree.unflatten(structure, map(leaf, leaves, key_kinds))

    def run(numbers: list[Array], key: Array) -> RunFunctions:
        return RunFunctions(Participants.joined(numbers, static), key, options, adapters, sources)

    def start(numbers: list[Array], key: Array) -> Carry:
        carry = run(numbers, key).start()
        key_kinds.extend(
            jax.random.key_impl(x) if is_key(x) else None for x in jax.tree.leaves(carry)
        )
        return pack(carry)

    def traced(method: Callable[..., Any], *args: Any) -> tuple[Program, Any]:
        def call(numbers: list[Array], key: Array, *args: Any) -> Any:
            return pack(method(run(numbers, key), *args[:-1], unpack(args[-1])))

        program, shapes = trace(call, numbers, key, *args, carry)
        return with_own_samplers(program), shapes

    starting, carry = trace(start, numbers, key)
    step, (_, curves) = traced(RunFunctions.step, t, t)
    finish, totals = traced(RunFunctions.finish)
    snapshot, snapshots = traced(RunFunctions.snapshots, t, curves)
    after_stop = [traced(RunFunctions.after_stop, t)[0]] if parts.can_stop else []
    programs = [with_own_samplers(starting), step, finish, snapshot, *after_stop]
    programs, constants = _lifted(*programs) if options.rewrite else (programs, [])
    starting, step, finish, snapshot, *after_stop = programs
    leaves = jax.tree.leaves_with_path(carry.states.agent)
    return TracedRun(
        constants,
        starting,
        step,
        snapshot,
        finish,
        next(iter(after_stop), None),
        PackedLayout(sorted(curves.items())),
        PackedLayout(sorted(snapshots.items())),
        PackedLayout(sorted(totals.items())),
        list(carry.window),
        sources,
        [jax.tree_util.keystr(path) for path, _ in leaves],
        options,
    )


def with_suitable_keys(attempt: Callable[[dict[str, Any]], Any]) -> Any:
    """Call `attempt` with the engine's keys, or with JAX's own for a side that needs them.

    `jax.random.poisson` raises NotImplementedError for any other kind.
    """
    for sides in ((), ("agent_key",), ("env_key",)):
        with contextlib.suppress(NotImplementedError):
            return attempt(dict.fromkeys(sides, threefry_key) | {"strict_keys": True})
    return attempt({"agent_key": threefry_key, "env_key": threefry_key})


def trace_run(who: str, parts: Participants, options: RunOptions) -> TracedRun:
    """Trace a run into programs, under the engine's settings."""
    with faults.explained(who), rewriting(options.rewrite):
        return with_suitable_keys(functools.partial(_trace, parts, options))
