"""Parameter grids."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

MOST_CONFIGURATIONS = 10**6


def _alternatives(name: str, value: Any) -> list[Any]:
    is_scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    if is_scalar or not isinstance(value, Iterable):
        return [value]
    values = list(itertools.islice(value, MOST_CONFIGURATIONS + 1))
    if not values:
        raise ValueError(f"grid: {name} lists no values.")
    return values


def grid[T](cls: Callable[..., T], /, **fields: Any) -> list[T]:
    """Return every combination of the fields' values, the last field changing fastest.

    Each value lists alternatives, so one set of means is written `means=[[0.3, 0.7]]`.

    >>> from jaxbandit.agents import EpsilonGreedy
    >>> grid(EpsilonGreedy, epsilon=[0, 0.01], initial_value=[5])
    [EpsilonGreedy(epsilon=0, initial_value=5), EpsilonGreedy(epsilon=0.01, initial_value=5)]
    """
    if not isinstance(cls, type) and (not callable(cls) or hasattr(cls, "arguments")):
        raise TypeError(f"grid takes a class, such as agents.UCB, got {cls!r}.")
    choices = [_alternatives(name, value) for name, value in fields.items()]
    if (size := math.prod(map(len, choices))) > MOST_CONFIGURATIONS:
        raise ValueError(f"The grid has {size:,} points; the most is {MOST_CONFIGURATIONS:,}.")
    return [cls(**dict(zip(fields, point, strict=True))) for point in itertools.product(*choices)]
