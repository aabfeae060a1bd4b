"""Decides whether float32 is enough, for an environment and for an agent in it."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.agent import Agent
from jaxbandit.core.bookkeeping import Needs
from jaxbandit.core.context import reads_context
from jaxbandit.core.describe import digest
from jaxbandit.core.environment import Environment, Process
from jaxbandit.core.frozen import once_per_array
from jaxbandit.core.interaction import Precision
from jaxbandit.core.spec import specs_in
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.loop.freshness import CodeVersion, is_built_in
from jaxbandit.loop.participants import fits_32_bits
from jaxbandit.loop.sample import draw_sample
from jaxbandit.support import Support

_MOST_STEPS = 2**23  # for counts and running means
_LEAST_SHARE = 2**-17  # of a value, by which it can change and still keep seven bits of the change


class RewardScale(NamedTuple):
    """What is known of an environment's numbers."""

    float64: bool  # the environment itself needs it
    size: float  # of its largest values
    fine: float  # the differences between them that matter
    ties: bool  # rewards repeat
    largest_whole: float  # inf unless the rewards are whole and bounded
    feature_size: float  # the largest number in a context
    with_agents: bool  # and so do its agents
    most_steps: float  # for which a float32 serves as a running mean or a count
    steady: bool  # each run keeps its means


_UNKNOWN = RewardScale(True, 1, 1, True, math.inf, 1, True, math.inf, False)
_SCALES: dict[Any, RewardScale] = {}
_MOST_SCALES = 4096


def _limit(spec: Any, most_steps: float) -> float:
    """Return the longest horizon for float32. By default an agent is taken to keep means."""
    own = spec.float32_steps
    if isinstance(spec, Agent | StopRule) and (own is None or own <= _MOST_STEPS):
        return most_steps if own is None else min(own, most_steps)
    return math.inf if own is None else own


def _in_float32_range(array: np.ndarray) -> bool:
    """Say whether the largest number, and sums of such, would neither vanish nor overflow."""
    if array.dtype.kind != "f" or not array.size:
        return True
    largest = np.abs(_ends(array)).max()
    return not (0 < largest < 1e-30 or 1e30 < largest < math.inf)


def _asks_for_float64(parts: Any, steps: int, most_steps: float = math.inf) -> bool:
    arrays = (x for x in jax.tree.leaves(parts) if isinstance(x, np.ndarray))
    limits = (_limit(spec, most_steps) for spec in specs_in(parts))
    return steps > min(limits) or not all(fits_32_bits(x) and _in_float32_range(x) for x in arrays)


@once_per_array
def _ends(array: np.ndarray) -> np.ndarray:
    return np.array([array.min(), array.max()])


@once_per_array
def _largest_finite(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=1, where=np.isfinite(array)))


@once_per_array
def _feature_facts(rows: np.ndarray) -> tuple[float, bool]:
    """Return the largest number, and whether some feature varies only in its last digits."""
    low, high = rows.min(0), rows.max(0)
    size = np.maximum(high, -low)
    sd = np.array([column.std() for column in rows.reshape(len(rows), -1).T]).reshape(size.shape)
    return float(size.max()), bool(np.any((sd > 0) & (sd < size / 2**12) & (high > low)))


def _gaps(rows: np.ndarray) -> np.ndarray:
    return rows.max(-1, keepdims=True) - rows


def _has_rare_rates(rows: np.ndarray, support: Support, each_row: bool) -> bool:
    """Say whether a rate is too rare for a 31-bit uniform draw, or too near 1 to be held."""
    margin = np.minimum(rows - support.low, support.high - rows)
    margin = margin if each_row else margin.mean(0)
    return bool(support.whole and np.any((margin > 0) & (margin < 1e-4)))


def _distorts_gaps(rows: np.ndarray, each_row: bool) -> bool:
    gaps = _gaps(rows)
    distortion = np.abs(_gaps(rows.astype(np.float32)) - gaps)
    if each_row and np.any(distortion > gaps / 2):
        return True
    axes = tuple(range(rows.ndim - 1))
    return bool(np.any(distortion.sum(axes) > 1e-5 * gaps.sum(axes)))


def scale_of(env: Environment, steps: int, version: CodeVersion) -> RewardScale:
    """Return what is known of an environment. For a built-in one it is kept for later calls."""
    if not is_built_in(env):
        return _measured(env, steps, version)
    leaves, structure = jax.tree.flatten(env)
    values = (
        (x.shape, x.dtype, digest(np.asarray(x))) if hasattr(x, "shape") else x for x in leaves
    )
    if (scale := _SCALES.get(key := (version.of_package, steps, structure, *values))) is None:
        if len(_SCALES) >= _MOST_SCALES:
            _SCALES.clear()
        scale = _SCALES[key] = _measured(env, steps, version)
    return scale


@np.errstate(all="ignore")  # NaN means are reported by the run itself, with their place
def _measured(env: Environment, steps: int, version: CodeVersion) -> RewardScale:
    if (ordinary := env.one_arm_problem()) is not env:
        return _UNKNOWN if ordinary is None else scale_of(ordinary, steps, version)
    sample, support = draw_sample(env, steps, version), Support(*env.support)
    listed = env.listed_rewards(steps)
    marked = (x.extreme_means(steps) for x in specs_in(env) if isinstance(x, Process))
    extremes = [np.atleast_2d(rows) for rows in marked if rows is not None]
    float64 = (
        _asks_for_float64(env, steps)
        or sample.has_long_integers
        or _has_rare_rates(sample.means, support, each_row=False)
        or any(_has_rare_rates(rows, support, each_row=True) for rows in extremes)
    )

    known = [sample.means, *extremes, *([] if listed is None else [_ends(listed) / 4])]
    size = max(float(max(x.max(), -x.min())) for x in [*known, sample.noise / 4])
    differences = [np.abs(sample.noise), _gaps(sample.means), *map(_gaps, extremes)]
    smallest = next((x[x > 0] for x in differences if np.any(x > 0)), None)
    fine = size if smallest is None else float(np.quantile(smallest, 0.1, method="higher"))
    most_steps: float = _MOST_STEPS
    if smallest is not None:
        # A running mean moves by noise / count, which must stay clear of its last bit.
        # Whole-number rewards round the same way again and again, so they need a wider margin.
        most_steps = min((2**21 if support.whole else 2**26) * fine / size, most_steps)
        squares_fail = size > 1e12 or fine < 1e-12
        float64 = float64 or squares_fail or size / fine > 2**12
    float64 = float64 or (steps > most_steps and not sample.has_steady_means)

    features = [
        _feature_facts(x) for x in (sample.contexts, env.listed_contexts()) if x is not None
    ]
    feature_size = max(size for size, _ in features)
    float64 = float64 or any(barely_varies for _, barely_varies in features)

    repeated = len(np.unique(sample.rewards)) < sample.rewards.size - 1
    ties = support.whole or listed is not None or repeated
    largest = max(-support.low, support.high) if support.whole else math.inf
    # Gaps far below the noise matter to the regret, but no agent could see them.
    for_gaps = _distorts_gaps(sample.means, False) or any(_distorts_gaps(x, True) for x in extremes)
    float64 = float64 or (for_gaps and not np.any(sample.noise))
    return RewardScale(
        float64 or for_gaps,
        size,
        fine,
        ties,
        largest,
        feature_size,
        float64,
        most_steps,
        sample.has_steady_means,
    )


def _needs_float64(learner: Any, scale: RewardScale, steps: int) -> bool:
    """Say whether some parameter makes changes to the state too small to show in float32."""
    if learner is None:
        return False
    shares = [1.0] if not scale.size > 0 else [scale.size, 1 / scale.size]
    for leaf in jax.tree.leaves(learner):
        if isinstance(leaf, float) and 0 < abs(leaf) < math.inf:
            shares += [abs(leaf), 1 / abs(leaf), abs(1 - leaf) or 1]
        elif isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f":
            shares.append(1 / _largest_finite(leaf))
    if reads_context(learner):  # sums of squared features grow that much faster
        size = scale.feature_size if 0 < scale.feature_size < math.inf else 1
        shares += [size, 1 / size]
        steps = math.ceil(steps * max(min(size, 1e9) / 2, 1) ** 2)
    resolution = min(scale.fine / scale.size, 2**-4) if scale.size > 0 else 2**-4
    return bool(min(shares) * resolution < _LEAST_SHARE) or _asks_for_float64(
        learner, steps, scale.most_steps
    )


def precision_for(
    agent: Any, stop: Any, scale: RewardScale, steps: int, forced: bool | None
) -> Precision:
    """Choose each side's precision. `forced` is true for all float64, and false for float32."""
    flags = [forced] * 3
    if forced is None:
        flags = [
            scale.float64,
            *(scale.with_agents or _needs_float64(x, scale, steps) for x in (agent, stop)),
        ]
    env, float64, stop_float64 = map(bool, flags)
    long_sums = min(scale.largest_whole, 2**53) ** 2 * steps >= (2**53 if float64 else 2**24)
    return Precision(env, float64, stop_float64 or float64, Needs(scale.ties, long_sums))
