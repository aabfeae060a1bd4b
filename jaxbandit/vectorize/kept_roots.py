"""Keep the inverse roots of a state's array, and take again only that of the entry written.

A bonus such as c / √N would otherwise take the root of every count at every step.
"""

import itertools
from typing import Any

import numpy as np
from jax import Array, lax

from jaxbandit.vectorize.program import Op, Program, Var
from jaxbandit.vectorize.rules.indexing import COMBINE


def _under_root(step: Program, op: Op) -> Var | None:
    """Return x, if the operation takes or multiplies by 1 / √x, which is how XLA divides."""
    root = step.maker(op.inputs[1]) if op.name == "div" else None
    if root and root.name == "sqrt" and root.outputs[0].shape == op.outputs[0].shape:
        x = root.inputs[0]
    elif op.name == "rsqrt":
        x = op.inputs[0]
    else:
        return None
    if x.dtype != np.float32 or len(x.shape) != 1:
        return None
    return made.inputs[0] if (made := step.maker(x)) and made.name == "convert_element_type" else x


def _writes_one_entry(op: Op | None, old: Var) -> bool:
    if op is None or op.name not in COMBINE or op.inputs[0] is not old:
        return False
    applies_function = op.name == "scatter" and op.params["update_jaxpr"] is not None
    return op.inputs[1].shape == (1,) and not (op.inputs[2].shape or applies_function)


def _inverse_root(x: Array) -> Array:
    return lax.rsqrt(x.astype(np.float32))


class KeptRoots:
    """A step that takes the roots after its other inputs, and returns them after its outputs."""

    def __init__(self, step: Program, carry: list[Var]) -> None:
        writes = {old: step.maker(new) for old, new in zip(carry, step.outputs, strict=False)}
        self._readers = {
            op: x
            for op in step.ops
            if (x := _under_root(step, op)) in writes and _writes_one_entry(writes[x], x)
        }
        self._places = {x: carry.index(x) for x in self._readers.values()}
        self._writes = {x: op for x in self._places if (op := writes[x])}
        written = [var for op in self._writes.values() for var in op.inputs]
        self._step = Program(step.inputs, step.ops, step.outputs + written)
        self._count = len(step.outputs)

    def first(self, carry: list[Array]) -> list[Array]:
        return [_inverse_root(carry[place]) for place in self._places.values()]

    def __call__(self, args: list[Array], roots: list[Array]) -> tuple[list[Array], list[Array]]:
        known = dict(zip(self._places, roots, strict=True))

        def apply(op: Op, values: list[Any]) -> list[Any]:
            if op not in self._readers:
                return op.bind(*values)
            root = known[self._readers[op]]
            return [lax.mul(values[0], root) if op.name == "div" else root]

        out = self._step.interpret(args, apply, lambda value: value)
        written = iter(out[self._count :])

        def renewed(old: Array, op: Op) -> Array:
            array, index, change = itertools.islice(written, 3)
            entry = lax.dynamic_index_in_dim(
                array, index[0], 0, False, allow_negative_indices=False
            )
            root = _inverse_root(COMBINE[op.name](entry, change))
            return lax.scatter(
                old, index, root, op.params["dimension_numbers"], mode=op.params["mode"]
            )

        return out[: self._count], list(map(renewed, roots, self._writes.values()))
