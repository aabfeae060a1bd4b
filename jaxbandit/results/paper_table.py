"""`table`: the table of a paper."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.results.directions import more_is_better
from jaxbandit.results.reading import Reader, by_horizon
from jaxbandit.results.short_names import short_env_names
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
    mark: str = "best"  # or "least", where it is not known which way is better

    @property
    def text(self) -> str:
        return "" if math.isnan(self.mean) else with_error(self.mean, self.se)

    def __repr__(self) -> str:
        return self.text + " *" * self.best


def _entries(reader: Reader, variable: str, more: bool | None, level: float) -> list[list[Entry]]:
    """Return each environment's column."""
    reader.require_rankable(variable)
    (mean, error), sign = reader.known_final(variable), -1 if more else 1
    best = np.argmin(np.where(np.isnan(mean), np.inf, sign * mean), 0)
    found = differences(reader, variable, best)
    worse = found.defined & (found.p_values() * found.defined.sum(0) < 1 - level)
    marked = reader.exists & ~(worse & (sign * found.difference > 0))
    entry = functools.partial(Entry, mark="least" if more is None else "best")
    return [
        list(map(entry, *own))
        for own in zip(*(x.T.tolist() for x in (mean, error, marked)), strict=True)
    ]


def table(
    result: xr.Dataset,
    variable: str | Sequence[str] = "regret",
    *,
    maximise: bool | Mapping[str, bool] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Return agents × environments, as mean ± standard error, for `jb.export`.

    A list of variables puts them side by side. In each column the best is marked, and so is each
    agent that the test of `compare` does not find worse at this `level`. `maximise` says which way
    is better, for several variables as a dict. For a variable of your own it is otherwise less,
    and the table's heading says so.
    """
    require_level(level)
    names = [variable] if isinstance(variable, str) else list(dict.fromkeys(variable))
    ways = maximise if isinstance(maximise, Mapping) else dict.fromkeys(names, maximise)
    if not names or ways.keys() - names or (len(names) > 1 and isinstance(maximise, bool)):
        raise ValueError(
            f"table needs at least one variable. For several, maximise is a dict from their names "
            f"to True or False; got {names} and {maximise}."
        )
    more = {name: more_is_better(name, ways.get(name)) for name in names}
    columns: dict[tuple[int, int], pd.Series] = {}
    for reader in map(Reader, by_horizon(result)):
        envs = short_env_names(reader.result)
        for name in names:
            for j, entries in enumerate(_entries(reader, name, more[name], level)):
                parts = [envs[j]] * (len(envs) > 1 or len(names) == 1)
                parts += (
                    [f"{int(reader.result.horizon):,} steps"] if "horizon" in result.dims else []
                )
                parts += [name.replace("_", " ")] * (len(names) > 1)
                columns[j, len(columns)] = pd.Series(entries, name=", ".join(parts))
    made = pd.concat([columns[place] for place in sorted(columns)], axis=1)
    unknown = ", ".join(name for name in names if more[name] is None)
    made.columns.name = f"{unknown}, least marked" if unknown else None
    return made.set_axis(pd.Index(reader.result.agent.values, name="agent"))
