"""The labels and provenance that turn arrays into a result."""

import json
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxbandit.core import describe
from jaxbandit.execution.workers import local_devices
from jaxbandit.version import FORMAT_VERSION, __version__


def _parameter_coordinates(dim: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    coordinates = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        column = [row.get(name, math.nan) for row in rows]
        if any(isinstance(value, str) for value in column):
            texts = [
                v if isinstance(v, str) else "" if math.isnan(v) else describe.label(v)
                for v in column
            ]
            coordinates[name] = dim, np.array(texts, object)
        else:
            coordinates[name] = dim, np.array(column, float)
    return coordinates


def _environment_row(env: Any) -> dict[str, Any]:
    facts = {f"env_{name}": value for name, value in env.facts().items()}
    return facts | describe.parameters(env, "env") | {"env_arms": float(env.arms)}


def _arm_coordinates(envs: Sequence[Any]) -> dict[str, Any]:
    arms = max(env.arms for env in envs)
    named = [getattr(env, "arm_names", None) for env in envs]
    if all(names is None for names in named):
        return {"arm": np.arange(arms)}
    table = np.full((len(envs), arms), "", object)
    for row, env, names in zip(table, envs, named, strict=True):
        row[: env.arms] = [str(name) for name in (range(env.arms) if names is None else names)]
    shared = np.all(table == table[0])
    return {"arm": table[0] if shared else np.arange(arms), "arm_name": (("env", "arm"), table)}


def study(
    variables: dict[str, Any],
    indices: dict[str, Any],
    agents: dict[str, Any],
    envs: dict[str, Any],
    wide: dict[str, bool],
    **options: Any,
) -> xr.Dataset:
    """What `simulate` returns. `wide` says which environments ran in float64."""
    precisions = ["float64" if flag else "float32" for flag in wide.values()]
    with_arms = any("arm" in dims for dims, _ in variables.values())
    coordinates = {
        "agent": np.array(list(agents), object),
        "env": np.array(list(envs), object),
        **_parameter_coordinates(
            "agent", [describe.parameters(a, "agent") for a in agents.values()]
        ),
        **_parameter_coordinates("env", [_environment_row(env) for env in envs.values()]),
        **(_arm_coordinates(list(envs.values())) if with_arms else {}),
        **indices,
        "precision": ("env", np.array(precisions, object)),
    }
    precision = {"precision": ", ".join(sorted(set(precisions)))}
    return xr.Dataset(variables, coordinates, provenance(agents, envs, **options) | precision)


def provenance(agents: dict[str, Any], envs: dict[str, Any], **options: Any) -> dict[str, Any]:
    configuration = {
        "agents": {name: describe.configuration(agent) for name, agent in agents.items()},
        "envs": {name: describe.configuration(env) for name, env in envs.items()},
        **{name: describe.configuration(value) for name, value in options.items()},
    }
    return {
        **{name: options[name] for name in ("seed", "runs", "steps")},
        "configuration": json.dumps(configuration, ensure_ascii=False),
        "device": local_devices()[0].device_kind,
        "format_version": FORMAT_VERSION,
        "jaxbandit_version": __version__,
        "jax_version": jax.__version__,
        "numpy_version": np.__version__,
        "xarray_version": xr.__version__,
    }
