"""Three common ways to choose an arm."""

import abc

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.agent import Agent as Agent
from jaxbandit.core.agent import Pull as Pull
from jaxbandit.core.agent import Scalar, State
from jaxbandit.core.history import History as History
from jaxbandit.core.schedule import at_step as at_step
from jaxbandit.sampling import bernoulli, best_arms, categorical, random_argmax


class IndexAgent(Agent[State]):
    """An agent that pulls the arm with the highest index, breaking ties at random."""

    @abc.abstractmethod
    def index(self, state: State, t: Scalar) -> Array:
        """Return one score for each arm."""

    def ranking(self, state: State, t: Scalar) -> Array:
        """Return the scores that decide. Override it where rounding ties unequal indices."""
        return self.index(state, t)

    def select(self, key: Array, state: State, t: Scalar) -> Array:
        return random_argmax(key, self.ranking(state, t))

    def probabilities(self, state: State, t: Scalar) -> Array:
        return best_arms(self.ranking(state, t))


class PolicyAgent(Agent[State]):
    """An agent that draws its arm from a distribution that it states."""

    @abc.abstractmethod
    def probabilities(self, state: State, t: Scalar) -> Array:
        """Return the chance of each arm at step t."""

    def select(self, key: Array, state: State, t: Scalar) -> Array:
        return categorical(key, self.probabilities(state, t))


def with_near_ties(scores: Array) -> Array:
    """Return scores in which all within rounding of the highest tie."""
    least = scores.max() * (1 - jnp.sign(scores.max()) * 8 * jnp.finfo(scores.dtype).eps)
    return jnp.where(scores >= least, jnp.inf, scores)


def select_greedily(key: Array, scores: Array, epsilon: Scalar) -> Array:
    """With chance ε return any arm, and otherwise one with the best score."""
    explore_key, tie_key = jax.random.split(key)
    return random_argmax(tie_key, scores, among_all=bernoulli(explore_key, epsilon))


def greedy_chances(scores: Array, epsilon: Scalar) -> Array:
    """Return the chance that `select_greedily` gives each arm."""
    epsilon = jnp.clip(epsilon, 0, 1)
    return epsilon / len(scores) + (1 - epsilon) * best_arms(scores)
