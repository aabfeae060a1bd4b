import math
from typing import final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.action_values import ActionValues, SteppingAgent, unpulled_first
from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.tails import break_ties
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import FRACTION, NON_NEGATIVE


@final
class UCB(IndexAgent[ActionValues], SteppingAgent):
    """Upper confidence bound: pull the arm with the largest Q + c √(ln t / N).

    Unpulled arms come first. Sutton & Barto (2018), equation 2.10; c = √2 is UCB1 of Auer,
    Cesa-Bianchi and Fischer (2002). A step of None makes Q the sample average.
    """

    c: float = math.sqrt(2)
    step_size: float | None = None

    def __check_init__(self) -> None:
        self.require(c=NON_NEGATIVE, step_size=FRACTION)

    @property
    def float32_steps(self) -> float | None:
        return None if self.c > 0 else 0  # with no bonus, the last digits of Q decide

    def init(self, arms: int, horizon: int) -> ActionValues:
        wide = jnp.result_type(float) == jnp.float64
        return ActionValues.start(arms, averaging=self.step_size is None, greedy=wide)

    def ranking(self, state: ActionValues, t: Scalar) -> Array:
        return break_ties(self.index(state, t), state.tail)

    def index(self, state: ActionValues, t: Scalar) -> Array:
        bonus = self.c * jnp.sqrt(jnp.log(t)) / jnp.sqrt(state.count.astype(float))
        return unpulled_first(state.count, state.value + bonus)
