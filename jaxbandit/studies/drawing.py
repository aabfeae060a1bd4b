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


def figure_of(result: xr.Dataset, plots: list[dict[str, Any]], title: str = "") -> Figure:
    """One picture with a panel for each plot."""
    plots = plots or _default_plots(result)
    figure = Figure(figsize=(7.5, 1.2 + 3.6 * len(plots)), layout="constrained")
    for ax, options in zip(figure.subplots(len(plots), squeeze=False)[:, 0], plots, strict=True):
        PLOTS[options["type"]](result, ax=ax, **{k: v for k, v in options.items() if k != "type"})
        if "env" in options:
            ax.set_title(style.wrapped(options["env"], 80), fontsize="medium", **style.plain())
    if title:
        figure.suptitle(style.wrapped(title, 80), **style.plain())
    return figure


def draw(result: xr.Dataset, path: Path, plots: list[dict[str, Any]], title: str = "") -> None:
    figure = figure_of(result, plots, title)
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:] or "png", dpi=150)
    write_whole(path, picture.getvalue())
