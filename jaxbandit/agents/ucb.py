import math
from typing import final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.estimates import ActionValues, BonusAgent, unpulled_first
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import FRACTION, NON_NEGATIVE


@final
class UCB(BonusAgent):
    """Upper confidence bound: pull the arm with the largest Q + c √(ln t / N).

    Unpulled arms come first. Sutton & Barto (2018), equation 2.10; c = √2 is UCB1 of Auer,
    Cesa-Bianchi and Fischer (2002). A step of None makes Q the sample average.
    """

    c: float = math.sqrt(2)
    step_size: float | None = None

    def __check_init__(self) -> None:
        self.require(c=NON_NEGATIVE, step_size=FRACTION)

    def index(self, state: ActionValues, t: Scalar) -> Array:
        bonus = self.c * jnp.sqrt(jnp.log(t)) / jnp.sqrt(state.count.astype(float))
        return unpulled_first(state.count, state.value + bonus)
