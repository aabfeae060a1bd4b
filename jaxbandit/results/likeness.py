"""Checks that results which are to be joined come from the same code and measure the same."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from jaxbandit.core.code_digest import same_code
from jaxbandit.results.labels import FROM_ENV

# Older results lack these coordinates, so a missing one agrees with any.
TEXTS = {
    FROM_ENV: ("agent",),
    "code_of_agent": ("agent",),
    "code_of_env": ("env",),
    "code_of_stop": ("agent", "env"),
}


def merged_texts(results: Sequence[xr.Dataset], name: str) -> dict[tuple[str, ...], str]:
    """Return one of those coordinates by label, and refuse a label that stands for two codes."""
    merged: dict[tuple[str, ...], str] = {}
    for result in (result for result in results if name in result.coords):
        sizes = {dim: result.sizes[dim] for dim in ("agent", "env")}
        for place, text in np.ndenumerate(result.variables[name].set_dims(sizes).values):
            if not (isinstance(text, str) and text):
                continue
            labels = tuple(result.indexes[dim][place[dim == "env"]] for dim in TEXTS[name])
            if not (same_code(merged.setdefault(labels, text), text) or name == FROM_ENV):
                what = f"the stop rule of {labels[0]!r}" if len(labels) > 1 else repr(labels[0])
                raise ValueError(
                    f"The code of {what} differs between the results, or a value that it reads "
                    f"does. Give each version a label of its own. If the edit changed nothing, "
                    f"use result.drop_vars({name!r})."
                )
    return merged


def require_same_definitions(results: Sequence[xr.Dataset]) -> None:
    """Refuse a variable that two recorders or two metrics made under one name."""
    first: dict[str, dict[str, str]] = {}
    for name, variable in (item for result in results for item in result.data_vars.items()):
        if "recorded_by" in (own := variable.attrs):
            other = first.setdefault(str(name), own)
            if own["recorded_by"] != other["recorded_by"]:
                cause = f"{other['recorded_by']} in one result, and {own['recorded_by']} in another"
            elif not same_code(own.get("code", ""), other.get("code", "")):
                cause = "different code in two results"
            else:
                continue
            raise ValueError(
                f"{name} was recorded by {cause}. Rename it, or drop it with drop_vars."
            )


def require_same_selections(results: Sequence[xr.Dataset]) -> None:
    """Refuse results that were cut to different arms, or to different single labels."""

    def selection(result: xr.Dataset, dim: str) -> object:
        values = result[dim].values
        if dim == "arm" and values.ndim:
            is_whole = "env_arms" in result.coords and len(values) >= result.env_arms.max()
            in_order = "arm_name" in result.coords or np.array_equal(values, range(len(values)))
            return "all" if is_whole and in_order else values.tolist()
        return (
            "all"
            if values.ndim or (dim == "step" and "horizon" in result.coords)
            else values.item()
        )

    for dim in ("arm", "step", "quantile", "trace_run", "trace_step"):
        found = {str(selection(x, dim)) for x in results if dim in x.coords}
        if len(found) > 1:
            raise ValueError(
                f"The results hold different parts of {dim}: {' and '.join(sorted(found))}. "
                "Combine them first, and select after."
            )


def require_same_axes(name: str, results: Sequence[xr.Dataset]) -> None:
    if len(found := {frozenset(result[name].dims) for result in results}) > 1:
        differing = sorted(map(str, frozenset.union(*found) - frozenset.intersection(*found)))
        raise ValueError(
            f"{name} has the dimension {differing[0]!r} in only some results. Combine before you "
            "select, or give its axes one name with result.rename."
        )
