"""Turns a program's constants into inputs, so that programs that differ only there compile once."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from jaxbandit.vectorize import variation
from jaxbandit.vectorize.lanes import SAME, Kind
from jaxbandit.vectorize.primitives import COMPARISONS, ELEMENTWISE
from jaxbandit.vectorize.program import Op, Program, Var

# Takes the reader, the constant, and whether all runs share that work.
Rule = Callable[[Op | None, np.ndarray, bool], bool]

_ARITHMETIC = {name for name in ELEMENTWISE if not name.startswith("shift")} | {"broadcast_in_dim"}


def any_shared(op: Op | None, value: np.ndarray, shared: bool) -> bool:
    """Pick every constant in work that is the same for all runs, except a plain 0."""
    return shared and bool(value.shape or value)


def counts(op: Op | None, value: np.ndarray, shared: bool) -> bool:
    """Pick whole numbers, except the smallest in a run's own arithmetic, which XLA simplifies."""
    if value.shape or value.dtype.kind not in "if" or not (op and op.name in _ARITHMETIC):
        return False
    is_whole = abs(value.item()) < 2**31 and value % 1 == 0
    return bool(is_whole and (shared or abs(value) > (0 if op.name in COMPARISONS else 2)))


def lifted(program: Program, kinds: Sequence[Kind], rule: Rule) -> tuple[Program, list[np.ndarray]]:
    """Return the program with a further input for each constant that the rule picks, and their
    values.

    Each use gets its own input, since two numbers that are equal here may differ next time.
    """
    known = dict(zip(program.inputs, kinds, strict=True))
    values: dict[Var, np.ndarray] = {}

    def as_input(value: np.ndarray) -> Var:
        values[var := Var(value.shape, value.dtype)] = value
        return var

    def replaced(op: Op | None, variables: list[Var], shared: bool) -> list[Var]:
        return [
            as_input(var.value)
            if isinstance(var.value, np.ndarray) and rule(op, var.value, shared)
            else var
            for var in variables
        ]

    ops = []
    for op in program.ops:
        args = [known.get(var, SAME) for var in op.inputs]
        known.update(zip(op.outputs, variation.of_outputs(program, op, args), strict=True))
        new = dataclasses.replace(op, inputs=replaced(op, op.inputs, set(args) <= {SAME}))
        if op.name == "cond" and op.is_pure:
            branches = [lifted(branch, args[1:], rule) for branch in op.bodies["branches"]]
            if found := [value for _, own in branches for value in own]:
                new = new.with_bodies(branches=sharing_inputs(branches, len(op.inputs) - 1))
                new.inputs += map(as_input, found)
        ops.append(op if new.inputs == op.inputs else new)
    outputs = replaced(None, program.outputs, True)
    return Program(program.inputs + list(values), ops, outputs), list(values.values())


def sharing_inputs(each: Sequence[tuple[Program, list[np.ndarray]]], place: int) -> list[Program]:
    """Make lifted programs all take the constants of all, from this place in their inputs."""
    own = [program.inputs[len(program.inputs) - len(values) :] for program, values in each]
    every = [var for variables in own for var in variables]
    return [
        dataclasses.replace(p, inputs=p.inputs[:place] + every + p.inputs[place : -len(v) or None])
        for p, v in each
    ]
