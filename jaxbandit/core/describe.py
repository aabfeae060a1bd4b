"""Specs as text and plain data: labels, coordinates and provenance."""

import dataclasses
import functools
import hashlib
import inspect
import math
import re
from typing import Any

import jax
import numpy as np

from jaxbandit.core.frozen import once_per_array

SHORT_ARRAY = 32  # longer arrays are named by shape and digest


@once_per_array
def digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()


@functools.lru_cache(maxsize=1024)
def _defaults(cls: Any) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: label(p.default) for p in parameters if p.default is not p.empty}


def _arguments(value: Any) -> dict[str, Any] | None:
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return None
    if callable(own := getattr(type(value), "arguments", None)):
        return own(value)  # Equinox makes a bound method slowly
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def label(value: Any) -> str:
    """Return the constructor call that makes `value`, with its non-default fields."""
    if isinstance(value, float):
        rounded = f"{value:.15g}"  # 0.30000000000000004 reads 0.3
        return rounded if abs(value) < 1e15 else repr(float(value))
    if (arguments := _arguments(value)) is not None:
        defaults = _defaults(value.__class__)
        shown = ((name, label(argument)) for name, argument in arguments.items())
        listed = ", ".join(f"{name}={text}" for name, text in shown if text != defaults.get(name))
        return f"{type(value).__name__}({listed})"
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        if value.size > SHORT_ARRAY:
            return f"<{'x'.join(map(str, value.shape))} array {digest(np.asarray(value))[:8]}>"
        return label(value.tolist())
    if isinstance(value, list | tuple):
        if len(value) > SHORT_ARRAY:
            return f"<{len(value)} items {hashlib.sha256(repr(value).encode()).hexdigest()[:8]}>"
        return f"[{', '.join(map(label, value))}]"
    if isinstance(value, functools.partial):
        bound = [*map(label, value.args), *(f"{k}={label(v)}" for k, v in value.keywords.items())]
        return f"{label(value.func)}({', '.join(bound)})"
    name = getattr(value, "__name__", None) if callable(value) else None
    return name or re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))  # the same in any process


def parameters(value: Any, path: str) -> dict[str, float | str]:
    """Return every hyperparameter by its path, such as `env_means_sd`, as a number or as text."""
    if value is None:
        return {path: math.nan}
    if isinstance(value, bool | int | float) or getattr(value, "shape", None) == ():
        return {path: float(value)}
    if (arguments := _arguments(value)) is None:
        return {path: value if isinstance(value, str) else label(value)}
    found: dict[str, float | str] = {f"{path}_class": type(value).__name__}
    for name, argument in arguments.items():
        found |= parameters(argument, f"{path}_{name}")
    return found


def configuration(value: Any) -> Any:
    """Turn `value` into JSON data. An array of over 10,000 numbers gives its shape and digest."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if (arguments := _arguments(value)) is not None:
        fields = {name: configuration(argument) for name, argument in arguments.items()}
        return {"class": type(value).__name__, **fields}
    if isinstance(value, np.ndarray | jax.Array):
        if value.size > 10_000:
            return {"shape": value.shape, "sha256": digest(np.asarray(value))}
        return configuration(value.tolist())
    if isinstance(value, dict):
        return {str(name): configuration(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [configuration(item) for item in value]
    return label(value)
