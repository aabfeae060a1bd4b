"""Optax schedules as pytrees."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.checks import Range, is_traced, require
from jaxbandit.core.spec import Spec
from jaxbandit.core.suggestions import suggestion
from jaxbandit.vectorize.program import dividing_exactly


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
    """Whether Optax takes a tracer for this number; it branches in Python on some."""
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


class Schedule(Spec):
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


def at_step(value: Any, t: Any) -> Any:
    """A parameter's value at step t, whether it is a schedule or a constant."""
    if not isinstance(value, Schedule):
        return value
    return jnp.asarray(dividing_exactly(lambda s, t: s(t), value, jnp.asarray(t)), float)


def require_schedules(owner: Spec, horizon: int, **ranges: Range) -> None:
    """Check that the owner's scheduled fields stay in range up to the horizon."""
    for name, allowed in ranges.items():
        if isinstance(schedule := getattr(owner, name), Schedule):
            steps = np.concatenate([np.geomspace(1, horizon, 512), np.linspace(1, horizon, 1536)])
            with jax.enable_x64(True), jax.ensure_compile_time_eval():
                values = _values(schedule, steps.round().astype(np.int64))
            rounded = np.round(values, 12)  # 0.99 + 0.01 may come out above 1
            values = np.where(allowed.holds(np.asarray(values)), values, rounded)
            require(f"The schedule for {type(owner).__name__}.{name}", values, allowed)


@jax.jit
def _values(schedule: Schedule, steps: Array) -> Array:
    return jax.vmap(lambda t: at_step(schedule, t))(steps)
