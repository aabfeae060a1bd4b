"""Two common ways to choose an arm."""

import abc
from typing import Any, ClassVar

from jax import Array

from jaxbandit.core.agent import Agent as Agent
from jaxbandit.core.agent import Pull as Pull
from jaxbandit.sampling import best_arms, categorical, random_argmax


class IndexAgent(Agent):
    """An agent that pulls the arm with the highest index, breaking ties at random."""

    @abc.abstractmethod
    def index(self, state: Any, t: Array) -> Array:
        """One score for each arm."""

    def select(self, key: Array, state: Any, t: Array) -> Array:
        return random_argmax(key, self.index(state, t))

    def probabilities(self, state: Any, t: Array) -> Array:
        return best_arms(self.index(state, t))


class PolicyAgent(Agent):
    """An agent that draws its arm from a distribution that it states."""

    samples_probabilities: ClassVar[bool] = True  # so that Batched may compute them once a batch

    @abc.abstractmethod
    def probabilities(self, state: Any, t: Array) -> Array:
        """The chance of each arm at step t."""

    def select(self, key: Array, state: Any, t: Array) -> Array:
        return categorical(key, self.probabilities(state, t))
