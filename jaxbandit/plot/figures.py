"""The figure of a paper."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, MaxNLocator
from typing_extensions import Format

from jaxbandit.core.checks import Range, require
from jaxbandit.plot import style
from jaxbandit.plot.over_steps import curves
from jaxbandit.results.reading import position
from jaxbandit.results.short_names import short_env_names

_INCHES = {1: 3.3, 2: 6.9}  # one and two columns of a paper
_POINTS = 8
_MOST_PANELS = 36


def panels(
    result: xr.Dataset,
    variable: str = "regret",
    *,
    columns: int = 2,
    plot: Callable[..., Axes] = curves,
    sharey: bool = False,
    env: Any = None,
    figure: Any = None,
    math: bool = False,
    **options: Any,
) -> Figure:
    """Draw a titled panel for each environment, with one legend below them.

    The figure is as wide as so many `columns` of a paper, 1 or 2, with text of 8 points. Each
    panel is `plot(result, **options)`, with `variable` if that takes one. `env` chooses some of the
    environments, and `figure` is a figure or subfigure of your own to draw in.
    """
    from matplotlib import pyplot

    require("columns", columns, Range(lambda x: np.isin(x, list(_INCHES)), "1 or 2"))
    if not isinstance(result, xr.Dataset) or "env" not in result.coords:
        raise TypeError(f"Expected a Dataset from jb.simulate, got {type(result).__name__}.")
    names = list(map(str, np.ravel(result.env)))
    whole = result if "env" in result.dims else result.expand_dims("env")
    titles = dict(zip(names, short_env_names(whole), strict=True))
    if env is not None:
        names = [
            names[position(whole, "env", x)]
            for x in (env if isinstance(env, list | tuple) else [env])
        ]
    leading = [variable]
    takes = inspect.signature(plot, annotation_format=Format.STRING).parameters
    if getattr(plot, "__module__", "").startswith("jaxbandit."):
        if "env" not in takes:
            raise TypeError(
                f"plot.{plot.__name__} does not draw one environment, so it makes no panel."
            )
        leading, options = [], options | ({"variable": variable} if "variable" in takes else {})
    if len(names) > _MOST_PANELS:
        raise ValueError(
            f"A figure takes at most {_MOST_PANELS} environments, got {len(names):,}. "
            "Select some with result.sel."
        )
    rows = -(-len(names) // (1 if columns == 1 else 4 if len(names) in (4, 7, 8) else 3))
    across, width = -(-len(names) // rows), _INCHES[columns]
    height = rows * min(0.62 * width / across + 0.55, 2.1 if columns == 1 else 3)
    is_own = figure is None
    figure = figure or pyplot.figure(figsize=(width, height), layout="constrained")
    grid = figure.subplots(rows, across, sharey=sharey, squeeze=False).ravel()
    entries: dict[str, Any] = {}
    for i, (ax, name) in enumerate(zip(grid, names, strict=False)):
        plot(result, *leading, ax=ax, env=name, **options)
        if own := ax.get_legend():
            labels = (text.get_text() for text in own.get_texts())
            entries |= dict(zip(labels, own.legend_handles, strict=True))
            own.remove()
        ax.set_title(
            style.wrapped(titles[name], int(15 * width / across)),
            fontsize=_POINTS + 1,
            **style.plain(),
        )
        ax.tick_params(which="both", labelsize=_POINTS - 1)
        ax.set_ylabel("" if i % across else ax.get_ylabel(), fontsize=_POINTS)
        ax.set_xlabel("" if i + across < len(names) else ax.get_xlabel(), fontsize=_POINTS)
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(axis.get_major_locator(), AutoLocator):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
            axis.get_offset_text().set_fontsize(_POINTS - 1)
    for unused in grid[len(names) :]:
        unused.remove()
    if entries:
        ncols = style.legend_columns(list(entries), width, _POINTS)
        place = {"loc": "outside lower center", "ncols": ncols, "fontsize": _POINTS}
        style.plain_legend(figure, list(entries.values()), list(entries), **place)
        if is_own:
            figure.set_figheight(height + 0.1 + 1.5 * _POINTS / 72 * -(-len(entries) // ncols))
    return style.lettered(figure, math)
