"""Upper confidence bounds that use each arm's observed variance V."""

from typing import final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.estimates import ActionMoments, AveragingAgent, unpulled_first
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE
from jaxbandit.support import UNIT, Support


@final
class UCBTuned(IndexAgent[ActionMoments], AveragingAgent[ActionMoments]):
    """Pull the largest Q + √(L min(cap, V + √(2L))), where L = ln t / N.

    UCB1-Tuned of Auer, Cesa-Bianchi and Fischer (2002), section 4. The cap, ¼, is the largest
    variance of a reward in [0, 1].
    """

    cap: float = 0.25

    instead = "UCB"

    def __check_init__(self) -> None:
        self.require(cap=POSITIVE)

    @property
    def accepts(self) -> Support:
        return UNIT

    def init(self, arms: int, horizon: int) -> ActionMoments:
        return ActionMoments.start(arms)

    def index(self, state: ActionMoments, t: Scalar) -> Array:
        budget = jnp.log(t) / state.count
        variance = jnp.minimum(self.cap, state.variance + jnp.sqrt(2 * budget))
        return unpulled_first(state.count, state.value + jnp.sqrt(budget * variance))


@final
class UCBV(IndexAgent[ActionMoments], AveragingAgent[ActionMoments]):
    """Pull the largest Q + √(2 V L) + 3 c b L, where L = ζ ln t / N and rewards lie in [0, b].

    Audibert, Munos and Szepesvári (2009), who prove their bound for ζ = 1.2 and c = 1.
    """

    zeta: float = 1.2
    c: float = 1.0
    bound: float = 1.0

    instead = "a larger bound, or UCB"

    def __check_init__(self) -> None:
        self.require(zeta=POSITIVE, c=NON_NEGATIVE, bound=POSITIVE)

    @property
    def accepts(self) -> Support:
        return Support(0, self.bound)

    def init(self, arms: int, horizon: int) -> ActionMoments:
        return ActionMoments.start(arms)

    def index(self, state: ActionMoments, t: Scalar) -> Array:
        budget = jnp.minimum(self.zeta * jnp.log(t) / state.count, 1e30)  # 0 · inf is NaN
        bonus = jnp.sqrt(2 * state.variance * budget) + 3 * self.c * self.bound * budget
        return unpulled_first(state.count, state.value + bonus)
