"""What a stop rule is."""

import abc
from typing import Any

from jax import Array

from jaxbandit.core.agent import Agent, Pull, Scalar
from jaxbandit.core.environment import Environment
from jaxbandit.core.spec import Spec


class StopRule(Spec):
    """Watches one run's pulls, with a state of its own, and says when it is over.

    With `identifies = True`, each run's recommendation is judged unasked.
    """

    identifies = False

    def watching(self, agent: Agent, env: Environment) -> "StopRule":
        """Return the rule to use for this agent in this environment."""
        return self

    @abc.abstractmethod
    def init(self, arms: int, horizon: int) -> Any:
        """Return the state before the first step."""

    @abc.abstractmethod
    def update(self, state: Any, pull: Pull) -> Any:
        """Return the state after a pull."""

    @abc.abstractmethod
    def done(self, state: Any, t: Scalar) -> Array:
        """Say whether to stop after step t."""
