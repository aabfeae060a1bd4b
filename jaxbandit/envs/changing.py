"""Means that change during a run."""

import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit import sampling
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import (
    AT_LEAST_ONE,
    FINITE,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Range,
    is_traced,
)
from jaxbandit.core.fields import Converted, Numbers
from jaxbandit.core.schedule import OfStep, Scheduled, at_step, require_schedules
from jaxbandit.envs.base import Means, MeansField, as_means, plain_means
from jaxbandit.sampling.choice import position


class _FromStart(Means):
    """A process on top of another, `start`: a plain sequence or any other process."""

    start: MeansField = eqx.field(converter=as_means)

    @property
    def arms(self) -> int:
        return self.start.arms

    def arguments(self) -> dict[str, Any]:
        return plain_means(super().arguments())

    def update(self, state: Any, pull: Pull) -> Any:
        """Pass the pull to `start`, whose state is the first of the two."""
        return self.start.update(state[0], pull), state[1]

    def context(self, state: Any, t: Scalar) -> Any:
        return self.start.context(state[0], t)


class _Walk(_FromStart):
    """`start`, plus the sum of a normal draw for each step."""

    sd: float = 0.01

    def __check_init__(self) -> None:
        self.require(sd=NON_NEGATIVE)

    def extreme_means(self, steps: int) -> float:
        return 3 * self.sd * math.sqrt(steps)

    def init(self, key: Array) -> tuple[Any, Array]:
        return self.start.init(key), jnp.zeros(self.arms)

    def __call__(self, state: Any, t: Scalar) -> Array:
        return self.start(state[0], t) + state[1]

    def advance(self, key: Array, state: Any, t: Scalar) -> tuple[Any, Array]:
        own_key, start_key = jax.random.split(key)
        moved = state[1] + self.sd * sampling.normal(own_key, (self.arms,))
        return self.start.advance(start_key, state[0], t), moved


@final
class RandomWalk(_Walk):
    """After each step, every mean moves by a normal draw with this sd."""

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.start.bounds if self.sd == 0 else (-math.inf, math.inf)


@final
class ReflectedWalk(_Walk):
    """A random walk that bounces off `low` and `high`, so it suits Bernoulli arms."""

    low: float = 0.0
    high: float = 1.0

    def __check_init__(self) -> None:
        self.require(low=FINITE, high=FINITE)
        self.require_order("low", "high", strict=True)
        if (
            not is_traced(self)
            and not self.low <= self.start.bounds[0] <= self.start.bounds[1] <= self.high
        ):
            start = self.arguments()["start"]
            raise ValueError(
                f"ReflectedWalk.start must lie within [{self.low:g}, {self.high:g}], got {start}."
            )

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.low, self.high

    def __call__(self, state: Any, t: Scalar) -> Array:
        free, period = super().__call__(state, t) - self.low, 2 * (self.high - self.low)
        folded = jnp.abs(free - period * jnp.round(free / period))
        return jnp.minimum(self.low + folded, self.high)


@final
class Sinusoid(_FromStart):
    """Arm a of k has mean start + amplitude sin(2π ((t - 1) / period + a / k))."""

    amplitude: float
    period: float

    def __check_init__(self) -> None:
        self.require(amplitude=NON_NEGATIVE, period=POSITIVE)

    @property
    def bounds(self) -> tuple[Any, Any]:
        low, high = self.start.bounds
        return low - self.amplitude, high + self.amplitude

    def extreme_means(self, steps: int) -> float:
        return self.amplitude

    def init(self, key: Array) -> Any:
        return self.start.init(key), ()

    def __call__(self, state: Any, t: Scalar) -> Array:
        phase = ((t - 1) % self.period) / self.period + jnp.arange(self.arms) / self.arms
        return self.start(state[0], t) + self.amplitude * jnp.sin(2 * jnp.pi * phase)

    def advance(self, key: Array, state: Any, t: Scalar) -> Any:
        return self.start.advance(key, state[0], t), ()


@final
class RandomSwitches(_FromStart):
    """After each step, with probability `rate`, `start` begins anew and its arms are shuffled."""

    rate: float

    def __check_init__(self) -> None:
        self.require(rate=PROBABILITY)

    @property
    def float32_steps(self) -> float:
        return 0 if 0 < self.rate < 1e-6 else math.inf  # too rare for a 31-bit draw

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.start.bounds

    def init(self, key: Array) -> tuple[Any, Array]:
        return self.start.init(key), jnp.arange(self.arms, dtype=jnp.int32)

    def __call__(self, state: Any, t: Scalar) -> Array:
        return self.start(state[0], t)[state[1]]

    def update(self, state: Any, pull: Pull) -> Any:
        return super().update(state, pull._replace(arm=state[1][pull.arm]))

    def context(self, state: Any, t: Scalar) -> Any:
        context = super().context(state, t)
        has_rows = getattr(context, "shape", ())[:-1] == (self.arms,)
        return context[state[1]] if has_rows else context

    def advance(self, key: Array, state: Any, t: Scalar) -> tuple[Any, Array]:
        switch_key, start_key, order_key, own_key = jax.random.split(key, 4)

        def swap(i: Array, order: Array) -> Array:  # Fisher and Yates's shuffle
            j = sampling.uniform_index(jax.random.fold_in(order_key, i), i + 1)
            return order.at[i].set(order[j]).at[j].set(order[i])

        def switch() -> tuple[Any, Array]:
            return self.start.init(start_key), lax.fori_loop(1, self.arms, swap, state[1])

        unswitched = self.start.advance(own_key, state[0], t), state[1]
        return lax.cond(sampling.bernoulli(switch_key, self.rate), switch, lambda: unswitched)


@final
class Rotting(_FromStart):
    """Each pull multiplies that arm's mean by `decay`; an arm that rests does not change.

    `decay` may instead be a function of n, the factor on `start` for an arm's n-th pull.
    """

    decay: Scheduled = 0.99

    def __check_init__(self) -> None:
        self.require(decay=PROBABILITY)

    def validate(self, steps: int) -> None:
        require_schedules(self, steps, decay=PROBABILITY)

    @property
    def bounds(self) -> tuple[Any, Any]:
        low, high = self.start.bounds
        return min(low, 0), max(high, 0)

    def _factor(self, pulls: Array) -> Array:
        if isinstance(self.decay, OfStep):
            return at_step(self.decay, pulls + 1)
        return jnp.asarray(self.decay) ** pulls.astype(float)

    def init(self, key: Array) -> Any:
        pulls = jnp.zeros(self.arms, jnp.int32)
        return self.start.init(key), (pulls, jnp.full(self.arms, self._factor(pulls[0]), float))

    def __call__(self, state: Any, t: Scalar) -> Array:
        return self.start(state[0], t) * state[1][1]

    def update(self, state: Any, pull: Pull) -> Any:
        start, (pulls, factors) = super().update(state, pull)
        factors = factors.at[pull.arm].set(self._factor(pulls[pull.arm] + 1))
        return start, (pulls.at[pull.arm].add(1), factors)

    def advance(self, key: Array, state: Any, t: Scalar) -> Any:
        return self.start.advance(key, state[0], t), state[1]


@final
class Piecewise(Means):
    """One row of means for each segment. `changes=[50]` starts the second row at step 51."""

    means: Converted[np.ndarray, Numbers]
    changes: Converted[np.ndarray, Numbers]

    def __check_init__(self) -> None:
        if jnp.ndim(self.means) != 2 or not self.means.size:
            raise ValueError(
                f"Piecewise.means must have one row for each segment, got {self.means}."
            )
        if jnp.shape(self.changes) != (len(self.means) - 1,):
            raise ValueError(
                f"Piecewise.changes must list {len(self.means) - 1} steps for {len(self.means)} "
                f"rows of means, got {self.changes}."
            )
        steps = Range(lambda x: (x >= 1) & (x % 1 == 0) & (x < 2**31), "whole steps from 1")
        self.require(means=FINITE, changes=steps)
        if not is_traced(self.changes) and np.any(self.changes[1:] <= self.changes[:-1]):
            raise ValueError(f"Piecewise.changes must increase, got {self.changes.tolist()}.")

    @property
    def arms(self) -> int:
        return self.means.shape[1]

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.means.min(), self.means.max()

    def extreme_means(self, steps: int) -> np.ndarray:
        return self.means[: 1 + np.sum(self.changes < steps)].astype(float)

    def __call__(self, state: Any, t: Scalar) -> Array:
        return jnp.asarray(self.means, float)[position(self.changes, t - 1)]


@final
class AlternatingPhases(Means):
    """Arm 0 is always `gap` ahead, but all means jump between about 0 and about 1.

    Phase n ends at step ⌊growth^n⌋. The means are (gap, 0, ...) in even phases and
    (1, 1 - gap, ...) in odd ones. Sample averages are misled, and Tsallis-INF is not: the
    stochastically constrained problem of Zimmert and Seldin (2021).
    """

    arms: int
    gap: float
    growth: float = 1.6

    float32_steps = 2**10  # later, its logarithms could misplace a phase's end

    def __check_init__(self) -> None:
        above_one = Range(lambda x: np.isfinite(x) & (x > 1), "above 1")
        self.require(arms=AT_LEAST_ONE, gap=FRACTION, growth=above_one)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def __call__(self, state: Any, t: Scalar) -> Array:
        # The slack keeps an exact power, such as 2³, in the phase that it ends.
        power = jnp.log(t) / jnp.log(self.growth)
        phase = jnp.ceil(power * (1 - 3 * jnp.finfo(power.dtype).eps))
        best = jnp.arange(self.arms) == 0
        return jnp.where(
            phase % 2 == 0, jnp.where(best, self.gap, 0), jnp.where(best, 1, 1 - self.gap)
        )
