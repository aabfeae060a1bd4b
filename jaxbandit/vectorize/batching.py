"""Run a single-run program for a block of runs: `jax.vmap`, with the run axis kept last."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize import in_place, philox, reuse, variation
from jaxbandit.vectorize.lanes import PATH, SAME, VARIES, Block, Kind, Value, any_lane, fresh
from jaxbandit.vectorize.primitives import COSTLY, COSTLY_SIZE, LOOPS, SMALL_STATE
from jaxbandit.vectorize.program import Op, Program, Var
from jaxbandit.vectorize.rules import alone, indexing
from jaxbandit.vectorize.rules.table import RULES

_LIGHT_STATE = 4096  # elements that an accelerator would rather select between than branch on
_MANY_DRAWS = 16  # for each run, which an accelerator would rather skip


def evaluate(
    block: Block, program: Program, args: Sequence[Value], masks: dict[Op, Array] | None = None
) -> list[Value]:
    """Run the program for a block. A scatter in `masks` writes only in the lanes of its mask."""
    block = dataclasses.replace(block, last_access=())
    shared, targets = reuse.shared_ops(program, block.on_cpu), in_place.overwritten(program)
    cuts = reuse.cuts(program, shared)

    def apply(op: Op, values: list[Value]) -> list[Value]:
        if masks and op in masks:
            index = block.lanes(values[1])
            nowhere = jnp.full_like(index, jnp.iinfo(index.dtype).max)
            values = [
                values[0],
                Value(_where(block, masks[op], index, nowhere), VARIES),
                *values[2:],
            ]
        out = variation.of_outputs(program, op, [value.kind for value in values])
        if values and op.inputs[0] in targets and values[0].reads is None:
            values[0].reads = []
        reuse.store_inputs(block, op, values)
        results = _values(_apply(block, program, op, values, out), out)
        reuse.account(block, op, values, results, shared.get(op))
        if op in cuts:
            reuse.cut(block, results[0])
        return results

    return program.interpret(args, apply, Value)


def evaluate_plainly(block: Block, program: Program, args: Sequence[Value]) -> list[Value]:
    """Run a single-run program for a block of runs through `jax.vmap` alone."""
    return [Value(array, VARIES) for array in _vmap(block, program, args)]


def _vmap(block: Block, function: Any, args: Sequence[Value]) -> list[Array]:
    axes = [None if arg.kind is SAME else -1 for arg in args]
    arrays = [arg.array if arg.kind is SAME else block.lanes(arg) for arg in args]
    return jax.vmap(function, axes, -1, axis_size=block.width)(*arrays)


def _apply(
    block: Block, program: Program, op: Op, args: list[Value], out: list[Kind]
) -> Sequence[Array]:
    arrays = [arg.array for arg in args]
    if op.name == "across_lanes":
        return [op.params["function"](block, block.lanes(args[0]))]
    is_shared, is_alone = all(arg.kind is SAME for arg in args), block.width == 1
    if is_shared and not ((is_alone or not block.on_cpu) and op.name in ("cond", "while", "scan")):
        rule = alone.RULES.get(op.name) if is_alone else indexing.shared_scatter
        return (rule and rule(block, op, args)) or op.bind(*arrays)
    if op.name == "cond":
        return _cond(block, op, args, out)
    if variation.is_single_loop(op):
        return _while(block, op, args, variation.of_while(program, op, [arg.kind for arg in args]))
    if op.name == "scan" and (layout := variation.scan_layout(op)):
        return _scan(block, op, args, out, *layout)
    if is_shared:
        return op.bind(*arrays)
    if PATH in out:
        if op.name == "random_split":
            return [philox.split_path(arrays[0], op.params["shape"])]
        return [philox.fold_path(*arrays)] if op.name == "random_fold_in" else op.bind(*arrays)
    if op.name == "random_bits" and args[0].kind is PATH and op.params.get("num_streams", 1) == 1:
        bits = op.params["bit_width"], tuple(op.params["shape"])
        path = block.stored(arrays[0])
        return [block.random_bits(path, *bits)]
    if op.name in RULES and (result := RULES[op.name](block, op, args)) is not None:
        return result
    return _vmap(block, op.bind, args)


def _call(block: Block, program: Program, args: list[Value], out: Sequence[Kind]) -> list[Array]:
    values = evaluate(block, program, fresh(args))
    return [block.convert(value, kind) for value, kind in zip(values, out, strict=True)]


def _values(arrays: Sequence[Array], of: Sequence[Kind]) -> list[Value]:
    return [Value(array, kind) for array, kind in zip(arrays, of, strict=True)]


def _where(block: Block, mask: Array, new: Array, old: Array) -> Array:
    return block.blend(lax.broadcast(mask, new.shape[:-1]), new, old)


def _has_effects(branch: Program) -> bool:
    return any(not op.is_pure for op in branch.ops)


def _is_light(branch: Program) -> bool:
    loops = any(op.name in LOOPS for op in branch.walk())
    size = sum(var.size for var in branch.outputs)
    return size <= _LIGHT_STATE and not (loops or _has_effects(branch))


def _is_worth_skipping(block: Block, branch: Program) -> bool:
    if _has_effects(branch):
        return True
    ops = list(branch.walk())
    size = sum(var.size for op in ops for var in op.outputs)
    if not block.on_cpu:  # the test makes each step wait for the host
        return sum(op.outputs[0].size for op in ops if op.name == "random_bits") >= _MANY_DRAWS
    return size > COSTLY_SIZE or any(op.name in COSTLY for op in ops)


def _kept_when_false(op: Op) -> list[int] | None:
    """Find each output among the inputs, if this is `cond(test, change, identity, large_state)`."""
    otherwise, *others = op.bodies["branches"]
    large = sum(var.size for var in op.outputs) > SMALL_STATE
    is_identity = len(set(otherwise.outputs) & set(otherwise.inputs)) == len(op.outputs)
    if len(others) == 1 and large and is_identity:
        return [otherwise.inputs.index(var) for var in otherwise.outputs]
    return None


def _write_into(program: Program, old: Var, new: Var) -> Op | None:
    """Return the scatter that turns `old` into `new`, if there is one that a lane can skip."""
    op = program.maker(new)
    if op and op.name in indexing.COMBINE and op.inputs[0] is old:
        return op if op.params["mode"] is lax.GatherScatterMode.FILL_OR_DROP else None
    return None


def _only_writes(op: Op, args: list[Value], kept: list[int]) -> dict[int, Op]:
    """Find the scatter behind each large output, if the change is no more than such writes.

    Lanes that do not take the branch can then write nowhere, and no array is copied.
    """
    change, writes = op.bodies["branches"][1], {}
    for i, var in enumerate(change.outputs):
        write = _write_into(change, change.inputs[kept[i]], var)
        if write and args[1 + kept[i]].kind is VARIES and var.size > SMALL_STATE:
            writes[i] = write
    others = [x for x in change.walk() if x not in writes.values()]
    is_light = sum(var.size for x in others for var in x.outputs) <= COSTLY_SIZE
    return (
        writes
        if is_light and not (_has_effects(change) or any(x.name in COSTLY for x in others))
        else {}
    )


def _change_in_place(
    block: Block, op: Op, args: list[Value], out: list[Kind], kept: list[int]
) -> list[Array]:
    """Run such a cond as a loop of at most one round. A real one copies even an unchanged state."""

    def change(carry: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        current = dict(zip(kept, _values(carry[1], out), strict=True))
        inputs = [current.get(i, arg) for i, arg in enumerate(args[1:])]
        return jnp.asarray(False), _call(block, op.bodies["branches"][1], inputs, out)

    start = [block.convert(args[1 + i], kind) for i, kind in zip(kept, out, strict=True)]
    return lax.while_loop(lambda carry: carry[0], change, (args[0].array > 0, start))[1]


def _cond(block: Block, op: Op, args: list[Value], out: list[Kind]) -> list[Array]:
    """Let each run take its own branch, and skip a costly branch while no run takes it."""
    index, branches = args[0], op.bodies["branches"]
    calls = [lambda branch=branch: _call(block, branch, args[1:], out) for branch in branches]
    if index.kind is SAME and not block.on_cpu and all(map(_is_light, branches)):
        # A real branch would make each step wait for the host.
        outputs = zip(*(call() for call in calls), strict=True)
        return [lax.select_n(index.array, *choices) for choices in outputs]
    if index.kind is SAME:
        if kept := _kept_when_false(op):
            return _change_in_place(block, op, args, out, kept)
        return lax.switch(index.array, calls)
    choice = jnp.clip(index.array, 0, len(branches) - 1)
    if (kept := _kept_when_false(op)) and (writes := _only_writes(op, args, kept)):
        found = evaluate(block, branches[1], args[1:], dict.fromkeys(writes.values(), choice == 1))
        return [
            block.lanes(new)
            if i in writes
            else _where(block, choice == 1, block.lanes(new), block.lanes(args[1 + old]))
            for i, (new, old) in enumerate(zip(found, kept, strict=True))
        ]
    skippable = [_is_worth_skipping(block, branch) for branch in branches]
    order = sorted(range(len(branches)), key=skippable.__getitem__)
    if skippable[order[0]]:
        result = [jnp.zeros((*var.shape, block.width), var.dtype) for var in op.outputs]
    else:
        result = calls[order.pop(0)]()
    for i in order:

        def take(result: list[Array], i: int = i) -> list[Array]:
            return [
                _where(block, choice == i, new, old)
                for new, old in zip(calls[i](), result, strict=True)
            ]

        result = (
            lax.cond(any_lane(choice == i), take, list, result) if skippable[i] else take(result)
        )
    return result


def _while(block: Block, op: Op, args: list[Value], loop: variation.WhileKinds) -> list[Array]:
    (test,), (body,) = op.bodies["cond_jaxpr"], op.bodies["body_jaxpr"]
    a = op.params["cond_nconsts"]
    b = a + op.params["body_nconsts"]
    start = [block.convert(arg, kind) for arg, kind in zip(args[b:], loop.carry, strict=True)]

    def goes_on(carry: list[Array]) -> Array:
        kind = SAME if loop.together else VARIES
        return _call(block, test, args[:a] + _values(carry, loop.carry), [kind])[0]

    def advance(carry: list[Array], masks: dict[Op, Array] | None = None) -> list[Array]:
        moved = evaluate(block, body, fresh(args[a:b]) + _values(carry, loop.carry), masks)
        for value, var in zip(moved, test.inputs[a:], strict=True):
            if var in test.used:  # or the test would compute it again
                reuse.store_if_long(block, value)
        return list(map(block.convert, moved, loop.carry))

    if loop.together:
        return lax.while_loop(goes_on, advance, start)

    # A run that has left the loop skips a write, so that no choice between whole arrays is needed.
    ends = zip(body.inputs[b - a :], body.outputs, loop.frozen, strict=True)
    writes = [_write_into(body, old, new) if frozen else None for old, new, frozen in ends]
    chosen = [frozen and not write for frozen, write in zip(loop.frozen, writes, strict=True)]

    def advance_active(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        active, carry = state[0] != 0, state[1]
        moved = advance(carry, dict.fromkeys(filter(None, writes), active))
        moves = zip(moved, carry, chosen, strict=True)
        carry = [_where(block, active, new, old) if choose else new for new, old, choose in moves]
        return (active & goes_on(carry)).astype(np.int32), carry

    state = (goes_on(start).astype(np.int32), start)
    return lax.while_loop(lambda state: any_lane(state[0]), advance_active, state)[1]


def _scan(
    block: Block, op: Op, args: list[Value], out: list[Kind], consts: int, carried: int
) -> list[Array]:
    (body,), rows, carry_kinds = op.bodies["jaxpr"], args[consts + carried :], out[:carried]

    def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        inputs = _values(carry, carry_kinds) + _values(row, [value.kind for value in rows])
        result = _call(block, body, args[:consts] + inputs, out)
        return result[:carried], result[carried:]

    start = [
        block.convert(arg, kind) for arg, kind in zip(args[consts:], carry_kinds, strict=False)
    ]
    options = {name: op.params[name] for name in ("length", "reverse", "unroll")}
    carry, stacked = lax.scan(step, start, [value.array for value in rows], **options)
    return carry + stacked
