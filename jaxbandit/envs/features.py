"""Turns a table as people have it into rows of features, or says what is ambiguous in it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jaxbandit.core.frozen import frozen
from jaxbandit.envs.frames import as_numbers, require_columns

_MOST_NUMBERS = 2**31
_FEW = 20  # rows or classes, below which nothing is taken for a row number or a measurement
_NUMBER = r"\s*[-+−$€£]?\s*\d[\d.,'\s]*%?\s*"


def _tidied(value: Any) -> Any:
    return unicodedata.normalize("NFC", value.strip()) or None if isinstance(value, str) else value


def as_categories(what: str, column: pd.Series) -> pd.Series:
    """Return a column as categories, without spaces around them, and with none that is unused."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if types.is_numeric_dtype(column):
        return column.astype("category")
    column = column.map(_tidied).astype("category")
    names = column.cat.categories.astype(str)
    if (
        twice := names.str.normalize("NFKC").str.lower().str.rstrip(".").duplicated(keep=False)
        & (names.str.len() > 1)
    ).any():
        raise ValueError(
            f"{what} has {' and '.join(map(repr, names[twice][:2]))} in column '{column.name}'. "
            "Spell them alike, or if they differ, make the column a category."
        )
    return column


def _require_no_row_number(what: str, column: pd.Series) -> None:
    if not (types.is_integer_dtype(column) and len(column) >= _FEW and column.is_unique):
        return
    is_named = re.search(r"(?i:^unnamed|^index$|^row|(^|[\W_])id$)|[a-z]I[dD]$", str(column.name))
    if is_named or column.max() - column.min() == len(column) - 1:
        raise ValueError(
            f"{what}: the column '{column.name}' looks like a row number, which gives away classes "
            f"that are sorted. Pass drop=[{column.name!r}], or if it is a feature, make it a float."
        )


def _encoded(what: str, column: pd.Series) -> np.ndarray:
    """Return a column as numbers, or as one column of 0 and 1 for each of its categories."""
    name, is_category = column.name, isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind in "mM":
        raise ValueError(
            f"{what}: the column '{name}' holds times. Convert them, or pass drop=[{name!r}]."
        )
    if not (is_category or types.is_numeric_dtype(column)):
        known = column.dropna().astype(str)
        numeric = pd.to_numeric(known, errors="coerce").notna() | known.str.fullmatch(_NUMBER)
        is_category = not numeric.mean() > 0.5
        if is_category and len(known) >= _FEW and known.nunique() > 0.9 * len(known):
            raise ValueError(
                f"{what}: nearly every row has another text in the column '{name}'. Pass "
                f"drop=[{name!r}], or categories=[{name!r}] to give each a feature."
            )
    if is_category or (types.is_bool_dtype(column) and column.hasnans):
        column = as_categories(what, column)
        if len(column) * len(column.cat.categories) > _MOST_NUMBERS:
            raise ValueError(
                f"{what}: the column '{name}' has too many categories. Pass drop=[{name!r}]."
            )
        return pd.get_dummies(column, dummy_na=column.hasnans).to_numpy()
    advice = f" Fill it in, as with fillna, or pass drop=[{name!r}] or categories=[{name!r}]."
    return as_numbers(what, column.to_frame(), advice)


def as_features(
    what: str, frame: pd.DataFrame, categories: Sequence[Any], standardise: bool, constant: bool
) -> np.ndarray:
    """Encode each column in its place. `standardise` leaves those of categories as 0 and 1."""
    if frame.size > _MOST_NUMBERS:
        raise ValueError(f"{what} must have at most 2³¹ numbers, got the shape {frame.shape}.")
    named, parts = require_columns(what, frame, categories), []
    for name, column in frame.items():
        column = column.astype("category") if name in named else column.infer_objects()
        if isinstance(name, str):
            _require_no_row_number(what, column)
        part = _encoded(what, column)
        if standardise and part.dtype != bool:
            part = (part - part.mean()) / part.std() if np.ptp(part) else part * 0
        parts.append(part)
    return frozen(np.concatenate(parts + [np.ones((len(frame), 1))] * constant, 1, dtype=float))
