"""What an environment is."""

import abc
from typing import TYPE_CHECKING, Any

from jax import Array

from jaxbandit.core.spec import Spec
from jaxbandit.support import REAL


class Environment(Spec):
    """A bandit problem, written for one run.

    A subclass gives `arms`, `means(state, t)` and `reward`. Agents never see the means; the
    engine reads them for regret. It may also give `support`, the rewards that it can pay,
    and `arm_names`.
    """

    def init(self, key: Array) -> Any:
        """The state of one run before its first step."""
        return ()

    @abc.abstractmethod
    def reward(self, key: Array, state: Any, arm: Array, t: Array) -> Array:
        """One reward for pulling `arm` at step t."""

    def advance(self, key: Array, state: Any, t: Array) -> Any:
        """The state after step t."""
        return state

    def validate(self, steps: int) -> None:
        """Raise a ValueError if the environment cannot last that many steps."""

    def facts(self) -> dict[str, float]:
        """Numbers beside the fields that become coordinates of a result, such as the gap."""
        return {}

    if TYPE_CHECKING:
        # Each of these may be a field, a class attribute or a property.
        def __getattr__(self, name: str) -> Any: ...

    else:
        support = REAL
