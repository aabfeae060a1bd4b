"""`accuracy`: how near each estimator came to a policy's true value."""

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.recording.off_policy import ESTIMATORS
from jaxbandit.results.reading import Reader, by_horizon, mean_and_error
from jaxbandit.results.tables import pair_table, stacked


@np.errstate(invalid="ignore", divide="ignore")
def _accuracy(reader: Reader, name: str) -> pd.DataFrame:
    truth, value, low, high = map(
        reader.whole_runs, ("policy_value", name, f"{name}_low", f"{name}_high")
    )
    defined = reader.has_run & ~np.isnan(value - truth)
    bounded = defined & np.isfinite(high - low)
    square, square_se = mean_and_error((value - truth) ** 2, defined)
    figures = {
        "bias": mean_and_error(value - truth, defined),
        "rmse": (np.sqrt(square), square_se / (2 * np.sqrt(square))),
        "coverage": mean_and_error(1.0 * ((low <= truth) & (truth <= high)), bounded),
        "width": mean_and_error(high - low, bounded),
    }
    columns = {
        k + end: x for k, pair in figures.items() for end, x in zip(("", "_se"), pair, strict=True)
    }
    columns["no_interval"] = (defined & ~bounded).sum(-1)
    columns["undefined"] = (reader.has_run & ~defined).sum(-1)
    columns |= {"runs": reader.runs, "steps": reader.horizon}
    return pair_table(reader.result, columns, reader.exists)


def accuracy(result: xr.Dataset) -> pd.DataFrame:
    """Return each estimator's bias, RMSE and coverage, from a study with `keep=jb.OffPolicy(...)`.

    `coverage` and `width` are those of the 95% intervals that were given. `no_interval` counts the
    runs that supported none, and `undefined` those without an estimate.
    """
    readers = [Reader(part) for part in by_horizon(result)]
    if "policy_value" not in result:
        raise ValueError("No policy was evaluated. Pass keep=jb.OffPolicy(policy) to simulate.")
    if result.policy_value.isnull().all():
        raise ValueError(
            "In every run, the policy gives a chance to an arm at a step when the agent gave it "
            "none, so no log can judge it. Put the agent in agents.Floor."
        )
    tables = {name: stacked(result, [_accuracy(x, name) for x in readers]) for name in ESTIMATORS}
    table = pd.concat(tables, names=["estimator"])
    by_pair = np.arange(len(table)).reshape(len(tables), -1).T.ravel()
    return table.iloc[by_pair].reorder_levels([*table.index.names[1:], "estimator"])
