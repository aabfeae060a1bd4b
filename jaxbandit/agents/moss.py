import dataclasses
from typing import final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.estimates import ActionValues, AveragingAgent, WithValues, unpulled_first
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import NON_NEGATIVE


@dataclasses.dataclass(frozen=True)
class HorizonValues(WithValues):
    horizon: Array | None


@final
class MOSS(IndexAgent[HorizonValues], AveragingAgent[HorizonValues]):
    """Pull the largest Q + c √(ln⁺(T / (k N)) / N), for horizon T and k arms.

    c = 1 is Audibert and Bubeck (2009), for rewards in [0, 1]; for others use twice their sd.
    `anytime` puts t in place of T, as in Degenne and Perchet (2016), whose α is 2c² - 1.
    """

    c: float = 1.0
    anytime: bool = False

    def __check_init__(self) -> None:
        self.require(c=NON_NEGATIVE)

    def init(self, arms: int, horizon: int) -> HorizonValues:
        return HorizonValues(
            ActionValues.start(arms), None if self.anytime else jnp.asarray(horizon, float)
        )

    def index(self, state: HorizonValues, t: Scalar) -> Array:
        share = (t if state.horizon is None else state.horizon) / len(state.value)
        bonus = jnp.sqrt(jnp.maximum(jnp.log(share / state.count), 0) / state.count)
        return unpulled_first(state.count, state.value + self.c * jnp.minimum(bonus, 1e30))

    def offers(self, method: str) -> bool:
        # Forgetting shortens time through t, which the fixed-horizon index does not read.
        return super().offers(method) and (self.anytime or method not in ("discount", "remove"))
