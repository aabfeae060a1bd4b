from typing import Any, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import PolicyAgent
from jaxbandit.agents.bayes.planning import Outlook, PlanningAgent
from jaxbandit.agents.bayes.quadrature import regrets_and_gains
from jaxbandit.agents.bayes.thompson import BetaThompson, ThompsonAgent
from jaxbandit.core.agent import Scalar
from jaxbandit.sampling import best_arms


def least_ratio_mixture(regret: Array, gain: Array) -> Array:
    """Return the chances that minimise (expected regret)² / gain. Equal pairs share them evenly.

    Each row's arm is mixed with each column's that has more of both.
    """
    more_regret, more_gain = (x[None] - x[:, None] for x in (regret, gain))
    regret, gain = regret[:, None], gain[:, None]
    share = jnp.clip(regret / more_regret - 2 * gain / more_gain, 0, 1)
    share = jnp.where((more_regret > 0) & (more_gain > 0), share, 0)
    regret, gain = regret + share * more_regret, gain + share * more_gain
    ratio = jnp.where(regret == 0, 0, regret**2 / gain)
    best = best_arms(-ratio.ravel()).reshape(ratio.shape)
    return jnp.sum(best * (1 - share), 1) + jnp.sum(best * share, 0)


@final
class InformationDirected(PolicyAgent[Outlook], PlanningAgent):
    """Draw from the mixture of two arms with the least (expected regret)² / gain.

    An arm's gain is the variance, over which arm is best, of its conditional mean. Russo and Van
    Roy (2018). `model` is BetaThompson or GaussianThompson, and holds the prior.
    """

    model: ThompsonAgent = BetaThompson()

    def probabilities(self, state: Outlook, t: Scalar) -> Array:
        belief: Any = self.model.posterior(state.model)
        unknown = jnp.isinf(belief.tail_factor)  # a flat prior's arms come first
        chances = least_ratio_mixture(*regrets_and_gains(belief))
        return jnp.where(unknown.any(), unknown / unknown.sum(), chances)
