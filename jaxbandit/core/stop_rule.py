"""What a stop rule is."""

import abc
from typing import Any

from jax import Array

from jaxbandit.core.agent import Agent, Pull, Scalar
from jaxbandit.core.environment import Environment
from jaxbandit.core.spec import Spec


class StopRule(Spec):
    """Watches one run's pulls, with a state of its own, and says when it is over."""

    def watching(self, agent: Agent, env: Environment) -> "StopRule":
        """The rule to use for this pair."""
        return self

    @abc.abstractmethod
    def init(self, arms: int, horizon: int) -> Any: ...

    @abc.abstractmethod
    def update(self, state: Any, pull: Pull) -> Any: ...

    @abc.abstractmethod
    def done(self, state: Any, t: Scalar) -> Array:
        """Whether to stop after step t."""
