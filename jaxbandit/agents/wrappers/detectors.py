"""Tests for a change in the pulled arm's mean. T is the horizon and k the number of arms."""

import abc
import math
from typing import Any, ClassVar, NamedTuple, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.agent import Pull
from jaxbandit.core.checks import (
    AT_LEAST_ONE,
    MOST_STEPS,
    NON_NEGATIVE,
    POSITIVE,
    STEPS,
    Range,
)
from jaxbandit.core.fields import Numbers
from jaxbandit.core.spec import Spec
from jaxbandit.support import REAL, UNIT, Support


class Detector(Spec):
    """A test for a change in the pulled arm's mean, for `Restarting`."""

    scope: ClassVar[str] = "local"  # what its source restarts

    @property
    def accepts(self) -> Support:
        return UNIT

    @abc.abstractmethod
    def init(self, arms: int, horizon: int) -> Any:
        """Return the state before the first pull."""

    def counts(self, state: Any) -> Array:
        """Return each arm's pulls since its last restart; by default the state's `count`."""
        return state.count

    def restart(self, state: Any, arms: Array) -> Any:
        """Begin the test again for the arms in this mask; by default by setting `count` to 0."""
        return state._replace(count=jnp.where(arms, 0, state.count))

    @abc.abstractmethod
    def observe(self, state: Any, pull: Pull) -> tuple[Any, Array]:
        """Return the new state, and whether the pulled arm has changed."""

    @abc.abstractmethod
    def exploration(self, arms: int, horizon: int) -> Any:
        """Return the share of forced exploration that goes with the test."""

    def growth(self, restarts: Array) -> Any:
        """Return the factor by which that share has grown after so many restarts."""
        return 1.0


class Clock(NamedTuple):
    count: Array  # type: ignore[assignment]
    seen: Array


@final
class KnownSteps(Detector):
    """An oracle, which fires after each of these steps."""

    steps: Numbers

    scope = "global"
    accepts = REAL  # type: ignore[assignment]

    def __check_init__(self) -> None:
        self.require(steps=Range(lambda x: (x >= 1) & (x % 1 == 0), "whole steps from 1"))

    def init(self, arms: int, horizon: int) -> Clock:
        return Clock(jnp.zeros(arms, jnp.int32), jnp.int32(0))

    def observe(self, state: Clock, pull: Pull) -> tuple[Clock, Array]:
        seen = state.seen + 1
        alarm = jnp.any(jnp.asarray(self.steps) == (seen if pull.t is None else pull.t))
        # Only the total counts. Kept in one place, it is the same in all runs.
        return Clock(jnp.where(alarm, 0, state.count.at[0].add(1)), seen), alarm

    def exploration(self, arms: int, horizon: int) -> float:
        return 0.0


class Walks(NamedTuple):
    count: Array  # type: ignore[assignment]
    reference: Array
    up: Array
    down: Array
    threshold: Array


@final
class CUSUM(Detector):
    """Average an arm's first `warm_up` rewards, then walk g = max(0, g ± (r - average) - drift).

    It fires when either walk reaches the threshold. Liu, Lee and Shroff (2018). For Υ expected
    `changes`, None is ln(T / Υ), and the exploration is √(Υ ln(T / Υ) / T).
    """

    warm_up: int = 100
    drift: float = 0.1
    threshold: float | None = None
    changes: float = 1.0

    def __check_init__(self) -> None:
        self.require(warm_up=AT_LEAST_ONE, drift=NON_NEGATIVE, threshold=POSITIVE, changes=POSITIVE)

    @property
    def accepts(self) -> Support:
        return UNIT if self.threshold is None else REAL

    def _log_spacing(self, horizon: int) -> Array:
        return jnp.maximum(jnp.log(horizon / self.changes), 1)

    def exploration(self, arms: int, horizon: int) -> Array:
        return jnp.sqrt(self.changes * self._log_spacing(horizon) / horizon)

    def init(self, arms: int, horizon: int) -> Walks:
        threshold = self._log_spacing(horizon) if self.threshold is None else self.threshold
        count, zeros = jnp.zeros(arms, jnp.int32), jnp.zeros(arms)
        return Walks(count, zeros, zeros, zeros, jnp.asarray(threshold, float))

    def observe(self, state: Walks, pull: Pull) -> tuple[Walks, Array]:
        arm = pull.arm
        count, reference = state.count[arm] + 1, state.reference[arm]
        warming, deviation = count <= min(self.warm_up, MOST_STEPS), pull.reward - reference
        up = jnp.where(warming, 0, jnp.maximum(state.up[arm] + deviation - self.drift, 0))
        down = jnp.where(warming, 0, jnp.maximum(state.down[arm] - deviation - self.drift, 0))
        after = state._replace(
            count=state.count.at[arm].set(count),
            reference=state.reference.at[arm].add(jnp.where(warming, deviation / count, 0)),
            up=state.up.at[arm].set(up),
            down=state.down.at[arm].set(down),
        )
        return after, jnp.maximum(up, down) >= state.threshold


class Halves(NamedTuple):
    count: Array  # type: ignore[assignment]
    rewards: Array  # (arms, window), each a ring
    difference: Array  # the newer half's sum less the older half's
    threshold: Array


@final
class WindowTest(Detector):
    """Fire when the halves of an arm's last `window` rewards differ in sum by over a threshold.

    The test of M-UCB: Cao, Wen, Kveton and Xie (2019). For Υ expected `changes`, None is
    b = √(w ln(2 k T²) / 2), and the exploration is √(Υ k (2b + 3√w) / (2T)).
    """

    window: int = 800
    threshold: float | None = None
    changes: float = 1.0

    scope: ClassVar[str] = "global"

    def __check_init__(self) -> None:
        even = Range(lambda x: (x >= 2) & (x % 2 == 0), "even and at least 2")
        self.require(window=STEPS)
        self.require(window=even, threshold=POSITIVE, changes=POSITIVE)

    @property
    def accepts(self) -> Support:
        return UNIT if self.threshold is None else REAL

    def _threshold(self, arms: int, horizon: int) -> Array:
        tuned = math.sqrt(self.window * math.log(2 * arms * horizon**2) / 2)
        return jnp.asarray(tuned if self.threshold is None else self.threshold, float)

    def exploration(self, arms: int, horizon: int) -> Array:
        delay = 2 * self._threshold(arms, horizon) + 3 * math.sqrt(self.window)
        return jnp.sqrt(self.changes * arms * delay / (2 * horizon))

    def init(self, arms: int, horizon: int) -> Halves:
        rewards = jnp.zeros((arms, self.window))
        return Halves(
            jnp.zeros(arms, jnp.int32), rewards, jnp.zeros(arms), self._threshold(arms, horizon)
        )

    def observe(self, state: Halves, pull: Pull) -> tuple[Halves, Array]:
        arm, seen = pull.arm, state.count[pull.arm]

        def earlier(by: int) -> Array:
            return jnp.where(seen >= by, state.rewards[arm, (seen - by) % self.window], 0)

        change = pull.reward - 2 * earlier(self.window // 2) + earlier(self.window)
        difference = jnp.where(seen > 0, state.difference[arm], 0) + change
        after = state._replace(
            count=state.count.at[arm].add(1),
            rewards=state.rewards.at[arm, seen % self.window].set(pull.reward),
            difference=state.difference.at[arm].set(difference),
        )
        return after, (seen + 1 >= self.window) & (jnp.abs(difference) > state.threshold)
