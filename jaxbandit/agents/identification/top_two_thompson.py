from typing import Any, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.bayes.quadrature import log_chances_of_rivals
from jaxbandit.agents.bayes.thompson import BetaThompson, ThompsonAgent, ThroughModel
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import OPEN_FRACTION
from jaxbandit.sampling import categorical, uniform


@final
class TopTwoThompson(ThroughModel):
    """Pull Thompson sampling's choice with chance `beta`, and else its next different choice.

    Russo (2016). Drawing until the choice differs would take ever longer, so the second arm is
    drawn from the same law by quadrature. It has no stop of its own: use `ChernoffStop`.
    """

    model: ThompsonAgent = BetaThompson()
    beta: float = 0.5

    identifies = True
    float32_steps = float("inf")  # the model speaks for itself

    def __check_init__(self) -> None:
        self.require(beta=OPEN_FRACTION)

    def select(self, key: Array, state: Any, t: Scalar) -> Array:
        leader_key, coin_key, rival_key = jax.random.split(key, 3)
        leader, posterior = self.model.select(leader_key, state, t), self.model.posterior(state)
        width = posterior.outline().width
        if len(width) == 1:
            return leader
        scores = jnp.where(
            jnp.arange(len(width)) == leader, -jnp.inf, log_chances_of_rivals(posterior)
        )
        leads = (uniform(coin_key) < self.beta) | jnp.isinf(width).any()  # a flat one comes first
        return jnp.where(leads, leader, categorical(rival_key, jax.nn.softmax(scores)))
