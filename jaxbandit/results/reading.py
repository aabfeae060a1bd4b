"""Reading a result that may have been sliced, concatenated or merged.

Each agent and environment carries its `steps`, `runs` and `seed`, and each recorded step the
`span` of steps that it averages. Joining pads with NaN. From these a `Reader` knows what is
left of each pair, and gives only those figures that it can vouch for.
"""

import functools
import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.core.suggestions import suggestion
from jaxbandit.recording.policy_values import Z95 as Z95
from jaxbandit.results.collect import AVERAGED, BEST_ARM, INTERVAL_MEANS

_FEW_RUNS = 10  # a curve ends once fewer are still going
_AT_STOP = ("stopped_at", "error", "simple_regret")  # known only for a run that has ended
_JOIN = "Join results along agent or env, or pool them with jb.combine."


def with_dimensions(result: xr.Dataset) -> xr.Dataset:
    """Restore each dimension that selecting a single label has dropped."""
    if not isinstance(result, xr.Dataset) or not {"agent", "env"} <= set(result.coords):
        raise TypeError(
            f"Expected a Dataset from jb.simulate or jb.load, got {type(result).__name__}."
        )
    if "horizon" in result.dims:
        if result.sizes["horizon"] > 1:
            raise ValueError(
                f"The result has {result.sizes['horizon']} horizons. Choose one with "
                f"result.sel(horizon={result.horizon.values[-1]}), or use plot.curves."
            )
        result = result.isel(horizon=0)
    for dim in ("env", "agent"):
        if dim not in result.dims:
            if result[dim].ndim:
                raise ValueError(f"The result's {dim} varies along {result[dim].dims[0]}. {_JOIN}")
            own = [name for name in map(str, result.coords) if name.startswith(f"{dim}_")]
            result = result.expand_dims(dim)
            result = result.assign_coords({name: result[name].expand_dims(dim) for name in own})
    if "step" in result.dims and not result.indexes["step"].is_monotonic_increasing:
        result = result.sortby("step")
    return result.transpose("agent", "env", ...)


def by_horizon(result: xr.Dataset) -> list[xr.Dataset]:
    if "horizon" not in getattr(result, "dims", ()):
        return [result]
    return [result.isel(horizon=i) for i in range(result.sizes["horizon"])]


def _is_own_axis(dim: Any) -> bool:
    return bool(re.fullmatch(r"arm|quantile|\w+_\d+", str(dim)))


def is_one_number(variable: xr.DataArray) -> bool:
    """Say whether it has one number for each run or step, and no axes of its own."""
    return not any(map(_is_own_axis, variable.dims))


def position(result: xr.Dataset, dim: str, wanted: Any) -> int:
    """Find an agent or environment, given its label or the object itself."""
    labels = [str(label) for label in result[dim].values]
    text = str(wanted) if isinstance(wanted, str | np.integer) else repr(wanted)
    if text not in labels:
        raise ValueError(f"The result has no {dim} {text!r}. {suggestion(text, labels)}")
    if labels.count(text) > 1:
        raise ValueError(f"The result has the {dim} {text!r} twice. Give each a label of its own.")
    return labels.index(text)


@np.errstate(invalid="ignore", divide="ignore")
def mean_and_error(values: np.ndarray, where: Any = True) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and its standard error over the last axis. One value's error is NaN."""
    where = np.broadcast_to(where, values.shape)
    count = where.sum(-1).astype(float)
    mean = values.sum(-1, where=where) / count
    squares = ((values - mean[..., None]) ** 2).sum(-1, where=where)
    return mean, np.sqrt(squares / (count - 1) / count)


@np.errstate(invalid="ignore", divide="ignore")
def weighted_runs(values: np.ndarray, weights: Any, where: Any = True) -> np.ndarray:
    """Return values whose plain mean over runs is the weighted one, with its standard error.

    This is the delta method for a ratio of totals, so they can also be subtracted in pairs.
    """
    weights, where = np.broadcast_to(weights, values.shape), np.broadcast_to(where, values.shape)
    share = weights / weights.sum(-1, where=where, keepdims=True)
    mean = np.sum(share * values, -1, where=where, keepdims=True)
    return mean + (values - mean) * share * where.sum(-1, keepdims=True)


class Reader:
    """Gives a result's figures as arrays of (agent, env, ...)."""

    def __init__(self, result: xr.Dataset) -> None:
        self.result = result = with_dimensions(result)
        if missing := {"steps", "runs", "seed"} - set(result.coords):
            raise ValueError(
                f"The result has lost its coordinate {min(missing)!r}, so its figures cannot be "
                "read. Keep the coordinates, and open a saved result with jb.load."
            )
        self.steps, self.run_numbers = (
            np.atleast_1d(result[dim].values) if dim in result.coords else np.zeros(0, int)
            for dim in ("step", "run")
        )
        if "run_in_job" in result.coords:
            self.run_numbers = np.atleast_1d(result.run_in_job.values)
        if len(np.unique(self.steps)) < len(self.steps):
            raise ValueError(f"The result has some steps twice. {_JOIN}")
        self.horizon = self._of_pairs("steps")
        self.exists = self.horizon > 0  # merging leaves gaps where a pair was never run
        if not self.exists.any():
            raise ValueError("The result holds no agent in any environment.")

    def _coordinate(self, name: str, *dims: str) -> np.ndarray:
        array, dims = self.result[name].variable, ("agent", "env", *dims)
        if extra := set(array.dims) - set(dims):
            raise ValueError(f"The result's {name} vary along {extra.pop()}. {_JOIN}")
        return array.set_dims({dim: self.result.sizes.get(dim, 1) for dim in dims}).values

    def _of_pairs(self, name: str) -> np.ndarray:
        return np.nan_to_num(self._coordinate(name)).astype(np.int64)

    def _values(self, name: str, *dims: str) -> np.ndarray:
        result = self.result
        if name not in result.data_vars:
            raise ValueError(
                f"The result has no {name!r}. {suggestion(name, map(str, result.data_vars))}"
            )
        array, wanted = result.variables[name], ("agent", "env", *dims)
        selected = {dim for dim in dims if dim in result.coords and dim not in result.dims}
        if set(array.dims) | selected != set(wanted):
            extra = next((dim for dim in array.dims if dim not in wanted), None)
            advice = f"Choose with result.sel({extra}=...)." if _is_own_axis(extra) else _JOIN
            raise ValueError(
                f"{name!r} has the dimensions {array.dims}, but this needs {wanted}."
                + f" {advice}" * bool(extra)
            )
        return array.set_dims(wanted).values.astype(float, copy=False)

    def _filled(self, dim: str) -> np.ndarray | None:
        """Find where each agent and environment has data along a dimension, in any variable."""
        best = None
        for name, array in self.result.variables.items():
            if name in self.result.data_vars and dim in array.dims and array.dtype.kind == "f":
                others = [d for d in array.dims if d not in ("agent", "env", dim)]
                if (dim == "run" and "step" in others) or (dim == "step" and "run" in others):
                    continue
                found = array.notnull().any(others).set_dims(("agent", "env", dim)).values
                best = found if best is None else best | found
                if best.all():
                    break
        return best

    # Runs

    @functools.cached_property
    def seeds(self) -> np.ndarray:
        """The seed of each run."""
        return self._coordinate("seed", "run")

    @functools.cached_property
    def has_run(self) -> np.ndarray:
        """Which runs each pair still has. None of them is there twice."""
        filled = self._filled("run")
        shape = (*self.exists.shape, len(self.run_numbers))
        present = np.broadcast_to(
            self.exists[..., None] & (True if filled is None else filled), shape
        )
        if not self.run_numbers.size:
            return present
        seeds, sizes = self.seeds, self._coordinate("runs", "run")
        # Most results need no look at single pairs.
        shared = "run" in self.result["seed"].dims and self.result["seed"].ndim == 1
        keys = pd.DataFrame({"seed": seeds[0, 0] if shared else 0, "run": self.run_numbers})
        repeated = keys.duplicated().any()
        most = sizes.max(-1, where=present, initial=0)
        over = present.sum(-1) > most
        for pair in np.argwhere(over | repeated):
            own = tuple(pair)
            keys = pd.DataFrame({"seed": seeds[own], "run": self.run_numbers})[present[own]]
            counts = keys.seed.value_counts()
            if keys.duplicated().any() or counts.max() > most[own]:
                raise ValueError(
                    f"The result has runs of seed {int(counts.idxmax())} twice, which would shrink "
                    "the standard errors. Give each job a seed of its own."
                )
        return present

    @functools.cached_property
    def runs(self) -> np.ndarray:
        return self.has_run.sum(-1) if self.run_numbers.size else self._of_pairs("runs")

    @functools.cached_property
    def has_all_runs(self) -> np.ndarray:
        """Whether the runs are just those that the curves average."""
        if "run" in self.result["runs"].dims:
            return self.runs < 0
        return self.runs == self._of_pairs("runs")

    # Steps

    @functools.cached_property
    def has_step(self) -> np.ndarray:
        filled = self._filled("step")
        within = self.steps <= self.horizon[..., None]
        return within if filled is None else within & filled

    @functools.cached_property
    def span(self) -> np.ndarray:
        """How many steps each record averages; 0 where that is missing or not known."""
        if "span" not in self.result.coords or not self.steps.size:
            return np.zeros(self.has_step.shape, int)
        spans = self.result.variables["span"]
        if "run" in spans.dims:  # jobs that recorded differently
            return np.zeros(self.has_step.shape, int)
        return np.where(self.has_step, np.nan_to_num(self._coordinate("span", "step")), 0)

    @functools.cached_property
    def last_step(self) -> np.ndarray:
        if not self.steps.size:
            return self.horizon
        return np.where(self.has_step, self.steps, 0).max(-1)

    @functools.cached_property
    def _last_pull(self) -> np.ndarray:
        if "stopped_at" not in self.result:
            return self.horizon
        return np.where(self.has_run, self._lengths, 0).max(-1, initial=0)

    @functools.cached_property
    def _lengths(self) -> np.ndarray:
        if "stopped_at" not in self.result:
            return self.horizon[..., None]
        ends = self._values("stopped_at", "run")
        return np.where(np.isnan(ends), self.horizon[..., None], ends)

    @functools.cached_property
    def unstopped(self) -> np.ndarray:
        """The runs that could have stopped, and reached the horizon instead."""
        if "stopped" not in self.result:
            return np.zeros(self.has_run.shape, bool)
        return self.has_run & (self._values("stopped", "run") == 0)

    def left_out(self, variable: str) -> np.ndarray:
        """Return the runs that do not count towards this variable."""
        return self.unstopped & (variable in _AT_STOP)

    def require_stopped(self, variable: str) -> None:
        if (counts := self.left_out(variable).sum(-1)).any():
            agent, env = np.argwhere(counts)[0]
            raise ValueError(
                f"{counts[agent, env]:,} runs of {self.result.agent.values[agent]} reached the "
                f"horizon without stopping, so its {variable} cannot be ranked. Raise steps."
            )

    def is_mean_over_steps(self, name: str) -> bool:
        marks = self.result[name].attrs if name in self.result else {}
        return name == "reward" or (
            name not in INTERVAL_MEANS and AVERAGED.items() <= marks.items()
        )

    def totals_apply(self, name: str) -> np.ndarray:
        """Say whether the steps that are left hold all that the runs' totals of this variable
        do."""
        reaches = self.last_step >= self._last_pull
        if not (self.is_mean_over_steps(name) and self.steps.size):
            return reaches
        # The spans cannot overlap, so they add up to the last step only if none is missing.
        return reaches & (self.span.sum(-1) == self.last_step)

    # Figures

    def name_over_runs(self, variable: str) -> str | None:
        for name in (f"run_{variable}", f"last_{variable}", variable):
            if name in self.result.data_vars and "step" not in self.result[name].dims:
                is_curve = name == variable and f"{name}_se" in self.result
                return None if is_curve and "run" not in self.result[name].dims else name
        return None

    def of_runs(self, variable: str, *dims: str) -> np.ndarray:
        """Return each run's final value, as (agent, env, *dims, run).

        The reward is per step taken.
        """
        values = self._values(self.name_over_runs(variable) or variable, *dims, "run")
        with np.errstate(invalid="ignore", divide="ignore"):
            return values / self._lengths if variable == "reward" else values

    def weights(self, variable: str) -> Any:
        """Return each run's weight. A mean for each step counts every step that was taken alike."""
        is_mean = (
            self.is_mean_over_steps(variable.removeprefix("run_")) and variable != "run_reward"
        )
        return self._lengths if is_mean and "stopped_at" in self.result else None

    def for_means(self, values: np.ndarray, variable: str) -> np.ndarray:
        """Adjust the runs' values so that their plain mean is the variable's figure."""
        weights = self.weights(variable)
        return values if weights is None else weighted_runs(values, weights, self.has_run)

    @property
    def identifies(self) -> bool:
        """Whether the study's aim was to name the best arm."""
        return "error" in self.result and BEST_ARM.items() <= self.result["error"].attrs.items()

    def require_rankable(self, variable: str) -> None:
        self.require_stopped(variable)
        if variable == "optimal" and self.identifies:
            raise ValueError(
                "These agents aim to name the best arm, not to pull it. Rank them by 'error', or "
                "for their last pull by 'last_optimal'."
            )

    def whole_runs(self, variable: str, *dims: str) -> np.ndarray:
        """Return each run's final value, and refuse a result whose steps have been cut."""
        values = self.of_runs(variable, *dims)
        if not self.totals_apply(variable)[self.exists].all():
            raise ValueError(
                f"Single runs' {variable} is known for the whole horizon only, and this result has "
                "been cut to some of its steps. Use the whole result, or simulate fewer steps."
            )
        return values

    def curve(self, name: str, *dims: str) -> np.ndarray:
        """Return a mean over runs, as (agent, env, *dims, step)."""
        values = self._values(name, *dims, "step")
        if not self.has_all_runs[self.exists].all():
            raise ValueError(
                f"The curve of {name} averages the runs of one whole job, and this result has "
                "been cut to some runs or joined along them. Use the whole result, or jb.combine."
            )
        return values

    @np.errstate(invalid="ignore", divide="ignore")
    def running_curve(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a curve, its standard error, and the steps at which it says something.

        A stopped run adds 0 to a mean over steps, so that is taken over the runs still going.
        """
        mean = self.curve(name)
        error = self.curve(f"{name}_se") if f"{name}_se" in self.result else mean * np.nan
        if "stopped_at" not in self.result or not self.span.any():
            return mean, error, self.has_step
        first = self.steps - self.span  # the step before each record's first
        if not (name in INTERVAL_MEANS or self.is_mean_over_steps(name)):
            return mean, error, self.has_step & (first < self._last_pull.max())
        going, share, square = np.zeros((3, *mean.shape))
        for pair in map(tuple, np.argwhere(self.exists)):
            ends, span = np.sort(self._lengths[pair][self.has_run[pair]]), self.span[pair]
            low, high = (np.searchsorted(ends, x, "right") for x in (first[pair], self.steps))
            sums, squares = (
                np.diff(np.r_[0, np.cumsum(x)][[low, high]], axis=0)[0] for x in (ends, ends**2)
            )
            within, before = high - low, first[pair]  # runs that stop inside the record's span
            going[pair], later = len(ends) - low, len(ends) - high
            share[pair] = (later + (sums - within * before) / span) / len(ends)
            square[pair] = (
                later + (squares - 2 * before * sums + within * before**2.0) / span**2
            ) / len(ends)
        ratio, runs = mean / share, self.runs[..., None]
        variance = np.maximum(error**2 - ratio**2 * (square - share**2) / (runs - 1), 0)
        return (
            ratio,
            np.sqrt(variance) / share,
            self.has_step & (going >= np.minimum(runs, _FEW_RUNS)),
        )

    def at_last_step(self, values: np.ndarray) -> np.ndarray:
        last = np.where(self.has_step, self.steps, 0).argmax(-1)
        return np.take_along_axis(values, last[..., None], -1)[..., 0]

    def final(self, variable: str) -> tuple[np.ndarray, np.ndarray]:
        """Return one figure and its standard error for each pair, or NaN where it cannot be known.

        It comes from the runs' own values where those apply, and otherwise from the curve.
        """
        unknown = np.full(self.exists.shape, np.nan)
        found, applies = (unknown, unknown), np.zeros(self.exists.shape, bool)
        if self.name_over_runs(variable):
            values = self.for_means(self.of_runs(variable), variable)
            found = mean_and_error(values, self.has_run & ~self.left_out(variable))
            applies = self.totals_apply(variable) & ~np.isnan(found[0])
            if applies[self.exists].all():
                return found
        is_curve = variable not in self.result or {"run"}.isdisjoint(self.result[variable].dims)
        curved = unknown, unknown
        if is_curve and (variable in self.result or not self.name_over_runs(variable)):
            curved = self._from_curve(variable)
        mean, error = (
            np.where(applies, a, np.where(self.has_all_runs & self.exists, b, np.nan))
            for a, b in zip(found, curved, strict=True)
        )
        return mean, error

    @np.errstate(invalid="ignore", divide="ignore")
    def _from_curve(self, variable: str) -> tuple[np.ndarray, np.ndarray]:
        curve = self._values(variable, "step")
        has_error = f"{variable}_se" in self.result
        errors = self._values(f"{variable}_se", "step") if has_error else curve * np.nan
        mean, error = self.at_last_step(curve), self.at_last_step(errors)
        if not (variable in INTERVAL_MEANS or self.is_mean_over_steps(variable)):
            return mean, error
        # A stopped run adds zeros to these curves.
        running = np.where(self.has_run, self._lengths, np.inf).min(-1, initial=np.inf)
        known = self.last_step <= running
        if self.is_mean_over_steps(variable):
            mean = np.sum(curve * self.span, -1, where=self.has_step) / self.span.sum(-1)
            error = np.where(self.has_step.sum(-1) == 1, error, np.nan)
            known &= np.all(self.span > 0, -1, where=self.has_step)
        else:
            known &= self.at_last_step(self.span) == 1
        return np.where(known, mean, np.nan), np.where(known, error, np.nan)

    def known_final(self, variable: str) -> tuple[np.ndarray, np.ndarray]:
        """Return what `final` does, and refuse where there is no figure at all."""
        mean, error = self.final(variable)
        if np.isnan(mean[self.exists]).all():
            raise ValueError(
                f"What is left of this result does not give the {variable}. "
                "Keep all its runs and steps."
            )
        return mean, error

    def common(self, values: np.ndarray, what: str) -> int:
        """Return the one value that all pairs have."""
        found = np.unique(values[self.exists])
        if len(found) > 1:
            raise ValueError(
                f"The agents or environments have different {what}, from {found[0]:,} to "
                f"{found[-1]:,}, so their figures cannot be set side by side. Select some."
            )
        return int(found[0])
