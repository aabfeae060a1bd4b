"""Keeps users' arithmetic on `t` and on counts from wrapping around unnoticed.

Each such result gets a shadow: the same arithmetic in floats. Where the two disagree, the whole
number has wrapped. A conversion to float or a comparison then takes the shadow, and so is right.
Any other use is a fault. The -1 of an environment's failed draw is followed in the same way, as
a shadow of NaN, since it would index the last row.
"""

import functools
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.vectorize import variation
from jaxbandit.vectorize.primitives import COMPARISONS
from jaxbandit.vectorize.program import Op, Program, Var

OVERFLOW, FAILED_DRAW = 1, 2
_SCATTERS = {
    "scatter-add": lax.scatter_add,
    "scatter-sub": lax.scatter_sub,
    "scatter-mul": lax.scatter_mul,
}
_GROWING = {
    *_SCATTERS,
    *"""add sub mul integer_pow square shift_left reduce_sum reduce_prod cumsum
    cumprod dot_general""".split(),
}
_MOVING = {
    "neg",
    "convert_element_type",
    *"""select_n broadcast_in_dim reshape squeeze slice
    transpose concatenate stack unstack gather dynamic_slice""".split(),
}


class _Tracked(NamedTuple):
    array: Any
    counts: bool = False  # it comes from t, from a whole number in a state, or from a float
    shadow: Any = None


def _is_signed(x: Any) -> bool:
    return isinstance(x.dtype, np.dtype) and x.dtype.kind == "i"


def _shadow(x: _Tracked, like: Any) -> Array:
    floats = np.float64 if like.dtype.itemsize == 8 else np.float32
    return jnp.asarray(x.array if x.shadow is None else x.shadow).astype(floats)


def _has_wrapped(x: _Tracked) -> Any:
    if x.shadow is None:
        return False
    return jnp.abs(x.shadow - x.array.astype(x.shadow.dtype)) > 2.0 ** (8 * x.array.itemsize - 1)


def _can_wrap(op: Op) -> bool:
    """Say whether this operation can overflow. Steps of 1 cannot, within the longest horizon."""
    if not (op.outputs and _is_signed(out := op.outputs[0])):
        return False
    if op.name == "convert_element_type":
        return _is_signed(op.inputs[0]) and out.dtype.itemsize < op.inputs[0].dtype.itemsize
    known = (op.inputs[i].value for i in _operands(op))
    by_one = op.name in _GROWING and any(x is not None and np.all(np.abs(x) <= 1) for x in known)
    steps = op.name in ("add", "sub", "scatter-add", "scatter-sub") and out.dtype.itemsize >= 4
    return op.name in _GROWING and not (steps and by_one)


def _operands(op: Op) -> range:
    """Return the places of the inputs that hold values, and not positions or choices."""
    if op.name in ("gather", "dynamic_slice"):
        return range(1)
    return range(op.name == "select_n", len(op.inputs), 2 if op.name in _SCATTERS else 1)


def _in_floats(op: Op, args: list[Array]) -> list[Array]:
    if op.name in _SCATTERS:
        x, places, terms = args
        return [
            _SCATTERS[op.name](
                x, places, terms, op.params["dimension_numbers"], mode=op.params["mode"]
            )
        ]
    if op.name == "shift_left":
        return [args[0] * jnp.exp2(args[1])]
    if op.name == "convert_element_type":
        return args
    return op.bind(*args, **{"preferred_element_type": None} if op.name == "dot_general" else {})


class Guard(NamedTuple):
    """Runs programs with shadows."""

    draws: Container[Var]  # the environment's draws, which are -1 if they fail
    active: Array | None = None  # false after the run's stop; its loops and callbacks then end

    def run(self, program: Program, args: Sequence[Any], fault: Any) -> tuple[list[Any], Any]:
        """Return the program's outputs, and the highest of `fault` and the codes of its own."""
        faults = [fault]

        def used(x: _Tracked) -> Any:
            if x.shadow is not None:
                faults.append(
                    jnp.where(x.shadow != x.shadow, FAILED_DRAW, _has_wrapped(x))
                    .astype(np.int32)
                    .max(initial=0)
                )
            return x.array

        def apply(op: Op, values: list[_Tracked]) -> list[_Tracked]:
            if op.name in ("cond", "while", "scan") and self._must_enter(op):
                arrays = list(map(used, values))
                *arrays, own = self._control_flow(op, arrays, functools.reduce(jnp.maximum, faults))
                faults[:] = [own]
                return [_Tracked(x, _is_signed(x)) for x in arrays]
            if op.name == "unvmap_any" and self.active is not None:  # the test of `eqx.error_if`
                values = [_Tracked(values[0].array & self.active)]
            out = _shadowed(op, values, used)
            return [
                x._replace(shadow=jnp.where(x.array < 0, np.nan, _shadow(x, var)))
                if var in self.draws
                else x
                for x, var in zip(out, op.outputs, strict=True)
            ]

        given = [_Tracked(x, _is_signed(var)) for x, var in zip(args, program.inputs, strict=True)]
        outputs = list(map(used, program.interpret(given, apply, _Tracked)))
        return outputs, functools.reduce(jnp.maximum, faults)

    def _must_enter(self, op: Op) -> bool:
        if op.name == "while" and not variation.is_single_loop(op):
            return False
        if op.name == "scan" and not variation.scan_layout(op):
            return False
        return any(
            _can_wrap(inner)
            or any(var in self.draws for var in inner.outputs)
            or (self.active is not None and (inner.name == "while" or "callback" in inner.name))
            for inner in op.walk()
        )

    def _control_flow(self, op: Op, args: list[Any], fault: Array) -> list[Any]:
        """Apply a branch or a loop, with the fault as one more value that it carries."""

        def call(body: Program, *args: Any) -> list[Any]:
            outputs, fault = self.run(body, args[:-1], args[-1])
            return [*outputs, fault]

        if op.name == "cond":
            index = args[0] if self.active is None or op.is_pure else args[0] * self.active
            branches = [functools.partial(call, branch) for branch in op.bodies["branches"]]
            return lax.switch(index, branches, *args[1:], fault)
        if op.name == "while":
            (test,), (body,) = op.bodies["cond_jaxpr"], op.bodies["body_jaxpr"]
            a, b = op.params["cond_nconsts"], op.params["cond_nconsts"] + op.params["body_nconsts"]

            def goes_on(carry: list[Any]) -> Array:
                found = call(test, *args[:a], *carry)[0]
                return found if self.active is None else found & self.active

            return lax.while_loop(goes_on, lambda x: call(body, *args[a:b], *x), [*args[b:], fault])
        (body,), (fixed, carried) = op.bodies["jaxpr"], variation.scan_layout(op) or (0, 0)

        def step(carry: list[Any], row: list[Any]) -> Any:
            *out, fault = call(body, *args[:fixed], *carry[:-1], *row, carry[-1])
            return [*out[:carried], fault], out[carried:]

        options = {name: op.params[name] for name in ("length", "reverse", "unroll")}
        start, rows = [*args[fixed : fixed + carried], fault], args[fixed + carried :]
        (*carry, fault), stacked = lax.scan(step, start, rows, **options)
        return [*carry, *stacked, fault]


def _shadowed(op: Op, values: list[_Tracked], used: Any) -> list[_Tracked]:
    """Apply one operation. `used` takes the array of a value whose shadow ends here."""
    has_shadow = any(x.shadow is not None for x in values)
    to_float = op.name == "convert_element_type" and jnp.issubdtype(
        op.outputs[0].dtype, jnp.floating
    )
    if has_shadow and (to_float or op.name in COMPARISONS):
        (plain,) = op.bind(*(x.array for x in values))
        (right,) = op.bind(*(_shadow(x, op.inputs[0]) for x in values))
        wrong = functools.reduce(jnp.logical_or, map(_has_wrapped, values))
        return [_Tracked(jnp.where(wrong | (right != right), right, plain))]
    is_rounding = op.name == "convert_element_type" and jnp.issubdtype(
        op.inputs[0].dtype, jnp.floating
    )
    counts = is_rounding or any(x.counts for x in values)
    follows = has_shadow and op.name in _GROWING | _MOVING and _is_signed(op.outputs[0])
    if not (follows or (counts and _can_wrap(op))):
        return [_Tracked(x, counts and _is_signed(x)) for x in op.bind(*map(used, values))]
    floats = [
        _shadow(x, op.outputs[0]) if i in _operands(op) else used(x) for i, x in enumerate(values)
    ]
    pairs = zip(op.bind(*(x.array for x in values)), _in_floats(op, floats), strict=True)
    return [_Tracked(array, True, shadow) for array, shadow in pairs]
