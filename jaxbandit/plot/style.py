"""What all plots share: axes, colours, legends, and labels that stay plain text."""

import functools
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib import font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from jaxbandit.results import reading

# After Okabe and Ito, for colour-blind readers, with no two of a hue among the first six. The
# dashes are for grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E0C000", "#56B4E9")
_DASHES = ("-", (0, (5, 1.2)), (0, (5, 1, 1, 1)), (0, (1.2, 0.9)), (0, (2.5, 1)))
_MARKERS = "osD^vPX"
COLOURS = len(_COLOURS)
MOST_LINES = 3 * COLOURS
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
    "stopped_at": "Stopping time",
    "run_reward": "Total reward",
    "run_regret": "Cumulative regret",
    "ips": "IPS estimate",
    "snips": "SNIPS estimate",
    "dr": "DR estimate",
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
    """Return a colour that needs no dashes to stand apart."""
    if count <= len(_COLOURS):
        return _COLOURS[i]
    return mpl.colormaps["tab10"](i) if count <= 10 else mpl.colormaps["viridis"](0.9 * i / count)


def line_style(i: int, count: int, markers: bool = False) -> dict[str, Any]:
    if count > MOST_LINES:
        style = {"color": solid_colour(i, count), "linewidth": 0.8}
    else:
        dashes, colour = i % len(_DASHES), i % COLOURS
        style = {"color": _COLOURS[colour], "linestyle": _DASHES[dashes], "linewidth": 1.3}
    return style | ({"marker": _MARKERS[i % len(_MARKERS)], "markersize": 3.5} if markers else {})


@functools.cache
def _fallback_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _CJK_FONTS if name in installed]


def plain() -> dict[str, Any]:
    """Return text properties under which a user's label is never read as mathematics or TeX."""
    return {
        "parse_math": False,
        "usetex": False,
        "fontfamily": [*mpl.rcParams["font.family"], *_fallback_fonts()],
    }


def wrapped(label: Any, width: int = 48) -> str:
    return (
        textwrap.fill(str(label), width, break_long_words=False)
        if len(str(label)) > width and "$" not in str(label)
        else str(label)
    )


def title_of(variable: str) -> str:
    words = variable.replace("_", " ")
    return _TITLES.get(variable, words[:1].upper() + words[1:])


def omission(readers: Sequence[reading.Reader], variable: str) -> str:
    """Return a line for a title, if some runs do not count."""
    count = sum(reader.left_out(variable).sum() for reader in readers)
    return f"\n(without {count:,} run{'s' * int(count > 1)} that did not stop)" if count else ""


def label_axes(ax: Axes, x: str, y: str, logx: bool = False, logy: bool = False) -> None:
    ax.set_xlabel(x, **plain())
    ax.set_ylabel(y, **plain())
    if logx:
        ax.set_xscale("log")
    if logy:
        ax.set_yscale("log", nonpositive="mask")
    elif y.startswith(_TITLES["optimal"]):
        ax.set_ylim(0, 1)
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def band(
    ax: Axes, x: Any, mean: np.ndarray, error: np.ndarray, colour: Any, logy: bool = False
) -> None:
    margin = reading.Z95 * error
    low, high = mean - margin, mean + margin
    if logy:  # the interval of the mean's logarithm, which cannot reach 0 and flood the axes
        factor = np.exp(np.minimum(margin / np.where(mean > 0, mean, np.nan), 5))
        low, high = mean / factor, mean * factor
    ax.fill_between(x, low, high, color=colour, alpha=0.22, linewidth=0)


def band_key(label: str = INTERVAL, alpha: float = 0.3) -> Patch:
    return Patch(color="0.3", alpha=alpha, linewidth=0, label=label)


def plain_legend(owner: Any, handles: Sequence[Any], labels: Sequence[str], **place: Any) -> Legend:
    # Matplotlib would drop a label that starts with an underscore, so the texts are set after.
    made = owner.legend(handles, ["-"] * len(handles), frameon=False, **place)
    for text, label in zip(made.get_texts(), labels, strict=True):
        text.set(text=label, **plain())
    return made


def legend_columns(labels: Sequence[str], inches: float, points: float) -> int:
    """Return as many columns as fit, in rows of even length."""
    longest = max(len(line) for label in labels for line in label.split("\n"))
    most = max(int(72 * inches / (points * (0.52 * longest + 4))), 1)
    return math.ceil(len(labels) / math.ceil(len(labels) / most))


def legend(ax: Axes, lines: Sequence[Any], keys: Iterable[Any] = ()) -> None:
    """Put the legend below the axes, where it cannot hide anything."""
    if len(lines) > MOST_LINES:
        lines = [lines[i] for i in np.linspace(0, len(lines) - 1, 8).astype(int)]
        keys = [*keys, Patch(visible=False, label="(a sample of the lines)")]
    handles, figure = [*lines, *keys], ax.figure
    labels = [wrapped(handle.get_label()) for handle in handles]
    points = font_manager.FontProperties(size="small").get_size_in_points()
    columns = legend_columns(labels, 1.1 * ax.bbox.width / figure.dpi, points)
    slanted = any(label.get_rotation() for label in ax.get_xticklabels(minor=False)[:1])
    drop = 4.2 * points / 72 + slanted  # inches, past the ticks and the axis's label
    below = ax.transAxes + ScaledTranslation(0, -drop, figure.dpi_scale_trans)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    earlier = ax.get_legend()
    plain_legend(ax, handles, labels, fontsize=points, ncols=columns, borderaxespad=0, **place)
    if figure.get_layout_engine() is None and earlier is None:  # type: ignore[union-attr]
        # Nothing else will make room for it.
        box, rows = ax.get_position(), math.ceil(len(labels) / columns)
        room = min((rows + 1) * 1.6 * points / 72 * figure.dpi / figure.bbox.height, box.height / 2)
        ax.set_position((box.x0, box.y0 + room, box.width, box.height - room))
        ax.set_in_layout(True)


def lettered[Shown: Artist](artist: Shown, as_math: bool) -> Shown:
    """Read what stands between dollar signs in each label as mathematics, if `as_math`."""
    if as_math:
        for text in artist.findobj(Text):
            text.set(parse_math=True, usetex=mpl.rcParams["text.usetex"])
    return artist


def looks_of(reader: reading.Reader, markers: bool = False) -> list[dict[str, Any]]:
    """Return a line for each pair.

    In one environment, an agent has the same in any slice of a result.
    """
    places, count = style_numbers(reader)
    return [line_style(i, count, markers) for i in places]


def style_numbers(reader: reading.Reader) -> tuple[list[int], int]:
    result, count = reader.result, int(reader.exists.sum())
    if result.env.size == 1 and "line_style" in result.coords and result.line_style.ndim <= 1:
        own = np.broadcast_to(result.line_style.values, result.agent.shape)[reader.exists[:, 0]]
        if np.isfinite(own).all() and len(set(own % MOST_LINES)) == count:
            return (own % MOST_LINES).astype(int).tolist(), count
    return list(range(count)), count


def chosen(result: xr.Dataset, env: Any, single: bool = False) -> xr.Dataset:
    """Return the result for one environment, if one is named. `single` insists on one."""
    result = reading.with_dimensions(result)
    if env is not None:
        return result.isel(env=[reading.position(result, "env", env)])
    if single and result.env.size > 1:
        raise ValueError(
            f"This plot shows one environment of the {result.env.size}. Choose it with env=."
        )
    return result


def pair_labels(reader: reading.Reader) -> list[str]:
    """Return a label for each agent and environment that ran together, naming whichever of them
    vary."""
    agents, envs = reader.result.agent.values, reader.result.env.values
    pairs = [(agents[i], envs[j]) for i, j in np.argwhere(reader.exists)]
    if len(envs) == 1:
        return [str(agent) for agent, _ in pairs]
    return [str(env) if len(agents) == 1 else f"{agent} in {env}" for agent, env in pairs]
