"""A study's picture."""

import io
from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from jaxbandit import plot
from jaxbandit.core.files import write_whole
from jaxbandit.plot import style

PLOTS = {
    name: getattr(plot, name)
    for name in (
        "curves",
        "parameter_study",
        "against_environment",
        "heatmap",
        "distribution",
        "pulls",
        "rewards",
    )
}
_MOST_DEFAULT_ENVS = 4


def _default_plots(result: xr.Dataset) -> list[dict[str, Any]]:
    envs = result.env.values.ravel()
    if len(envs) == 1 or len(envs) > _MOST_DEFAULT_ENVS:
        return [{"type": "curves", "variable": variable} for variable in ("reward", "regret")]
    return [{"type": "curves", "variable": "regret", "env": str(env)} for env in envs]


def _at_horizon(result: xr.Dataset, horizon: Any) -> xr.Dataset:
    if horizon is None:
        return result
    if "horizon" not in result.dims or horizon not in result.horizon:
        raise ValueError(f"horizon must be one of a list of steps, got {horizon!r}.")
    return result.sel(horizon=int(horizon))


def figure_of(
    result: xr.Dataset, plots: list[dict[str, Any]], title: str = "", math: bool = False
) -> Figure:
    """Return one picture with a panel for each plot."""
    plots = plots or _default_plots(result)
    figure = Figure(figsize=(7.5, 1.2 + 3.6 * len(plots)), layout="constrained")
    for ax, options in zip(figure.subplots(len(plots), squeeze=False)[:, 0], plots, strict=True):
        own = {name: value for name, value in options.items() if name not in ("type", "horizon")}
        PLOTS[options["type"]](_at_horizon(result, options.get("horizon")), ax=ax, **own)
        if "env" in options:
            ax.set_title(style.wrapped(options["env"], 80), fontsize="medium", **style.plain())
    if title:
        figure.suptitle(style.wrapped(title, 80), **style.plain())
    return style.lettered(figure, math)


def draw(
    result: xr.Dataset, path: Path, plots: list[dict[str, Any]], title: str = "", math: bool = False
) -> None:
    figure = figure_of(result, plots, title, math)
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:] or "png", dpi=150)
    write_whole(path, picture.getvalue())
