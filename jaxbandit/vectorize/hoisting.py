"""Move out of the loop what a step need not do there: draws, and work that never changes."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.vectorize.program import Op, Program, Var

_DRAWS = {"random_bits", "random_split", "random_gamma"}
_LARGE = 64  # elements that are cheaper to recompute or look up than to copy for each step
_FREE = {"broadcast_in_dim", "convert_element_type", "iota", "reshape", "squeeze"}


def _variables(op: Op) -> list[Var]:
    return [var for var in op.inputs if var.value is None]


def _split(body: Program, given: list[Var], moved: set[Op]) -> tuple[Program, Program]:
    """Split into `early(*given)`, with the moved operations, and `late(*inputs, *early's
    outputs)`."""
    late = [op for op in body.ops if op not in moved]
    made = {var for op in moved for var in op.outputs}
    read = [var for op in late for var in op.inputs] + body.outputs
    handed = list(dict.fromkeys(var for var in read if var in made))
    early = Program.computing(given, [op for op in body.ops if op.is_pure], handed)
    return early, Program.computing(body.inputs + handed, late, body.outputs)


def hoist_steady(body: Program, steady: list[Var]) -> tuple[Program, Program]:
    """Split off what depends only on these inputs, to be computed once before the loop."""
    known, moved = set(steady), set()
    for op in body.ops:
        if op.is_pure and known.issuperset(_variables(op)):
            known.update(op.outputs)
            moved.add(op)
    # A broadcast costs nothing where it is read, but would be stored for each arm.
    moved = {op for op in moved if op.name not in _FREE}
    return _split(body, steady, moved)


def _may_precede(op: Op) -> bool:
    if op.name in _DRAWS:
        return True
    # Hoisting a broadcast would store a scalar once for each arm. A cond would become a select.
    largest = max((var.size for var in op.inputs), default=1)
    grows = any(var.size > largest for var in op.outputs)
    return op.is_pure and not grows and op.name not in ("cond", "while")


def hoist_timed(
    step: Program, constants: list[Var], t: Var, most: float
) -> tuple[Program, Program]:
    """Split off what depends on t but on no state, to be computed for many steps at once.

    A draw of over `most` numbers stays in the step.
    """
    steady, timed = set(constants), {t}
    drawn = {var for var in constants if var.is_key}
    moved = set()
    for op in step.ops:
        variables = _variables(op)
        if op.is_pure and steady.issuperset(variables):
            steady.update(op.outputs)
        elif all(var in steady or var in timed for var in variables) and _may_precede(op):
            if drawn.isdisjoint(variables) and any(var.size > _LARGE for var in op.outputs):
                continue
            if op.name == "random_bits" and op.outputs[0].size > most:
                continue
            timed.update(op.outputs)
            moved.add(op)
        else:
            continue
        if not drawn.isdisjoint(variables):
            drawn.update(op.outputs)
    return _split(step, [*constants, t], moved)


def drawing_together(program: Program, *args: Array) -> list[Array]:
    """Call the program with its like single draws made as one, so that the cipher compiles once."""
    single = [op for op in program.ops if op.name == "random_bits" and not op.outputs[0].shape]
    kinds = [(op.inputs[0].dtype, op.params) for op in single]
    draws = [op for op, kind in zip(single, kinds, strict=True) if kind == kinds[0]]
    if len(draws) < 2:
        return program(*args)
    keys = Program.computing(program.inputs, program.ops, [op.inputs[0] for op in draws])
    (bits,) = draws[0].bind(jnp.stack(keys(*args)))
    others = [op for op in program.ops if op not in draws]
    rest = Program(program.inputs + [op.outputs[0] for op in draws], others, program.outputs)
    return rest(*args, *bits)
