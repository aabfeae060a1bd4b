"""Frozen pytrees of parameters, in which the annotation decides what a field is."""

import dataclasses
import inspect
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from jaxbandit.core.annotations import allowed_types
from jaxbandit.core.checks import Range, is_traced, require
from jaxbandit.core.describe import label
from jaxbandit.core.fields import field_for
from jaxbandit.core.suggestions import suggestion

# Methods that nobody passes to JAX, and that a sweep calls for each of its members
_HOST_ONLY = frozenset(
    """arguments characteristic_time divergence expected_action extreme_means facts listed_contexts
    listed_rewards offers one_arm_problem overall_means passes_on require require_kind require_order
    require_per_arm reward_model validate""".split()
)

if TYPE_CHECKING:
    _Module = eqx.Module
else:

    class _NamingFields(type(eqx.Module)):
        def __call__(cls, *args, **kwargs):
            try:
                return super().__call__(*args, **kwargs)
            except (TypeError, ValueError) as error:
                for base in cls.__mro__[1:]:  # a field is checked under the class that declares it
                    if str(error).startswith(f"{base.__name__}."):
                        error.args = (cls.__name__ + str(error).removeprefix(base.__name__),)
                fields = inspect.signature(cls).parameters
                takes_any = any(field.kind is field.VAR_KEYWORD for field in fields.values())
                unknown = next((name for name in kwargs if name not in fields), None)
                if takes_any or unknown is None:
                    raise
                hint = suggestion(unknown, fields)
                raise TypeError(f"{cls.__name__} has no field {unknown!r}. {hint}") from None

    class _Module(eqx.Module, metaclass=_NamingFields):
        def __getattribute__(self, name):
            found = object.__getattribute__(self, name)
            if type(found) is not types.MethodType or name[0] == "_" or name in _HOST_ONLY:
                return found
            return super().__getattribute__(name)  # a method as a pytree, which is slow to make


class _Defaults:
    """This is not a field, so a subclass may make it a class attribute, a property or a field."""

    float32_steps: Any = None


class Spec(_Module, _Defaults):
    """The base of agents, environments and their parts.

    Numbers in `float` fields are converted and traced, so a new value needs no compile.
    Arrays and nested specs are children. Fields annotated as ints, bools, strings or
    callables are static, and compile once per value. Any spec may set `float32_steps`, the
    longest horizon at which float32 is enough for it.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, annotation in inspect.get_annotations(cls).items():
            allowed = allowed_types(annotation, cls)
            default = cls.__dict__.get(name, dataclasses.MISSING)
            is_field = allowed.isdisjoint({ClassVar, eqx.AbstractVar, eqx.AbstractClassVar})
            if is_field and not isinstance(default, dataclasses.Field):
                setattr(cls, name, field_for(f"{cls.__name__}.{name}", allowed, default))

    def require(self, **ranges: Range) -> None:
        """Check fields in `__check_init__`. Tracers, None and nested specs pass."""
        for name, allowed in ranges.items():
            value = getattr(self, name)
            if not (value is None or isinstance(value, Spec | jax.core.Tracer)):
                require(f"{type(self).__name__}.{name}", value, allowed)

    def require_kind(self, name: str, kind: Any, words: str) -> None:
        if not isinstance(value := getattr(self, name), kind):
            raise TypeError(f"{type(self).__name__}.{name} must be {words}, got {value!r}.")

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
            if isinstance(value, np.ndarray) and value.shape not in ((), (arms,)):
                raise ValueError(
                    f"{type(self).__name__}.{name} must be one number or one for each of the "
                    f"{arms} arms, got {value.tolist()}. To try several values, use jb.grid."
                )

    def arguments(self) -> dict[str, Any]:
        """Return the fields, as they appear in labels and results."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __hash__(self) -> int:
        """Hash all but the arrays, so that `jax.jit(agent.update)` takes any agent."""
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *(leaf for leaf in leaves if isinstance(leaf, float))))

    def __repr__(self) -> str:
        return label(self)


def specs_in(value: Any) -> Iterator[Spec]:
    """Yield every spec in a value, the nested ones too."""
    if isinstance(value, Spec):
        yield value
        for field in dataclasses.fields(value):
            yield from specs_in(getattr(value, field.name))
    elif not isinstance(value, float | int | str | np.ndarray | None):
        nodes = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Spec))
        yield from (spec for node in nodes if isinstance(node, Spec) for spec in specs_in(node))


def overrides(spec: Spec, base: type, method: str) -> bool:
    """Say whether the spec has its own version of a method. A field of that name does not count."""
    own = getattr(type(spec), method, None)
    is_method = method not in spec.__dataclass_fields__ and callable(own)
    return is_method and own is not getattr(base, method, None)
