"""`summary` and `compare`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.results import reading

_OF_RUNS = ("error", "simple_regret", "stopped", "stopped_at")


def _table(result: xr.Dataset, columns: dict[str, Any]) -> pd.DataFrame:
    index = pd.MultiIndex.from_product(
        [result.agent.values, result.env.values], names=["agent", "env"]
    )
    return pd.DataFrame({k: np.ravel(v) if np.ndim(v) else v for k, v in columns.items()}, index)


def summary(result: xr.Dataset) -> pd.DataFrame:
    """One row for each agent and environment, each figure with its standard error.

    `reward` is the mean per step, `regret` the total, and `optimal` the share of best pulls at
    the last recorded step. Whatever else was kept follows.
    """
    result = reading.with_dimensions(result)
    curves = [
        name
        for name in map(str, result.data_vars)
        if f"{name}_se" in result and not {"arm", "run"} & {*result[name].dims}
    ]
    first = [name for name in ("reward", "regret") if name in result or f"run_{name}" in result]
    columns: dict[str, Any] = {}
    for name in dict.fromkeys([*first, *curves, *(name for name in _OF_RUNS if name in result)]):
        columns[name], columns[f"{name}_se"] = reading.final(result, name)
    from_totals = reading.last_step(result) == reading.horizon(result) and "run" in result.coords
    runs = result.run.size if from_totals else result.attrs.get("runs")
    return _table(result, columns | {"runs": runs, "steps": reading.last_step(result)})


def compare(
    result: xr.Dataset, baseline: Any, *, variable: str = "regret", level: float = 0.95
) -> pd.DataFrame:
    """Each agent less the baseline, paired run by run, over the whole horizon.

    All the intervals hold together with probability `level`: they are Student's, with
    Bonferroni's correction for the number of rows, which `p_value` has too.
    """
    from scipy import special

    result = reading.with_dimensions(result)
    base = reading.position(result, "agent", baseline)
    values = reading.run_values(result, variable)
    if not 0 < level < 1:
        raise ValueError(f"level must be above 0 and below 1, got {level}. For 95%, write 0.95.")
    agents, envs, runs = values.shape
    if agents < 2 or runs < 2:
        raise ValueError(
            f"compare needs at least two agents and two runs, got {agents} and {runs}."
        )
    others = np.arange(agents) != base
    difference, error = reading.mean_and_error(values[others] - values[base])
    count = (agents - 1) * envs
    margin = -special.stdtrit(runs - 1, (1 - level) / (2 * count)) * error
    with np.errstate(invalid="ignore", divide="ignore"):
        t = np.where(difference == 0, 0, np.abs(difference) / error)
    columns = {
        "difference": difference,
        "se": error,
        "low": difference - margin,
        "high": difference + margin,
        "p_value": np.minimum(2 * count * special.stdtr(runs - 1, -t), 1),
        "significant": np.abs(difference) > margin,
        "steps": reading.horizon(result),
    }
    return _table(result.isel(agent=others), columns)
