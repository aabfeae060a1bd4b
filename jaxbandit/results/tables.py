"""`summary` and `compare`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.results.reading import Reader, mean_and_error, position


def _table(result: xr.Dataset, columns: dict[str, Any], rows: np.ndarray) -> pd.DataFrame:
    index = pd.MultiIndex.from_product(
        [result.agent.values, result.env.values], names=["agent", "env"]
    )
    return pd.DataFrame({k: np.ravel(v) for k, v in columns.items()}, index)[rows.ravel()]


def _figures(result: xr.Dataset) -> list[str]:
    """The variables that have one number for each run, or a curve of one number."""
    curves, of_runs = [], []
    for name in map(str, result.data_vars):
        if "arm" in result[name].dims or name.startswith("trace_") or name.endswith("_quantile"):
            continue
        if f"{name}_se" in result:
            curves.append(name)
        elif not name.endswith("_se") and name != "recommended":
            of_runs.append(name.removeprefix("run_") if name != "last_optimal" else "optimal")
    names = list(dict.fromkeys(curves + of_runs))
    return sorted(names, key=lambda name: {"reward": 0, "regret": 1}.get(name, 2))


def _require_agreement(reader: Reader, regret: np.ndarray) -> None:
    """The curve and the runs' totals are two records of one figure."""
    if "regret" not in reader.result or "run" in reader.result.regret.dims:
        return
    whole = reader.exists & reader.has_all_runs
    if whole[reader.exists].all() and reader.steps.size:
        curve = reader.at_last_step(reader.curve("regret"))
        if not np.allclose(curve[whole], regret[whole], rtol=1e-6, equal_nan=True):
            raise ValueError(
                "The result's regret and its run_regret disagree. It is damaged, or one of them "
                "was changed alone."
            )


def summary(result: xr.Dataset) -> pd.DataFrame:
    """One row for each agent and environment, each figure with its standard error.

    `reward` is the mean per step, `regret` the total, and `optimal` the share of runs whose last
    pull was a best arm. Whatever else was kept follows. A figure that a slice cannot give is NaN.
    """
    reader = Reader(result)
    columns: dict[str, Any] = {}
    for name in _figures(reader.result):
        columns[name], columns[f"{name}_se"] = reader.final(name)
    if all(np.isnan(column).all() for column in columns.values()):
        raise ValueError(
            "What is left of this result gives no figure. Cut its runs or its steps, not both."
        )
    if "regret" in columns:
        _require_agreement(reader, columns["regret"])
    columns |= {"runs": reader.runs, "steps": reader.last_step}
    return _table(reader.result, columns, reader.exists)


def _require_same_problems(reader: Reader) -> None:
    for name, values in reader.result.coords.items():
        if str(name).startswith("env_") and "agent" in values.dims:
            table = values.transpose("agent", ...).values.reshape(len(reader.exists), -1)
            if (pd.DataFrame(table).replace("", np.nan).nunique() > 1).any():
                raise ValueError(
                    f"The agents ran in different environments under one label: {name} differs."
                )


def paired_differences(reader: Reader, variable: str, base: Any) -> dict[str, np.ndarray]:
    """Each agent less the one at `base` in each environment, over the runs that both have."""
    _require_same_problems(reader)
    values, envs = reader.whole_runs(variable), np.arange(reader.exists.shape[1])
    both = reader.exists & reader.exists[base, envs]
    if (apart := both & (reader.horizon != reader.horizon[base, envs])).any():
        agent, env = np.argwhere(apart)[0]
        raise ValueError(
            f"{reader.result.agent.values[agent]} ran for {reader.horizon[agent, env]:,} steps, "
            f"and the baseline for {reader.horizon[base, envs][env]:,}. Compare at one horizon."
        )
    shared = reader.has_run & reader.has_run[base, envs]
    difference, error = mean_and_error(values - values[base, envs], shared)
    return {"difference": difference, "se": error, "runs": shared.sum(-1), "both": both}


def p_values(found: dict[str, np.ndarray]) -> np.ndarray:
    """Student's, two-sided."""
    from scipy import special  # slow to load

    with np.errstate(invalid="ignore", divide="ignore"):
        t = np.where(found["difference"] == 0, 0, np.abs(found["difference"]) / found["se"])
    return 2 * special.stdtr(found["runs"] - 1, -t)


def compare(
    result: xr.Dataset, baseline: Any, *, variable: str = "regret", level: float = 0.95
) -> pd.DataFrame:
    """Each agent less the baseline, paired run by run.

    All the intervals hold together with probability `level`: they are Student's, with
    Bonferroni's correction for the number of rows, which `p_value` has too.
    """
    from scipy import special

    reader = Reader(result)
    base = position(reader.result, "agent", baseline)
    if not 0 < level < 1:
        raise ValueError(f"level must be above 0 and below 1, got {level}. For 95%, write 0.95.")
    found = paired_differences(reader, variable, base)
    difference, error, runs, rows = found.values()
    rows[base] = False
    if not rows.any() or runs[rows].min() < 2:
        raise ValueError(
            "compare needs at least two agents with two runs in common, in one environment."
        )
    if not np.isfinite(difference[rows]).all():
        raise ValueError(f"The {variable} of some runs is NaN or infinite.")
    margin = -special.stdtrit(runs - 1, (1 - level) / (2 * rows.sum())) * error
    columns = {
        "difference": difference,
        "se": error,
        "low": difference - margin,
        "high": difference + margin,
        "p_value": np.minimum(rows.sum() * p_values(found), 1),
        "significant": np.abs(difference) > margin,
        "runs": runs,
        "steps": reader.horizon,
    }
    return _table(reader.result, columns, rows)
