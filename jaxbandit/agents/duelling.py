"""Agents that choose a pair of arms, and learn only which of the two won."""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import sampling
from jaxbandit.core.actions import ListFeedback
from jaxbandit.core.agent import Agent, Pull, Scalar
from jaxbandit.core.checks import NON_NEGATIVE
from jaxbandit.support import BINARY


class Wins(NamedTuple):
    wins: Array  # [i, j]: how often i has beaten j
    champion: Array | None = None  # RUCB's; -1 for none


class Duelling(Agent[Wins]):
    alpha: float = 0.51

    accepts = BINARY
    instead = "envs.Duels"
    float32_steps = 2**24  # it only counts

    def __check_init__(self) -> None:
        self.require(alpha=NON_NEGATIVE)

    def upper_bounds(self, wins: Array, t: Scalar) -> Array:
        """Return w / n + √(alpha ln t / n) for each pair's chance, and 1 before its first duel."""
        duels = wins + wins.T
        bounds = (wins + jnp.sqrt(self.alpha * jnp.log(t) * duels)) / jnp.where(duels > 0, duels, 1)
        return jnp.where(np.eye(len(wins), dtype=bool), 0.5, jnp.where(duels > 0, bounds, 1))

    def _counted(self, state: Wins, pull: Pull, weight: int) -> Wins:
        if isinstance(pull.feedback, ListFeedback):
            raise TypeError(f"{type(self).__name__} needs envs.Duels. For lists, use MultiplePlay.")
        (i, j), won = pull.arm, pull.reward > 0
        wins = state.wins.at[jnp.where(won, i, j), jnp.where(won, j, i)].add(weight)
        return state._replace(wins=wins)

    def update(self, state: Wins, pull: Pull) -> Wins:
        return self._counted(state, pull, 1)

    def remove(self, state: Wins, pull: Pull) -> Wins:
        return self._counted(state, pull, -1)

    def discount(self, state: Wins, factors: Array) -> Wins:
        return state._replace(wins=state.wins * jnp.minimum(factors[:, None], factors[None, :]))


@final
class RUCB(Duelling):
    """Take an arm that may yet beat all others, and the arm most likely to beat it.

    "May" is by upper bounds. An arm that was once the only such candidate is the champion for as
    long as it stays one, and is taken half of the time. Zoghi, Whiteson, Munos and de Rijke (2014).
    """

    def init(self, arms: int, horizon: int) -> Wins:
        return Wins(jnp.zeros((arms, arms)), jnp.int32(-1))

    def _candidates(self, state: Wins, t: Scalar) -> tuple[Array, Array]:
        """Return which arms are candidates, and which of them is the champion."""
        candidates = (self.upper_bounds(state.wins, t) >= 0.5).all(1)
        reigning = jnp.arange(len(candidates)) == state.champion
        return candidates, candidates & (reigning | (candidates.sum() == 1))

    def select(self, key: Array, state: Wins, t: Scalar) -> Array:
        coin_key, first_key, second_key = jax.random.split(key, 3)
        candidates, champion = self._candidates(state, t)
        preference = jnp.where(sampling.bernoulli(coin_key, 0.5), 3, 1)
        first = sampling.random_argmax(first_key, jnp.where(champion, preference, 2 * candidates))
        second = sampling.random_argmax(second_key, self.upper_bounds(state.wins, t)[:, first])
        return jnp.stack([first, second])

    def update(self, state: Wins, pull: Pull) -> Wins:
        t = state.wins.sum() + 1 if pull.t is None else pull.t
        _, champion = self._candidates(state, t)
        arm = jnp.where(champion, jnp.arange(len(champion), dtype=jnp.int32), -1).max()
        return super().update(state._replace(champion=arm), pull)


@final
class DoubleThompson(Duelling):
    """Choose each arm of the pair by a draw from Beta posteriors of the chances of winning.

    The first wins most duels in one draw, among the arms that may win most by their upper bounds.
    The second is its strongest opponent in another draw, among those that it may yet beat. Wu and
    Liu (2016).
    """

    def init(self, arms: int, horizon: int) -> Wins:
        return Wins(jnp.zeros((arms, arms)))

    def _drawn_victories(self, key: Array, wins: Array) -> Array:
        """Return how many others each arm beats, with one draw for each pair."""
        i, j = np.triu_indices(len(wins), 1)
        won = sampling.logit_beta(key, wins[i, j] + 1, wins[j, i] + 1) > 0
        pair = np.zeros(wins.shape, int)
        pair[i, j], pair[j, i] = 1 + np.arange(len(i)), 1 + len(i) + np.arange(len(i))
        return jnp.concatenate([jnp.zeros(1, int), won.astype(int), (~won).astype(int)])[pair].sum(
            1
        )

    def select(self, key: Array, state: Wins, t: Scalar) -> Array:
        keys, wins, arms = jax.random.split(key, 4), state.wins, len(state.wins)
        may_beat = self.upper_bounds(wins, t) >= 0.5
        victories = self._drawn_victories(keys[0], wins)
        first = sampling.random_argmax(keys[1], arms * may_beat.sum(1) + victories)
        odds = sampling.logit_beta(keys[2], wins[:, first] + 1, wins[first] + 1)
        odds = jnp.where(jnp.arange(arms) == first, 0, odds)
        second = sampling.random_argmax(keys[3], jnp.where(may_beat[first], odds, -jnp.inf))
        return jnp.stack([first, second])
