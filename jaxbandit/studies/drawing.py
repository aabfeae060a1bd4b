"""A study's picture."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from jaxbandit import plot
from jaxbandit.core.files import write_whole
from jaxbandit.plot import style
from jaxbandit.results.reading import Reader, by_horizon

PLOTS = {name: getattr(plot, name) for name in vars(plot)["__all__"]}
_MOST_DEFAULT_ENVS = 4


def _default_plots(result: xr.Dataset) -> list[dict[str, Any]]:
    envs, last = result.env.values.ravel(), by_horizon(result)[-1]
    each = [{"env": str(env)} for env in envs] if 1 < len(envs) <= _MOST_DEFAULT_ENVS else [{}]
    if Reader(last).identifies:
        horizon = {"horizon": int(last.horizon)} if "horizon" in result.dims else {}
        stops: list[Any] = [{"type": "stopping_times"} | horizon] * ("stopped" in result)
        each = each if len(envs) <= _MOST_DEFAULT_ENVS else [{"env": str(envs[0])}]
        return [kind | env for env in each for kind in [*stops, {"type": "error_rate"}]]
    regret = "hindsight_regret" if "hindsight_regret" in result else "regret"
    variables = ["reward", regret] if len(each) == 1 else [regret]
    return [{"type": "curves", "variable": x} | env for env in each for x in variables]


def _at_horizon(result: xr.Dataset, horizon: Any) -> xr.Dataset:
    if horizon is None:
        return result
    if "horizon" not in result.dims or horizon not in result.horizon:
        raise ValueError(f"horizon must be one of a list of steps, got {horizon!r}.")
    return result.sel(horizon=int(horizon))


def figure_of(
    result: xr.Dataset,
    plots: list[dict[str, Any]],
    title: str = "",
    math: bool = False,
    data: Mapping[int, Any] | None = None,
) -> Figure:
    """Draw the plots one below another. `data` has, by place, what some draw instead."""
    plots = plots or _default_plots(result)
    figure = Figure(figsize=(7.5, 1.2 + 3.6 * len(plots)), layout="constrained")
    for i, (part, options) in enumerate(
        zip(figure.subfigures(len(plots), squeeze=False)[:, 0], plots, strict=True)
    ):
        own = {name: value for name, value in options.items() if name != "type"}
        shown = data[i] if data and i in data else _at_horizon(result, own.pop("horizon", None))
        if options["type"] == "panels":
            plot.panels(shown, figure=part, **own | {"plot": PLOTS[own.get("plot", "curves")]})
            continue
        ax = PLOTS[options["type"]](shown, ax=part.subplots(), **own)
        if "env" in options:
            ax.set_title(style.wrapped(options["env"], 80), fontsize="medium", **style.plain())
    if title:
        figure.suptitle(style.wrapped(title, 80), **style.plain())
    return style.lettered(figure, math)


def write_picture(figure: Figure, path: Path) -> None:
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:] or "png", dpi=150)
    write_whole(path, picture.getvalue())
