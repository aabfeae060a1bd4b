"""Models q of a log's rewards. No row's q is fitted to that row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.logs.log import Log
from jaxbandit.logs.policies import pieces, rows_of

# From some rows and their chances, to each row's q of the logged arm and its Σπq
RewardModel = Callable[[slice, np.ndarray], tuple[np.ndarray, np.ndarray]]
_FOLDS = 5
_FEW_ROWS = 10  # of an arm, below which their mean stands in for a regressor


def of_logged_arms(table: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """Return each row's entry for its arm, from a row for each or one for all."""
    return table[0, arms] if len(table) == 1 else table[np.arange(len(arms)), arms]


def _arm_means(log: Log) -> RewardModel:
    """Each arm's mean over the other rows. Without any, it is the mean of all other rows."""
    counts, totals = (np.bincount(log.arm, x, log.arms) for x in (None, log.reward))
    means = totals / np.maximum(counts, 1)

    def predict(rows: slice, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        arm, reward = log.arm[rows], log.reward[rows]
        overall, others = (totals.sum() - reward) / max(len(log) - 1, 1), counts[arm] - 1
        q = np.where(others > 0, (totals[arm] - reward) / np.maximum(others, 1), overall)
        expected = chances @ means + (chances @ (counts == 0)) * overall
        return q, expected + of_logged_arms(chances, arm) * (q - means[arm])

    return predict


def _from_rows(log: Log, read: Callable[[slice], np.ndarray]) -> RewardModel:
    def predict(rows: slice, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = []
        for part in pieces(log) if len(chances) < rows.stop - rows.start else [rows]:
            if not (is_finite := np.isfinite(q := read(part)).all(1)).all():
                place = log.index[part][is_finite.argmin()]
                raise ValueError(f"The model's q is missing or infinite in row {place}.")
            found.append([of_logged_arms(q, log.arm[part]), (q * chances).sum(1)])
        logged, expected = np.concatenate(found, 1)
        return logged, expected

    return predict


def _cross_fitted(regressor: Any, log: Log) -> Callable[[slice], np.ndarray]:
    """Fit a copy for each arm and fold, to that arm's rows in the other folds."""
    from sklearn import base

    if base.is_classifier(regressor):
        raise TypeError(f"model must predict a number, but {regressor!r} is a classifier.")
    if (features := log.features) is None:
        raise ValueError("A regressor needs contexts. Give the log some, or leave model out.")
    has_arm_rows = features.ndim == 3 and features.shape[1] == log.arms
    folds = np.random.default_rng(0).permutation(len(log)) % _FOLDS

    def inputs(rows: np.ndarray, arm: int) -> np.ndarray:
        return features[rows, arm] if has_arm_rows else features[rows].reshape(len(rows), -1)

    def fitted(fold: int, arm: int, rows: np.ndarray) -> Callable[[np.ndarray], Any]:
        if len(rows := rows[folds[rows] != fold]) >= _FEW_ROWS:
            return base.clone(regressor).fit(inputs(rows, arm), log.reward[rows]).predict
        mean = log.reward[rows if len(rows) else folds != fold].mean()
        return lambda _: mean

    by_arm = np.split(np.argsort(log.arm), np.bincount(log.arm, None, log.arms).cumsum()[:-1])
    models = [[fitted(fold, *own) for own in enumerate(by_arm)] for fold in range(_FOLDS)]

    def read(rows: slice) -> np.ndarray:
        q = np.empty((rows.stop - rows.start, log.arms))
        for fold in np.unique(folds[rows]):
            (own,) = np.nonzero(folds[rows] == fold)
            for arm, predict in enumerate(models[fold]):
                q[own, arm] = predict(inputs(own + rows.start, arm))
        return q

    return read


def reward_model(model: Any, log: Log) -> RewardModel:
    if model is None:
        return _arm_means(log)
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Write {model.__name__}().")
    if hasattr(model, "fit"):
        return _from_rows(log, _cross_fitted(model, log))
    if np.shape(model) not in ((log.arms,), (len(log), log.arms)):
        raise ValueError(
            f"model must be a regressor, or q in the shape ({log.arms},) or ({len(log)}, "
            f"{log.arms}), got shape {np.shape(model)}."
        )
    if isinstance(model, pd.Series):
        model = model.rename(str).reindex(list(map(str, log.arm_names)))
    table = model if np.ndim(model) == 2 else np.broadcast_to(model, (len(log), log.arms))
    return _from_rows(log, rows_of("model", table, log))
