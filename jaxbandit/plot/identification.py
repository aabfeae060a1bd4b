"""Plots for best-arm identification."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxbandit.plot import style
from jaxbandit.plot.over_runs import distribution
from jaxbandit.plot.over_steps import curves
from jaxbandit.plot.sweeps import parameter_study
from jaxbandit.results import reading


def _deltas(result: xr.Dataset) -> xr.DataArray:
    """Return each agent's δ, its own or its stop rule's. With both, the run ends by the larger."""
    found = xr.full_like(result.steps, np.nan, float)
    for name in map(str, result.coords):
        if name.startswith("agent_") and name.endswith("_delta") and result[name].dtype.kind == "f":
            found = xr.apply_ufunc(np.fmax, found, result[name])
    return found.transpose("agent", "env")


def _with_key(ax: Axes, key: Any) -> None:
    before: Any = ax.get_legend()
    for handle, text in zip(before.legend_handles, before.get_texts(), strict=True):
        handle.set_label(text.get_text())
    style.legend(ax, before.legend_handles, [key])


def stopping_times(
    result: xr.Dataset,
    *,
    ax: Axes | None = None,
    env: Any = None,
    logx: bool = True,
    math: bool = False,
) -> style.Drawn:
    """Draw box plots of the stopping times, with the lower bound on each mean if T* is known.

    Runs that did not stop are counted beside the agent's name.
    """
    if "stopped_at" not in (result := style.chosen(result, env)):
        raise ValueError("No run could stop. Pass stop= to simulate, or an agent with `done`.")
    ax = distribution(result, "stopped_at", ax=ax, logx=logx)
    if "env_characteristic_time" in result.coords:
        delta = _deltas(result)
        bounds = (1 - 2 * delta) * np.log((1 - delta) / delta) * result.env_characteristic_time
        bounds = bounds.where(delta < 0.5).values[reading.Reader(result).exists]
        if (rows := np.flatnonzero(np.isfinite(bounds) & (bounds > 0))).size:
            label = "lower bound on the mean, T* kl(δ, 1 − δ)"
            look: dict[str, Any] = {"color": "0.2", "linestyles": ":", "label": label}
            _with_key(ax, ax.vlines(bounds[rows], rows - 0.45, rows + 0.45, **look))
    return style.lettered(ax, math)


def error_rate(
    result: xr.Dataset,
    *,
    ax: Axes | None = None,
    env: Any = None,
    logy: bool = True,
    math: bool = False,
) -> style.Drawn:
    """Draw the chance of naming a worse arm: against the budget, against δ, or for each agent."""
    if "horizon" in result.dims:
        ax = curves(result, "error", ax=ax, env=env)
        ax.set_xlabel("Budget", **style.plain())
    else:
        ax = _against_delta(result, ax, env)
    if logy and ax.get_ylabel():  # with room for an agent that never erred
        least = 10 ** np.floor(-np.log10(float(result.runs.max())))
        top = ax.get_ylim()[1]
        ax.set_yscale("symlog", linthresh=least, linscale=0.4)
        ax.set_ylim(-least / 4, min(max(top, 10 * least), 1.1))
    return style.lettered(ax, math)


def _against_delta(result: xr.Dataset, ax: Axes | None, env: Any) -> style.Drawn:
    result = style.chosen(result, env)
    deltas = _deltas(result).values[:, 0]
    if len(levels := np.unique(deltas[deltas > 0])) < 2:
        return _for_each_agent(result, ax)
    result = style.chosen(result, env, single=True)
    result = result.drop_vars([name for name in result.coords if str(name).endswith("_delta")])
    result = result.assign_coords(agent_δ=("agent", deltas))
    ax = parameter_study(result, "error", ax=ax, parameter="δ", logx=True)
    _with_key(ax, ax.plot(levels, levels, ":", color="0.2", label="error = δ")[0])
    return ax


def _for_each_agent(result: xr.Dataset, ax: Axes | None) -> style.Drawn:
    """Draw each error rate with Wilson's interval, which has a width even at a rate of 0."""
    reader = reading.Reader(result)
    rates, labels = reader.known_final("error")[0][reader.exists], style.pair_labels(reader)
    runs = np.maximum((reader.has_run & ~reader.left_out("error")).sum(-1)[reader.exists], 1)
    pull, ax = reading.Z95**2 / runs, style.axes(ax, 1.8 + 0.35 * len(labels))
    centres = (rates + pull / 2) / (1 + pull)
    margins = np.sqrt(pull * rates * (1 - rates) + pull**2 / 4) / (1 + pull)
    for i, look in enumerate(style.looks_of(reader)):
        ax.plot(centres[i] + margins[i] * np.array([-1, 1]), [i, i], color=look["color"])
        ax.plot(rates[i], i, "o", color=look["color"], clip_on=False)
    keys = [Line2D([], [], color="0.3", marker="o", label="with its 95% interval")]
    if np.isfinite(deltas := _deltas(result).values[reader.exists]).any():
        rows = np.arange(len(labels))
        keys.append(ax.vlines(deltas, rows - 0.45, rows + 0.45, "0.2", ":", label="δ"))  # type: ignore[arg-type]
    ax.set_yticks(range(len(labels)), [style.wrapped(x, 32) for x in labels], **style.plain())
    ax.set(ylim=(len(labels) - 0.5, -0.5), xlim=(0, None))
    style.label_axes(ax, style.title_of("error") + style.omission([reader], "error"), "")
    style.legend(ax, keys)
    return ax
