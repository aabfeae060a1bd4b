"""`table`: the table of a paper."""

import dataclasses
import math

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.results.directions import more_is_better
from jaxbandit.results.reading import Reader, by_horizon
from jaxbandit.results.tables import differences, require_level


def with_error(value: float, error: float) -> str:
    """Return the value rounded to the two digits of its error that mean anything."""
    if not (math.isfinite(error) and error > 1e-12 * abs(value)):
        return f"{value:.6g}"
    places = 1 - math.floor(math.log10(float(f"{error:.2g}")))
    if places > 10:
        return f"{value:.6g} ± {error:.2g}"
    return " ± ".join(f"{round(x, places):.{max(places, 0)}f}" for x in (value, error))


@dataclasses.dataclass(frozen=True, repr=False)
class Entry:
    """A mean with its standard error. `best` if it is the best, or not significantly worse."""

    mean: float
    se: float
    best: bool

    @property
    def text(self) -> str:
        return "" if math.isnan(self.mean) else with_error(self.mean, self.se)

    def __repr__(self) -> str:
        return self.text + " *" * self.best


def table(
    result: xr.Dataset,
    variable: str = "regret",
    *,
    maximise: bool | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Return agents × environments, as mean ± standard error, for `jb.export`.

    In each column the best is marked, and so is each agent that the test of `compare` does not
    find worse at this `level`. `maximise` says which way is better. For a variable of your own it
    is otherwise less, and the table's heading says so.
    """
    require_level(level)
    more = more_is_better(variable, maximise)
    sign = -1 if more else 1
    columns: dict[tuple[int, int], pd.Series] = {}
    for part in by_horizon(result):
        reader = Reader(part)
        reader.require_rankable(variable)
        mean, error = reader.known_final(variable)
        best = np.argmin(np.where(np.isnan(mean), np.inf, sign * mean), 0)
        found = differences(reader, variable, best)
        worse = found.defined & (found.p_values() * found.defined.sum(0) < 1 - level)
        marked = reader.exists & ~(worse & (sign * found.difference > 0))
        for j, env in enumerate(reader.result.env.values):
            name = f"{env}, {int(part.horizon):,} steps" if "horizon" in result.dims else env
            entries = map(Entry, mean[:, j].tolist(), error[:, j].tolist(), marked[:, j].tolist())
            columns[j, len(columns)] = pd.Series(list(entries), name=name)
    made = pd.concat([columns[place] for place in sorted(columns)], axis=1)
    made.columns.name = f"{variable}, least marked" if more is None else None
    return made.set_axis(pd.Index(reader.result.agent.values, name="agent"))
