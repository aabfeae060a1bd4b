"""Remembers what was computed from a large array that cannot change, such as a data set."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy as np

_LARGE = 2**16  # numbers


def frozen(array: np.ndarray) -> np.ndarray:
    """Return the array, read-only and with memory of its own. The caller must not keep it."""
    array = np.require(array, requirements=["C", "OWNDATA"])
    array.flags.writeable = False
    return array


def once_per_array[Function: Callable[..., Any]](function: Function) -> Function:
    """Keep `function(array, *args)` for as long as the array lives, if it is large and frozen.

    The result must not refer to the array, or neither would ever be freed.
    """
    kept: dict[Any, Any] = {}

    @functools.wraps(function)
    def call(array: Any, *args: Any) -> Any:
        is_frozen = isinstance(array, np.ndarray) and array.base is None
        if not (is_frozen and array.size >= _LARGE and not array.flags.writeable):
            return function(array, *args)
        if (key := (id(array), *args)) not in kept:
            kept[key] = function(array, *args)
            weakref.finalize(array, kept.pop, key, None)
        return kept[key]

    return cast(Function, call)
