"""Reading users' arrays and DataFrames, with errors that give a bad cell's place."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jax import Array
from pandas.api import types

from jaxbandit.core.suggestions import suggestion


def as_frame(what: str, data: Any) -> pd.DataFrame:
    if hasattr(data, "toarray"):  # a sparse matrix
        if math.prod(data.shape) > 2**31:
            raise ValueError(f"{what} must have at most 2³¹ numbers, got the shape {data.shape}.")
        data = data.toarray()
    if isinstance(data, str) or np.ndim(data if not isinstance(data, Mapping) else [[0]]) != 2:
        raise TypeError(f"{what} must be a 2-D array or a DataFrame, got shape {np.shape(data)}.")
    frame = pd.DataFrame(np.asarray(data) if isinstance(data, Array) else data)
    if frame.empty:
        raise ValueError(f"{what} is empty.")
    return frame


def as_numbers(what: str, frame: pd.DataFrame, advice: str = "") -> np.ndarray:
    """Return the frame as floats, or an error that gives the place of its first bad cell."""
    columns = [
        column.astype(str) if column.dtype.kind in "mM" else column for _, column in frame.items()
    ]
    values = np.stack(
        [pd.to_numeric(c, errors="coerce").to_numpy(float, na_value=np.nan) for c in columns], 1
    )
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        cell = frame.iat[row, column]
        problem = "a missing value" if pd.isna(cell) else f"'{cell}', which is not a finite number,"
        raise ValueError(
            f"{what} has {problem} in row {frame.index[row]}, column '{frame.columns[column]}'."
            + advice
        )
    return values


def _text(name: Any) -> str:
    return ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def as_names(
    what: str, labels: pd.Index, given: Sequence[Any] | None
) -> tuple[str | int, ...] | None:
    if given is None and labels.equals(pd.RangeIndex(len(labels))):
        return None
    given = list(labels if given is None else given)
    whole = all(isinstance(name, int | np.integer) and not isinstance(name, bool) for name in given)
    names = pd.Index([int(name) if whole else _text(name) for name in given], object)
    if len(names) != len(labels):
        raise ValueError(f"{what} has {len(labels)} arms, but {len(names)} names.")
    if names.has_duplicates:
        raise ValueError(f"{what} has two arms named {names[names.duplicated()][0]!r}.")
    return tuple(names)


def aligned(what: str, column: Any, index: pd.Index) -> Any:
    """Put a Series or a DataFrame in the order of this index, as pandas matches rows everywhere."""
    if column.index.equals(index):
        return column
    if not (column.index.is_unique and index.is_unique and column.index.isin(index).all()):
        raise ValueError(
            f"{what} have different indexes, so their rows cannot be matched. To match them by "
            "position, pass .to_numpy()."
        )
    return column.reindex(index)


def require_columns(what: str, frame: pd.DataFrame, names: Any) -> list[Any]:
    names = list(names) if types.is_list_like(names) else [names]
    for name in names:
        if name not in frame.columns:
            hint = suggestion(name, map(str, frame.columns))
            raise ValueError(f"{what} has no column {name!r}. {hint}")
    return names


def _column(what: str, role: str, value: Any, data: pd.DataFrame | None) -> pd.Series:
    if data is not None and types.is_hashable(value):
        if not isinstance(data, pd.DataFrame):
            raise TypeError(f"data must be a DataFrame, as from pd.read_csv, got {data!r:.60}.")
        return data[require_columns("data", data, [value])[0]]
    of_tuples = isinstance(value, list) and all(isinstance(item, tuple) for item in value)
    if not (of_tuples and role == "arm") and np.ndim(value) != 1:
        raise TypeError(
            f"{what}'s {role} must be a sequence with one entry for each row, or a column's "
            f"name together with data=, got {value!r:.60}."
        )
    column = pd.Series(np.asarray(value) if isinstance(value, Array) else value)
    if data is not None and not isinstance(value, pd.Series) and len(column) == len(data):
        column = column.set_axis(data.index)
    return column.rename(role) if column.name is None else column


def logged_columns(
    what: str, given: dict[str, Any], data: pd.DataFrame | None
) -> dict[str, pd.Series]:
    """Return the arm and the other columns of logged rows, each given itself or by name."""
    columns = {role: _column(what, role, value, data) for role, value in given.items()}
    if len(set(lengths := [len(column) for column in columns.values()])) > 1 or not lengths[0]:
        raise ValueError(
            f"{what} needs {' and '.join(columns)} of one length above 0, got {lengths}."
        )
    series = [role for role, value in given.items() if isinstance(value, pd.Series)]
    for role in series:
        first, index = (series[0], given[series[0]].index) if data is None else ("data", data.index)
        columns[role] = aligned(f"{what}'s {first} and {role}", columns[role], index)
    if (missing := columns["arm"].isna()).any():
        raise ValueError(f"{what} has a missing arm in row {missing.idxmax()}.")
    return columns
