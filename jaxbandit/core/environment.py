"""What an environment is."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.actions import ONE_ARM, ArmsAction
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.spec import Spec, overrides
from jaxbandit.support import REAL, UNIT, Support


class RewardModel(NamedTuple):
    """What a confidence bound may assume of the rewards. None means that it is not known."""

    family: Any  # "bernoulli" for any rewards in [0, 1], "gaussian", "poisson" or "exponential"
    sd: Any  # of a normal whose tails are no lighter than the rewards'


class _Defaults:
    """These are not fields, so a subclass may make each a class attribute, property or field."""

    support: Any = REAL
    arm_names: Any = None
    if TYPE_CHECKING:
        arms: Any
        means: Any


class Process(Spec):
    """What an environment and a process for its means have in common."""

    def validate(self, steps: int) -> None:
        """Raise a ValueError if the fields do not suit that many steps."""

    def extreme_means(self, steps: int) -> Any:
        """Return rows of means that a small sample could miss, so that the precision suits them."""
        return None


class Environment(Process, _Defaults):
    """A bandit problem, written for one run.

    A subclass gives `arms`, `means(state, t)` and `reward`. Agents never see the means; the
    engine reads them for regret. It may also give `support`, the rewards that an arm can pay,
    and `arm_names`. For any other action or feedback it gives `respond` in place of `reward`, and
    `regret` in place of `means`.
    """

    def init(self, key: Array) -> Any:
        """Return the state of one run before its first step."""
        return ()

    def reward(self, key: Array, state: Any, arm: Scalar, t: Scalar) -> Array:
        """Return one reward for pulling `arm` at step t."""
        raise TypeError(f"{type(self).__name__} must have a method `reward`, or else `respond`.")

    def respond(self, key: Array, state: Any, action: Any, t: Scalar) -> tuple[Array, Any]:
        """Return the reward, which is one number, and any feedback beside it; by default none."""
        return self.reward(key, state, action, t), None

    def regret(self, state: Any, action: Any, t: Scalar) -> Array:
        """Return this step's regret; by default the best mean less the pulled arm's."""
        means = jnp.asarray(self.means(state, t), float)
        return means.max() - means[action]

    def expected_action(self) -> ArmsAction | None:
        """Return the arms that an action must be, or None if it may be anything."""
        return None if has_own(self, "respond") or has_own(self, "regret") else ONE_ARM

    def one_arm_problem(self) -> "Environment | None":
        """Return an ordinary environment with the same numbers, by which to choose a precision.

        With None, the study runs in float64.
        """
        return self if self.expected_action() is ONE_ARM else None

    def context(self, state: Any, t: Scalar) -> Any:
        """Return what a contextual agent sees before step t. Draw it in `init` and `advance`."""
        return None

    def update(self, state: Any, pull: Pull) -> Any:
        """Return the state after a pull, and before `advance`: for arms that change when pulled."""
        return state

    def advance(self, key: Array, state: Any, t: Scalar) -> Any:
        """Return the state after step t."""
        return state

    def reward_model(self, steps: int) -> RewardModel:
        """Return what a confidence bound may assume; by default, what follows from `support`."""
        support = Support(*self.support)
        if math.isinf(width := support.high - support.low):
            return RewardModel(None, None)
        return RewardModel("bernoulli" if UNIT.contains(support) else "gaussian", width / 2 or 1.0)

    def listed_contexts(self) -> np.ndarray | None:
        """Return every context as a row, if they come from a list."""
        return None

    def facts(self) -> dict[str, float]:
        """Return numbers beside the fields that become coordinates of a result, such as the gap."""
        return {}

    def characteristic_time(self) -> float | None:
        """Return T*, the difficulty of naming the best arm, where it is known."""
        return None

    def listed_rewards(self, steps: int) -> np.ndarray | None:
        """Return every reward that it can pay in that many steps, if it pays from a list."""
        return None

    def overall_means(self, steps: int) -> np.ndarray | None:
        """Return the means that judge a recommendation, if not those of a run's last step."""
        return None

    def with_equal_arms(self, like: int) -> "Environment | None":
        """Return the null of an experiment, in which every arm pays like this one, if that is
        evident."""
        return None


def has_means(env: Environment) -> bool:
    return callable(getattr(env, "means", None))


def has_own(env: Environment, method: str) -> bool:
    return overrides(env, Environment, method)
