"""What all plots share: axes, colours, legends, and labels that stay plain text."""

import functools
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxbandit.results import reading

# Okabe and Ito's colours, which colour-blind readers can tell apart; then dashes take over.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":")
_MARKERS = "osD^vPX"
MOST_LINES = len(_COLOURS) * len(_DASHES)
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "PingFang SC",
    "Microsoft YaHei",
    "WenQuanYi Zen Hei",
)
_TITLES = {
    "reward": "Average reward",
    "optimal": "Optimal action",
    "regret": "Cumulative regret",
    "hindsight_regret": "Regret against the best fixed arm",
    "realised_regret": "Realised regret",
    "error": "Probability of recommending a worse arm",
    "simple_regret": "Simple regret",
}
INTERVAL = "95% interval of the mean"


if TYPE_CHECKING:

    class Drawn(Axes):
        """Axes whose figure a type checker lets you save."""

        figure: Figure

else:
    Drawn = Axes


def axes(ax: Axes | None, height: float = 4.0) -> Drawn:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7.0, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return cast(Drawn, ax)


def solid_colour(i: int, count: int) -> Any:
    """A colour that needs no dashes to stand apart."""
    if count <= len(_COLOURS):
        return _COLOURS[i]
    return mpl.colormaps["tab10"](i) if count <= 10 else mpl.colormaps["viridis"](0.9 * i / count)


def line_style(i: int, count: int, markers: bool = False) -> dict[str, Any]:
    if count > MOST_LINES:
        style = {"color": solid_colour(i, count), "linewidth": 0.8}
    else:
        dashes, colour = divmod(i, len(_COLOURS))
        style = {"color": _COLOURS[colour], "linestyle": _DASHES[dashes], "linewidth": 1.3}
    return style | ({"marker": _MARKERS[i % len(_MARKERS)], "markersize": 3.5} if markers else {})


@functools.cache
def _fallback_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _CJK_FONTS if name in installed]


def plain() -> dict[str, Any]:
    """Text properties under which a user's label is never read as mathematics or TeX."""
    return {
        "parse_math": False,
        "usetex": False,
        "fontfamily": [*mpl.rcParams["font.family"], *_fallback_fonts()],
    }


def wrapped(label: Any, width: int = 48) -> str:
    return (
        textwrap.fill(str(label), width, break_long_words=False)
        if len(str(label)) > width
        else str(label)
    )


def title_of(variable: str) -> str:
    return _TITLES.get(variable, variable)


def label_axes(ax: Axes, x: str, y: str, logx: bool = False, logy: bool = False) -> None:
    ax.set_xlabel(x, **plain())
    ax.set_ylabel(y, **plain())
    if logx:
        ax.set_xscale("log")
    if logy:
        ax.set_yscale("log")
    elif y.startswith(_TITLES["optimal"]):
        ax.set_ylim(0, 1)
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def band(ax: Axes, x: Any, mean: np.ndarray, error: np.ndarray, colour: Any) -> None:
    margin = reading.Z95 * error
    ax.fill_between(x, mean - margin, mean + margin, color=colour, alpha=0.22, linewidth=0)


def band_key(label: str = INTERVAL, alpha: float = 0.3) -> Patch:
    return Patch(color="0.3", alpha=alpha, linewidth=0, label=label)


def legend(ax: Axes, lines: Sequence[Any], keys: Iterable[Any] = ()) -> None:
    """Inside the axes while it is small, and below them once it could hide the data."""
    if len(lines) > MOST_LINES:
        lines = [lines[i] for i in np.linspace(0, len(lines) - 1, 8).astype(int)]
        keys = [*keys, Patch(visible=False, label="(a sample of the lines)")]
    handles = [*lines, *keys]
    labels = [wrapped(handle.get_label()) for handle in handles]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    place: dict[str, Any] = {"loc": "best"}
    if len(lines) > 4 or len(handles) - len(lines) > 2 or longest > 36:
        drop = 0.5 / (ax.bbox.height / ax.figure.dpi)
        place = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, -1.15 * drop),
            "ncols": 3 if longest <= 26 else 2,
        }
    # Matplotlib would drop a label that starts with an underscore, so the texts are set after.
    made = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize="small", **place)
    for text, label in zip(made.get_texts(), labels, strict=True):
        text.set(text=label, **plain())


def chosen(result: xr.Dataset, env: Any, single: bool = False) -> xr.Dataset:
    """The result for one environment, if one is named. `single` insists on one."""
    result = reading.with_dimensions(result)
    if env is not None:
        return result.isel(env=[reading.position(result, "env", env)])
    if single and result.env.size > 1:
        raise ValueError(
            f"This plot shows one environment of the {result.env.size}. Choose it with env=."
        )
    return result


def pair_labels(reader: reading.Reader) -> list[str]:
    """A label for each agent and environment that ran together, naming whichever of them vary."""
    agents, envs = reader.result.agent.values, reader.result.env.values
    pairs = [(agents[i], envs[j]) for i, j in np.argwhere(reader.exists)]
    if len(envs) == 1:
        return [str(agent) for agent, _ in pairs]
    return [str(env) if len(agents) == 1 else f"{agent} in {env}" for agent, env in pairs]
