"""Tables of Gittins indices: their sizes and limits, making them, and reading them."""

import contextlib
import functools
import math
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.agents.bayes.calibration import beta_bonuses, normal_bonuses
from jaxbandit.agents.bayes.posteriors import LogitBeta
from jaxbandit.agents.bayes.thompson import BetaThompson
from jaxbandit.core.checks import is_traced
from jaxbandit.core.frozen import frozen
from jaxbandit.core.progress_bar import Progress
from jaxbandit.core.spec import Spec

_BETA_HORIZONS = 30, 60, 100, 150, 200, 300, 400  # nearby horizons share a table
_NORMAL_HORIZONS = 100, 300, 1000, 2000
_MOST_BYTES = 2**30


def _capacity(model: Any, horizon: int) -> int:
    sizes = _BETA_HORIZONS if isinstance(model, BetaThompson) else _NORMAL_HORIZONS
    if horizon > sizes[-1]:
        raise ValueError(
            f"Gittins without a discount takes at most {sizes[-1]:,} steps with "
            f"{type(model).__name__}, got {horizon:,}. Give a discount, such as 0.99, which serves "
            "any horizon, or use KnowledgeGradient or InformationDirected."
        )
    return next(size for size in sizes if horizon <= size)


def require_within_limits(model: Any, discount: float | None, horizon: int) -> None:
    if discount is None:
        _capacity(model, horizon)


@functools.lru_cache(maxsize=16)
def _bonuses(
    priors: tuple[tuple[float, ...], ...], rows: int, discount: float | None
) -> np.ndarray:
    """Return each prior's bonuses, by pulls, then by any successes, then by any steps left."""
    horizon = rows + math.ceil(2.5 / (1 - discount)) if discount else rows
    tables, bar = [], Progress(horizon * len(priors), None, "Gittins indices")
    with contextlib.closing(bar):
        for prior in priors:
            found = []
            if len(prior) == 2:
                by_pulls = beta_bonuses(prior[0], prior[1], horizon, discount)
            else:
                by_pulls = normal_bonuses(prior[0], horizon, discount)
            for n, bonus in zip(reversed(range(horizon)), by_pulls, strict=True):
                found += [np.maximum(bonus, 0, dtype=np.float32).ravel()] * (n < rows)
                bar.add(1)
                bar.show()
            tables += found[::-1]
    return frozen(np.concatenate(tables))


@final
class IndexTable(Spec):
    """By how much each posterior's index exceeds its mean, for fewer than `rows` pulls."""

    bonuses: np.ndarray = eqx.field()  # as it is, and not a copy
    starts: np.ndarray  # of the part for each arm's prior, or for the one that all have
    lifetime: float | None  # 1 / (1 - discount)
    rows: int

    float32_steps = math.inf

    @classmethod
    def of(cls, model: Any, discount: float | None, horizon: int) -> "IndexTable":
        if is_traced((model, discount)):
            raise TypeError(
                "Gittins makes its table from a plain prior and discount. Create the agent outside "
                "jit, vmap or grad, and do not pass it to them as an argument."
            )
        is_beta = isinstance(model, BetaThompson)
        fields = (model.alpha, model.beta) if is_beta else [(model.reward_sd / model.prior_sd) ** 2]
        each = np.stack(np.broadcast_arrays(*fields), -1).reshape(-1, len(fields))
        priors, which = np.unique(each, axis=0, return_inverse=True)
        lifetime = discount and 1 / (1 - discount)
        rows = min(max(round(4 * lifetime), 200), 2000) if lifetime else _capacity(model, horizon)
        axes = 1 + is_beta + (not lifetime)
        size = math.comb(rows + axes - 1, axes)
        if 4 * size * len(priors) > _MOST_BYTES:
            raise ValueError(
                f"Gittins needs a table for each of the {len(priors):,} different priors, and "
                f"{_MOST_BYTES // (4 * size):,} fit in its 1 GB. Try KnowledgeGradient."
            )
        bonuses = _bonuses(tuple(map(tuple, priors.tolist())), rows, discount)
        return cls(bonuses, (which.ravel() * size).astype(np.int32), lifetime, rows)

    def bonus(self, model: Any, belief: Any, left: Any) -> Array:
        """Look up each arm's bonus, with so many steps left."""
        unit: Any
        if isinstance(belief, LogitBeta):
            weight, unit = belief.alpha + belief.beta, 1.0
            prior, wins = model.alpha + model.beta, belief.alpha - model.alpha
        else:
            weight, unit = belief.precision * model.reward_sd**2, model.reward_sd
            prior, wins = (model.reward_sd / model.prior_sd) ** 2, None
        pulls = jnp.maximum(weight - prior, 0)
        listed = jnp.minimum(pulls, self.rows - 1)
        n = (listed + 0.5).astype(jnp.int32)
        before = n if wins is None else n * (n + 1) >> 1  # posteriors with fewer pulls
        if self.lifetime is not None:
            # Past the table, a bonus falls as the inverse of the pulls and a share of the lifetime.
            shift = prior + 0.4 * self.lifetime
            unit = unit * jnp.where(pulls > listed, (listed + shift) / (pulls + shift), 1)
            wins = None if wins is None else wins * (listed / jnp.maximum(pulls, 1))
        s = 0 if wins is None else (wins + 0.5).astype(jnp.int32)
        place = before + s
        if self.lifetime is None:
            # A posterior of n pulls has rows - n entries, so this many are missing before it.
            missing = n * (n - 1) >> 1 if wins is None else (before * (n - 1) // 3) * 2
            column = jnp.clip(jnp.asarray(left).astype(jnp.int32), 1, self.rows - n) - 1
            place = before * self.rows - missing + s * (self.rows - n) + column
        bonuses = jnp.asarray(self.bonuses)
        return unit * bonuses.at[jnp.asarray(self.starts) + place].get(mode="clip")
