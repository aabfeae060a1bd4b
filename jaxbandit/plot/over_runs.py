"""Plots of what happened in single runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxbandit.plot import style
from jaxbandit.results import reading

_MOST_ROWS = 60


def _few(labels: list[str]) -> list[str]:
    if len(labels) > _MOST_ROWS:
        raise ValueError(
            f"This plot takes at most {_MOST_ROWS} agents, got {len(labels):,}. "
            "Select some with result.sel."
        )
    return labels


def _arm_names(result: xr.Dataset) -> list[str]:
    names = result.arm_name.values.ravel() if "arm_name" in result.coords else result.arm.values
    return list(map(str, names))


def _final_values(reader: reading.Reader, variable: str) -> tuple[list[np.ndarray], str]:
    """Return the values of each pair's runs that have one, and the title of their axis."""
    horizon, finals = reader.common(reader.horizon, "horizons"), reader.whole_runs(variable)
    counted = reader.has_run & ~reader.left_out(variable) & ~np.isnan(finals)
    values = [finals[tuple(pair)][counted[tuple(pair)]] for pair in np.argwhere(reader.exists)]
    when = f", after {horizon:,} steps" * ("stopped" not in reader.result)
    return values, f"{style.title_of(variable)} of a run{when}"


def _edges(values: np.ndarray, bins: int, logx: bool) -> np.ndarray:
    """Return even bins. Where the values lie on a grid, each bin holds as many of its points."""
    if logx:
        return np.exp(np.histogram_bin_edges(np.log(values), bins))
    points = np.unique(values.astype(np.float32))
    gaps = np.diff(points)
    gaps = gaps[gaps > 1e-4 * np.ptp(points)]  # the rest are rounding
    if not len(gaps) or np.abs(gaps / gaps.min() - np.round(gaps / gaps.min())).max() > 0.05:
        return np.histogram_bin_edges(values, bins)
    unit = np.ptp(points) / np.round(gaps / gaps.min()).sum()
    width = unit * np.ceil(np.ptp(points) / unit / bins)
    return np.arange(points[0] - unit / 2, points[-1] + width, width, dtype=float)


def histogram(
    result: xr.Dataset,
    variable: str = "regret",
    *,
    ax: Axes | None = None,
    env: Any = None,
    bins: int | Sequence[float] = 40,
    logx: bool = False,
    logy: bool = False,
    math: bool = False,
) -> style.Drawn:
    """Draw the share of runs whose final value falls in each bin. All agents share the bins."""
    reader = reading.Reader(style.chosen(result, env))
    labels, (values, title) = _few(style.pair_labels(reader)), _final_values(reader, variable)
    every = np.concatenate(values)
    if not (every.size and np.isfinite(every).all() and (every.min() > 0 or not logx)):
        raise ValueError(f"A histogram needs finite values of {variable}, and for logx above 0.")
    edges = _edges(every, bins, logx) if isinstance(bins, int) else np.asarray(bins)
    ax, lines = style.axes(ax), []
    for row, label, look in zip(values, labels, style.looks_of(reader), strict=True):
        shares = np.histogram(row, edges)[0] / max(len(row), 1)
        ax.stairs(shares, edges, fill=True, color=look["color"], alpha=0.12)
        ax.stairs(shares, edges, **look)
        lines.append(Line2D([], [], label=label, **look))
    style.label_axes(ax, title + style.omission([reader], variable), "Share of runs", logx)
    if logy:
        ax.set_yscale("log", nonpositive="clip")  # so that an empty bin reaches the axis
    else:
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    style.legend(ax, lines)
    return style.lettered(ax, math)


def distribution(
    result: xr.Dataset,
    variable: str = "regret",
    *,
    ax: Axes | None = None,
    env: Any = None,
    logx: bool = False,
    math: bool = False,
) -> style.Drawn:
    """Draw box plots of the runs' final values, with every run beyond the whiskers."""
    reader = reading.Reader(style.chosen(result, env))
    labels, left_out = _few(style.pair_labels(reader)), reader.left_out(variable)[reader.exists]
    values, title = _final_values(reader, variable)
    ax = style.axes(ax, 1.8 + 0.35 * len(labels))
    for i, (row, look) in enumerate(zip(values, style.looks_of(reader), strict=True)):
        if not row.size:
            continue
        colour = look["color"]
        low, first, median, third, high = np.quantile(row, [0.05, 0.25, 0.5, 0.75, 0.95])
        ax.plot([low, high], [i, i], color=colour, linewidth=1)
        ax.barh(i, third - first, 0.5, first, color=colour, alpha=0.45, linewidth=0)
        ax.plot([median, median], [i - 0.25, i + 0.25], color="black", linewidth=1.2)
        tails = row[(row < low) | (row > high)]
        ax.plot(
            tails,
            np.full(len(tails), i),
            "|",
            color=colour,
            alpha=0.4,
            markersize=4,
            rasterized=True,
        )
        ax.plot(row.mean(), i, "D", color="white", markeredgecolor="black", markersize=4)
    notes = [f"\n({n:,} did not stop)" if n else "" for n in left_out.sum(-1)]
    ax.set_yticks(
        range(len(labels)),
        [style.wrapped(a, 32) + b for a, b in zip(labels, notes, strict=True)],
        **style.plain(),
    )
    ax.set_ylim(len(labels) - 0.5, -0.5)
    style.label_axes(ax, title, "", logx)
    mean = Line2D(
        [], [], marker="D", color="white", markeredgecolor="black", markersize=4, label="mean"
    )
    style.legend(ax, [mean], [style.band_key("quartiles and median; whiskers at 5% and 95%", 0.45)])
    return style.lettered(ax, math)


def pulls(
    result: xr.Dataset,
    *,
    ax: Axes | None = None,
    env: Any = None,
    by_rank: bool = False,
    logy: bool = False,
    math: bool = False,
) -> style.Drawn:
    """Draw each arm's mean number of pulls, with its 95% interval. Needs `keep="arms"`.

    `by_rank` orders each run's arms by their true means, best first. It needs `keep="means"` too.
    """
    result = style.chosen(result, env, single=True)
    if "pulls" not in result:
        raise ValueError("No pulls were recorded. Pass keep='arms' to simulate.")
    labels = _few(style.pair_labels(reader := reading.Reader(result)))
    reader.common(reader.horizon, "horizons")
    counts, present = reader.whole_runs("pulls", "arm"), reader.has_run[:, :, None]
    if by_rank:
        if "true_mean" not in result:
            raise ValueError(
                "No true means were recorded. Pass keep=['arms', 'means'] to simulate."
            )
        order = np.argsort(-reader.of_runs("true_mean", "arm"), 2, kind="stable")
        counts = np.take_along_axis(counts, order, 2)
    places, count = style.style_numbers(reader)
    places = places if max(places) < style.COLOURS else list(range(count))
    means, errors = (x[reader.exists] for x in reading.mean_and_error(counts, present))
    (arms,) = np.nonzero(np.isfinite(means[0]))
    ax, width, keys = style.axes(ax), 0.8 / len(labels), []
    for i, label in enumerate(labels):
        colour, x = style.solid_colour(places[i], count), arms - 0.4 + (i + 0.5) * width
        if len(arms) <= _MOST_ROWS:
            ax.bar(
                x,
                means[i, arms],
                width,
                color=colour,
                yerr=reading.Z95 * errors[i, arms],
                error_kw={"linewidth": 0.8},
            )
        else:
            ax.plot(arms + by_rank, means[i, arms], color=colour, linewidth=0.8)
            style.band(ax, arms + by_rank, means[i, arms], errors[i, arms], colour, logy)
        keys.append(Patch(color=colour, label=label))
    if len(arms) <= _MOST_ROWS:
        names = [str(arm + 1) if by_rank else _arm_names(result)[arm] for arm in arms]
        slanted: dict[str, Any] = (
            {"rotation": 60, "ha": "right", "fontsize": "small"}
            if sum(map(len, names)) > 60
            else {}
        )
        ax.set_xticks(
            arms, [n if len(n) <= 24 else f"{n[:23]}…" for n in names], **style.plain(), **slanted
        )
    style.label_axes(
        ax,
        "Arm, by the rank of its true mean" if by_rank else "Arm",
        "Mean pulls, with 95% interval",
        logy=logy,
    )
    style.legend(ax, keys)
    return style.lettered(ax, math)


def rewards(
    result: xr.Dataset, *, ax: Axes | None = None, env: Any = None, math: bool = False
) -> style.Drawn:
    """Draw each arm's rewards in the first agent's first traced run, like the book's figure 2.1."""
    result = style.chosen(result, env, single=True)
    if "trace_reward" not in result:
        raise ValueError("No run was traced. Pass trace=[0] to simulate.")
    run, ax = result.isel(agent=0, env=0, trace_run=0), style.axes(ax)
    means = run.trace_means.mean("trace_step").values
    (arms,) = np.nonzero(np.isfinite(means))
    pulled, rewards = run.get("trace_arm"), run.trace_reward
    if "trace_feedback_seen" in run and run.trace_feedback_seen.notnull().any():
        pulled, rewards = (
            run.trace_arm.where(run.trace_feedback_seen == 1),
            run.trace_feedback_rewards,
        )
    elif pulled is None or not len(arms) or pulled.count() > rewards.count():
        raise ValueError("plot.rewards needs a reward for each arm, and these actions have none.")
    pulled, rewards = xr.broadcast(pulled, rewards)
    for arm in arms:
        paid = rewards.values[pulled.values == arm]
        if len(np.unique(paid)) > 1:
            for body in ax.violinplot([paid], [arm], widths=0.7, showextrema=False)["bodies"]:  # type: ignore[attr-defined]
                body.set(facecolor="0.3", alpha=0.3)
    marks = ax.hlines(
        means[arms], arms - 0.4, arms + 0.4, color="black", linewidth=1.2, label="true mean"
    )
    ax.set_xticks(arms, [_arm_names(result)[arm] for arm in arms], **style.plain())
    style.label_axes(ax, "Arm", "Reward")
    style.legend(ax, [marks], [style.band_key("distribution of the rewards paid")])
    return style.lettered(ax, math)
