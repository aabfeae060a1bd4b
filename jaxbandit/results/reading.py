"""Reading a result that may have been sliced."""

from typing import Any

import numpy as np
import xarray as xr

from jaxbandit.core.suggestions import suggestion

Z95 = 1.959964


def with_dimensions(result: xr.Dataset) -> xr.Dataset:
    """Restore each dimension that selecting a single label has dropped."""
    if not isinstance(result, xr.Dataset) or not {"agent", "env"} <= set(result.coords):
        raise TypeError(
            f"Expected a Dataset from jb.simulate or jb.load, got {type(result).__name__}."
        )
    for dim in ("env", "agent"):
        if dim not in result.dims:
            own = [name for name in map(str, result.coords) if name.startswith(f"{dim}_")]
            result = result.expand_dims(dim)
            result = result.assign_coords({name: result[name].expand_dims(dim) for name in own})
    return result.transpose("agent", "env", ...)


def along(result: xr.Dataset, name: str, *dims: str) -> np.ndarray:
    """A variable's values with the dimensions (agent, env, *dims)."""
    if name not in result.data_vars:
        raise ValueError(
            f"The result has no {name!r}. {suggestion(name, map(str, result.data_vars))}"
        )
    array = result[name]
    array = array.expand_dims(
        [dim for dim in dims if dim not in array.dims and dim in array.coords]
    )
    if set(array.dims) != {"agent", "env", *dims}:
        raise ValueError(
            f"{name!r} has the dimensions {array.dims}, but this needs {('agent', 'env', *dims)}."
        )
    return array.transpose("agent", "env", *dims).values


def position(result: xr.Dataset, dim: str, wanted: Any) -> int:
    """Where an agent or environment is, given its label or the object itself."""
    labels = [str(label) for label in result[dim].values]
    text = wanted if isinstance(wanted, str) else repr(wanted)
    if text not in labels:
        raise ValueError(f"The result has no {dim} {text!r}. {suggestion(text, labels)}")
    return labels.index(text)


@np.errstate(invalid="ignore", divide="ignore")
def mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the last axis. One value has a standard error of NaN."""
    count = np.float64(values.shape[-1])
    mean = values.sum(-1) / count
    return mean, np.sqrt(((values - mean[..., None]) ** 2).sum(-1) / (count - 1) / count)


def run_values(result: xr.Dataset, variable: str) -> np.ndarray:
    """Each run's final value as (agent, env, run). The reward is per step taken."""
    name = f"run_{variable}" if f"run_{variable}" in result else variable
    values = along(result, name, "run").astype(float)
    if variable != "reward":
        return values
    return values / (
        along(result, "stopped_at", "run") if "stopped_at" in result else horizon(result)
    )


def last_step(result: xr.Dataset) -> int:
    return int(result.step.max()) if "step" in result.coords else horizon(result)


def horizon(result: xr.Dataset) -> int:
    return int(result.attrs["steps"]) if "steps" in result.attrs else int(result.step.max())


def final(result: xr.Dataset, variable: str) -> tuple[np.ndarray, np.ndarray]:
    """One figure and its standard error for each agent and environment.

    It comes from the runs' totals where those apply, so that it follows a slice of the runs.
    Otherwise it is the curve's last point, or for the reward the mean over the steps kept.
    """
    whole = last_step(result) == horizon(result)
    if "run" in getattr(result.get(variable), "dims", ()) or (
        whole and f"run_{variable}" in result
    ):
        return mean_and_error(run_values(result, variable))
    curve = along(result, variable, "step")
    if variable == "reward" and curve.shape[-1] > 1:
        gaps = np.diff(result.step.values)
        return np.average(curve, -1, [min(gaps[0], result.step.values[0]), *gaps]), np.full(
            curve.shape[:2], np.nan
        )
    return curve[..., -1], along(result, f"{variable}_se", "step")[..., -1]
