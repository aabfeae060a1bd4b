import dataclasses
from typing import Any, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import greedy_chances, select_greedily
from jaxbandit.agents.estimates import ActionValues, SteppingAgent, WithValues
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import FINITE, FRACTION, PROBABILITY
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules


@dataclasses.dataclass(frozen=True)
class WithTrace(WithValues):
    trace: Array  # ō, the total weight that each arm's rewards have had


Estimates = ActionValues | WithTrace


@final
class EpsilonGreedy(SteppingAgent[Estimates]):
    """With probability ε pull any of the arms, and otherwise the one with the largest Q.

    Q starts at `initial_value` and moves by step (r - Q); a step of None is 1/N, the sample
    average. `unbiased` divides a constant step by ō += step (1 - ō), which removes the pull of
    the initial value. Sutton & Barto (2018), sections 2.2 to 2.6 and exercise 2.7.
    """

    epsilon: Scheduled = 0.1
    step_size: Scheduled | None = None
    initial_value: float = 0.0
    unbiased: bool = False

    def __check_init__(self) -> None:
        self.require(epsilon=PROBABILITY, step_size=FRACTION, initial_value=FINITE)
        if self.unbiased and self.step_size is None:
            raise ValueError("EpsilonGreedy.unbiased=True needs a step_size, got None.")

    def validate(self, arms: int, horizon: int) -> None:
        require_schedules(self, horizon, epsilon=PROBABILITY, step_size=PROBABILITY)

    def init(self, arms: int, horizon: int) -> Estimates:
        values = ActionValues.start(arms, self.initial_value, self.step_size is None, greedy=True)
        return WithTrace(values, jnp.zeros(arms)) if self.unbiased else values

    def select(self, key: Array, state: Estimates, t: Scalar) -> Array:
        return select_greedily(key, state.ranking(), at_step(self.epsilon, t))

    def probabilities(self, state: Estimates, t: Scalar) -> Array:
        return greedy_chances(state.ranking(), at_step(self.epsilon, t))

    def update(self, state: Estimates, pull: Pull) -> Estimates:
        step = at_step(self.step_size, state.count.sum() + 1 if pull.t is None else pull.t)
        if isinstance(state, WithTrace):
            trace = state.trace[pull.arm] + step * (1 - state.trace[pull.arm])
            state = state.replace(trace=state.trace.at[pull.arm].set(trace))
            step = step / jnp.where(trace > 0, trace, 1)
        return state.observe(pull, step)

    def discount(self, state: Any, factors: Array) -> Estimates:
        return state.discount(factors, self.initial_value)

    def remove(self, state: Any, pull: Pull) -> Estimates:
        return state.remove(pull, self.initial_value)
