"""A policy's chances for the rows of a log, some rows at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxbandit.core.suggestions import suggestion
from jaxbandit.envs.frames import aligned
from jaxbandit.logs.log import Log
from jaxbandit.recording.off_policy import checked_chances

_NUMBERS = 2**20  # chances that are held at once


def _by_name(table: pd.DataFrame, log: Log) -> np.ndarray:
    """Put columns that are named after arms in the log's order. An arm without one gets 0."""
    places = {str(name): i for i, name in enumerate(log.arm_names)}
    chances = np.zeros((len(table), log.arms))
    for name, column in table.items():
        if str(name) in places:
            chances[:, places[str(name)]] += column.to_numpy(float, na_value=np.nan)
        elif column.any():
            raise ValueError(
                f"The policy chooses the arm {name!r}, which the log does not have. "
                + suggestion(str(name), places)
            )
    return chances


def _in_order(rows: Any, log: Log) -> np.ndarray:
    """Return (rows, arms) from a DataFrame, an array, or a list of rows that may be dicts."""
    if isinstance(rows, list) and isinstance(rows[0], Mapping | pd.Series):
        rows = pd.DataFrame([dict.fromkeys(log.arm_names, 0.0) | dict(row) for row in rows])
    if isinstance(rows, pd.DataFrame):
        is_named = not isinstance(rows.columns, pd.RangeIndex) or rows.shape[1] != log.arms
        return _by_name(rows, log) if is_named else rows.to_numpy(float, na_value=np.nan)
    if (rows := np.asarray(rows)).shape[1:] != (log.arms,) or rows.dtype.kind not in "biuf":
        raise ValueError(
            f"The policy must give a chance for each of the log's {log.arms} arms, or a dict from "
            f"arm to chance, got shape {rows.shape[1:]} of {rows.dtype}. An arm that was never "
            "logged cannot be judged."
        )
    return rows.astype(float, copy=False)


def _of_function(policy: Callable[[Any], Any], log: Log) -> Callable[[slice], np.ndarray]:
    """Call a JAX function of numbers for many rows at once, and others once for each context."""
    if (context := log.context) is None:
        raise ValueError("The policy is a function of the context, but the log has none.")
    is_table = isinstance(context, pd.DataFrame)
    if not is_table or all(x.kind in "biuf" for x in context.dtypes):
        numbers = context.to_numpy(float) if is_table else context
        batched = jax.jit(jax.vmap(lambda x: jnp.asarray(policy(x))))
        with jax.enable_x64(True):
            try:
                batched.eval_shape(numbers[:1])
            except Exception:  # a real mistake shows again below, with plain values
                pass
            else:
                return jax.enable_x64(True)(lambda rows: _in_order(batched(numbers[rows]), log))

    def one_by_one(rows: slice) -> np.ndarray:
        part = context.iloc[rows] if is_table else context[rows]
        table = part if is_table else pd.DataFrame(part.reshape(len(part), -1))
        kinds = table.groupby(list(table), sort=False, dropna=False, observed=True).ngroup()
        first = np.unique(kinds, return_index=True)[1]
        distinct = part.iloc[first].to_records(index=False) if is_table else part[first]
        return _in_order(list(map(policy, distinct)), log)[kinds]

    return one_by_one


def chances_by_rows(policy: Any, log: Log) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield some rows and their chances, or all rows and the one row of chances that they share."""
    if isinstance(policy, Mapping | pd.Series) or (not callable(policy) and np.ndim(policy) == 1):
        yield slice(0, len(log)), checked_chances(_in_order([policy], log), lambda row: "")
        return
    if not callable(policy) and (np.ndim(policy) != 2 or len(policy) != len(log)):
        raise ValueError(
            f"A policy is a chance for each arm, one such row for each of the log's {len(log):,} "
            f"rows, or a function of the context, got shape {np.shape(policy)}."
        )
    read = _of_function(policy, log) if callable(policy) else rows_of("policy", policy, log)
    for rows in pieces(log):
        names = log.index[rows]
        yield rows, checked_chances(read(rows), lambda row: f" in row {names[row]}")  # noqa: B023


def rows_of(what: str, table: Any, log: Log) -> Callable[[slice], np.ndarray]:
    """Return a way to read some rows of a table of (rows, arms)."""
    if isinstance(table, pd.DataFrame):
        if not table.index.equals(pd.RangeIndex(len(log))) or log.index.isin(table.index).all():
            table = aligned(f"The log and the {what}", table, log.index)
        return lambda rows: _in_order(table.iloc[rows], log)
    table = np.asarray(table)
    return lambda rows: _in_order(table[rows], log)


def pieces(log: Log) -> Iterator[slice]:
    size = max(_NUMBERS // log.arms, 1)
    return (slice(first, min(first + size, len(log))) for first in range(0, len(log), size))
