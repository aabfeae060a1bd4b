"""What an agent is."""

import abc
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from jax import Array
from typing_extensions import TypeVar

from jaxbandit.core.spec import Spec
from jaxbandit.support import REAL

State = TypeVar("State", default=Any)
Scalar = Any  # a Python number by hand, and a traced array in a simulation


class Pull(NamedTuple):
    """One observation.

    The engine fills in the step, a fresh key and, where the outermost agent has
    `probabilities`, the chance with which the arm was really drawn. An agent that reads
    contexts also gets the one on which the arm was chosen.
    """

    arm: Scalar
    reward: Scalar
    t: Scalar = None
    key: Any = None
    probability: Scalar = None
    context: Any = None


class _Defaults:
    """Not fields, so that a subclass may make each a class attribute, a property or a field."""

    accepts: Any = REAL
    instead: Any = "GaussianThompson or UCB"
    symmetric: Any = True


class Agent(Spec, _Defaults, Generic[State]):
    """A frozen pytree of hyperparameters with three pure methods, written for one run.

    Optional methods, which `offers` reports:

    - `probabilities(state, t)`: the distribution that `select` draws from.
    - `discount(state, factors)` and `remove(state, pull)`: forgetting, for the wrappers.
    - `prepare(key, state)`: the state after a random start, once for each run.
    - `recommend(key, state)`: the final choice; by default the best sample mean.
    - `done(state, t)`: whether to end the run after step t.

    Optional attributes:

    - `accepts`: the rewards that it can take, and `instead`, what to suggest for others.
    - `symmetric`: False if it treats the arms differently on purpose. `check_agent` reads it.
    """

    @abc.abstractmethod
    def init(self, arms: int, horizon: int) -> State:
        """The state before the first step."""

    @abc.abstractmethod
    def select(self, key: Array, state: State, t: Scalar) -> Scalar:
        """The arm to pull at step t, which counts from 1."""

    @abc.abstractmethod
    def update(self, state: State, pull: Pull) -> State:
        """The state after an observation."""

    def validate(self, arms: int, horizon: int) -> None:
        """Raise a ValueError if the fields, here always concrete, do not suit the problem."""

    def offers(self, method: str) -> bool:
        """Whether the agent has this optional method. A field of that name does not count."""
        return method not in self.__dataclass_fields__ and callable(getattr(self, method, None))

    if TYPE_CHECKING:

        def probabilities(self, state: State, t: Scalar) -> Array:
            raise NotImplementedError

        def discount(self, state: State, factors: Array) -> State:
            raise NotImplementedError

        def remove(self, state: State, pull: Pull) -> State:
            raise NotImplementedError

        def prepare(self, key: Array, state: State) -> State:
            raise NotImplementedError

        def recommend(self, key: Array, state: State) -> Array:
            raise NotImplementedError

        def done(self, state: State, t: Scalar) -> Array:
            raise NotImplementedError
