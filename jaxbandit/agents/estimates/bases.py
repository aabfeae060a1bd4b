"""Bases for agents whose state is their estimates."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.estimates.action_values import ActionValues
from jaxbandit.core.agent import Agent, Pull, Scalar, State


class AveragingAgent(Agent[State]):
    """An agent whose state is the data alone, as sample averages, and which can forget them."""

    def init(self, arms: int, horizon: int) -> State:
        return ActionValues.start(arms)  # type: ignore[return-value]

    def update(self, state: Any, pull: Pull) -> State:
        return state.observe(pull)

    def discount(self, state: Any, factors: Array) -> State:
        return state.discount(factors)

    def remove(self, state: Any, pull: Pull) -> State:
        return state.remove(pull)


class SteppingAgent(AveragingAgent[State]):
    """An agent that learns by Q += step (r - Q). A `step_size` of None is the sample average."""

    step_size: eqx.AbstractVar[Any]

    def init(self, arms: int, horizon: int) -> Any:
        return ActionValues.start(arms, averaging=self.step_size is None)

    def update(self, state: Any, pull: Pull) -> State:
        return state.observe(pull, self.step_size)

    def offers(self, method: str) -> bool:
        # Only sample averages can be discounted or undone; a constant step forgets by itself.
        forgets = method in ("discount", "remove")
        return super().offers(method) and (self.step_size is None or not forgets)


class BonusAgent(IndexAgent[ActionValues], SteppingAgent[ActionValues]):
    """An agent whose index is Q plus `c` times a bonus.

    With c = 0 it is greedy, and the last digits of Q decide. It then runs in float64, where it
    also keeps the exact order of Q.
    """

    c: eqx.AbstractVar[float]

    @property
    def float32_steps(self) -> float | None:
        return None if self.c > 0 else 0

    def init(self, arms: int, horizon: int) -> ActionValues:
        in_float64 = jnp.result_type(float) == jnp.float64
        return ActionValues.start(arms, averaging=self.step_size is None, greedy=in_float64)

    def ranking(self, state: ActionValues, t: Scalar) -> Array:
        return state.ranking(self.index(state, t))
