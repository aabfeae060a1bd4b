"""Two common ways to choose an arm."""

import abc

from jax import Array

from jaxbandit.core.agent import Agent as Agent
from jaxbandit.core.agent import Pull as Pull
from jaxbandit.core.agent import Scalar, State
from jaxbandit.core.schedule import at_step as at_step
from jaxbandit.sampling import best_arms, categorical, random_argmax


class IndexAgent(Agent[State]):
    """An agent that pulls the arm with the highest index, breaking ties at random."""

    @abc.abstractmethod
    def index(self, state: State, t: Scalar) -> Array:
        """One score for each arm."""

    def ranking(self, state: State, t: Scalar) -> Array:
        """Scores with the index's best arms. Override it where rounding ties unequal indices."""
        return self.index(state, t)

    def select(self, key: Array, state: State, t: Scalar) -> Array:
        return random_argmax(key, self.ranking(state, t))

    def probabilities(self, state: State, t: Scalar) -> Array:
        return best_arms(self.ranking(state, t))


class PolicyAgent(Agent[State]):
    """An agent that draws its arm from a distribution that it states."""

    @abc.abstractmethod
    def probabilities(self, state: State, t: Scalar) -> Array:
        """The chance of each arm at step t."""

    def select(self, key: Array, state: State, t: Scalar) -> Array:
        return categorical(key, self.probabilities(state, t))
