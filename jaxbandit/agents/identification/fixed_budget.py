"""Agents that spend the horizon on a knock-out of the arms."""

import abc
import math
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.estimates import ActionValues
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.sampling import random_argmax

_OUT = 2**31 - 1


class Contest(NamedTuple):
    values: ActionValues
    pulls: Array  # of each arm in all rounds; huge once it is out
    quotas: Array  # with n arms left, one goes out when each has had quotas[n - 1] pulls


class _KnockOut(IndexAgent[Contest]):
    identifies = True

    @abc.abstractmethod
    def _quotas(self, arms: int, budget: int) -> np.ndarray:
        """Return the pulls of each arm after which one goes out, with 2, 3, ... arms left."""

    @abc.abstractmethod
    def _least_budget(self, arms: int) -> int: ...

    def _for_next_round(self, values: ActionValues, round_ended: Array) -> ActionValues:
        return values

    def validate(self, arms: int, horizon: int) -> None:
        if horizon < (least := self._least_budget(arms)):
            raise ValueError(
                f"{type(self).__name__} needs a budget of at least {least:,} steps for {arms:,} "
                f"arms, got {horizon:,}."
            )

    def init(self, arms: int, horizon: int) -> Contest:
        quotas = jnp.asarray(np.r_[_OUT, self._quotas(arms, horizon)], jnp.int32)
        return Contest(ActionValues.start(arms), jnp.zeros(arms, jnp.int32), quotas)

    def index(self, state: Contest, t: Scalar) -> Array:
        return -state.pulls

    def update(self, state: Contest, pull: Pull) -> Contest:
        if pull.key is None:
            raise ValueError("Ties for last place need a key: pass Pull(arm, reward, key=key).")
        values = state.values.observe(pull)
        pulls = state.pulls.at[pull.arm].add((state.pulls[pull.arm] < _OUT).astype(jnp.int32))

        def is_due(pulls: Array) -> Array:
            return pulls.min() >= state.quotas[(pulls < _OUT).sum() - 1]

        def without_worst(pulls: Array) -> Array:
            key = jax.random.fold_in(pull.key, (pulls < _OUT).sum())
            worst = random_argmax(key, jnp.where(pulls < _OUT, -values.value, -jnp.inf))
            return pulls.at[worst].set(_OUT)

        kept = self._for_next_round(values, is_due(pulls))
        return Contest(kept, lax.while_loop(is_due, without_worst, pulls), state.quotas)

    def recommend(self, key: Array, state: Contest) -> Array:
        return random_argmax(key, jnp.where(state.pulls < _OUT, state.values.value, -jnp.inf))


@final
class SuccessiveRejects(_KnockOut):
    """Pull the remaining arms evenly, and after each of k - 1 phases drop the worst.

    With n arms left, a phase ends when each has ⌈(T - k)/(n L)⌉ pulls in all, where T is the
    horizon and L = 1/2 + 1/2 + 1/3 + ... + 1/k. Audibert, Bubeck and Munos (2010).
    """

    def _least_budget(self, arms: int) -> int:
        return arms + 1 if arms > 1 else 1

    def _quotas(self, arms: int, budget: int) -> np.ndarray:
        left = np.arange(2, arms + 1)
        exact = (budget - arms) / (left * (0.5 + np.sum(1 / left)))
        return np.ceil(exact * (1 - 1e-14))  # a whole number may have been rounded up


@final
class SequentialHalving(_KnockOut):
    """Split the horizon into ⌈log₂ k⌉ rounds, and after each keep the better half of the arms.

    A round is judged on its own rewards alone. Karnin, Koren and Somekh (2013).
    """

    def _least_budget(self, arms: int) -> int:
        return arms * (arms - 1).bit_length()

    def _quotas(self, arms: int, budget: int) -> np.ndarray:
        quotas, rounds, left, total = np.zeros(arms + 1), (arms - 1).bit_length(), arms, 0
        while left > 1:
            total += budget // (left * rounds)
            quotas[: left + 1], left = total, math.ceil(left / 2)
        return quotas[2:]

    def _for_next_round(self, values: ActionValues, round_ended: Array) -> ActionValues:
        return jax.tree.map(lambda x: jnp.where(round_ended, 0, x), values)
