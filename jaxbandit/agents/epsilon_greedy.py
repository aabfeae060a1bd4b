from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.action_values import ActionValues, SteppingAgent, observe
from jaxbandit.agents.tails import Tail, break_ties
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import FINITE, FRACTION, PROBABILITY
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules
from jaxbandit.sampling import bernoulli, best_arms, random_argmax


def select_greedily(key: Array, scores: Array, epsilon: Any) -> Array:
    explore_key, tie_key = jax.random.split(key)
    return random_argmax(tie_key, scores, among_all=bernoulli(explore_key, epsilon))


def greedy_chances(scores: Array, epsilon: Any) -> Array:
    epsilon = jnp.clip(epsilon, 0, 1)
    return epsilon / len(scores) + (1 - epsilon) * best_arms(scores)


class TracedValues(NamedTuple):
    value: Array
    count: Array  # type: ignore[assignment]
    total: Any
    tail: Tail | None
    trace: Array  # ō, the total weight that rewards have had


@final
class EpsilonGreedy(SteppingAgent):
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

    def init(self, arms: int, horizon: int) -> Any:
        values = ActionValues.start(arms, self.initial_value, self.step_size is None, greedy=True)
        return TracedValues(*values, jnp.zeros(arms)) if self.unbiased else values

    def select(self, key: Array, state: Any, t: Scalar) -> Array:
        return select_greedily(key, break_ties(state.value, state.tail), at_step(self.epsilon, t))

    def probabilities(self, state: Any, t: Scalar) -> Array:
        return greedy_chances(break_ties(state.value, state.tail), at_step(self.epsilon, t))

    def update(self, state: Any, pull: Pull) -> Any:
        step = at_step(self.step_size, state.count.sum() + 1 if pull.t is None else pull.t)
        if not self.unbiased:
            return observe(state, pull, step)
        trace = state.trace[pull.arm] + step * (1 - state.trace[pull.arm])
        state = observe(state, pull, step / jnp.where(trace > 0, trace, 1))
        return state._replace(trace=state.trace.at[pull.arm].set(trace))

    def discount(self, state: ActionValues, factors: Array) -> ActionValues:
        return state.discount(factors, self.initial_value)

    def remove(self, state: ActionValues, pull: Pull) -> ActionValues:
        return state.remove(pull, self.initial_value)
