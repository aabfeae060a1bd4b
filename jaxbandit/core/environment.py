"""What an environment is."""

import abc
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.spec import Spec
from jaxbandit.support import REAL


class _Defaults:
    """Not fields, so that a subclass may make each a class attribute, a property or a field."""

    support: Any = REAL
    arm_names: Any = None
    if TYPE_CHECKING:
        arms: Any
        means: Any


class Environment(Spec, _Defaults):
    """A bandit problem, written for one run.

    A subclass gives `arms`, `means(state, t)` and `reward`. Agents never see the means; the
    engine reads them for regret. It may also give `support`, the rewards that it can pay,
    and `arm_names`.
    """

    def init(self, key: Array) -> Any:
        """The state of one run before its first step."""
        return ()

    @abc.abstractmethod
    def reward(self, key: Array, state: Any, arm: Scalar, t: Scalar) -> Array:
        """One reward for pulling `arm` at step t."""

    def context(self, state: Any, t: Scalar) -> Any:
        """What a contextual agent sees before step t. Draw it in `init` and `advance`."""
        return None

    def update(self, state: Any, pull: Pull) -> Any:
        """The state after a pull, and before `advance`: for arms that change when pulled."""
        return state

    def advance(self, key: Array, state: Any, t: Scalar) -> Any:
        """The state after step t."""
        return state

    def validate(self, steps: int) -> None:
        """Raise a ValueError if the environment cannot last that many steps."""

    def facts(self) -> dict[str, float]:
        """Numbers beside the fields that become coordinates of a result, such as the gap."""
        return {}

    def characteristic_time(self) -> float | None:
        """T*, the difficulty of naming the best arm, where it is known."""
        return None

    def listed_rewards(self, steps: int) -> np.ndarray | None:
        """Every reward that it can pay in that many steps, if it pays from a list."""
        return None

    def overall_means(self, steps: int) -> np.ndarray | None:
        """What a recommendation is judged by, if not by the means of a run's last step."""
        return None

    def with_equal_arms(self, like: int) -> "Environment | None":
        """The null of an experiment, in which every arm pays like this one, if that is evident."""
        return None
