"""Plots against the step."""

import copy
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from jaxbandit.plot import style
from jaxbandit.results import reading

_MARKS = 6  # markers or bars on a line
_MOST_BANDS = 2


def curves(
    result: xr.Dataset,
    variable: str = "reward",
    *,
    ax: Axes | None = None,
    env: Any = None,
    bands: bool = True,
    quantiles: bool = False,
    lower_bound: bool = False,
    markers: bool = False,
    changes: bool | Sequence[float] = False,
    logx: bool = False,
    logy: bool = False,
    math: bool = False,
) -> style.Drawn:
    """Draw the mean of a recorded variable, with its 95% interval, for each agent and environment.

    A result with several horizons is drawn against them, by each one's final value.
    `quantiles` adds the spread between the outermost quantiles that `simulate` recorded.
    `lower_bound` adds Lai and Robbins's asymptotic bound on the regret. `markers` puts a
    few on each line. `changes` marks steps: those listed, or if true those of `Piecewise` means.
    """
    readers = [reading.Reader(style.chosen(part, env)) for part in reading.by_horizon(result)]
    reader, by_horizon = readers[-1], "horizon" in result.dims
    if by_horizon:
        steps = result.horizon.values
        finals = np.stack([part.final(variable) for part in readers], -1)
        reader = copy.copy(reader)
        reader.exists = np.any([part.exists for part in readers], 0)
        means, errors = finals[:, reader.exists]
        recorded = ~np.isnan(means)
    else:
        steps = reader.steps  # joined results may each have their own, and stopped runs fewer
        means, errors, recorded = (x[reader.exists] for x in reader.running_curve(variable))
    result, labels = reader.result, style.pair_labels(reader)
    if quantiles and (f"{variable}_quantile" not in result or result["quantile"].size < 2):
        raise ValueError(
            f"No quantiles of {variable!r} were recorded. Pass quantiles=[0.1, 0.9] to simulate."
        )
    bounds = _lai_robbins(result, variable) if lower_bound else []
    marked = _change_points(result) if changes is True else changes or []
    ax = style.axes(ax)
    keys: list[Any] = []
    has_few_points = by_horizon or recorded.sum(-1).min() <= 1
    looks = style.looks_of(reader, markers=markers or has_few_points)
    if markers and not has_few_points:
        for i, (look, own) in enumerate(zip(looks, recorded, strict=True)):
            look |= {"markevery": _staggered(steps[own], i, len(looks), logx), "markersize": 5}

    if len(labels) > style.MOST_LINES:  # too many to tell apart, so one collection and no bands
        points = [np.c_[steps[own], y[own]] for y, own in zip(means, recorded, strict=True)]
        ax.add_collection(
            LineCollection(points, colors=[look["color"] for look in looks], linewidths=0.6)
        )
        ax.autoscale_view()
        shown = np.linspace(0, len(labels) - 1, style.MOST_LINES + 1).astype(int)
        lines = [Line2D([], [], label=labels[i], **looks[i]) for i in shown]
    else:
        lines = [
            ax.plot(steps[own], y[own], label=name, **look)[0]
            for y, own, name, look in zip(means, recorded, labels, looks, strict=True)
        ]
        if bands:
            for mean, error, own, look in zip(means, errors, recorded, looks, strict=True):
                style.band(ax, steps[own], mean[own], error[own], look["color"], logy)
            keys += [style.band_key()] if np.isfinite(errors).any() else []
        if quantiles:
            keys.append(
                _quantile_bands(ax, readers, reader.exists, variable, looks, recorded, logx)
            )
    for constant in bounds:
        shown = steps[recorded.any(0)]
        bound = ax.plot(shown, constant * np.log(shown), "-.", color="0.35", linewidth=1)[0]
        bound.set_label(f"Lai–Robbins bound, {constant:.3g} ln t")
        keys.append(bound)
    faint: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "linestyle": ":", "zorder": 0}
    keys += [ax.axvline(step, label="change of the means", **faint) for step in marked][:1]
    title = style.title_of(variable) + style.omission(readers, variable)
    if (
        "stopped" in result
        and not by_horizon
        and (variable == "optimal" or reader.is_mean_over_steps(variable))
    ):
        title += "\nof the runs still going"
    style.label_axes(ax, "Horizon" if by_horizon else "Step", title, logx, logy)
    style.legend(ax, lines, keys)
    return style.lettered(ax, math)


def _staggered(steps: np.ndarray, line: int, lines: int, logx: bool) -> list[int]:
    """Choose a few evenly spaced records for one line, between those of the other lines."""
    x = np.log(steps) if logx else steps
    shares = (np.arange(_MARKS) + 0.3 + 0.6 * (line + 1) / lines) / _MARKS
    return np.unique(np.searchsorted(x, x[0] + shares * (x[-1] - x[0]))).tolist()


def _change_points(result: xr.Dataset) -> list[float]:
    names = (name for name in map(str, result.coords) if re.fullmatch("env_.*changes", name))
    listed = {text for name in names for text in result[name].values.ravel() if text}
    if len(listed) != 1 or not (text := listed.pop()).startswith("["):
        raise ValueError(
            "changes=True needs Piecewise means with one list of at most 32 changes. Choose an "
            "environment with env=, or list the steps, as in changes=[500]."
        )
    return json.loads(text)


def _lai_robbins(result: xr.Dataset, variable: str) -> Any:
    if (
        variable != "regret"
        or "env_lai_robbins" not in result.coords
        or result.env_lai_robbins.isnull().any()
    ):
        raise ValueError(
            "The Lai–Robbins bound goes on a plot of 'regret', for fixed means with Bernoulli, "
            "Gaussian, Poisson or exponential rewards."
        )
    return result.env_lai_robbins.values


def _quantile_bands(
    ax: Axes,
    readers: list[reading.Reader],
    drawn: np.ndarray,
    variable: str,
    looks: list[dict[str, Any]],
    recorded: np.ndarray,
    logx: bool,
) -> Any:
    """Draw the spread of runs as bands or, where several would merge, as bars at a few steps."""
    reader, every_step = readers[-1], np.concatenate([part.steps for part in readers])
    spread = np.concatenate(
        [part.curve(f"{variable}_quantile", "quantile") for part in readers], -1
    )
    low, high = 100 * reader.result["quantile"].values[[0, -1]]
    label = f"{low:g}% to {high:g}% quantiles of single runs"
    for i, (every, look, shown) in enumerate(zip(spread[drawn], looks, recorded, strict=True)):
        steps, rows = every_step[own := shown & ~np.isnan(every[0])], every[:, own]
        if len(looks) > _MOST_BANDS:
            at = _staggered(steps, i, len(looks), logx) if len(steps) else []
            ends = np.array([steps[at]] * 2), rows[[0, -1]][:, at]
            ax.plot(*ends, color=look["color"], linewidth=0.8, marker="_", markersize=5, alpha=0.8)
            continue
        ax.fill_between(steps, rows[0], rows[-1], color=look["color"], alpha=0.07, linewidth=0)
        ax.plot(steps, rows[[0, -1]].T, color=look["color"], linewidth=0.7, linestyle=(0, (1, 2)))
    if len(looks) > _MOST_BANDS:
        return Line2D([], [], color="0.3", linestyle="", marker="|", markersize=11, label=label)
    key = style.band_key(label)
    key.set(alpha=None, facecolor="0.94", edgecolor="0.3", linewidth=0.7, linestyle=(0, (1, 2)))
    return key


def _estimates_in(run: xr.Dataset, variable: str | None) -> xr.DataArray:
    per_arm = [name for name in map(str, run.data_vars) if run[name].dims == ("step", "action")]
    for name in per_arm:
        if name == variable or (variable is None and name.endswith(("_value", "_mean"))):
            return run[name]
        if variable is None and name.endswith("_alpha") and (beta := f"{name[:-5]}beta") in run:
            return run[name] / (run[name] + run[beta])
    raise ValueError(
        f"Say which variable holds the estimates, with variable= one of {', '.join(per_arm)}."
    )


def estimates(
    run: xr.Dataset,
    variable: str | None = None,
    *,
    ax: Axes | None = None,
    logx: bool = False,
    math: bool = False,
) -> style.Drawn:
    """Draw the agent's estimate of each arm beside its true mean, from `jb.replay`."""
    if "action" not in getattr(run, "dims", ()):
        raise TypeError("estimates takes the Dataset that jb.replay returns.")
    values, ax, lines = _estimates_in(run, variable).values, style.axes(ax), []
    for i, arm in enumerate(run.action.values):
        look = {"color": style.solid_colour(i, run.action.size), "linewidth": 1.3}
        lines += ax.plot(
            run.step, values[:, i], label=arm if isinstance(arm, str) else f"arm {arm}", **look
        )
        ax.plot(run.step, run.means[:, i], color=look["color"], linestyle="--", linewidth=0.9)
    style.label_axes(ax, "Step", "Estimated mean reward", logx)
    style.legend(
        ax, lines, [Line2D([], [], color="0.3", linestyle="--", linewidth=0.9, label="true mean")]
    )
    return style.lettered(ax, math)
