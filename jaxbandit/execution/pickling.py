"""Pickling a job, with classes from the user's script or notebook sent by value.

Large arrays stay apart, under their digests, so that each need be sent only once.
"""

import copy
import dataclasses
import inspect
import io
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle
import equinox as eqx
import jax
import numpy as np

from jaxbandit.core.describe import digest
from jaxbandit.vectorize.program import is_key

_LARGE_BYTES = 2**17


def _placeholder_init(self: Any) -> None:
    pass


class LargeArrays:
    """Large arrays by digest."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._digests: dict[int, tuple[str, Any]] = {}

    def add(self, array: Any) -> str:
        if id(array) not in self._digests:
            plain = np.asarray(array)
            name = f"{plain.dtype}{plain.shape}{digest(plain)}"
            self._digests[id(array)] = name, array  # held, to keep its id
            self.arrays[name] = plain
        return self._digests[id(array)][0]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, large_arrays: LargeArrays) -> None:
        super().__init__(file)
        self.large_arrays, self.needed = large_arrays, set[str]()

    def persistent_id(self, value: Any) -> tuple[str, bool] | None:
        is_array = isinstance(value, np.ndarray | jax.Array) and not is_key(value)
        if not is_array or value.nbytes < _LARGE_BYTES or value.dtype.hasobject:
            return None
        self.needed.add(name := self.large_arrays.add(value))
        return name, isinstance(value, jax.Array)

    def reducer_override(self, value: Any) -> Any:
        """Make an Equinox class with its fields at once. Cloudpickle would add them later."""
        if value is dataclasses.MISSING:  # told by identity, which a copy would lose
            return getattr, (dataclasses, "MISSING")
        recipe = super().reducer_override(value)
        if recipe is NotImplemented or not (
            isinstance(value, type) and issubclass(value, eqx.Module)
        ):
            return recipe
        make, (metaclass, name, bases, namespace, *tracking), *filling = recipe
        own = inspect.get_annotations(value)
        fields = {
            field.name: copy.copy(field) for field in dataclasses.fields(value) if field.name in own
        }
        annotations = {name: field.type for name, field in fields.items()}
        namespace = {
            **namespace,
            **fields,
            "__annotations__": annotations,
            "__init__": _placeholder_init,
        }
        return make, (metaclass, name, bases, namespace, *tracking), *filling


def dumps(value: Any, large_arrays: LargeArrays) -> tuple[bytes, set[str]]:
    """Return the pickle, and the digests of the arrays that it needs."""
    with io.BytesIO() as file:
        (pickler := _Pickler(file, large_arrays)).dump(value)
        return file.getvalue(), pickler.needed


def loads(payload: bytes, arrays: Mapping[str, np.ndarray]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: tuple[str, bool]) -> Any:
            name, is_jax = reference
            with jax.enable_x64(True):
                return jax.device_put(arrays[name]) if is_jax else arrays[name]

    return Unpickler(io.BytesIO(payload)).load()
