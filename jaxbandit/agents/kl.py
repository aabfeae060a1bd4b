"""Agents that reach the Lai-Robbins bound for a family of rewards."""

from typing import final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import IndexAgent, with_near_ties
from jaxbandit.agents.estimates import ActionValues, AveragingAgent, unpulled_first
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE
from jaxbandit.core.divergences import FAMILIES, FAMILY_NAMES, upper_bound_ranks
from jaxbandit.core.divergences import divergence as divergence
from jaxbandit.core.divergences import kl_upper_bound as kl_upper_bound
from jaxbandit.support import Support


class _ByDivergence(IndexAgent[ActionValues], AveragingAgent[ActionValues]):
    family: str = "bernoulli"
    sd: float = 1.0

    instead = "family='gaussian'"

    def __check_init__(self) -> None:
        self.require(family=FAMILY_NAMES, sd=POSITIVE)

    @property
    def accepts(self) -> Support:
        return FAMILIES[self.family].support


@final
class KLUCB(_ByDivergence):
    """Pull the arm with the largest q such that N kl(Q, q) <= ln t + c ln ln t.

    Garivier and Cappé (2011) prove their bound for c = 3 and recommend c = 0. The family is
    "bernoulli" (any rewards in [0, 1]), "gaussian" with this `sd`, "poisson" or "exponential".
    """

    c: float = 0.0

    def __check_init__(self) -> None:
        self.require(c=NON_NEGATIVE)

    def _budget(self, state: ActionValues, t: Scalar) -> Array:
        level = jnp.log(t) + self.c * jnp.log(jnp.maximum(jnp.log(t), 1))
        return level / state.count

    def index(self, state: ActionValues, t: Scalar) -> Array:
        bound = kl_upper_bound(self.family, state.value, self._budget(state, t), self.sd)
        return unpulled_first(state.count, bound)

    def ranking(self, state: ActionValues, t: Scalar) -> Array:
        ranks = upper_bound_ranks(self.family, state.value, self._budget(state, t), self.sd)
        return unpulled_first(state.count, ranks)


@final
class IMED(_ByDivergence):
    """Pull the arm with the smallest N kl(Q, Q*) + ln N, where Q* is the best sample mean.

    Honda and Takemura (2015), with the divergence of a family, as in `KLUCB`.
    """

    def index(self, state: ActionValues, t: Scalar) -> Array:
        best = jnp.where(state.count > 0, state.value, -jnp.inf).max()
        apart = jnp.where(
            state.value < best, divergence(self.family, state.value, best, self.sd), 0
        )
        if self.family == "bernoulli":  # an arm that has failed cannot have a mean of 1
            apart = jnp.where((best == 1) & (state.value < 1), jnp.inf, apart)
        count = state.count.astype(float)
        return unpulled_first(count, -(count * apart + jnp.log(count)))

    def ranking(self, state: ActionValues, t: Scalar) -> Array:
        """Arms with other data can tie, as kl(0, ½) = ln 2. Rounding must not part them."""
        return with_near_ties(self.index(state, t))
