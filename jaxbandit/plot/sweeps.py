"""Plots of a final figure against parameters."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from jaxbandit.core.suggestions import suggestion
from jaxbandit.plot import style
from jaxbandit.results import reading
from jaxbandit.results.directions import more_is_better

Line = tuple[str, np.ndarray, np.ndarray, np.ndarray]  # label, x, mean, error


def _parameters(result: xr.Dataset, dim: str) -> pd.DataFrame:
    names = [name for name in map(str, result.coords) if name.startswith(f"{dim}_")]
    return pd.DataFrame({name: result[name].values.ravel() for name in names})


def _coordinate(result: xr.Dataset, name: str, *dims: str) -> str:
    """Return the numeric coordinate with this name, given with or without its prefix."""
    numeric = [
        str(n) for n in result.coords if str(n).startswith(dims) and result[n].dtype.kind == "f"
    ]
    for candidate in (name, *(f"{dim}_{name}" for dim in dims)):
        if candidate in numeric:
            return candidate
    raise ValueError(f"The result has no parameter {name!r}. {suggestion(name, numeric)}")


def _short(name: str) -> str:
    return name.partition("_")[2].replace("agent_", "")


def _figure(
    result: xr.Dataset, variable: str, last: bool = False
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return a final figure for each agent and environment, its error, and its title."""
    reader, title = reading.Reader(result), style.title_of(variable)
    end = reader.common(reader.last_step, "horizons")
    if last:
        mean, error = (reader.at_last_step(reader.curve(n)) for n in (variable, f"{variable}_se"))
        averages = variable == "optimal" or reader.is_mean_over_steps(variable)
        span = reader.common(reader.at_last_step(reader.span), "recorded steps") if averages else 1
        when = f"over steps {end - span + 1:,} to {end:,}" if span > 1 else f"at step {end:,}"
        return mean, error, f"{title}\n{when}"
    if not reader.is_mean_over_steps(variable):
        when = "" if "stopped" in result else f" after {end:,} steps"
        return *reader.known_final(variable), title + when + style.omission([reader], variable)
    covered = reader.common(reader.span.sum(-1), "recorded steps") if reader.steps.size else end
    part = "" if covered == end else f"{covered:,} of the first "
    return *reader.known_final(variable), f"{title} over {part}{end:,} steps"


def _draw(
    ax: style.Drawn,
    lines: list[Line],
    names: tuple[str, str],
    logx: bool | None,
    logy: bool,
    places: Sequence[int] = (),
) -> style.Drawn:
    handles = []
    for i, (label, x, mean, error) in enumerate(lines):
        order, look = (
            np.argsort(x),
            style.line_style(places[i] if places else i, len(lines), markers=len(x) <= 40),
        )
        if np.isnan(x).all():  # an agent without the parameter, as a reference
            look.update(marker="", linestyle="--")
            handles.append(ax.axhline(mean[0], label=label, **look))
            continue
        handles += ax.plot(x[order], mean[order], label=label, **look)
        if len(lines) <= style.MOST_LINES:
            style.band(ax, x[order], mean[order], error[order], look["color"], logy)
    xs = np.unique(np.concatenate([line[1] for line in lines]))
    xs = xs[np.isfinite(xs)]
    if logx is None:
        logx = (
            len(xs) > 2
            and xs[0] > 0
            and xs[-1] / xs[0] >= 8
            and np.ptp(np.diff(xs)) > 1e-9 * xs[-1]
        )
    style.label_axes(ax, *names, logx, logy)
    if logx and len(xs) <= 16 and xs[0] > 0:
        halves = np.all(np.log2(xs) % 1 == 0)
        ax.set_xticks(xs, [f"1/{1 / x:g}" if halves and x < 1 else f"{x:.3g}" for x in xs])
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    style.legend(ax, handles, [style.band_key()] if len(lines) <= style.MOST_LINES else [])
    return ax


def _series(
    table: pd.DataFrame, candidates: list[str]
) -> Iterator[tuple[str | None, pd.DataFrame]]:
    """Split configurations into lines along which one parameter varies, longest first."""
    while len(table):
        groups = {
            name: table.groupby(
                [other for other in table if other != name], dropna=False, sort=False
            )
            for name in candidates
        }
        sizes = {
            name: grouped[name].transform("count").where(np.isfinite(table[name]), 0)
            for name, grouped in groups.items()
        }
        name = max(sizes, key=lambda name: sizes[name].max(), default=None)
        if name is None or sizes[name].max() < 2:
            yield from ((None, table.loc[[row]]) for row in table.index)
            return
        on_lines = sizes[name] > 1
        yield from (
            (name, rows[on_lines[rows.index]])
            for _, rows in groups[name]
            if on_lines[rows.index].any()
        )
        table = table[~on_lines]


def _series_label(name: str, rows: pd.DataFrame, table: pd.DataFrame, labels: np.ndarray) -> str:
    """Name a line. Labels like "ε-greedy, ε = 0.1" give "ε-greedy, ε".

    Others give the class, its swept parameter, and the fixed ones that differ within that class.
    """
    first, stems = (
        rows.iloc[0],
        {str(label).rpartition("=")[0].strip() for label in labels[rows.index]},
    )
    if len(stems) == 1 and (stem := stems.pop()) and not stem.startswith(f"{first.agent_class}("):
        return stem + "$" * (stem.count("$") % 2)
    kin = table[table.agent_class == first.agent_class]
    differing = [
        n
        for n in kin
        if n != name and pd.notna(first[n]) and first[n] != "" and (kin[n] != first[n]).any()
    ]
    fixed = [
        f"{_short(n)}={first[n]:g}" if isinstance(first[n], float) else first[n] for n in differing
    ]
    return f"{first.agent_class}: {_short(name)}" + (f" ({', '.join(fixed)})" if fixed else "")


def parameter_study(
    result: xr.Dataset,
    variable: str = "reward",
    *,
    ax: Axes | None = None,
    env: Any = None,
    parameter: str | None = None,
    last: bool = False,
    logx: bool | None = None,
    logy: bool = False,
    math: bool = False,
) -> style.Drawn:
    """Draw each algorithm's performance against its own parameter, as in Sutton & Barto's figure
    2.6.

    Agents that differ in one parameter form a line; one that fits no line is drawn level.
    `last` uses only the steps since the last but one that was recorded.
    """
    result = style.chosen(result, env, single=True)
    mean, error, title = _figure(result, variable, last)
    table = _parameters(result, "agent")
    numeric = [
        name for name in table if table[name].dtype.kind == "f" and table[name].nunique() > 1
    ]
    lines: list[Line] = []
    swept: dict[str, None] = {}
    series = _series(table, [_coordinate(result, parameter, "agent")] if parameter else numeric)
    for name, rows in sorted(series, key=lambda found: found[1].index[0]):
        label = (
            _series_label(name, rows, table, result.agent.values)
            if name
            else str(result.agent.values[rows.index[0]])
        )
        x = rows[name].to_numpy() if name else np.full(1, np.nan)
        lines.append((label, x, mean[rows.index, 0], error[rows.index, 0]))
        swept |= {_short(name): None} if name else {}
    if not swept:
        raise ValueError("No two agents differ in just one number. Make them with jb.grid.")
    xlabel = next(iter(swept)) if len(swept) == 1 else "Value of the parameter named in the legend"
    return style.lettered(_draw(style.axes(ax, 4.8), lines, (xlabel, title), logx, logy), math)


def against_environment(
    result: xr.Dataset,
    parameter: str,
    variable: str = "regret",
    *,
    ax: Axes | None = None,
    logx: bool | None = None,
    logy: bool = False,
    math: bool = False,
) -> style.Drawn:
    """Draw each agent's performance against a parameter of the environments, such as "gap" or
    "arms"."""
    result = reading.with_dimensions(result)
    name = _coordinate(result, parameter, "env")
    result = result.isel(env=result[name].notnull().values)
    x = result[name].values
    if len(np.unique(x)) < len(x):
        raise ValueError(
            f"Several environments have the same {name}. Select one for each value with result.sel."
        )
    mean, error, title = _figure(result, variable)
    lines = [(str(agent), x, mean[i], error[i]) for i, agent in enumerate(result.agent.values)]
    places, count = style.style_numbers(reading.Reader(result.isel(env=[0])))
    return style.lettered(
        _draw(
            style.axes(ax),
            lines,
            (_short(name), title),
            logx,
            logy,
            places if count == len(lines) else (),
        ),
        math,
    )


def heatmap(
    result: xr.Dataset,
    x: str,
    y: str,
    variable: str = "regret",
    *,
    ax: Axes | None = None,
    env: Any = None,
    log: bool = False,
    maximise: bool | None = None,
    math: bool = False,
) -> style.Drawn:
    """Draw performance over two parameters, of agents or environments, and star the best cell."""
    result = style.chosen(result, env)
    x, y = (_coordinate(result, name, "agent", "env") for name in (x, y))
    mean, _, title = _figure(result, variable)
    grids = (
        result[name].broadcast_like(result.agent.astype(bool) & result.env.astype(bool))
        for name in (x, y)
    )
    xs, ys = (grid.transpose("agent", "env").values.ravel() for grid in grids)
    cells = pd.DataFrame({"x": xs, "y": ys, "value": mean.ravel()}).dropna(subset=["x", "y"])
    if cells.empty or cells.duplicated(["x", "y"]).any():
        raise ValueError(
            f"A heat map needs one agent and environment for each pair of {x} and {y}. "
            "Select them with result.sel."
        )
    table, ax = cells.pivot(index="y", columns="x", values="value"), style.axes(ax)
    more = more_is_better(variable, maximise)
    title += "\n(the star marks the least)" * (more is None)
    colours = "viridis" if more else "viridis_r"
    image = ax.imshow(
        table,
        cmap=colours,
        norm=LogNorm() if log else None,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    ax.figure.colorbar(image, ax=ax).set_label(title, **style.plain())
    row, column = np.unravel_index((np.nanargmax if more else np.nanargmin)(table), table.shape)
    ax.plot(column, row, "*", color="black", markeredgecolor="white", markersize=11)
    for axis, values in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        shown = np.arange(0, len(values), -(-len(values) // 10))
        axis.set_ticks(shown, [f"{value:.3g}" for value in values[shown]])
    style.label_axes(ax, _short(x), _short(y))
    return style.lettered(ax, math)
