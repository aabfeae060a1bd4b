"""All that takes part in a run, split into numbers and structure."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.agent import Agent
from jaxbandit.core.environment import Environment
from jaxbandit.loop.recorders import Recorder

_LARGE = 2**14  # numbers


class Participants(NamedTuple):
    """`stop` has init, update and done."""

    agent: Agent
    env: Environment
    recorders: tuple[Recorder, ...]
    stop: Any = None


def _in_precision(leaf: Any, wide: bool) -> np.ndarray:
    array = np.asarray(leaf)
    if array.dtype.kind == "f" or array.dtype.itemsize == 8:
        array = array.astype(f"{array.dtype.kind}{8 if wide else 4}", copy=False)
    if array.size > _LARGE and jax.default_backend() == "cpu":
        with jax.enable_x64(True):  # aligned as XLA wants it, so that no call copies it again
            return np.asarray(jax.device_put(array))
    return array


def split_numbers(
    parts: Any, wide: bool, shared: dict[Any, Any] | None = None
) -> tuple[list[np.ndarray], tuple[Any, ...]]:
    """The tree's numbers in the study's precision, and the hashable rest.

    Calls with the same `shared` dict convert an array once, however many trees hold it.
    """
    leaves, structure = jax.tree.flatten(parts)
    numbers, rest, shared = [], [], {} if shared is None else shared
    for leaf in leaves:
        if isinstance(leaf, float | np.floating | np.ndarray | jax.Array):
            if (id(leaf), wide) not in shared:
                shared[id(leaf), wide] = _in_precision(leaf, wide), leaf  # held, to keep its id
            numbers.append(shared[id(leaf), wide][0])
            leaf = jax.ShapeDtypeStruct(numbers[-1].shape, numbers[-1].dtype)
        rest.append(leaf)
    return numbers, (structure, tuple(rest))


def join_numbers(numbers: list[Any], static: tuple[Any, ...]) -> Any:
    structure, rest = static
    supply = iter(numbers)
    return structure.unflatten(
        next(supply) if isinstance(x, jax.ShapeDtypeStruct) else x for x in rest
    )
