"""A traced function as a flat list of operations. The only module that reads jaxprs."""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import itertools
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxbandit.vectorize.primitives import COSTLY, COSTLY_SIZE, SMALL_STATE

# The engine never differentiates, so custom derivative rules can go.
_CALLS = {"jit", "closed_call", "call", "custom_jvp_call", "custom_vjp_call", "remat2", "remat"}
_MAKES_MUTABLE = {"new_ref", "empty_ref"}
OPAQUE = "opaque-"  # starts the fingerprint of a program that calls back into Python

_PROCESS, _UNIQUE = uuid.uuid4().hex, itertools.count()  # a draw while tracing would be refused
_REWRITES = contextvars.ContextVar("rewrites", default=True)


@contextlib.contextmanager
def rewriting(wanted: bool) -> Iterator[None]:
    """Turn on or off the sharing of equal operations, and selections in place of small branches."""
    token = _REWRITES.set(wanted)
    try:
        yield
    finally:
        _REWRITES.reset(token)


def is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


@dataclasses.dataclass(eq=False, slots=True)
class Var:
    """An array in a program; a constant if it has a value."""

    shape: tuple[int, ...]
    dtype: Any
    value: Any = None
    returned_by: tuple[Any, ...] = ()  # the names of the jitted functions that gave it

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def is_key(self) -> bool:
        return is_key(self)


@dataclasses.dataclass(eq=False)
class Op:
    primitive: Any
    params: dict[str, Any]
    inputs: list[Var]
    outputs: list[Var]
    has_effects: bool

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def is_pure(self) -> bool:
        """Whether it may be moved, or run when its result is not needed."""
        return not any(op.has_effects or "callback" in op.name for op in self.walk())

    def bind(self, *args: Any, **changes: Any) -> list[Any]:
        """Apply the operation, optionally with other parameters."""
        params = self.primitive.get_bind_params({**self.params, **changes})
        out = self.primitive.bind(*args, **params)
        return list(out) if self.primitive.multiple_results else [out]

    @functools.cached_property
    def bodies(self) -> dict[str, list["Program"]]:
        """The programs among the parameters, such as a loop's body or a cond's branches."""
        found = {}
        for name, value in self.params.items():
            items = value if isinstance(value, tuple | list) else [value]
            if items and all(isinstance(item, core.Jaxpr | core.ClosedJaxpr) for item in items):
                found[name] = [Program.from_jaxpr(item) for item in items]
        return found

    def with_bodies(self, **bodies: list["Program"]) -> "Op":
        params = dict(self.params)
        for name, programs in bodies.items():
            jaxprs = tuple(jax.make_jaxpr(p.__call__)(*abstract(p.inputs)) for p in programs)
            params[name] = jaxprs if isinstance(params[name], tuple | list) else jaxprs[0]
        return dataclasses.replace(self, params=params)

    def walk(self) -> Iterator["Op"]:
        """Yield this operation and all those nested in it."""
        yield self
        for programs in self.bodies.values():
            for program in programs:
                yield from program.walk()


@dataclasses.dataclass(eq=False)
class Program:
    inputs: list[Var]
    ops: list[Op]
    outputs: list[Var]

    @classmethod
    def from_jaxpr(cls, jaxpr: Any) -> "Program":
        inputs = [Var(var.aval.shape, var.aval.dtype) for var in _open(jaxpr).invars]
        ops: dict[Any, Op] = {}
        outputs = _inline(jaxpr, inputs, ops)
        return cls.computing(inputs, list(ops.values()), outputs)

    @classmethod
    def computing(cls, inputs: list[Var], ops: list[Op], outputs: list[Var]) -> "Program":
        """Return the program with only those operations that the outputs need."""
        needed, kept = set(outputs), []
        for op in reversed(ops):
            if op.has_effects or not needed.isdisjoint(op.outputs):
                kept.append(op)
                needed.update(op.inputs)
        return cls(inputs, kept[::-1], outputs)

    @functools.cached_property
    def used(self) -> set[Var]:
        return {var for op in self.ops for var in op.inputs} | set(self.outputs)

    @functools.cached_property
    def has_mutable_arrays(self) -> bool:
        return any(op.name in _MAKES_MUTABLE for op in self.walk())

    def maker(self, var: Var) -> Op | None:
        return next((op for op in self.ops if var in op.outputs), None)

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield from op.walk()

    def interpret(
        self,
        args: Sequence[Any],
        apply: Callable[[Op, list[Any]], Sequence[Any]],
        constant: Callable[[Any], Any],
    ) -> list[Any]:
        """Go through the operations with any meaning for values and for applying one."""
        known = dict(zip(self.inputs, args, strict=True))

        def read(variables: list[Var]) -> list[Any]:
            return [known[var] if var.value is None else constant(var.value) for var in variables]

        for op in self.ops:
            known.update(zip(op.outputs, apply(op, read(op.inputs)), strict=True))
        return read(self.outputs)

    def __call__(self, *args: Any) -> list[Any]:
        return self.interpret(args, lambda op, values: op.bind(*values), lambda value: value)


def abstract(variables: Iterable[Var]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(var.shape, var.dtype) for var in variables]


def trace(function: Callable[..., Any], *args: Any) -> tuple[Program, Any]:
    """Return the program over the leaves of `args`, and the shapes of its result as a pytree."""
    jaxpr, shapes = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*args)
    return Program.from_jaxpr(jaxpr), shapes


def _open(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def _constant(value: Any, aval: Any) -> Var:
    var = Var(aval.shape, aval.dtype, value)
    if not (var.is_key or isinstance(value, jax.core.Tracer)):
        var.value = np.asarray(value).astype(aval.dtype)  # the same in either 64-bit mode
    return var


def _is_mutable(atom: Any) -> bool:
    return isinstance(atom.aval, jax.ref.AbstractRef)


def _keeps_type(eqn: Any) -> bool:
    """Say whether this converts only between a weak and a strong type, which tracing has
    settled."""
    is_conversion = eqn.primitive.name == "convert_element_type"
    return is_conversion and eqn.invars[0].aval.dtype == eqn.outvars[0].aval.dtype


def _identity(op: Op) -> Any:
    """Return a key that is equal for two operations that must give the same result."""
    inputs = (
        (var.dtype, var.value.tobytes())
        if isinstance(var.value, np.ndarray) and not var.shape
        else var
        for var in op.inputs
    )
    identity = op.primitive, tuple(op.params.items()), tuple(inputs)
    try:
        hash(identity)
    except TypeError:
        return op
    return identity if _REWRITES.get() and not op.has_effects else op


def _is_small_change(eqn: Any) -> bool:
    """Say whether this is `cond(test, change, identity, state)`, and choosing beats branching."""
    if eqn.primitive.name != "cond" or len(eqn.params["branches"]) != 2 or eqn.effects:
        return False
    same, change = (Program.from_jaxpr(branch) for branch in eqn.params["branches"])
    is_cheap = all(op.is_pure and op.name not in COSTLY for op in change.walk())
    is_small = sum(var.size for var in same.outputs) <= SMALL_STATE
    work = sum(var.size for op in change.walk() for var in op.outputs)
    is_identity = set(same.outputs) <= set(same.inputs) and not any(x.is_key for x in same.outputs)
    # What is computed afresh, without its old value, is a cache: that branch is rarely taken.
    old = {
        mine
        for mine, other in zip(change.inputs, same.inputs, strict=True)
        if other in same.outputs
    }
    is_update = not change.ops or not old.isdisjoint(change.used)
    return is_identity and is_small and is_cheap and is_update and work <= COSTLY_SIZE


def _chosen(index: Var, first: Var, second: Var, ops: dict[Any, Op]) -> Var:
    if first is second:
        return first
    shapes = abstract([index, first, second])
    with jax.enable_x64(True):
        choice = jax.make_jaxpr(lambda i, a, b: jax.lax.select(i != 0, b, a))(*shapes)
    return _inline(choice, [index, first, second], ops)[0]


def _inline(jaxpr: Any, args: list[Var], ops: dict[Any, Op]) -> list[Var]:
    """Add the jaxpr's operations to `ops`, each only once, and return its outputs."""
    body = _open(jaxpr)
    known = dict(zip(body.invars, args, strict=True))
    for var, value in zip(body.constvars, getattr(jaxpr, "consts", ()), strict=True):
        known[var] = _constant(value, var.aval)

    def read(atoms: Any) -> list[Var]:
        return [
            _constant(a.val, a.aval) if isinstance(a, core.Literal) else known[a] for a in atoms
        ]

    for eqn in body.eqns:
        inputs = read(eqn.invars)
        if eqn.primitive.name in _CALLS:
            outputs = _inline(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], inputs, ops)
            for var in outputs:
                var.returned_by += (eqn.params.get("name"),)
        elif eqn.primitive.name == "custom_linear_solve":  # only its derivatives need the rest
            lengths = eqn.params["const_lengths"]
            own = inputs[lengths.matvec + lengths.vecmat :][: lengths.solve]
            outputs = _inline(eqn.params["jaxprs"].solve, own + inputs[sum(lengths) :], ops)
        elif _REWRITES.get() and _is_small_change(eqn):
            same, changed = (_inline(branch, inputs[1:], ops) for branch in eqn.params["branches"])
            outputs = [_chosen(inputs[0], a, b, ops) for a, b in zip(same, changed, strict=True)]
        elif eqn.primitive.name == "stop_gradient" or _keeps_type(eqn):
            outputs = inputs
        else:
            outputs = [Var(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
            acts = bool(eqn.effects) or any(map(_is_mutable, (*eqn.invars, *eqn.outvars)))
            op = Op(eqn.primitive, eqn.params, inputs, outputs, acts)
            outputs = ops.setdefault(_identity(op), op).outputs
        known.update(zip(eqn.outvars, outputs, strict=True))
    return read(body.outvars)


def fingerprint(programs: Iterable[Program], *details: Any) -> str:
    """Return a digest of what the programs compute, constants included, the same in any process.

    Python code behind a callback cannot be seen, so such a program never matches another.
    """
    programs = list(programs)
    if any("callback" in op.name for p in programs for op in p.walk()):
        return f"{OPAQUE}{_PROCESS}-{os.getpid()}-{next(_UNIQUE)}"
    digest = hashlib.sha256(repr(details).encode())

    def write(*items: Any) -> None:
        digest.update(re.sub(r" at 0x[0-9a-f]+", "", repr(items)).encode())

    def write_program(program: Program) -> None:
        numbers: dict[Var, int] = {}

        def write_variables(variables: list[Var]) -> None:
            write(len(variables))
            for var in variables:
                write(numbers.setdefault(var, len(numbers)), var.shape, str(var.dtype))
                if var.value is not None:
                    data = jax.random.key_data(var.value) if var.is_key else var.value
                    digest.update(np.asarray(data).tobytes())

        write_variables(program.inputs)
        for op in program.ops:
            write(op.name)
            write_variables(op.inputs + op.outputs)
            for name, value in sorted(op.params.items()):
                if name in op.bodies:
                    for body in op.bodies[name]:
                        write_program(body)
                elif isinstance(value, np.ndarray):
                    digest.update(value.tobytes())
                elif jaxprs := list(core.jaxprs_in_params({name: value})):
                    write(name, *map(str, jaxprs))
                else:
                    write(name, value)
        write_variables(program.outputs)

    for program in programs:
        write_program(program)
    return digest.hexdigest()


def with_constants(code_hash: str, constants: Sequence[np.ndarray], *details: Any) -> str:
    """Return the fingerprint of programs, given the values that were lifted out of them."""
    values = Program([], [], [Var(x.shape, x.dtype, x) for x in constants])
    is_opaque = code_hash.startswith(OPAQUE)
    return code_hash if is_opaque else fingerprint([values], code_hash, *details)


def dividing_exactly(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function whose divisions by a constant must round correctly, so that n / n is 1.

    XLA would multiply by the constant's inverse.
    """
    program, shapes = trace(function, *args)

    def apply(op: Op, values: list[Any]) -> list[Any]:
        if op.name == "div":  # a divisor that depends on x, though only where that is NaN
            x, divisor = values
            values = [x, jax.numpy.where(x == x, divisor, x)]
        return op.bind(*values)

    outputs = program.interpret(jax.tree.leaves(args), apply, lambda value: value)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)
