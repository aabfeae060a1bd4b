"""Agents that reach the Lai-Robbins bound for a family of rewards."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.action_values import ActionValues, AveragingAgent, unpulled_first
from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.divergences import FAMILIES, FAMILY_NAMES, divergence, kl_upper_bound
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE
from jaxbandit.support import Support


class _OfFamily(IndexAgent, AveragingAgent):
    family: str = "bernoulli"
    sd: float = 1.0

    instead: ClassVar[str] = "family='gaussian'"

    def __check_init__(self) -> None:
        self.require(family=FAMILY_NAMES, sd=POSITIVE)

    @property
    def accepts(self) -> Support:
        return FAMILIES[self.family].support


class KLUCB(_OfFamily):
    """Pull the arm with the largest q such that N kl(Q, q) <= ln t + c ln ln t.

    Garivier and Cappé (2011) prove their bound for c = 3 and recommend c = 0. The family is
    "bernoulli" (any rewards in [0, 1]), "gaussian" with this `sd`, "poisson" or "exponential".
    """

    c: float = 0.0

    def __check_init__(self) -> None:
        self.require(c=NON_NEGATIVE)

    def index(self, state: ActionValues, t: Array) -> Array:
        budget = jnp.log(t) + self.c * jnp.log(jnp.maximum(jnp.log(t), 1))
        bound = kl_upper_bound(self.family, state.value, budget / state.count, self.sd)
        return unpulled_first(state.count, bound)


class IMED(_OfFamily):
    """Pull the arm with the smallest N kl(Q, Q*) + ln N, where Q* is the best sample mean.

    Honda and Takemura (2015), with the divergence of a family, as in `KLUCB`.
    """

    def index(self, state: ActionValues, t: Array) -> Array:
        best = jnp.where(state.count > 0, state.value, -jnp.inf).max()
        apart = jnp.where(
            state.value < best, divergence(self.family, state.value, best, self.sd), 0
        )
        count = state.count.astype(float)
        return unpulled_first(count, -(count * apart + jnp.log(count)))
