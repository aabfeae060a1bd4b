import dataclasses
from typing import final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.estimates import ActionValues, WithValues
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import AT_LEAST_ONE, OPEN_FRACTION, POSITIVE
from jaxbandit.sampling import random_argmax
from jaxbandit.support import REAL, UNIT, Support


@dataclasses.dataclass(frozen=True)
class Survivors(WithValues):
    active: Array


@final
class SuccessiveElimination(IndexAgent[Survivors]):
    """Pull the remaining arms in rounds; after round n, drop those 2α or more below the best.

    α = √(ln(c k n² / δ) / n) for rewards in [0, 1], and the best arm survives with probability
    1 - δ. Even-Dar, Mannor and Mansour (2006), algorithm 3, which asks for c > 4. Giving `sd`
    multiplies α by 2 sd, for any rewards that are sub-Gaussian with that sd.
    """

    delta: float = 0.05
    c: float = 5.0
    sd: float | None = None

    instead = "giving the rewards' sd, as in sd=1"

    def __check_init__(self) -> None:
        self.require(delta=OPEN_FRACTION, c=AT_LEAST_ONE, sd=POSITIVE)

    @property
    def accepts(self) -> Support:
        return UNIT if self.sd is None else REAL

    def init(self, arms: int, horizon: int) -> Survivors:
        return Survivors(ActionValues.start(arms), jnp.ones(arms, bool))

    def index(self, state: Survivors, t: Scalar) -> Array:
        return jnp.where(state.active, -state.count, jnp.iinfo(jnp.int32).min)

    def update(self, state: Survivors, pull: Pull) -> Survivors:
        state = state.observe(pull)
        rounds = -self.index(state, pull.t).max()
        round_ends = state.active[pull.arm] & (state.count[pull.arm] == rounds)
        n = jnp.maximum(rounds, 1).astype(float)
        radius = jnp.sqrt(jnp.log(self.c * len(state.value) * n**2 / self.delta) / n)
        radius = radius if self.sd is None else 2 * self.sd * radius
        behind = self._scores(state).max() - state.value >= 2 * radius
        return state.replace(active=state.active & ~(round_ends & behind))

    def recommend(self, key: Array, state: Survivors) -> Array:
        return random_argmax(key, self._scores(state))

    @staticmethod
    def _scores(state: Survivors) -> Array:
        return jnp.where(state.active & (state.count > 0), state.value, -jnp.inf)
