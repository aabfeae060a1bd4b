"""The labels and provenance that turn arrays into a result."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxbandit.core import describe
from jaxbandit.core.agent import Agent
from jaxbandit.core.code_digest import code_digest
from jaxbandit.core.confidence import AssumesNoise, fitted
from jaxbandit.core.spec import specs_in
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.machine import local_devices
from jaxbandit.version import FORMAT_VERSION, __version__

MADE_BY = "agent_made_by"  # the function, for an agent that is made for each problem
FROM_ENV = "from_env"  # the parameters that an agent or its stop rule took from each environment


def is_missing(values: np.ndarray) -> np.ndarray:
    return (values != values) | (values == "" if values.dtype == object else False)


def as_column(values: Any) -> np.ndarray:
    """Return floats with NaN where absent or, if any value is text, text with an empty string."""
    if not any(isinstance(value, str) for value in values):
        return np.array(values, float)
    texts = (v if isinstance(v, str) else "" if v != v else describe.label(v) for v in values)
    return np.array(list(texts), object)


def narrowest(values: np.ndarray, exists: np.ndarray, dims: Sequence[str], own: str) -> Any:
    """Return a coordinate on the dimension `own`, and on those of the others along which it
    varies."""
    kept = list(dims)
    for dim in (dim for dim in dims if dim != own):
        axis = kept.index(dim)
        first = np.take_along_axis(values, exists.argmax(axis, keepdims=True), axis)
        if np.all((values == first) | (is_missing(values) & is_missing(first)) | ~exists):
            values, exists = first.squeeze(axis), np.asarray(exists.any(axis))
            kept.remove(dim)
    return tuple(kept), values


def _parameter_coordinates(dim: str, rows: list[list[dict[str, Any]]]) -> dict[str, Any]:
    """Make coordinates from the parameters of each agent or environment, or of each pair."""
    width = max(map(len, rows))
    flat = [row for group in rows for row in group * (width // len(group))]
    exists, dims = np.ones((len(rows), width), bool), (dim, "env" if dim == "agent" else "agent")
    names = dict.fromkeys(name for row in flat for name in row)
    columns = {name: as_column([row.get(name, math.nan) for row in flat]) for name in names}
    return {
        name: narrowest(x.reshape(exists.shape), exists, dims, dim) if width > 1 else ((dim,), x)
        for name, x in columns.items()
    }


def _environment_row(env: Any, judged: bool) -> dict[str, Any]:
    facts = {f"env_{name}": value for name, value in env.facts().items()}
    if judged and (time := env.characteristic_time()) is not None:  # it takes a moment to compile
        facts["env_characteristic_time"] = time
    return facts | describe.parameters(env, "env") | {"env_arms": float(env.arms)}


def arm_index(names: Sequence[Any]) -> np.ndarray:
    """Make an index of arm names. Whole numbers stay numbers, and all others become text."""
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


def _agent_rows(given: Any, stop: Any, cells: Sequence[Cell]) -> tuple[list[dict[str, Any]], str]:
    """Return an agent's parameters in each environment, and the names of those taken from it."""

    def row(agent: Any, rule: Any) -> dict[str, Any]:
        made = {} if isinstance(given, Agent) else {MADE_BY: describe.label(given)}
        rest = describe.parameters(rule, "agent_stop") if rule else {}
        return describe.parameters(agent, "agent") | made | rest

    if isinstance(given, Agent) and not any(
        isinstance(x, AssumesNoise) for x in specs_in((given, stop))
    ):
        return [row(given, stop)], ""
    jobs = (cell.job for cell in cells)
    rows = [row(x.parts.agent, fitted(stop, x.parts.env, x.options.steps)) for x in jobs]
    left_open = (
        [k for k, x in row(given, stop).items() if x != x] if isinstance(given, Agent) else []
    )
    return rows, " ".join(k for k in left_open if rows[0].get(k, math.nan) == rows[0].get(k))


def _code_digests(parts: Iterable[Any]) -> list[str]:
    known: dict[Any, str] = {}  # the members of a sweep have the same code

    def digest(part: Any) -> str:
        leaves, structure = jax.tree.flatten(part)
        key = structure, *(id(x) for x in leaves if not isinstance(x, float))
        return known[key] if key in known else known.setdefault(key, str(code_digest(part)))

    return list(map(digest, parts))


def study(
    variables: dict[str, Any],
    agents: dict[str, Any],
    envs: dict[str, Any],
    cells: Sequence[Cell],
    runs: int,
    stop: Any,
) -> xr.Dataset:
    """Return the result at one horizon. `cells` go by agent, and then by environment."""
    pair, shape, job = ("agent", "env"), (len(agents), len(envs)), cells[0].job
    words = np.array(["float32", "float64"], object)
    flags = np.array([cell.job.options.precision[:2] for cell in cells], int).reshape(*shape, 2)
    own_cells = (cells[i : i + len(envs)] for i in range(0, len(cells), len(envs)))
    described = [
        _agent_rows(x, stop, own) for x, own in zip(agents.values(), own_cells, strict=True)
    ]
    texts: dict[str, Any] = {
        FROM_ENV: ("agent", [names for _, names in described]),
        "code_of_agent": ("agent", _code_digests(agents.values())),
        "code_of_env": ("env", _code_digests(envs.values())),
        "code_of_stop": (pair, np.full(shape, str(code_digest(stop)))),
    }
    with_arms = any("arm" in dims for dims, *_ in variables.values())
    spans = np.diff(job.record_at, prepend=0).astype(np.int32)
    coordinates = {
        "agent": np.array(list(agents), object),
        "env": np.array(list(envs), object),
        **_parameter_coordinates("agent", [rows for rows, _ in described]),
        **{k: (dims, np.array(x, object)) for k, (dims, x) in texts.items() if any(np.ravel(x))},
        **_parameter_coordinates(
            "env", [[_environment_row(env, "recommended" in variables)] for env in envs.values()]
        ),
        **(_arm_coordinates(list(envs.values())) if with_arms else {}),
        "step": job.record_at,
        "run": np.arange(runs),
        **({"quantile": np.array(job.levels)} if job.levels else {}),
        "line_style": ("agent", np.arange(len(agents))),
        "precision": ("env", words[flags[0, :, 0]]),
        "state_precision": (pair, words[flags[..., 1]]),
        **({"stop_rule": (pair, np.full(shape, repr(stop), object))} if stop else {}),
        "steps": (pair, np.full(shape, job.options.steps)),
        "runs": (pair, np.full(shape, runs)),
        "seed": (pair, np.full(shape, job.seed, np.uint64)),
        "span": ((*pair, "step"), np.tile(spans, (*shape, 1))),
    }
    return xr.Dataset(variables, coordinates)


def made_agents(
    agents: dict[str, Any], envs: dict[str, Any], cells: dict[int, list[Cell]]
) -> dict[str, Any]:
    """Return the agents, with each function replaced by what it made, by environment and
    horizon."""

    def made(i: int) -> dict[str, Any]:
        return {
            env: {steps: own[i * len(envs) + j].job.parts.agent for steps, own in cells.items()}
            for j, env in enumerate(envs)
        }

    return {
        name: x if isinstance(x, Agent) else made(i) for i, (name, x) in enumerate(agents.items())
    }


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
