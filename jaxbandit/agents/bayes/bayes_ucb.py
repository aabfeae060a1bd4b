from typing import Any, NamedTuple, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.bayes.quadrature import upper_quantile
from jaxbandit.agents.bayes.thompson import BetaThompson, ThompsonAgent, ThroughModel
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import NON_NEGATIVE


class Beliefs(NamedTuple):
    model: Any
    log_horizon: Array


@final
class BayesUCB(ThroughModel, IndexAgent[Beliefs]):
    """Pull the arm whose posterior has the largest quantile of order 1 - 1 / (t (ln T)^c).

    Kaufmann, Cappé and Garivier (2012) prove their bound for c >= 5 and recommend c = 0.
    `model` is the Thompson agent whose prior and posterior it uses. The order is at least ½,
    which matters only before step 2.
    """

    c: float = 0.0
    model: ThompsonAgent = BetaThompson()

    def __check_init__(self) -> None:
        self.require(c=NON_NEGATIVE)
        self.require_kind("model", ThompsonAgent, "a Thompson agent")

    def init(self, arms: int, horizon: int) -> Beliefs:
        return Beliefs(self.model.init(arms, horizon), jnp.maximum(jnp.log(float(horizon)), 1))

    def offers(self, method: str) -> bool:
        return super().offers(method) and (method == "probabilities" or self.model.offers(method))

    def prepare(self, key: Array, state: Beliefs) -> Beliefs:
        return state._replace(model=self.model.prepare(key, state.model))

    def index(self, state: Beliefs, t: Scalar) -> Array:
        """The quantile on the posterior's own scale, where it cannot round to a bound."""
        tail = jnp.clip(1 / (t * state.log_horizon**self.c), 1e-30, 0.5)
        return upper_quantile(self.model.posterior(state.model), tail)

    def update(self, state: Beliefs, pull: Pull) -> Beliefs:
        return state._replace(model=self.model.update(state.model, pull))

    def discount(self, state: Beliefs, factors: Array) -> Beliefs:
        return state._replace(model=self.model.discount(state.model, factors))

    def remove(self, state: Beliefs, pull: Pull) -> Beliefs:
        return state._replace(model=self.model.remove(state.model, pull))
