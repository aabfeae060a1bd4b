"""What a field's annotation allows."""

import collections.abc
import sys
import types
import typing
from typing import Any

import jax
import jax.typing
import numpy as np
import numpy.typing

# Names that a module may import for type checkers alone.
_USUAL = vars(typing) | {"jax": jax, "jnp": jax.numpy, "np": np, "Array": jax.Array}
_USUAL |= {"ArrayLike": jax.typing.ArrayLike, "NDArray": numpy.typing.NDArray}


class _Unknown(type):
    """Stands for a name that cannot be looked up, such as a class inside a function."""

    def __getitem__(cls, _: Any) -> Any:
        return cls

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


def _evaluated(annotation: Any, owner: type) -> Any:
    names = _USUAL | getattr(sys.modules.get(owner.__module__), "__dict__", {})
    holder = type("Holder", (), {"__annotations__": {"field": annotation}})
    while True:
        try:
            return typing.get_type_hints(holder, names, names)["field"]
        except NameError as error:
            if error.name is None or error.name in names:
                raise
            names[error.name] = _Unknown(error.name, (), {})


def _members(hint: Any) -> set[Any]:
    origin = typing.get_origin(hint)
    if hint is numpy.typing.ArrayLike:
        return {np.ndarray, float}
    if origin in (typing.Union, types.UnionType, typing.Final, typing.Annotated):
        parts = typing.get_args(hint)[: 1 if origin is typing.Annotated else None]
        return set().union(*map(_members, parts))
    for link in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if hasattr(origin or hint, link):
            return _members(getattr(origin or hint, link))
    return {collections.abc.Callable if hint is typing.Callable else origin or hint}


def allowed_types(annotation: Any, owner: type) -> frozenset[Any]:
    """Return the members of a union without their parameters, from a real or a postponed
    annotation.

    >>> allowed_types("Optional[Annotated[float, 'a rate']]", object) == {float, type(None)}
    True
    """
    return frozenset(_members(_evaluated(annotation, owner)))
