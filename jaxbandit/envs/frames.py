"""Reading users' arrays and DataFrames, with errors that give a bad cell's place."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jax import Array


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
