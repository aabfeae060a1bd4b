"""`summary` and `compare`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.results.reading import Reader, by_horizon, is_one_number, mean_and_error, position


def pair_table(result: xr.Dataset, columns: dict[str, Any], rows: np.ndarray) -> pd.DataFrame:
    index = pd.MultiIndex.from_product(
        [result.agent.values, result.env.values], names=["agent", "env"]
    )
    return pd.DataFrame({k: np.ravel(v) for k, v in columns.items()}, index)[rows.ravel()]


def _is_bound(result: xr.Dataset, name: str) -> bool:
    """Say whether it is an end of each run's own interval, whose mean would say nothing."""
    stem, _, end = name.rpartition("_")
    return end in ("low", "high") and f"{stem}_se" in result and "run" in result[stem].dims


def _figures(result: xr.Dataset) -> list[str]:
    """Return the variables that have one number for each run, or a curve of one number."""
    curves, of_runs = [], []
    for name in map(str, result.data_vars):
        if (
            not is_one_number(result[name])
            or name.startswith("trace_")
            or name.endswith("_quantile")
        ):
            continue
        if f"{name}_se" in result:
            curves.append(name)
        elif not name.endswith("_se") and name != "recommended" and not _is_bound(result, name):
            of_runs.append(name.removeprefix("run_") if name != "last_optimal" else "optimal")
    names = list(dict.fromkeys(curves + of_runs))
    return sorted(
        names, key=lambda name: {"reward": 0, "regret": 1, "hindsight_regret": 2}.get(name, 3)
    )


def _require_agreement(reader: Reader, regret: np.ndarray) -> None:
    """Check the regret's curve against the runs' totals, which record the same figure."""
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


def stacked(result: xr.Dataset, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Return one table from each horizon's, with the horizon as the last level of the rows."""
    if "horizon" not in result.dims:
        return tables[0]
    table = pd.concat(tables, keys=result.horizon.values, names=["horizon"]).drop(columns="steps")
    table = table.reorder_levels(["agent", "env", "horizon"])
    places = [
        pd.Index(np.ravel(result[dim])).get_indexer(table.index.get_level_values(dim))
        for dim in ("env", "agent")
    ]
    return table.iloc[np.lexsort(places)]


def summary(result: xr.Dataset) -> pd.DataFrame:
    """Return one row for each agent and environment, each figure with its standard error.

    `reward` is the mean per step, `regret` the total, and `optimal` the share of runs whose last
    pull was a best arm. Whatever else was kept follows. A figure that a slice cannot give is NaN.
    `stopped_at`, `error` and `simple_regret` leave out the `unstopped` runs. A study that aims to
    name the best arm has `error` in place of `optimal`.
    """
    return stacked(result, [_summary(Reader(part)) for part in by_horizon(result)])


def _summary(reader: Reader) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name in _figures(reader.result):
        if name == "optimal" and reader.identifies:  # their last pull may be a rival's
            continue
        columns[name], columns[f"{name}_se"] = reader.final(name)
    if all(np.isnan(column).all() for column in columns.values()):
        raise ValueError(
            "What is left of this result gives no figure. Cut its runs or its steps, not both."
        )
    if "regret" in columns:
        _require_agreement(reader, columns["regret"])
    if "stopped" in reader.result:
        columns["unstopped"] = reader.unstopped.sum(-1)
    columns |= {"runs": reader.runs, "steps": reader.last_step}
    return pair_table(reader.result, columns, reader.exists)


def _require_same_problems(reader: Reader) -> None:
    for name, values in reader.result.coords.items():
        if str(name).startswith("env_") and "agent" in values.dims:
            table = values.transpose("agent", ...).values.reshape(len(reader.exists), -1)
            if (pd.DataFrame(table).replace("", np.nan).nunique() > 1).any():
                raise ValueError(
                    f"The agents ran in different environments under one label: {name} differs."
                )


class Differences(NamedTuple):
    """Each agent less the baseline, as arrays of (agent, env)."""

    difference: np.ndarray
    se: np.ndarray
    freedom: np.ndarray
    runs: np.ndarray
    paired: np.ndarray
    defined: np.ndarray

    @np.errstate(invalid="ignore", divide="ignore")
    def p_values(self) -> np.ndarray:
        """Return the two-sided p-values of Student's test."""
        from scipy import special  # slow to load

        t = np.where(self.difference == 0, 0, np.abs(self.difference) / self.se)
        return 2 * special.stdtr(self.freedom, -t)


@np.errstate(invalid="ignore", divide="ignore")
def differences(reader: Reader, variable: str, base: Any) -> Differences:
    """Return each agent less the one at `base` in each environment.

    Runs are paired if they have the same seed and number. Without any, the test is Welch's.
    """
    _require_same_problems(reader)
    reader.require_rankable(variable)
    values = reader.for_means(reader.whole_runs(variable), variable)
    other = (base, np.arange(reader.exists.shape[1]))
    defined = reader.exists & reader.exists[other]
    defined[other] = False
    if (apart := defined & (reader.horizon != reader.horizon[other])).any():
        agent, env = np.argwhere(apart)[0]
        raise ValueError(
            f"{reader.result.agent.values[agent]} ran for {reader.horizon[agent, env]:,} steps, "
            f"and the baseline for {reader.horizon[other][env]:,}. Compare at one horizon."
        )
    shared = reader.has_run & reader.has_run[other] & (reader.seeds == reader.seeds[other])
    runs, paired = shared.sum(-1), shared.any(-1)
    found = [*mean_and_error(values - values[other], shared), runs - 1, runs]
    if not paired[defined].all():
        (mean, error), count = mean_and_error(values, reader.has_run), reader.runs
        variance, weight = error**2 + error[other] ** 2, error**4 / (count - 1)
        freedom = np.where(variance > 0, variance**2 / (weight + weight[other]), count - 1)
        unpaired = mean - mean[other], np.sqrt(variance), freedom, np.minimum(count, count[other])
        found = [np.where(paired, a, b) for a, b in zip(found, unpaired, strict=True)]
    if (found[3][defined] < 2).any():
        raise ValueError("A comparison needs at least two runs of each agent, or two in common.")
    if not np.isfinite(found[0][defined]).all():
        raise ValueError(f"The {variable} of some runs is NaN or infinite.")
    return Differences._make((*found, paired, defined))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be above 0 and below 1, got {level}. For 95%, write 0.95.")


def compare(
    result: xr.Dataset, baseline: Any, *, variable: str = "regret", level: float = 0.95
) -> pd.DataFrame:
    """Return each agent less the baseline, paired run by run where they have runs in common.

    All the intervals hold together with probability `level`: they are Student's, with
    Bonferroni's correction for the number of rows, which `p_value` has too.
    """
    from scipy import special

    require_level(level)
    readers = [Reader(part) for part in by_horizon(result)]
    base = position(readers[0].result, "agent", baseline)
    found = [differences(reader, variable, base) for reader in readers]
    if not (count := sum(part.defined.sum() for part in found)):
        raise ValueError("compare needs at least two agents with an environment in common.")
    tables = []
    for reader, part in zip(readers, found, strict=True):
        margin = -special.stdtrit(part.freedom, (1 - level) / (2 * count)) * part.se
        columns = {
            "difference": part.difference,
            "se": part.se,
            "low": part.difference - margin,
            "high": part.difference + margin,
            "p_value": np.minimum(count * part.p_values(), 1),
            "significant": np.abs(part.difference) > margin,
            "paired": part.paired,
            "runs": part.runs,
            "steps": reader.horizon,
        }
        tables.append(pair_table(reader.result, columns, part.defined))
    return stacked(result, tables)
