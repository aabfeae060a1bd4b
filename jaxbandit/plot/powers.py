"""Plots of a `jb.power_curve`."""

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from jaxbandit.plot import style
from jaxbandit.results.reading import Z95


def _designs(curve: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    if not isinstance(curve, pd.DataFrame) or list(curve.index.names) != ["agent", "horizon"]:
        raise TypeError("This plot takes the table that jb.power_curve returns.")
    return [(str(name), rows) for name, rows in curve.reset_index().groupby("agent", sort=False)]


def _finish(
    ax: style.Drawn, xlabel: str, target: float | None, lines: list, keys: list
) -> style.Drawn:
    if target is not None:
        keys.append(
            ax.axhline(target, color="0.4", linestyle=":", linewidth=1, label=f"{target:.0%} power")
        )
    ax.set_ylim(0, 1)
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    style.label_axes(ax, xlabel, "Power of the calibrated test")
    style.legend(ax, lines, keys)
    return ax


def power(
    curve: pd.DataFrame, *, ax: Axes | None = None, target: float | None = 0.8, math: bool = False
) -> style.Drawn:
    """Draw each design's power against the horizon."""
    designs, ax, lines = _designs(curve), style.axes(ax), []
    for i, (label, rows) in enumerate(designs):
        look = style.line_style(i, len(designs), markers=len(rows) <= 20)
        lines += ax.plot(rows.horizon, rows.power, label=label, **look)
        style.band(ax, rows.horizon, rows.power.to_numpy(), rows.power_se.to_numpy(), look["color"])
    return style.lettered(
        _finish(ax, "Horizon (pulls)", target, lines, [style.band_key("95% Monte Carlo interval")]),
        math,
    )


def power_against_reward(
    curve: pd.DataFrame,
    *,
    ax: Axes | None = None,
    horizon: int | None = None,
    target: float | None = 0.8,
    math: bool = False,
) -> style.Drawn:
    """Draw each design's power against the reward that it gives up, over all horizons or at one."""
    designs, lines = _designs(curve), []
    if horizon is not None and horizon not in curve.index.unique("horizon"):
        raise ValueError(
            f"horizon must be one of {curve.index.unique('horizon').tolist()}, got {horizon}."
        )
    ax = style.axes(ax)
    for i, (label, rows) in enumerate(designs):
        rows = rows if horizon is None else rows[rows.horizon == horizon]
        look = style.line_style(i, len(designs), markers=len(rows) <= 20)
        lines += ax.plot(rows.reward_given_up, rows.power, label=label, **look)
        if len(rows) == 1:
            errors = Z95 * rows.power_se, Z95 * rows.reward_given_up_se
            ax.errorbar(
                rows.reward_given_up, rows.power, *errors, color=look["color"], linewidth=0.8
            )
        else:
            style.band(
                ax,
                rows.reward_given_up,
                rows.power.to_numpy(),
                rows.power_se.to_numpy(),
                look["color"],
            )
    keys = [style.band_key("95% Monte Carlo interval")] if horizon is None else []
    return style.lettered(
        _finish(ax, "Reward given up, against always pulling the best arm", target, lines, keys),
        math,
    )
