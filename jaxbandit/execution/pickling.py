"""Pickling a job, with classes from the user's script or notebook sent by value."""

import copy
import dataclasses
import inspect
import io
from typing import Any

import cloudpickle
import equinox as eqx


def _placeholder_init(self: Any) -> None:
    pass


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Cloudpickle fills a class after making it, but Equinox needs the fields at once."""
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


def dumps(value: Any) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()
