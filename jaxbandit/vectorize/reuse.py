"""Which values to compute once and keep.

XLA turns each chain of elementwise operations into one loop, and copies a chain into every loop
that reads its result. It does that however long the chain, so long ones must be cut by hand.
"""

import collections
from collections.abc import Container

import jax.numpy as jnp
from jax import lax

from jaxbandit.vectorize.lanes import VARIES, Block, Value
from jaxbandit.vectorize.primitives import ELEMENTWISE, POLYNOMIALS
from jaxbandit.vectorize.program import Op, Program, Var

_CHEAP = 2  # operations that are better redone than stored
_LONG = 25  # operations that a reduction cannot take in and still be vectorised
_DEEP, _ROWS = 12, 8  # operations, and numbers for each run, from which a loop is worth cutting
_FREE = frozenset(
    {"squeeze", "reshape", "slice", "unstack", "bitcast_convert_type", "broadcast_in_dim"}
)
_STORED_BY_XLA = frozenset({"div", "rsqrt", "sqrt"})


def store_if_long(block: Block, value: Value) -> None:
    if block.on_cpu and value.cost > _LONG:
        block.store(value)


def store_inputs(block: Block, op: Op, args: list[Value]) -> None:
    for arg in args if op.name.startswith(("reduce", "argm")) else ():
        store_if_long(block, arg)
    if (
        op.name == "gather"
        and block.on_cpu
        and args[1].kind is VARIES
        and args[1].cost > _LONG // 2
    ):
        block.store(args[1])  # a gather's loop takes one number at a time


def cuts(program: Program, shared: Container[Op]) -> set[Op]:
    """Return where long loops can end: at rows of floats that alone carry all the work so far.

    A core overlaps the rounds of a short loop, but waits for each result in a long one.
    """
    readers = collections.defaultdict(set)
    for op in program.ops:
        for var in op.inputs:
            readers[var].add(op)
    found, loops = set(), dict[Var, set[Op]]()
    for op in (op for op in program.ops if op.name in ELEMENTWISE | _FREE and op not in shared):
        var, loop = op.outputs[0], {op}.union(*(loops.get(x, ()) for x in op.inputs))
        is_rows = var.size >= _ROWS and jnp.issubdtype(var.dtype, jnp.floating)
        is_end = is_rows and len(loop) >= _DEEP and len(readers[var]) > 1
        # Work that is read on both sides would be done twice, and might round differently.
        if is_end and all(readers[x.outputs[0]] <= loop for x in loop - {op}):
            found.add(op)
        else:
            loops[var] = loop
    return found


def cut(block: Block, value: Value) -> None:
    if block.on_cpu and value.kind is VARIES and value.cost:
        value.array, value.cost = lax.optimization_barrier(value.array), 0


def account(
    block: Block, op: Op, args: list[Value], results: list[Value], shared: int | None
) -> None:
    """Set the results' cost, and store one that several loops would each recompute."""
    if not (op.name in ELEMENTWISE or op.name in _FREE):
        return
    cost = sum(arg.cost for arg in args if arg.kind is results[0].kind) + (
        30 if op.name in POLYNOMIALS else op.name in ELEMENTWISE
    )
    for result in results:
        result.cost = min(cost, 1000)
    # Two copies of a * b + c may round differently, and then x == x.max() can fail everywhere.
    rounds = (
        cost > 1 and op.outputs[0].size > 1 and jnp.issubdtype(op.outputs[0].dtype, jnp.floating)
    )
    if shared is None or cost < shared:
        return
    if block.on_cpu and op.name in _STORED_BY_XLA:
        results[0].cost = 0
    elif rounds or (block.on_cpu and results[0].kind is VARIES and cost > _CHEAP):
        block.store(results[0])


def shared_ops(program: Program, on_cpu: bool) -> dict[Op, int]:
    """Return the operations whose result several of XLA's loops read, and from what cost that
    matters."""
    loops: dict[Var, set[object]] = collections.defaultdict(set)
    for output in program.outputs:
        loops[output].add(output)
    shared, reads = {}, collections.Counter(var for op in program.ops for var in op.inputs)
    for op in reversed(program.ops):
        loop: set[object] = {op}
        if op.name in ELEMENTWISE or op.name in _FREE:
            readers = set().union(*(loops[var] for var in op.outputs))
            # XLA gives a division a loop of its own if its result is read twice.
            is_apart = on_cpu and op.name in _STORED_BY_XLA and reads[op.outputs[0]] > 1
            if len(readers) == 1 and not is_apart:
                loop = readers
            elif len(op.outputs) == 1:  # storing an output means copying it
                shared[op] = _LONG if op.outputs[0] in program.outputs else 0
        for var in op.inputs:
            loops[var] |= loop
    return shared
