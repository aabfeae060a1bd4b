from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbandit.core.agent import Scalar
from jaxbandit.core.frozen import frozen
from jaxbandit.envs.examples import FromRows, Position
from jaxbandit.envs.features import as_categories, as_features
from jaxbandit.envs.frames import aligned, as_frame, as_names, require_columns
from jaxbandit.support import BINARY

_FEW_CLASSES = 20


def _classes(labels: Any, frame: pd.DataFrame, has_index: bool, categories: list[Any]) -> pd.Series:
    """Return the labels as categories, in the order of the frame's rows."""
    if np.shape(labels)[1:] == (1,):
        labels = labels.iloc[:, 0] if isinstance(labels, pd.DataFrame) else np.ravel(labels)
    if np.ndim(labels) != 1 or len(labels) != len(frame):
        raise ValueError(
            f"Classification needs features, and one label for each of their {len(frame):,} "
            f"rows, got the shapes {frame.shape} and {np.shape(labels)}."
        )
    if isinstance(labels, pd.Series) and has_index:
        labels = aligned("Classification's features and labels", labels, frame.index)
    column = pd.Series(np.asarray(labels) if isinstance(labels, Array) else labels).set_axis(
        frame.index
    )
    classes = as_categories(
        "Classification", column.astype("category") if column.name in categories else column
    )
    if classes.hasnans:
        raise ValueError(
            f"Classification has a missing label in row {classes.index[classes.isna().argmax()]}."
        )
    values = classes.cat.categories
    if column.dtype.kind in "iuf" and len(values) > _FEW_CLASSES and column.name not in categories:
        are_codes = not (values % 1).any() and values[-1] - values[0] < 1.1 * len(values)
        if not are_codes and ((values % 1).any() or len(values) ** 2 > len(column)):
            raise ValueError(
                f"Classification's labels are {len(values):,} different numbers, which look like "
                "a measurement. Group them with pd.cut, or if each is a class, use a category."
            )
    return classes


def _without_label(frame: pd.DataFrame, classes: pd.Series) -> pd.DataFrame:
    """Drop a named column that is the label itself, and refuse one that spells it otherwise."""
    codes, count = classes.cat.codes.to_numpy(), len(classes.cat.categories)
    for name, column in frame.items():
        if (
            not isinstance(name, str)
            or column[:1000].nunique() > count
            or column.nunique() != count
        ):
            continue
        is_large = len(frame) >= 10 * count and frame.shape[1] > 1
        if (name == classes.name or is_large) and column.astype(str).equals(classes.astype(str)):
            frame = frame.drop(columns=name)
        elif (
            is_large
            and column.dtype.kind != "f"
            and column.groupby(codes).nunique(dropna=False).max() == 1
        ):
            raise ValueError(
                f"Classification's column '{name}' is the label under other names. Pass "
                f"drop=[{name!r}], or if it is meant as a feature, encode it as floats."
            )
    return frame


@final
class Classification(FromRows):
    """The context is a row of features, the arms are the classes, and the right class pays 1.

    `features` is a DataFrame, a 2-D array or a sparse matrix. `labels` has each row's class, or
    names that column. Text and category columns, and those named in `categories`, become one
    feature for each value. `drop` leaves columns out, `standardise` scales the numbers to mean 0
    and sd 1, and `constant` adds a feature that is always 1.

    Each run takes the rows in a random order of its own, and shuffles again when it has seen all.
    The regret counts the mistakes.
    """

    features: np.ndarray
    labels: np.ndarray
    arms: int
    arm_names: tuple[str | int, ...] | None = eqx.field(static=True)

    support = BINARY

    def __init__(
        self,
        features: Any,
        labels: Any,
        *,
        constant: bool = False,
        standardise: bool = False,
        categories: Sequence[Any] = (),
        drop: Sequence[Any] = (),
    ) -> None:
        frame = as_frame(what := "Classification.features", features)
        named = require_columns(what, frame, categories)
        if np.ndim(labels) == 0:
            labels = frame[require_columns(what, frame, labels)[0]]
            frame = frame.drop(columns=labels.name)
        classes = _classes(labels, frame, isinstance(features, pd.DataFrame), named)
        frame = _without_label(frame.drop(columns=require_columns(what, frame, drop)), classes)
        if frame.empty:
            raise ValueError("Classification needs at least one feature beside the label.")
        named = [name for name in named if name in frame.columns]
        self.features = as_features(what, frame, named, standardise, constant)
        self.labels = frozen(classes.cat.codes.to_numpy(np.int32, copy=True))
        self.arms = len(classes.cat.categories)
        self.arm_names = as_names("Classification", classes.cat.categories, None)

    def arguments(self) -> dict[str, Any]:
        return self._described(self.labels)

    def means(self, state: Position, t: Scalar) -> Array:
        return (jnp.arange(self.arms) == jnp.asarray(self.labels)[state.row]).astype(float)
