"""Baselines with little or no adaptation."""

import dataclasses
import math
from typing import Any, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent, PolicyAgent
from jaxbandit.agents.estimates import ActionValues, SteppingAgent, WithValues
from jaxbandit.core.agent import Agent, Pull, Scalar
from jaxbandit.core.checks import AT_LEAST_ONE, FRACTION, NON_NEGATIVE, POSITIVE
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules
from jaxbandit.sampling import random_argmax, uniform_index
from jaxbandit.sampling.special import softmax


@final
class Uniform(Agent[Array]):
    """Pull an arm uniformly at random: the even split of an A/B test."""

    float32_steps = math.inf

    def init(self, arms: int, horizon: int) -> Array:
        return jnp.full(arms, 1 / arms, float)

    def select(self, key: Array, state: Array, t: Scalar) -> Array:
        return uniform_index(key, len(state))

    def probabilities(self, state: Array, t: Scalar) -> Array:
        return state

    def update(self, state: Array, pull: Pull) -> Array:
        return state


@final
class Softmax(PolicyAgent[ActionValues], SteppingAgent[ActionValues]):
    """Boltzmann exploration: draw each arm in proportion to exp(Q / temperature).

    Sutton & Barto (1998), equation 2.2. A step of None makes Q the sample average.
    """

    temperature: Scheduled = 0.1
    step_size: float | None = None

    def __check_init__(self) -> None:
        self.require(temperature=POSITIVE, step_size=FRACTION)

    def validate(self, arms: int, horizon: int) -> None:
        require_schedules(self, horizon, temperature=NON_NEGATIVE)

    def probabilities(self, state: ActionValues, t: Scalar) -> Array:
        coldest = jnp.finfo(state.value.dtype).tiny  # a schedule may decay to nothing
        temperature = jnp.maximum(at_step(self.temperature, t), coldest)
        return softmax((state.value - state.value.max()) / temperature)


@dataclasses.dataclass(frozen=True)
class Commitment(WithValues):
    pulls: Array  # how many of each arm to explore with
    chosen: Array  # -1 until it commits


@final
class ExploreThenCommit(IndexAgent[Commitment]):
    """Pull each arm `pulls` times, in rounds, then the best sample mean for ever.

    Lattimore & Szepesvári (2020), chapter 6. None is ⌈(T / k)^(2/3)⌉, which needs no gap.
    """

    pulls: int | None = None

    def __check_init__(self) -> None:
        self.require(pulls=AT_LEAST_ONE)

    def init(self, arms: int, horizon: int) -> Commitment:
        pulls = self.pulls or math.ceil((horizon / arms) ** (2 / 3) - 1e-9)
        return Commitment(ActionValues.start(arms), jnp.int32(min(pulls, 2**31 - 1)), jnp.int32(-1))

    def index(self, state: Commitment, t: Any) -> Array:
        best = jnp.where(
            state.chosen < 0, state.value, jnp.arange(len(state.value)) == state.chosen
        )
        return jnp.where(state.count.min() < state.pulls, -state.count, best)

    def update(self, state: Commitment, pull: Pull) -> Commitment:
        exploring = state.count.min() < state.pulls
        learned = state.values.observe(pull)
        # The first pull of a best arm after exploring settles any tie for good.
        settles = ~exploring & (state.chosen < 0) & (state.value[pull.arm] == state.value.max())
        return state.replace(
            values=learned._replace(value=jnp.where(exploring, learned.value, state.value)),
            chosen=jnp.where(settles, pull.arm, state.chosen),
        )

    def recommend(self, key: Array, state: Commitment) -> Array:
        seen = jnp.where(state.count > 0, state.value, -jnp.inf)
        return jnp.where(state.chosen < 0, random_argmax(key, seen), state.chosen)
