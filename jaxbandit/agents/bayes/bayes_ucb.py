from typing import Any, NamedTuple, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.bayes.quantiles import upper_quantile
from jaxbandit.agents.bayes.thompson import BetaThompson, ThompsonAgent, ThroughModel
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import NON_NEGATIVE


class Beliefs(NamedTuple):
    model: Any
    log_horizon: Array


@final
class BayesUCB(IndexAgent[Beliefs], ThroughModel[Beliefs]):
    """Pull the arm whose posterior has the largest quantile of order 1 - 1 / (t (ln T)^c).

    Kaufmann, Cappé and Garivier (2012) prove their bound for c >= 5 and recommend c = 0.
    `model` is the Thompson agent whose prior and posterior it uses. The order is at least ½,
    which matters only before step 2.
    """

    c: float = 0.0
    model: ThompsonAgent = BetaThompson()

    def __check_init__(self) -> None:
        self.require(c=NON_NEGATIVE)

    def init(self, arms: int, horizon: int) -> Beliefs:
        return Beliefs(self.model.init(arms, horizon), jnp.maximum(jnp.log(float(horizon)), 1))

    def offers(self, method: str) -> bool:
        return method in ("probabilities", "draw_scores") or super().offers(method)

    def draw_scores(self, key: Array, state: Beliefs, t: Scalar, *context: Any) -> Array:
        return self.index(state, t)

    def view(self, state: Beliefs, t: Scalar) -> tuple[Any, Scalar]:
        return state.model, t

    def index(self, state: Beliefs, t: Scalar) -> Array:
        """Return the quantile on the posterior's own scale, where it cannot round to a bound."""
        tail = jnp.clip(1 / (t * state.log_horizon**self.c), 1e-30, 0.5)
        return upper_quantile(self.model.posterior(state.model), tail)
