"""Turns the values that a user gives into the fields of a spec."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol

import equinox as eqx
import jax
import numpy as np

from jaxbandit.core.checks import number_array, whole_number

if TYPE_CHECKING:

    class _HasArray(Protocol):
        def __array__(self) -> Any: ...

    Numbers = Sequence[Any] | _HasArray

    class Converted[Stored, Given]:
        """A field that takes one type and holds another."""

        def __get__(self, instance: Any, owner: Any) -> Stored: ...
        def __set__(self, instance: Any, value: Given) -> None: ...

else:
    Numbers, Converted = np.ndarray, Annotated

_STATIC = frozenset({int, bool, str, NoneType, Callable, Literal})
_ARRAYS = frozenset({jax.Array, np.ndarray})
_PLAIN = (_STATIC - {Literal}) | {float} | _ARRAYS
_WORDS = {"NoneType": "None", "OfStep": "Schedule", "ndarray": "array"}


@jax.tree_util.register_static
class _StaticInt(int):
    """A size in a field that may also hold a spec. It must not be traced."""


def _fits(value: Any, kind: Any) -> bool:
    if kind in (int, float, *_ARRAYS):  # those that fit have been converted
        return False
    return not isinstance(kind, type) or isinstance(value, kind)


def _convert(name: str, allowed: frozenset[Any], value: Any) -> Any:
    if isinstance(value, jax.core.Tracer) or (value is None and NoneType in allowed):
        return value
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        if allowed & _ARRAYS and allowed.isdisjoint({int, float, bool}):
            return number_array(name, value)
        if isinstance(value, jax.Array) and value.dtype.kind == "f" and not allowed <= _STATIC:
            # It is still a float, but Equinox's filters take it for the array that it was.
            number = _convert(name, allowed, value.item())
            return np.float64(number) if isinstance(number, float) else number
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and float in allowed:
        if math.isnan(value):
            raise ValueError(f"{name} must be a number, got nan.")
        return float(value)
    if is_number and int in allowed:
        return (int if allowed <= _STATIC else _StaticInt)(whole_number(name, value))
    is_array = isinstance(value, list | tuple | range) or hasattr(value, "__array__")
    if allowed & _ARRAYS and is_array:
        return number_array(name, value, float if float in allowed else None)
    # Other classes are checked only beside a number: alone, they may be meant loosely.
    specs = {kind for kind in allowed if isinstance(kind, type) and issubclass(kind, eqx.Module)}
    for kind in specs if callable(value) and not isinstance(value, eqx.Module) else ():
        if hasattr(kind, "from_function"):
            return kind.from_function(value)
    checked = allowed <= _PLAIN | (specs if allowed & {int, float} else set())
    if checked and not any(_fits(value, kind) for kind in allowed):
        names = sorted(_WORDS.get(kind.__name__, kind.__name__) for kind in allowed)
        several = isinstance(value, Iterable) and not isinstance(value, str)
        hint = " To try several values, use jb.grid." if several else ""
        raise TypeError(f"{name} must be {' or '.join(names)}, got {value!r}.{hint}")
    return value


def field_for(name: str, allowed: frozenset[Any], default: Any = dataclasses.MISSING) -> Any:
    """Return an Equinox field that converts its value, and is static unless it can hold floats."""

    converter = functools.partial(_convert, name, allowed)
    return eqx.field(default=default, converter=converter, static=allowed <= _STATIC)
