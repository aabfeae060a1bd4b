"""Frozen pytrees of parameters, in which the annotation decides what a field is."""

import dataclasses
import inspect
import math
import numbers
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, dataclass_transform

import equinox as eqx
import jax
import numpy as np

from jaxbandit.core.suggestions import suggestion


class Range(NamedTuple):
    """The values that a field may take, as a test on arrays and in words."""

    holds: Callable[[Any], Any]
    words: str


FINITE = Range(np.isfinite, "finite")
POSITIVE = Range(lambda x: np.isfinite(x) & (x > 0), "positive and finite")
NON_NEGATIVE = Range(lambda x: np.isfinite(x) & (x >= 0), "finite and at least 0")
PROBABILITY = Range(lambda x: (x >= 0) & (x <= 1), "between 0 and 1")
FRACTION = Range(lambda x: (x > 0) & (x <= 1), "above 0 and at most 1")
OPEN_FRACTION = Range(lambda x: (x > 0) & (x < 1), "above 0 and below 1")
AT_LEAST_ONE = Range(lambda x: np.isfinite(x) & (x >= 1), "at least 1")


def one_of(*choices: str) -> Range:
    return Range(lambda x: np.isin(x, choices), "one of " + ", ".join(map(repr, choices)))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def require(name: str, value: Any, allowed: Range) -> None:
    """Raise a ValueError naming the first of `value`'s entries that is not allowed."""
    values = np.asarray(value)
    fine = allowed.holds(values)
    if np.all(fine):
        return
    wrong = values[~fine].flat[0].item()
    shown = f"{wrong:.12g}" if isinstance(wrong, float) else repr(wrong)
    message = f"{name} must be {allowed.words}, got {shown}."
    if allowed is PROBABILITY and wrong >= 2 and wrong <= 100:
        message += f" For {wrong:g}%, write {wrong / 100:g}."
    raise ValueError(message)


def whole_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    """Convert 3 or 1e4 to an int within the bounds."""
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if not isinstance(value, numbers.Integral) and not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}.")
    number = int(value)  # type: ignore[call-overload]
    if number < low:
        raise ValueError(f"{name} must be at least {low:,}, got {number:,}.")
    if number > high:
        raise ValueError(f"{name} must be at most {high:,}, got {number:,}.")
    return number


def number_array(name: str, value: Any) -> Any:
    """A read-only NumPy copy of `value`, so that later edits by the caller do not reach it."""
    if is_traced(value):
        return jax.numpy.asarray(value)
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(f"{name} must have rows of equal length, got {value!r}.") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, got {value!r}.")
    array.flags.writeable = False
    return array


def _type_names(annotation: Any) -> frozenset[str]:
    """The outermost members of a union, from a real annotation or a postponed one."""
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    text = re.sub(r"^(?:typing\.)?(Optional|Union)\[(.*)\]$", r"\2, \1", text)
    while (shorter := re.sub(r"\[[^\[\]]*\]", "", text)) != text:
        text = shorter
    names = {part.strip(" '\"").rpartition(".")[2] for part in re.split("[|,]", text)}
    return frozenset("None" if name == "Optional" else name for name in names - {"Union"})


_STATIC = frozenset({"int", "bool", "str", "None", "Callable", "Literal"})
_ARRAYS = frozenset({"Array", "ndarray", "ArrayLike", "NDArray"})


def _convert(name: str, types: frozenset[str], value: Any) -> Any:
    if isinstance(value, jax.core.Tracer) or (value is None and "None" in types):
        return value
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and "float" in types:
        if math.isnan(value):
            raise ValueError(f"{name} must be a number, got nan.")
        return float(value)
    if is_number and "int" in types:
        return whole_number(name, value)
    if types & _ARRAYS and isinstance(value, list | tuple | range | np.ndarray | jax.Array):
        array = number_array(name, value)
        return array.astype(float) if "float" in types else array
    fits = {
        "bool": isinstance(value, bool),
        "str": isinstance(value, str),
        "Callable": callable(value),
        "Schedule": type(value).__name__ == "Schedule",
    }
    known = types <= fits.keys() | {"int", "float", "None"} | _ARRAYS
    if known and not any(fits.get(kind) for kind in types):
        hint = (
            " To try several values, use jb.grid."
            if isinstance(value, Iterable) and not fits["str"]
            else ""
        )
        raise TypeError(f"{name} must be {' or '.join(sorted(types))}, got {value!r}.{hint}")
    return value


@dataclass_transform(field_specifiers=(eqx.field,))
class _SpecMeta(type(eqx.Module)):  # type: ignore[misc]
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except TypeError as error:
            unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if not unknown or unknown[1] not in kwargs:
                raise
            hint = suggestion(unknown[1], inspect.signature(cls).parameters)
            raise TypeError(f"{cls.__name__} has no field {unknown[1]!r}. {hint}") from None


class Spec(eqx.Module, metaclass=_SpecMeta):
    """The base of agents, environments and their parts.

    Numbers in `float` fields are converted and traced, so a new value needs no compile.
    Arrays and nested specs are children. Fields annotated as ints, bools, strings or
    callables are static, and compile once per value.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, annotation in inspect.get_annotations(cls).items():
            types = _type_names(annotation)
            if types & {"ClassVar", "AbstractVar", "AbstractClassVar"}:
                continue
            declared = cls.__dict__.get(name, dataclasses.MISSING)
            if not isinstance(declared, dataclasses.Field):
                converter = partial(_convert, f"{cls.__name__}.{name}", types)
                field = eqx.field(default=declared, converter=converter, static=types <= _STATIC)
                setattr(cls, name, field)

    def require(self, **ranges: Range) -> None:
        """Check fields in `__check_init__`. Tracers, None and nested specs pass."""
        for name, allowed in ranges.items():
            value = getattr(self, name)
            if not (value is None or isinstance(value, Spec | jax.core.Tracer)):
                require(f"{type(self).__name__}.{name}", value, allowed)

    def require_order(self, low: str, high: str, *, strict: bool) -> None:
        a, b = getattr(self, low), getattr(self, high)
        if not is_traced((a, b)) and (a >= b if strict else a > b):
            raise ValueError(
                f"{type(self).__name__}.{high} must be {'above' if strict else 'at least'} "
                f"{low}, which is {a:g}, got {b:g}."
            )

    def require_per_arm(self, arms: int) -> None:
        """Check that each array field holds one number for each arm."""
        for name, value in self.arguments().items():
            if isinstance(value, np.ndarray) and value.shape != (arms,):
                raise ValueError(
                    f"{type(self).__name__}.{name} must be one number or one for each of the "
                    f"{arms} arms, got {value.tolist()}. To try several values, use jb.grid."
                )

    def arguments(self) -> dict[str, Any]:
        """The fields, as they appear in labels and results."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __hash__(self) -> int:
        """Arrays are left to equality, so that `jax.jit(agent.update)` takes any agent."""
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *(leaf for leaf in leaves if isinstance(leaf, float))))

    def __repr__(self) -> str:
        from jaxbandit.core.describe import label

        return label(self)
