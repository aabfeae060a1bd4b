"""Means that are drawn anew for each run."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit import sampling
from jaxbandit.core.checks import AT_LEAST_ONE, FINITE, NON_NEGATIVE, POSITIVE
from jaxbandit.core.covariance import Covariance, as_covariance
from jaxbandit.core.fields import Converted, Numbers
from jaxbandit.envs.base import Means


@final
class NormalMeans(Means):
    """Each arm's mean is normal. With 10 arms, this is Sutton & Barto's testbed."""

    arms: int
    mean: float = 0.0
    sd: float = 1.0

    def __check_init__(self) -> None:
        self.require(arms=AT_LEAST_ONE, mean=FINITE, sd=NON_NEGATIVE)

    def init(self, key: Array) -> Array:
        return self.mean + self.sd * sampling.normal(key, (self.arms,))


@final
class UniformMeans(Means):
    """Each arm's mean is uniform between `low` and `high`."""

    arms: int
    low: float = 0.0
    high: float = 1.0

    def __check_init__(self) -> None:
        self.require(arms=AT_LEAST_ONE, low=FINITE, high=FINITE)
        self.require_order("low", "high", strict=False)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.low, self.high

    def init(self, key: Array) -> Array:
        draw = self.low + (self.high - self.low) * sampling.uniform(key, (self.arms,))
        return jnp.minimum(draw, self.high)


@final
class BetaMeans(Means):
    """Each arm's mean is Beta(alpha, beta)."""

    arms: int
    alpha: float
    beta: float

    def __check_init__(self) -> None:
        self.require(arms=AT_LEAST_ONE, alpha=POSITIVE, beta=POSITIVE)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def init(self, key: Array) -> Array:
        return sampling.beta(key, jnp.full(self.arms, self.alpha), self.beta)


@final
class GaussianProcessMeans(Means):
    """The arms' means are jointly normal, with mean 0 and this arms × arms covariance."""

    kernel: Converted[Covariance, Numbers] = eqx.field(
        converter=lambda kernel: as_covariance("GaussianProcessMeans", kernel)
    )

    @property
    def arms(self) -> int:
        return len(self.kernel.matrix)

    def arguments(self) -> dict[str, Any]:
        return {"kernel": self.kernel.matrix}

    def init(self, key: Array) -> Array:
        root = jnp.asarray(self.kernel.root, float)
        return jnp.matmul(root, sampling.normal(key, root.shape[1:]), precision="highest")
