"""Frozen pytrees of parameters, in which the annotation decides what a field is."""

import dataclasses
import inspect
import math
import numbers
import re
from collections.abc import Iterable
from functools import partial
from typing import Any, dataclass_transform

import equinox as eqx
import jax
import numpy as np

from jaxbandit.core.checks import Range, is_traced, number_array, require, whole_number
from jaxbandit.core.suggestions import suggestion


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
