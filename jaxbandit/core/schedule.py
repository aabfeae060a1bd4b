"""Parameters that change with the step."""

import abc
import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.checks import Range, is_traced, require
from jaxbandit.core.describe import digest
from jaxbandit.core.spec import Spec
from jaxbandit.core.suggestions import suggestion
from jaxbandit.vectorize.program import dividing_exactly

_MOST_TABULATED = 10**7
_UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@functools.cache
def _constructors() -> dict[str, Callable[..., Any]]:
    import optax

    public = {name: getattr(optax.schedules, name) for name in dir(optax.schedules)}
    return {
        name: function
        for name, function in public.items()
        if inspect.isfunction(function) and not name.startswith(("_", "inject", "join", "sgdr"))
    }


def _frozen(value: Any) -> Any:
    return tuple(value.items()) if isinstance(value, dict) else value


def _read(name: str, numbers: dict[str, Any], count: Any) -> Array:
    thawed = {k: dict(v) if isinstance(v, tuple) else v for k, v in numbers.items()}
    return jnp.asarray(_constructors()[name](**thawed)(count), float)


_TRACEABLE: dict[tuple[Any, ...], bool] = {}


def _traceable(name: str, field: str, numbers: dict[str, Any]) -> bool:
    """Say whether Optax takes a tracer for this number; it branches in Python on some."""
    if isinstance(numbers[field], bool | str | tuple | None) or "steps" in field:
        return False
    key = (name, field, *numbers)
    if key not in _TRACEABLE:
        try:
            jax.eval_shape(lambda x: _read(name, {**numbers, field: x}, 0), 0.5)
            _TRACEABLE[key] = True
        except jax.errors.ConcretizationTypeError:
            _TRACEABLE[key] = False
    return _TRACEABLE[key]


class Tabulating(Spec):
    """A part that computes a table once, before a study, for all runs to share."""

    @abc.abstractmethod
    def tabulated(self, horizon: int) -> Any:
        """Return the same part with its table."""


class OfStep(Spec):
    """A parameter as a function of t. A field that takes one also takes any plain function."""

    @abc.abstractmethod
    def __call__(self, t: Any) -> Array: ...

    @staticmethod
    def from_function(function: Callable[[Any], Any]) -> "OfStep":
        return Function(function)


@final
class Function(OfStep, Tabulating):
    """A user's function of t, or an Optax schedule, which counts from 0.

    One that JAX cannot trace, because it uses `min`, `if` or `math`, is read from a table.
    """

    function: Callable[[Any], Any]
    table: np.ndarray | None = None

    def _value(self, t: Any) -> Any:
        is_optax = (getattr(self.function, "__module__", None) or "").startswith("optax.")
        return self.function(t - 1 if is_optax else t)

    def __call__(self, t: Any) -> Array:
        if self.table is None:
            return jnp.asarray(self._value(jnp.asarray(t, float)), float)
        table, whole = jnp.asarray(self.table, float), jnp.asarray(t).astype(jnp.int32)
        if jnp.issubdtype(jnp.result_type(t), jnp.integer):
            return table[whole - 1]
        return table[whole - 1] + (t - whole) * (table[whole] - table[whole - 1])  # a faded t

    def is_traceable(self) -> bool:
        try:
            jax.eval_shape(lambda t: self._value(t), 1.0)
        except _UNTRACEABLE:
            return False
        return True

    def tabulated(self, horizon: int) -> "Function":
        if self.table is not None or self.is_traceable():
            return self
        if horizon > _MOST_TABULATED:
            raise ValueError(
                f"{self!r} cannot be traced, so it takes at most {_MOST_TABULATED:,} steps. "
                "Write it with jax.numpy, as in jnp.minimum(1, 5 * jnp.log(t) / t)."
            )
        table = np.array([self._value(t) for t in range(1, horizon + 2)], float)
        if not np.array_equal(
            table[:64], [self._value(t) for t in range(1, len(table[:64]) + 1)], True
        ):
            raise TypeError(f"{self!r} gives another value each time for the same t.")
        room = 2 ** max(len(table).bit_length(), 14)  # for other horizons too
        return Function(self.function, np.pad(table, (0, room - len(table)), "edge"))

    def arguments(self) -> dict[str, Any]:
        """Return the name, and a digest of some values, since functions often share a name."""
        values = []
        for t in (1, 2, 3, 10, 30, 100, 300, 1000, 3000, 10**4, 10**5):
            undefined = contextlib.suppress(ArithmeticError, LookupError, ValueError, TypeError)
            with undefined, jax.ensure_compile_time_eval():
                values += [f"{x:.4g}" for x in np.ravel(self._value(t))]
        name = getattr(self.function, "__qualname__", type(self.function).__name__).split(
            ".<locals>."
        )
        return {
            "name": name[0] if name[-1] == "schedule" else name[-1],
            "digest": digest(np.array(values))[:6],
        }


class Schedule(OfStep):
    """A parameter that changes with the step: the Optax schedule of that name, read at t - 1.

    >>> fading = Schedule("linear_schedule", init_value=1.0, end_value=0.0, transition_steps=4)
    >>> float(fading(1)), float(fading(3))
    (1.0, 0.5)
    """

    name: str
    traced: dict[str, Any]
    fixed: tuple[tuple[str, Any], ...] = eqx.field(static=True)

    def __init__(self, name: str, **numbers: Any) -> None:
        if name not in _constructors():
            raise ValueError(f"Optax has no schedule {name!r}. {suggestion(name, _constructors())}")
        signature = inspect.signature(_constructors()[name])
        for field, value in numbers.items():
            if field not in signature.parameters:
                hint = suggestion(field, signature.parameters)
                raise TypeError(f"Schedule {name!r} has no field {field!r}. {hint}")
            if isinstance(value, str) and field != "interpolate_type":
                raise TypeError(f"Schedule {name!r}: {field} must be a number, got {value!r}.")
        try:
            signature.bind(**numbers)
        except TypeError as error:
            raise TypeError(f"Schedule {name!r}: {error}.") from None
        numbers = {field: _frozen(value) for field, value in sorted(numbers.items())}
        self.name = name
        self.traced = {
            field: value if is_traced(value) else float(value)
            for field, value in numbers.items()
            if _traceable(name, field, numbers)
        }
        self.fixed = tuple(item for item in numbers.items() if item[0] not in self.traced)

    def __call__(self, t: Any) -> Array:
        return _read(self.name, {**self.traced, **dict(self.fixed)}, t - 1)

    def arguments(self) -> dict[str, Any]:
        numbers = {**self.traced, **dict(self.fixed)}
        order = inspect.signature(_constructors()[self.name]).parameters
        return {"name": self.name, **{field: numbers[field] for field in order if field in numbers}}


Scheduled = float | OfStep | Callable[[Any], Any]


def tabulated[Tree](tree: Tree, horizon: int) -> Tree:
    """Return the same specs, with a table for each part that needs one."""

    def is_tabulating(part: Any) -> bool:
        return isinstance(part, Tabulating)

    if not any(map(is_tabulating, jax.tree.leaves(tree, is_tabulating))):
        return tree
    return jax.tree.map(
        lambda x: x.tabulated(horizon) if is_tabulating(x) else x, tree, is_leaf=is_tabulating
    )


def at_step(value: Any, t: Any) -> Any:
    """Return a parameter's value at step t, whether it is a schedule or a constant."""
    if not isinstance(value, OfStep):
        return value
    if isinstance(value, Function) and value.table is None and not is_traced(t):
        return jnp.asarray(value._value(np.asarray(t).item()), float)
    return jnp.asarray(dividing_exactly(lambda t: value(t), jnp.asarray(t)), float)


def values_of(value: Any, horizon: int) -> np.ndarray:
    """Return a parameter at enough steps up to the horizon to check it, along a first axis."""
    if not isinstance(value, OfStep):
        return np.asarray(value)[None]
    if isinstance(value := tabulated(value, horizon), Function) and value.table is not None:
        return value.table[:horizon]
    steps = np.concatenate([np.geomspace(1, horizon, 512), np.linspace(1, horizon, 1536)])
    read = _compiled_values if type(value) is Schedule else _values  # users' code may be edited
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.ensure_compile_time_eval(),
    ):
        return np.asarray(read(value, steps.round().astype(np.int64)))


def require_schedules(owner: Spec, horizon: int, arms: int = 0, **ranges: Range) -> None:
    """Check that scheduled fields stay in range. Given `arms`, each arm may have its own value."""
    for name, allowed in ranges.items():
        if isinstance(schedule := getattr(owner, name), OfStep):
            what, values = (
                f"The schedule for {type(owner).__name__}.{name}",
                values_of(schedule, horizon),
            )
            if values.shape[1:] not in ((), (arms,)):
                each = ", or one for each arm" * bool(arms)
                raise ValueError(
                    f"{what} must give one number{each}, got shape {values.shape[1:]}."
                )
            # 0.99 + 0.01 may come out above 1.
            require(what, np.where(allowed.holds(values), values, values.round(12)), allowed)


def _values(schedule: OfStep, steps: Any) -> Array:
    return jax.vmap(lambda t: at_step(schedule, t))(steps)


_compiled_values = jax.jit(_values)
