"""Agents for means that are correlated between arms, with the prior N(0, kernel)."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.bayes.kernel_belief import KernelBelief
from jaxbandit.agents.contextual.linear import LinearThompson
from jaxbandit.agents.contextual.ridge import Ridge
from jaxbandit.core.agent import Agent, Pull, Scalar, State
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE
from jaxbandit.core.covariance import Covariance, as_covariance
from jaxbandit.core.fields import Converted, Numbers
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules


class _WithKernel(Agent[State]):
    kernel: eqx.AbstractVar[Covariance]
    reward_sd: eqx.AbstractVar[float]

    symmetric = False

    def __check_init__(self) -> None:
        self.require(reward_sd=POSITIVE)

    @property
    def float32_steps(self) -> float:
        """A posterior variance is the prior's less nearly as much, and must keep its digits."""
        return 2**16 * min(self.reward_sd**2 / (self.kernel.matrix.diagonal().max() or 1), 1)

    def validate(self, arms: int, horizon: int) -> None:
        self.kernel.require_arms(self, arms)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"kernel": self.kernel.matrix}


@final
class GPUCB(_WithKernel[KernelBelief], IndexAgent[KernelBelief]):
    """Pull the largest posterior mean + c × posterior sd. `c` may be a schedule.

    Srinivas, Krause, Kakade and Seeger (2010). `kernel` is the arms × arms prior covariance, and
    the noise is normal with `reward_sd`.
    """

    kernel: Converted[Covariance, Numbers] = eqx.field(
        converter=lambda kernel: as_covariance("GPUCB", kernel)
    )
    reward_sd: float = 1.0
    c: Scheduled = 2.0

    def __check_init__(self) -> None:
        self.require(c=NON_NEGATIVE)

    def validate(self, arms: int, horizon: int) -> None:
        super().validate(arms, horizon)
        require_schedules(self, horizon, c=NON_NEGATIVE)

    def init(self, arms: int, horizon: int) -> KernelBelief:
        return KernelBelief.prior(self.kernel, self.reward_sd**2, horizon)

    def index(self, state: KernelBelief, t: Scalar) -> Array:
        return state.mean + at_step(self.c, t) * jnp.sqrt(state.variance)

    def update(self, state: KernelBelief, pull: Pull) -> KernelBelief:
        return state.observe(self.kernel, self.reward_sd**2, pull)


@final
class GPThompson(_WithKernel[Ridge]):
    """Make one exact joint draw of all means from `GPUCB`'s posterior, and pull the largest.

    That is `LinearThompson`, with a square root of the kernel as the arms' features.
    """

    kernel: Converted[Covariance, Numbers] = eqx.field(
        converter=lambda kernel: as_covariance("GPThompson", kernel)
    )
    reward_sd: float = 1.0

    @property
    def _linear(self) -> LinearThompson:
        return LinearThompson(reward_sd=self.reward_sd)

    @property
    def _features(self) -> Array:
        return jnp.asarray(self.kernel.root, float)

    def init(self, arms: int, horizon: int) -> Ridge:
        return self._linear.init(arms, horizon, self._features)

    def select(self, key: Array, state: Ridge, t: Scalar) -> Array:
        return self._linear.select(key, state, t, self._features)

    def draw_scores(self, key: Array, state: Ridge, t: Scalar, *context: Any) -> Array:
        return state.drawn(key, self._features, self.reward_sd)

    def update(self, state: Ridge, pull: Pull) -> Ridge:
        return state.observe(pull._replace(context=self._features))
