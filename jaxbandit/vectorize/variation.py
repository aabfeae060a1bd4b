"""Which of a program's values differ between runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxbandit.vectorize.lanes import PATH, SAME, VARIES, Kind, join_all
from jaxbandit.vectorize.program import Op, Program

# Operations that derive or rearrange keys, and so work on the shared path alone.
ON_PATHS = frozenset(
    """random_split random_fold_in slice squeeze reshape broadcast_in_dim transpose unstack split
    dynamic_slice""".split()
)


def infer(program: Program, kinds: Sequence[Kind]) -> list[Kind]:
    """Return the kinds of the program's outputs, given those of its inputs."""
    return program.interpret(kinds, lambda op, args: of_outputs(program, op, args), lambda _: SAME)


def settle(carry: Sequence[Kind], step: Callable[[list[Kind]], Sequence[Kind]]) -> list[Kind]:
    """Return the kinds that a loop's carry keeps however often `step` is applied."""
    kinds = list(carry)
    while (joined := [a.join(b) for a, b in zip(kinds, step(kinds), strict=False)]) != kinds:
        kinds = joined
    return kinds


def of_outputs(program: Program, op: Op, args: list[Kind]) -> list[Kind]:
    count = len(op.outputs)
    if all(kind is SAME for kind in args) or op.name == "across_lanes":
        return [SAME] * count
    if op.name in ON_PATHS and args[0] is PATH and all(kind is SAME for kind in args[1:]):
        return [PATH] * count
    if op.name in ("stack", "concatenate") and all(kind is PATH for kind in args):
        return [PATH]
    if op.name == "cond" and args[0] is SAME:
        outputs = [infer(branch, args[1:]) for branch in op.bodies["branches"]]
        return [join_all(*kinds) for kinds in zip(*outputs, strict=True)]
    if is_single_loop(op):
        return of_while(program, op, args).carry
    if op.name == "scan" and (layout := scan_layout(op)):
        (body,), (consts, carried) = op.bodies["jaxpr"], layout
        fixed, rows = args[:consts], args[consts + carried :]
        carry = settle(args[consts:][:carried], lambda c: infer(body, fixed + c + rows))
        return carry + infer(body, fixed + carry + rows)[carried:]
    return [VARIES] * count


def is_single_loop(op: Op) -> bool:
    """Say whether this is a while loop with one test, and not one for each element of a `vmap`."""
    return op.name == "while" and not op.bodies["cond_jaxpr"][0].outputs[0].shape


class WhileKinds(NamedTuple):
    carry: list[Kind]
    frozen: list[bool]  # which carries must stop changing in a run that has left the loop
    together: bool  # whether all runs leave the loop at once


def of_while(program: Program, op: Op, args: list[Kind]) -> WhileKinds:
    (test,), (body,) = op.bodies["cond_jaxpr"], op.bodies["body_jaxpr"]
    a = op.params["cond_nconsts"]
    b = a + op.params["body_nconsts"]
    carry = settle(args[b:], lambda kinds: infer(body, args[a:b] + kinds))
    if infer(test, args[:a] + carry) == [SAME]:
        return WhileKinds(carry, [False] * len(carry), together=True)
    # A counter or key that nobody reads after the loop is the same in all runs still inside.
    frozen = [var in program.used for var in op.outputs]
    carry = [VARIES if keep else kind for keep, kind in zip(frozen, carry, strict=True)]
    carry = settle(carry, lambda kinds: infer(body, args[a:b] + kinds))
    return WhileKinds(carry, [kind is VARIES for kind in carry], together=False)


def scan_layout(op: Op) -> tuple[int, int] | None:
    """Return a scan's numbers of constants and carries, read from shapes: its parameters vary by
    JAX."""
    (body,) = op.bodies["jaxpr"]
    if (len(body.inputs), len(body.outputs)) != (len(op.inputs), len(op.outputs)):
        return None
    unsliced = sum(a.shape == b.shape for a, b in zip(body.inputs, op.inputs, strict=True))
    carried = sum(a.shape == b.shape for a, b in zip(body.outputs, op.outputs, strict=True))
    return unsliced - carried, carried
