"""`Log`: decisions that were really made."""

import functools
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.envs.features import as_categories, as_features
from jaxbandit.envs.frames import aligned, as_names, as_numbers, logged_columns, require_columns
from jaxbandit.recording.opening import Opening
from jaxbandit.results.reading import position, with_dimensions


def _as_context(context: Any, data: pd.DataFrame | None, index: pd.Index) -> Any:
    """Return named columns as a DataFrame, and anything else as an array with a row for each."""
    if data is not None and np.ndim(context) < 2 and np.asarray(context).dtype.kind == "U":
        return data[require_columns("data", data, context)]
    if isinstance(context, pd.Series | pd.DataFrame) and len(context) == len(index):
        return aligned("Log's arm and context", pd.DataFrame(context), index)
    if np.ndim(context) == 0 or len(context) != len(index):
        raise ValueError(
            f"Log's context needs one entry for each of the {len(index):,} rows, or columns' "
            f"names together with data=, got shape {np.shape(context)}."
        )
    if (array := np.asarray(context)).dtype.kind not in "biuf":
        return pd.DataFrame(array, index)
    if not (is_finite := np.isfinite(array).reshape(len(array), -1).all(1)).all():
        raise ValueError(
            f"Log's context is missing or infinite in row {index[is_finite.argmin()]}."
        )
    return array


class Log:
    """Logged decisions: each row's arm, its reward, and the chance with which it was chosen.

    Give sequences, or the names of columns of `data`. `context` has a row for each, or names some
    columns, which may hold text. Arms are in sorted order, or in that of a categorical column.

    >>> Log(["b", "a", "b"], [1, 0, 0], [0.5, 0.5, 0.5])
    Log(3 rows, 2 arms)
    """

    def __init__(
        self,
        arm: Any,
        reward: Any,
        probability: Any,
        context: Any = None,
        data: pd.DataFrame | None = None,
    ) -> None:
        given = {"arm": arm, "reward": reward, "probability": probability}
        columns = logged_columns("Log", given, data)
        series = (
            x.index
            for x in (data, *given.values(), context)
            if isinstance(x, pd.Series | pd.DataFrame)
        )
        self.index: pd.Index = next(series, columns["arm"].index)
        arms = pd.Categorical(columns["arm"])
        if columns["arm"].dtype.kind == "O" and columns["arm"].dtype != "category":
            tidy = as_categories("Log", arms.categories.to_series(name=columns["arm"].name)).array
            arms = tidy.take(arms.codes)  # "A" and "A " are one arm
            if arms.isna().any():
                raise ValueError(
                    f"Log has a missing arm in row {self.index[arms.isna().argmax()]}."
                )
        self.arm, self.arms = np.array(arms.codes), len(arms.categories)
        self.arm_names = as_names("Log", arms.categories, None) or tuple(range(self.arms))
        self.reward, self.probability = (
            as_numbers("Log", columns[role].to_frame())[:, 0] for role in ("reward", "probability")
        )
        for row in np.flatnonzero((self.probability <= 0) | (self.probability > 1))[:1]:
            raise ValueError(
                f"Log has {self.probability[row]:g} in row {self.index[row]}, column "
                f"'{columns['probability'].name}'. The chance of an arm that was chosen is above 0 "
                "and at most 1." + " For 10%, write 0.1." * int(self.probability[row] > 1)
            )
        self.context = None if context is None else _as_context(context, data, self.index)
        self.possible: np.ndarray | None = None  # (rows, arms), if all chances are known

    @classmethod
    def from_trace(
        cls, result: xr.Dataset, run: int | None = None, *, agent: Any = None, env: Any = None
    ) -> "Log":
        """Make the log of a traced run, or of what `jb.replay` returns, without any forced opening.

        `run`, `agent` and `env` choose one, where the result has several.
        """
        steps, names = _traced_run(result, run, agent, env)
        if "probabilities" not in steps or np.isnan(steps["probabilities"]).all():
            raise ValueError(
                "A log needs the agent's chances. Wrap Thompson sampling in agents.Explicit."
            )
        chances = steps["probabilities"][:, ~np.isnan(steps["probabilities"][0])]
        first, last = 0, int((~np.isnan(steps["reward"])).sum())
        arm, opening = steps["arm"][:last].astype(int), Opening(np.ones(chances.shape[1], bool))
        for t in range(last):
            opening, is_forced = opening.after(chances[t], arm[t], np)
            first = t + 1 if is_forced else first
            if not opening.due.any():
                break
        if first == last:
            raise ValueError("All the pulls of this run were forced, so it can judge no policy.")
        rows = slice(first, last)
        named = pd.Categorical.from_codes(arm[rows], names[: chances.shape[1]])
        log = cls(
            pd.Series(named, range(first, last)),
            steps["reward"][rows],
            np.minimum(chances[np.arange(first, last), arm[rows]], 1),
            steps["context"][rows] if "context" in steps else None,
        )
        log.possible = chances[rows] > 0
        return log

    @functools.cached_property
    def features(self) -> np.ndarray | None:
        """The contexts as numbers. A column of text becomes one feature for each value."""
        if not isinstance(self.context, pd.DataFrame):
            return self.context
        return as_features("Log's context", self.context, (), standardise=False, constant=False)

    def __len__(self) -> int:
        return len(self.arm)

    def __repr__(self) -> str:
        return f"Log({len(self):,} rows, {self.arms:,} arms)"


def _traced_run(
    result: xr.Dataset, run: int | None, agent: Any, env: Any
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return one run's variables by their names in a replay, and the arms' names."""
    if "action" in getattr(result, "dims", ()):
        return {str(name): x.values for name, x in result.items()}, result.action.values
    if "trace_arm" not in (result := with_dimensions(result)):
        raise ValueError("No run with single arms was traced. Pass trace=[0] to simulate.")
    if "trace_run" not in result.dims:
        result = result.expand_dims("trace_run")
    for dim, wanted in (("agent", agent), ("env", env), ("trace_run", run)):
        if wanted is None and result.sizes[dim] > 1:
            raise ValueError(f"The result has several. Choose one with {dim.split('_')[-1]}=.")
        result = result.isel({dim: 0 if wanted is None else position(result, dim, wanted)})
    traced = {k[6:]: result[k].values for k in map(str, result) if k.startswith("trace_")}
    is_named = "arm_name" in result.coords and result.arm.dtype.kind != "O"
    is_padded = is_named and list(map(str, result.arm.values)) != result.arm_name.values.tolist()
    return traced, (result.arm_name if is_padded else result.arm).values
