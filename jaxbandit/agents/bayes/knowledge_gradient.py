from typing import Any, final

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.bayes.planning import Outlook, PlanningAgent
from jaxbandit.agents.bayes.posteriors import LogitBeta, Normal
from jaxbandit.agents.bayes.thompson import BetaThompson, ThompsonAgent
from jaxbandit.core.agent import Scalar
from jaxbandit.sampling.special import normal_excess


def _beta_rise(belief: LogitBeta, rival: Array) -> Array:
    (alpha, beta), mean = belief, belief.mean
    trails = mean <= rival  # then only a success can change the leader, and else only a failure
    after = LogitBeta(alpha + trails, beta + ~trails).mean
    return jnp.maximum(jnp.where(trails, mean * (after - rival), (1 - mean) * (rival - after)), 0)


def _normal_rise(belief: Normal, rival: Array, reward_sd: Scalar) -> Array:
    inverse_sd = lax.sqrt(belief.precision * (belief.precision * reward_sd**2 + 1))  # of the move
    rise = normal_excess(jnp.abs(belief.mean - rival) * inverse_sd) / inverse_sd
    return jnp.where(belief.precision == 0, jnp.inf, rise)


@final
class KnowledgeGradient(IndexAgent[Outlook], PlanningAgent):
    """Pull the largest posterior mean + (T - t) × the expected rise of the best mean after a pull.

    Ryzhov, Powell and Frazier (2012). `model` is BetaThompson or GaussianThompson, and holds the
    prior.
    """

    model: ThompsonAgent = BetaThompson()

    def index(self, state: Outlook, t: Scalar) -> Array:
        model: Any = self.model
        belief = model.posterior(state.model)
        leads = jnp.arange(len(belief.mean)) == belief.mean.argmax()
        rival = jnp.where(leads, jnp.where(leads, -jnp.inf, belief.mean).max(), belief.mean.max())
        if isinstance(belief, LogitBeta):
            rise = _beta_rise(belief, jnp.maximum(rival, 0))
        else:
            rise = _normal_rise(belief, rival, model.reward_sd)
        left = state.horizon.steps - t
        return belief.mean + jnp.where(left > 0, left * rise, 0)
