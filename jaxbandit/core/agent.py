"""What an agent is."""

import abc
from typing import Any, Generic, NamedTuple

from jax import Array
from typing_extensions import TypeVar

from jaxbandit.core.spec import Spec, overrides
from jaxbandit.support import REAL

State = TypeVar("State", default=Any)
Scalar = Any  # a Python number by hand, and a traced array in a simulation


class Pull(NamedTuple):
    """One observation.

    The engine fills in the step, a fresh key and, where the outermost agent has
    `probabilities`, the chance with which the arm was really drawn. An agent that reads
    contexts also gets the one on which the arm was chosen. `arm` is the action, whatever its
    shape, and `feedback` is what the environment's `respond` gave beside the reward.
    """

    arm: Scalar
    reward: Scalar
    t: Scalar = None
    key: Any = None
    probability: Scalar = None
    context: Any = None
    feedback: Any = None


class _Defaults:
    """These are not fields, so a subclass may make each a class attribute, property or field."""

    accepts: Any = REAL
    instead: Any = "GaussianThompson or UCB"
    symmetric: Any = True
    identifies: Any = False
    forgets_by: Any = None


class Agent(Spec, _Defaults, Generic[State]):
    """A frozen pytree of hyperparameters with pure methods, written for one run.

    It must have `init`, `select` and `update`. The other methods are optional, and `offers` says
    which of them it has. A subclass may also set these attributes:

    - `accepts`: the rewards that it can take, and `instead`, what to suggest for others.
    - `symmetric`: False if it treats the arms differently on purpose. `check_agent` reads it.
    - `identifies`: True if its aim is to name the best arm, so that its choice is judged unasked.
    - `float32_steps`: the longest horizon at which float32 is enough for it.
    - `forgets_by`: "remove" or "discount" for a built-in wrapper that calls it at every step.
    """

    @abc.abstractmethod
    def init(self, arms: int, horizon: int) -> State:
        """Return the state before the first step."""

    @abc.abstractmethod
    def select(self, key: Array, state: State, t: Scalar) -> Scalar:
        """Return the arm to pull at step t, which counts from 1, or any other action."""

    @abc.abstractmethod
    def update(self, state: State, pull: Pull) -> State:
        """Return the state after an observation."""

    def validate(self, arms: int, horizon: int) -> None:
        """Raise a ValueError if the fields, here always concrete, do not suit the problem."""

    def offers(self, method: str) -> bool:
        """Say whether the agent has this optional method. A field of that name does not count."""
        if method == "draw_scores" and any(Agent.offers(self, x) for x in ("index", "posterior")):
            return True
        return overrides(self, Agent, method)

    def probabilities(self, state: State, t: Scalar) -> Array:
        """Return the distribution that `select` draws from."""
        raise self._lacks("probabilities")

    def posterior(self, state: State) -> Any:
        """Return the belief about each arm's mean, from which `Explicit` finds probabilities."""
        raise self._lacks("posterior")

    def draw_scores(self, key: Array, state: State, t: Scalar, *context: Any) -> Array:
        """Return the scores whose highest `select` would pull, for `MultiplePlay`.

        An agent with an `index` or a `posterior` has it: the index, or one draw for each arm.
        """
        if self.offers("index"):
            return self.index(state, t, *context)  # type: ignore[attr-defined]
        return self.posterior(state, *context).sample(key)

    def discount(self, state: State, factors: Array) -> State:
        """Weigh each arm's data by its factor. A factor of 0 resets the arm to its prior."""
        raise self._lacks("discount")

    def remove(self, state: State, pull: Pull) -> State:
        """Undo the `update` that this pull made."""
        raise self._lacks("remove")

    def prepare(self, key: Array, state: State) -> State:
        """Give the state a random start. It is called once for each run, after `init`."""
        raise self._lacks("prepare")

    def recommend(self, key: Array, state: State) -> Array:
        """Return the final choice of arm. Without this method it is the best sample mean."""
        raise self._lacks("recommend")

    def done(self, state: State, t: Scalar) -> Array:
        """Say whether the run ends after step t."""
        raise self._lacks("done")

    def with_spare_capacity(self, state: State) -> State:
        """Pad the first state's arrays, so that agents of other sizes share the compiled loop."""
        return state

    def _lacks(self, method: str) -> AttributeError:
        return AttributeError(f"{type(self).__name__} has no method `{method}`.")
