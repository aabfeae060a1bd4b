"""Checks on single values, with messages that name the value and the way out."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

MOST_STEPS = 2 * 10**9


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
STEPS = Range(lambda x: (x >= 0) & (x <= MOST_STEPS), f"from 0 to {MOST_STEPS:,}")


def one_of(*choices: str) -> Range:
    return Range(lambda x: np.isin(x, choices), "one of " + ", ".join(map(repr, choices)))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def require(name: str, value: Any, allowed: Range) -> None:
    """Raise a ValueError naming the first of `value`'s entries that is not allowed."""
    values = np.asarray(value, float if isinstance(value, int) else None)  # it may pass 64 bits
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


class Labelled(np.ndarray):
    """The numbers of a pandas Series, with its index, so that a wrong order can be refused."""

    labels: tuple[str, ...] = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def number_array(name: str, value: Any, dtype: Any = None) -> Any:
    """Return a read-only NumPy copy of `value`, so that later edits by the caller do not reach
    it."""
    if is_traced(value):
        return jax.numpy.asarray(value, dtype)
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(f"{name} must have rows of equal length, got {value!r}.") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, got {value!r}.")
    array = array.astype(dtype or array.dtype, copy=False)
    if array.ndim == 1 and hasattr(value, "iloc"):
        array = labelled = array.view(Labelled)
        labelled.labels = tuple(map(str, value.index))
    array.flags.writeable = False
    return array
