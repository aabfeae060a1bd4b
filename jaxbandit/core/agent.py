"""What an agent is."""

import abc
from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array

from jaxbandit.core.spec import Spec
from jaxbandit.support import REAL


class Pull(NamedTuple):
    """One observation.

    The engine fills in the step, a fresh key and, where the outermost agent has
    `probabilities`, the chance with which the arm was really drawn.
    """

    arm: Any
    reward: Any
    t: Any = None
    key: Any = None
    probability: Any = None


class Agent(Spec):
    """A frozen pytree of hyperparameters with three pure methods, written for one run.

    Optional methods:

    - `probabilities(state, t)`: the distribution that `select` draws from.
    - `discount(state, factors)` and `remove(state, pull)`: forgetting, for the wrappers.
    - `recommend(key, state)`: the final choice; by default the best sample mean.

    Optional attributes:

    - `accepts`: the rewards that it can take, and `instead`, what to suggest for others.
    - `symmetric`: False if it treats the arms differently on purpose. `check_agent` reads it.
    """

    @abc.abstractmethod
    def init(self, arms: int, horizon: int) -> Any:
        """The state before the first step."""

    @abc.abstractmethod
    def select(self, key: Array, state: Any, t: Array) -> Array:
        """The arm to pull at step t, which counts from 1."""

    @abc.abstractmethod
    def update(self, state: Any, pull: Pull) -> Any:
        """The state after an observation."""

    def validate(self, arms: int, horizon: int) -> None:
        """Raise a ValueError if the fields, here always concrete, do not suit the problem."""

    if TYPE_CHECKING:
        # Each of these may be a field, a class attribute or a property.
        def __getattr__(self, optional: str) -> Any: ...

    else:
        accepts, instead, symmetric = REAL, "GaussianThompson or UCB", True


class offered_if:  # lower case, as decorators are
    """Make a method exist only on instances that pass a test, so that `hasattr` tells the truth."""

    def __init__(self, test: Any) -> None:
        self.test = test

    def __call__(self, method: Any) -> Any:
        def bound(agent: Any) -> Any:
            if not self.test(agent):
                raise AttributeError(f"{agent!r} has no {method.__name__}.")
            return method.__get__(agent)

        return property(bound, doc=method.__doc__)
