"""All that takes part in a run, split into numbers and structure."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.agent import Agent
from jaxbandit.core.environment import Environment
from jaxbandit.core.frozen import once_per_array
from jaxbandit.core.interaction import Precision
from jaxbandit.core.recorder import Recorder
from jaxbandit.core.stop_rule import StopRule

_LARGE = 2**14  # numbers


class Participants(NamedTuple):
    agent: Agent
    env: Environment
    recorders: tuple[Recorder, ...]
    stop: StopRule | None = None

    @property
    def can_stop(self) -> bool:
        return self.stop is not None or self.agent.offers("done")

    def split(
        self, precision: Precision, shared: dict[Any, Any] | None = None
    ) -> tuple[list[np.ndarray], tuple[Any, ...]]:
        """Return the numbers, each in its owner's precision, and the hashable rest."""
        flags = precision.agent, precision.env, True, precision.stop
        shared, parts = {} if shared is None else shared, []
        for part, float64 in zip(self, flags, strict=True):
            if (key := (id(part), float64)) not in shared:  # the part is held, to keep its id
                shared[key] = split_numbers(part, float64, shared), part
            parts.append(shared[key][0])
        return [x for numbers, _ in parts for x in numbers], tuple(rest for _, rest in parts)

    @classmethod
    def joined(cls, numbers: list[Any], static: tuple[Any, ...]) -> "Participants":
        supply = iter(numbers)
        return cls._make(join_numbers(supply, rest) for rest in static)


class _Held:
    """A leaf that cannot be hashed, such as a mutable config, told apart by its identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and other.value is self.value


def _is_hashable(leaf: Any) -> bool:
    try:
        hash(leaf)
    except TypeError:
        return False
    return True


@once_per_array
def fits_32_bits(array: np.ndarray) -> bool:
    """Say whether the array holds no whole number that would wrap around in 32 bits."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8:
        return True
    return np.array_equal(array.astype(f"{array.dtype.kind}4"), array)


def _in_precision(leaf: Any, float64: bool) -> np.ndarray:
    array = np.asarray(leaf)
    if not (float64 or fits_32_bits(array)):
        raise ValueError(
            f"The whole number {array.flat[np.abs(array).argmax()]:,} does not fit 32 bits. "
            "Leave dtype out, or make the array one of floats."
        )
    is_sized = array.dtype.kind == "f" or array.dtype.itemsize == 8
    dtype = np.dtype(f"{array.dtype.kind}{8 if float64 else 4}") if is_sized else array.dtype
    return _aligned(array, dtype) if array.size > _LARGE else array.astype(dtype, copy=False)


@once_per_array
def _aligned(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return a copy that starts on a multiple of 64 bytes, which XLA reads where it lies."""
    size = array.size * dtype.itemsize
    room = np.empty(size + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(array.shape)
    copy[...] = array
    return copy


def split_numbers(
    parts: Any, float64: bool, shared: dict[Any, Any] | None = None
) -> tuple[list[np.ndarray], tuple[Any, ...]]:
    """Return the tree's numbers in one precision, and the hashable rest.

    Calls with the same `shared` dict convert an array once, however many trees hold it. The dict
    holds the array too, to keep its id.
    """
    leaves, structure = jax.tree.flatten(parts)
    numbers, rest, shared = [], [], {} if shared is None else shared
    for leaf in leaves:
        if isinstance(leaf, float | np.floating | np.ndarray | jax.Array):
            if (id(leaf), float64) not in shared:
                shared[id(leaf), float64] = _in_precision(leaf, float64), leaf
            numbers.append(shared[id(leaf), float64][0])
            leaf = jax.ShapeDtypeStruct(numbers[-1].shape, numbers[-1].dtype)
        rest.append(leaf if _is_hashable(leaf) else _Held(leaf))
    return numbers, (structure, tuple(rest))


def join_numbers(numbers: Iterable[Any], static: tuple[Any, ...]) -> Any:
    structure, rest = static
    supply = iter(numbers)
    return structure.unflatten(
        next(supply)
        if isinstance(x, jax.ShapeDtypeStruct)
        else x.value
        if isinstance(x, _Held)
        else x
        for x in rest
    )
