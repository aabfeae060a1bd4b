"""The labels and provenance that turn arrays into a result."""

import json
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxbandit.core import describe
from jaxbandit.core.interaction import Precision
from jaxbandit.execution.machine import local_devices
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


def arm_index(names: Sequence[Any]) -> np.ndarray:
    """Whole numbers stay numbers, and all other names become text."""
    if all(type(name) is int and abs(name) < 2**63 for name in names):
        return np.array(names)
    return np.array(list(map(str, names)), object)


def _arm_coordinates(envs: Sequence[Any]) -> dict[str, Any]:
    arms = max(env.arms for env in envs)
    named = [env.arm_names for env in envs]
    if all(names is None for names in named):
        return {"arm": np.arange(arms)}
    table = np.full((len(envs), arms), "", object)
    for row, env, names in zip(table, envs, named, strict=True):
        row[: env.arms] = [str(name) for name in (range(env.arms) if names is None else names)]
    shared = np.all(table == table[0]) and named[0] is not None
    index = arm_index(named[0]) if shared else np.arange(arms)
    return {"arm": index, "arm_name": (("env", "arm"), table)}


def study(
    variables: dict[str, Any],
    indices: dict[str, Any],
    agents: dict[str, Any],
    envs: dict[str, Any],
    precisions: Sequence[Precision],
    **options: Any,
) -> xr.Dataset:
    """What `simulate` returns. `precisions` has one entry for each agent and environment."""
    pair, shape = ("agent", "env"), (len(agents), len(envs))
    words = np.array(["float32", "float64"], object)
    of_envs = words[[int(precision.env) for precision in precisions[: len(envs)]]]
    of_agents = words[[int(precision.agent) for precision in precisions]].reshape(shape)
    spans = np.diff(indices["step"], prepend=0).astype(np.int32)
    with_arms = any("arm" in dims for dims, *_ in variables.values())
    coordinates = {
        "agent": np.array(list(agents), object),
        "env": np.array(list(envs), object),
        **_parameter_coordinates(
            "agent", [describe.parameters(a, "agent") for a in agents.values()]
        ),
        **_parameter_coordinates("env", [_environment_row(env) for env in envs.values()]),
        **(_arm_coordinates(list(envs.values())) if with_arms else {}),
        **indices,
        "precision": ("env", of_envs),
        "state_precision": (pair, of_agents),
        "steps": (pair, np.full(shape, options["steps"])),
        "runs": (pair, np.full(shape, options["runs"])),
        "seed": (pair, np.full(shape, options["seed"], np.uint64)),
        "span": ((*pair, "step"), np.tile(spans, (*shape, 1))),
    }
    precision = {"precision": ", ".join(sorted(set(of_envs)))}
    return xr.Dataset(variables, coordinates, provenance(agents, envs, **options) | precision)


def provenance(agents: dict[str, Any], envs: dict[str, Any], **options: Any) -> dict[str, Any]:
    configuration = {
        "agents": {name: describe.configuration(agent) for name, agent in agents.items()},
        "envs": {name: describe.configuration(env) for name, env in envs.items()},
        **{name: describe.configuration(value) for name, value in options.items()},
    }
    return {
        "seed": options["seed"],
        "configuration": json.dumps(configuration, ensure_ascii=False),
        "device": local_devices()[0].device_kind,
        "format_version": FORMAT_VERSION,
        "jaxbandit_version": __version__,
        "jax_version": jax.__version__,
        "numpy_version": np.__version__,
        "xarray_version": xr.__version__,
    }
