"""Tests for a change in the pulled arm's mean. T is the horizon and k the number of arms."""

import abc
import math
from typing import Any, ClassVar, NamedTuple, final

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.agent import Pull
from jaxbandit.core.checks import (
    AT_LEAST_ONE,
    MOST_STEPS,
    NON_NEGATIVE,
    OPEN_FRACTION,
    POSITIVE,
    STEPS,
    Range,
)
from jaxbandit.core.divergences import FAMILIES, FAMILY_NAMES, divergence
from jaxbandit.core.spec import Spec
from jaxbandit.support import REAL, UNIT, Support


class Detector(Spec):
    """Its state has `count`, each arm's observations; setting that to 0 restarts the arm's test."""

    scope: ClassVar[str] = "local"  # what its source restarts

    @property
    def accepts(self) -> Support:
        return UNIT

    @abc.abstractmethod
    def init(self, arms: int, horizon: int) -> Any: ...

    @abc.abstractmethod
    def observe(self, state: Any, pull: Pull) -> tuple[Any, Array]:
        """The new state, and whether the pulled arm has changed."""

    @abc.abstractmethod
    def exploration(self, arms: int, horizon: int) -> Any:
        """The share of forced exploration that goes with the test."""

    def growth(self, restarts: Array) -> Any:
        """The factor by which that share has grown after so many restarts."""
        return 1.0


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


_AT_ONCE = 8  # corners


class Hulls(NamedTuple):
    """The corners of the lower and upper convex hulls of each arm's (count, reward sum) path."""

    count: Array  # type: ignore[assignment]
    total: Array
    corners: Array  # (arms, hulls, count and sum, room)
    sizes: Array  # (arms, 2)
    log_delta: Array
    too_many_corners: Array  # NaN, which stops the simulation, if a hull outgrows its room


@final
class GLR(Detector):
    """Fire when splitting an arm's n rewards in two gains ln(n^1.5 / δ) in log-likelihood.

    The generalised likelihood ratio test of Besson, Kaufmann, Maillard and Seznec (2022), at
    every step and over every split. The tuning is that of the authors' code: δ = 1 / √T, and
    an exploration of √(Υ k ln T / T), where Υ is `changes` or else one more than the restarts so
    far. The families are those of `KLUCB`.

    The gain is convex in a split's (count, reward sum), so the best split is a corner of that
    path's convex hull. Noisy rewards give each side about ln n corners; `corners` is the room.
    """

    delta: float | None = None
    family: str = "bernoulli"
    sd: float = 1.0
    changes: float | None = None
    corners: int = 48

    float32_steps: ClassVar[int] = 2**14  # it takes differences of long sums

    def __check_init__(self) -> None:
        self.require(delta=OPEN_FRACTION, family=FAMILY_NAMES, sd=POSITIVE, changes=POSITIVE)
        self.require(corners=Range(lambda x: (x >= 2) & (x <= 10**6), "from 2 to 1,000,000"))

    @property
    def accepts(self) -> Support:
        return FAMILIES[self.family].support

    def exploration(self, arms: int, horizon: int) -> Array:
        changes = 1.0 if self.changes is None else self.changes
        return jnp.sqrt(changes * arms * math.log(horizon) / horizon)

    def growth(self, restarts: Array) -> Any:
        return jnp.sqrt(restarts.astype(float) + 1) if self.changes is None else 1.0

    @property
    def _rounds(self) -> int:
        return math.ceil((self.corners - 1) / _AT_ONCE)

    def init(self, arms: int, horizon: int) -> Hulls:
        log_delta = jnp.log(horizon**-0.5 if self.delta is None else self.delta)
        count, corners = (
            jnp.zeros(arms, jnp.int32),
            jnp.zeros((arms, 2, 2, 1 + _AT_ONCE * self._rounds)),
        )
        sizes = jnp.ones((arms, 2), jnp.int32)
        return Hulls(count, jnp.zeros(arms), corners, sizes, log_delta, jnp.zeros(()))

    def observe(self, state: Hulls, pull: Pull) -> tuple[Hulls, Array]:
        arm, fresh = pull.arm, state.count[pull.arm] == 0
        n = (state.count[arm] + 1).astype(float)
        total = jnp.where(fresh, 0, state.total[arm]) + pull.reward

        def look(first: Array, kept: Array, gain: Array) -> tuple[Array, Array]:
            """At the corners after `first`. Corner 0 is always (0, 0)."""
            some = lax.dynamic_slice_in_dim(state.corners, first, _AT_ONCE + 1, 3)[arm]
            x, y = some[:, 0], some[:, 1]
            dx, dy, x, y = jnp.diff(x), jnp.diff(y), x[:, 1:], y[:, 1:]
            place = first + 1 + jnp.arange(_AT_ONCE, dtype=jnp.int32)[None]
            # The new point hides every corner from the first that no longer turns the right way.
            hidden = (dx * (total - y) - dy * (n - x)) * jnp.array([[1.0], [-1.0]]) <= 0
            kept = jnp.where(hidden, jnp.minimum(place, kept[:, None]), kept[:, None]).min(1)
            before = x * divergence(self.family, y / x, total / n, self.sd)
            after = (n - x) * divergence(self.family, (total - y) / (n - x), total / n, self.sd)
            gains = jnp.where(place < kept[:, None], before + after, 0)
            return kept, jnp.maximum(gain, gains.max())

        def some_corners(found: tuple[Array, Array], first: Array) -> Any:
            has_more = found[0].max() > first + 1  # most of the room is empty, and is skipped
            return lax.cond(has_more, lambda: look(first, *found), lambda: found), None

        start = jnp.where(fresh, 1, state.sizes[arm]), jnp.zeros_like(n)
        firsts = _AT_ONCE * jnp.arange(self._rounds, dtype=jnp.int32)
        (kept, gain), _ = lax.scan(some_corners, start, firsts)
        new = jnp.stack([n, total])
        hulls = state._replace(
            count=state.count.at[arm].add(1),
            total=state.total.at[arm].set(total),
            corners=state.corners.at[arm, 0, :, kept[0]].set(new).at[arm, 1, :, kept[1]].set(new),
            sizes=state.sizes.at[arm].set(kept + 1),
            too_many_corners=state.too_many_corners
            + jnp.where(kept.max() < self.corners, 0, jnp.nan),
        )
        return hulls, (n > 1) & (gain >= 1.5 * jnp.log(n) - state.log_delta)
