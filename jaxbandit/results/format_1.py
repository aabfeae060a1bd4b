"""Adds to a result of format 1 what later formats carry as data. Nothing in it is changed.

It had one horizon, run count and seed, as attributes, and may have been saved sliced or joined.
"""

import json

import numpy as np
import xarray as xr

from jaxbandit.results.collect import AVERAGED, INTERVAL_MEANS


def upgraded(result: xr.Dataset) -> xr.Dataset:
    is_study = {"agent", "env"} <= set(result.coords) and {"steps", "runs"} <= set(result.attrs)
    if not is_study:
        return result
    pairs = xr.broadcast(*(xr.ones_like(result[dim], int) for dim in ("agent", "env")))[0]
    pairs = pairs.reset_coords(drop=True)
    steps, runs = (_extent(result, pairs, dim) for dim in ("step", "run"))
    seed = xr.full_like(pairs, result.attrs["seed"], np.uint64)
    added = {"steps": steps, "runs": runs, "seed": seed}
    if "step" in result.coords:
        added["span"] = _spans(result, steps)
    result = result.assign_coords(
        {name: x.variable for name, x in added.items() if name not in result}
    )
    metrics = json.loads(result.attrs.get("configuration", "{}")).get("metrics", [])
    for name in {*INTERVAL_MEANS, *metrics} & set(result.data_vars):
        result[name].attrs |= AVERAGED
    return result


def _present(result: xr.Dataset, dim: str) -> xr.DataArray | None:
    """Find where each agent and environment has data along this dimension."""
    name = next((n for n, x in result.data_vars.items() if dim in x.dims), None)
    if name is None:
        return None
    found = result[name].notnull().reset_coords(drop=True)
    return found.any([other for other in found.dims if other not in ("agent", "env", dim)])


def _extent(result: xr.Dataset, pairs: xr.DataArray, dim: str) -> xr.DataArray:
    """Return the attribute, unless padding shows that results of several sizes were joined."""
    stated, present = int(result.attrs[f"{dim}s"]), _present(result, dim)
    if present is None:
        return pairs * stated
    last = pairs * (present * (result[dim].reset_coords(drop=True) + (dim == "run"))).max(dim)
    return last.clip(min=stated) if present.all() else last


def _spans(result: xr.Dataset, steps: xr.DataArray) -> xr.DataArray:
    """Return the gaps between recorded steps, where they can be trusted, and otherwise 0."""
    step, present = result.step.reset_coords(drop=True), _present(result, "step")
    if present is None:
        return steps * (step == 1)
    reached = present * step
    before = reached.copy(data=np.maximum.accumulate(reached.values, reached.get_axis_num("step")))
    gaps = present * (step - before.shift(step=1, fill_value=0))
    whole: xr.DataArray | bool = False
    if {"reward", "run_reward"} <= set(result.data_vars) and "run" not in result.reward.dims:
        total = (result.reward * gaps).sum("step") - _over_runs(result.run_reward)
        whole = abs(total) <= 1e-9 * (abs(result.reward) * gaps).sum("step")
    # The first of a row of consecutive steps is taken to stand alone, like the others.
    dense = ((gaps == 1) | ~present).isel(step=slice(1, None)).all("step") & (step.size > 1)
    return xr.where(whole, gaps, present * ((gaps == 1) | dense)).transpose(..., "step")


def _over_runs(values: xr.DataArray) -> xr.DataArray:
    return values.mean("run") if "run" in values.dims else values
