"""Reward distributions. `means` is a plain sequence or a process."""

import math
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxbandit import sampling
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE, Range, is_traced
from jaxbandit.core.environment import RewardModel
from jaxbandit.core.fields import Numbers
from jaxbandit.core.schedule import OfStep, Scheduled, at_step, require_schedules, values_of
from jaxbandit.envs.base import Driven, Family, Means, MeansField, as_means
from jaxbandit.support import BINARY, COUNTS, NON_NEGATIVE_REAL, UNIT, Support

_MOST_SDS = 8  # further out, the truncated mass is lost to rounding


def _poisson_divergence(p: Any, q: Any) -> np.ndarray:
    return p * np.log(np.where(p > 0, p, 1) / q) - p + q


@final
class Gaussian(Family):
    """Normal rewards. `sd` is one number, one for each arm, or a function of t for either."""

    sd: Scheduled | Numbers = 1.0

    def __check_init__(self) -> None:
        self.require(sd=NON_NEGATIVE)
        self.require_per_arm(self.arms)

    def validate(self, steps: int) -> None:
        require_schedules(self, steps, self.arms, sd=NON_NEGATIVE)

    def sample(self, key: Array, mean: Array, arm: Array) -> Array:
        sd = jnp.asarray(self.sd)
        return mean + (sd[arm] if sd.ndim else sd) * sampling.normal(key)

    def extreme_means(self, steps: int) -> np.ndarray:
        return values_of(self.sd, steps).max(keepdims=True).ravel() / 2

    def reward_model(self, steps: int) -> RewardModel:
        if is_traced(self.sd):
            return RewardModel("gaussian", jnp.max(at_step(self.sd, jnp.arange(1, steps + 1))))
        return RewardModel("gaussian", float(values_of(self.sd, steps).max()) or 1.0)

    @property
    def exponential_family(self) -> tuple[str, float] | None:
        if isinstance(self.sd, OfStep) or len(sds := np.unique(np.asarray(self.sd))) > 1:
            return None
        return ("gaussian", float(sds[0])) if sds[0] > 0 else None

    def divergence(self, worse: np.ndarray, best: float, arms: np.ndarray) -> np.ndarray | None:
        if isinstance(self.sd, OfStep):
            return None
        return (best - worse) ** 2 / (
            2 * np.broadcast_to(np.asarray(self.sd), self.arms)[arms] ** 2
        )


@final
class Bernoulli(Family):
    """Rewards of 1 with the arm's mean as their chance, and otherwise 0."""

    @property
    def support(self) -> Support:
        return BINARY

    def sample(self, key: Array, mean: Array, arm: Array) -> Array:
        return sampling.bernoulli(key, mean).astype(float)

    @property
    def exponential_family(self) -> tuple[str, float] | None:
        return "bernoulli", 1.0

    def divergence(self, worse: np.ndarray, best: float, arms: np.ndarray) -> np.ndarray:
        return _poisson_divergence(worse, best) + _poisson_divergence(1 - worse, 1 - best)


@final
class Poisson(Family):
    """Poisson counts."""

    @property
    def support(self) -> Support:
        return COUNTS

    def sample(self, key: Array, mean: Array, arm: Array) -> Array:
        return sampling.poisson(key, mean)

    def reward_model(self, steps: int) -> RewardModel:
        return RewardModel("poisson", None)

    @property
    def exponential_family(self) -> tuple[str, float] | None:
        return "poisson", 1.0

    def divergence(self, worse: np.ndarray, best: float, arms: np.ndarray) -> np.ndarray:
        return _poisson_divergence(worse, best)


@final
class Exponential(Family):
    """Exponential rewards, given by their means and not their rates."""

    @property
    def support(self) -> Support:
        return NON_NEGATIVE_REAL

    def sample(self, key: Array, mean: Array, arm: Array) -> Array:
        return -mean * jnp.log(sampling.uniform(key))

    def reward_model(self, steps: int) -> RewardModel:
        return RewardModel("exponential", None)

    @property
    def exponential_family(self) -> tuple[str, float] | None:
        return "exponential", 1.0

    def divergence(self, worse: np.ndarray, best: float, arms: np.ndarray) -> np.ndarray:
        return worse / best - 1 - np.log(worse / best)


@final
class Beta(Family):
    """Beta rewards with shapes concentration × mean and concentration × (1 - mean)."""

    concentration: Scheduled = 2.0

    def __check_init__(self) -> None:
        self.require(concentration=POSITIVE)

    def validate(self, steps: int) -> None:
        require_schedules(self, steps, concentration=POSITIVE)

    @property
    def support(self) -> Support:
        return UNIT

    def sample(self, key: Array, mean: Array, arm: Array) -> Array:
        total = jnp.asarray(self.concentration)
        draw = sampling.beta(key, total * mean, total * (1 - mean))
        return jnp.where((mean == 0) | (mean == 1), mean, draw)


@final
class StudentT(Family):
    """Heavy tails: mean + scale × Student's t. The variance is infinite unless df > 2."""

    df: float = 3.0
    scale: Scheduled = 1.0

    def __check_init__(self) -> None:
        has_mean = Range(
            lambda x: np.isfinite(x) & (x > 1), "finite and above 1, for the mean to exist"
        )
        self.require(df=has_mean, scale=NON_NEGATIVE)

    def validate(self, steps: int) -> None:
        require_schedules(self, steps, scale=NON_NEGATIVE)

    def sample(self, key: Array, mean: Array, arm: Array) -> Array:
        return mean + jnp.asarray(self.scale) * sampling.student_t(key, self.df)


@final
class TruncatedGaussian(Driven):
    """Normal rewards around `locations`, conditioned to lie between `low` and `high`.

    Truncation moves the means away from the locations. Regret uses the true means.
    """

    locations: MeansField = eqx.field(converter=as_means)
    sd: float = 1.0
    low: float = 0.0
    high: float = 1.0

    def __check_init__(self) -> None:
        self.require(sd=POSITIVE)
        self.require_order("low", "high", strict=True)
        if not is_traced(self):
            lowest, highest = self.locations.bounds
            slack = _MOST_SDS * self.sd
            if lowest < self.low - slack or highest > self.high + slack:
                raise ValueError(
                    f"TruncatedGaussian.locations must stay within {_MOST_SDS} sd of "
                    f"[{self.low:g}, {self.high:g}], but reach from {lowest:g} to {highest:g}."
                )

    @property
    def process(self) -> Means:
        return self.locations

    @property
    def support(self) -> Support:
        return Support(self.low, self.high)

    def reward_model(self, steps: int) -> RewardModel:
        in_unit = not is_traced(self) and UNIT.contains(self.support)
        return RewardModel("bernoulli" if in_unit else "gaussian", self.sd)

    def _standardised(self, location: Array) -> tuple[Array, Array, Array]:
        """Return the bounds in sds, mirrored if need be to lie in the lower tail, where Φ is
        accurate."""
        a, b = (self.low - location) / self.sd, (self.high - location) / self.sd
        mirror = a > -b
        return (
            jnp.where(mirror, -b, a),
            jnp.where(mirror, -a, b),
            jnp.where(mirror, -self.sd, self.sd),
        )

    def means(self, state: Any, t: Scalar) -> Array:
        location = self.locations(state, t)
        a, b, scale = self._standardised(location)
        fall = jnp.where(jnp.isinf(b), 0, jnp.exp(-(b**2) / 2) * jnp.expm1((b - a) * (b + a) / 2))
        return location + scale * fall / (math.sqrt(2 * math.pi) * (ndtr(b) - ndtr(a)))

    def reward(self, key: Array, state: Any, arm: Array, t: Scalar) -> Array:
        location = self.locations(state, t)[arm]
        a, b, scale = self._standardised(location)
        level = ndtr(a) + sampling.uniform(key) * (ndtr(b) - ndtr(a))
        draw = ndtri(jnp.minimum(level, 1 - jnp.finfo(level.dtype).epsneg))
        return jnp.clip(location + scale * draw, self.low, self.high)
