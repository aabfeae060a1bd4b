"""Problems in which the action is a list of different arms of an ordinary environment."""

import functools
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.actions import ONE_ARM, ArmsAction, ListFeedback, after_each_seen
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import AT_LEAST_ONE, is_traced
from jaxbandit.core.environment import Environment, RewardModel
from jaxbandit.support import BINARY, Support

_FEW = 16


def _largest(values: Array, size: int) -> list[Array]:
    """Return the largest values, in falling order."""
    if size > _FEW:
        return list(lax.top_k(values, size)[0])
    if len(values) > _FEW:

        def without_top(rest: Array, _: Any) -> tuple[Array, Array]:
            return jnp.where(jnp.arange(len(rest)) == rest.argmax(), -jnp.inf, rest), rest.max()

        return list(lax.scan(without_top, values, length=size)[1])
    top: list[Array] = []
    for value in values:  # an insertion sort without branches
        for place, held in enumerate(top):
            top[place], value = jnp.maximum(held, value), jnp.minimum(held, value)
        top = [*top, value][:size]
    return top


class _Lists(Environment):
    env: Environment
    size: int

    def __check_init__(self) -> None:
        self.require_kind("env", Environment, "an environment, such as Bernoulli([0.2, 0.5])")
        self.require(size=AT_LEAST_ONE)
        name = type(self).__name__
        if self.env.expected_action() is not ONE_ARM:
            raise TypeError(f"{name}.env must take one arm at a time, got {self.env!r}.")
        if self.size > self.arms:
            raise ValueError(f"{name}.size must be at most the {self.arms} arms, got {self.size}.")

    @property
    def arms(self) -> int:
        return self.env.arms

    @property
    def arm_names(self) -> Any:
        return self.env.arm_names

    @property
    def support(self) -> Any:
        return self.env.support

    def reward_model(self, steps: int) -> RewardModel:
        return self.env.reward_model(steps)

    def expected_action(self) -> ArmsAction:
        instead = f"Write agents.MultiplePlay(agent, {self.size})."
        return ArmsAction((self.size,), f"a list of {self.size} different arms", instead, True)

    def one_arm_problem(self) -> Environment:
        return self.env

    def init(self, key: Array) -> Any:
        return self.env.init(key)

    def context(self, state: Any, t: Scalar) -> Any:
        return self.env.context(state, t)

    def means(self, state: Any, t: Scalar) -> Array:
        return jnp.asarray(self.env.means(state, t), float)

    def update(self, state: Any, pull: Pull) -> Any:
        return after_each_seen(pull, self.env.update, state)

    def advance(self, key: Array, state: Any, t: Scalar) -> Any:
        return self.env.advance(key, state, t)

    def _rewards(self, key: Array, state: Any, arms: Array, t: Scalar) -> Array:
        draw = jax.vmap(lambda key, arm: jnp.asarray(self.env.reward(key, state, arm, t), float))
        return draw(jax.random.split(key, self.size), jnp.asarray(arms))

    def _best_and_chosen(self, state: Any, arms: Array, t: Scalar) -> list[tuple[Array, Array]]:
        """Pair the means by rank, so that the best arms in any order differ by exactly 0."""
        means = self.means(state, t)
        chosen = means[jnp.asarray(arms)]
        return list(zip(_largest(means, self.size), _largest(chosen, self.size), strict=True))


@final
class SemiBandit(_Lists):
    """The action is `size` different arms of `env`. Each pays and is seen; the reward is the sum.

    The feedback is a `ListFeedback`.
    """

    def respond(self, key: Array, state: Any, action: Array, t: Scalar) -> tuple[Array, Any]:
        rewards = self._rewards(key, state, action, t)
        return rewards.sum(), ListFeedback(rewards, np.ones(self.size, bool))

    def regret(self, state: Any, action: Array, t: Scalar) -> Array:
        gaps = (best - chosen for best, chosen in self._best_and_chosen(state, action, t))
        return functools.reduce(jnp.add, gaps)


@final
class Cascade(_Lists):
    """The action is a list of `size` arms of `env`, which are seen down to the first that pays 1.

    The reward is whether any does, and the regret is in the chance of that. The feedback is a
    `ListFeedback`. Kveton, Szepesvári, Wen and Ashkan (2015).
    """

    def __check_init__(self) -> None:
        if not is_traced(self.env) and not BINARY.contains(support := Support(*self.env.support)):
            raise ValueError(f"Cascade.env must pay 0 or 1, but its rewards are {support}.")

    def respond(self, key: Array, state: Any, action: Array, t: Scalar) -> tuple[Array, Any]:
        rewards, places = self._rewards(key, state, action, t), jnp.arange(self.size)
        seen = places <= jnp.where(rewards > 0, places, self.size).min()
        return rewards.max(), ListFeedback(jnp.where(seen, rewards, 0), seen)

    def regret(self, state: Any, action: Array, t: Scalar) -> Array:
        """Return Π(1 - chosen) - Π(1 - best), summed so that small chances keep their digits."""
        regret, best_misses = jnp.zeros(()), jnp.ones(())
        for best, chosen in self._best_and_chosen(state, action, t):
            regret = regret * (1 - chosen) + best_misses * (best - chosen)
            best_misses *= 1 - best
        return regret
