"""Running estimates of the arms' means, shared by most agents.

The functions take any state that starts with the fields of `ActionValues`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.exact_sums import Sum, squared_deviations
from jaxbandit.agents.tails import Tail
from jaxbandit.core.agent import Agent, Pull, Scalar, State

_LEAST_COUNT = 1e-25  # a count stops fading here, since 0 would mean that the arm is unpulled


def _counted(state: Any, arm: Scalar, reward: Array, change: int, running: Array) -> Any:
    """Add or take back a reward. The mean is `running` unless the arm's exact sum is known."""
    if state.total is not None:
        count = (state.count[arm] + change).astype(reward.dtype)
        total = state.total.of(arm).plus(change * reward)
        if change < 0:
            total = total.emptied(count <= 0)
        running = jnp.where(
            total.is_exact & (count > 0), total.mean(jnp.maximum(count, 1)), running
        )
        state = state._replace(total=state.total.with_entry(arm, total))
    return state._replace(
        value=state.value.at[arm].set(running), count=state.count.at[arm].add(change)
    )


@jax.jit
def observe(state: Any, pull: Pull, step_size: Any = None) -> Any:
    """Q += step (r - Q). None means step 1/N."""
    arm, reward = pull.arm, jnp.asarray(pull.reward, state.value.dtype)
    old, seen = state.value[arm], state.count[arm].astype(reward.dtype)
    if step_size is None:
        # The first reward replaces the initial value exactly, however large that is.
        new, keep = (
            jnp.where(seen == 0, reward, old + (reward - old) / (seen + 1)),
            seen / (seen + 1),
        )
    else:
        new, keep = (
            jnp.where(step_size == 1, reward, old + step_size * (reward - old)),
            1 - step_size,
        )
        if state.total is not None:  # Q is no longer their mean
            state = state._replace(total=state.total.lost(jnp.arange(len(state.value)) == arm))
    if state.tail is not None:
        if state.total is not None:
            keep = jnp.where(state.total.is_exact[arm], 0, keep)
        new, tail = state.tail.observed(arm, reward, old, new, keep)
        state = state._replace(tail=tail)
    return _counted(state, arm, reward, 1, new)


def discount(state: Any, factors: Array, initial: Any = 0.0) -> Any:
    """Weigh each arm's data by its factor. The weighted mean stays; a factor of 0 resets it."""
    count = state.count.astype(state.value.dtype)
    empty, spared = (count == 0) | (factors == 0), count < _LEAST_COUNT
    faded = jnp.maximum(count * factors, jnp.finfo(count.dtype).tiny)
    return state._replace(
        value=jnp.where(empty, initial, state.value),
        count=jnp.where(empty, 0, jnp.where(spared, count, faded)),
        total=state.total and state.total.weighed(factors, empty),
        tail=state.tail and state.tail.discounted(factors, spared, empty),
    )


def remove(state: Any, pull: Pull, initial: Any = 0.0) -> Any:
    """Undo one observation of a sample average."""
    arm, reward = pull.arm, jnp.asarray(pull.reward, state.value.dtype)
    old, left = state.value[arm], state.count[arm].astype(reward.dtype) - 1
    running = jnp.where(left > 0, old + (old - reward) / jnp.maximum(left, 1), initial)
    return _counted(state, arm, reward, -1, running)


def unpulled_first(count: Array, index: Array) -> Array:
    return jnp.where(count == 0, jnp.inf, index)


class ActionValues(NamedTuple):
    """Each arm's estimate Q and count N. Counts are integers until they are discounted.

    Arms whose rewards have the same mean get the very same Q, in whatever order they came.

    >>> values = ActionValues.start(2).observe(Pull(1, 3.0)).observe(Pull(1, 5.0))
    >>> values.value.tolist(), values.count.tolist()
    ([0.0, 4.0], [0, 2])
    """

    value: Array
    count: Array  # type: ignore[assignment]
    total: Sum | None = None
    tail: Tail | None = None

    @classmethod
    def start(
        cls, arms: int, initial: Any = 0.0, averaging: bool = True, greedy: bool = False
    ) -> "ActionValues":
        """`averaging` is false for a constant step. A `greedy` agent needs Q's exact order."""
        return cls(
            jnp.full(arms, initial, float),
            jnp.zeros(arms, jnp.int32),
            Sum.zeros(arms) if averaging else None,
            Tail.start(arms, averaging) if greedy else None,
        )

    def observe(self, pull: Pull, step_size: Any = None) -> "ActionValues":
        return observe(self, pull, step_size)

    def discount(self, factors: Array, initial: Any = 0.0) -> "ActionValues":
        return discount(self, factors, initial)

    def remove(self, pull: Pull, initial: Any = 0.0) -> "ActionValues":
        return remove(self, pull, initial)


class ActionMoments(NamedTuple):
    """Action values with `m2`, each arm's sum of squared deviations."""

    value: Array
    count: Array  # type: ignore[assignment]
    total: Sum | None
    tail: None
    m2: Array
    squares: Sum | None

    @classmethod
    def start(cls, arms: int) -> "ActionMoments":
        value, count, total, _ = ActionValues.start(arms)
        return cls(value, count, total, None, jnp.zeros(arms), Sum.zeros(arms, parts=3))

    @property
    def variance(self) -> Array:
        """The mean squared deviation, with N in the denominator."""
        return self.m2 / jnp.where(self.count > 0, self.count, 1).astype(self.m2.dtype)

    def _spread(self, after: "ActionMoments", pull: Pull, change: int) -> "ActionMoments":
        """Bring m2 up to date: from the exact sums, or else by Welford's method."""
        arm, reward = pull.arm, jnp.asarray(pull.reward, self.value.dtype)
        mean, count = after.value[arm], after.count[arm].astype(reward.dtype)
        m2 = self.m2[arm] + change * (reward - self.value[arm]) * (reward - mean)
        if after.total is not None and self.squares is not None:
            total, squares = after.total.of(arm), self.squares.of(arm)
            squares = squares.plus_product(change * reward, reward)
            squares = squares.emptied(count <= 0) if change < 0 else squares
            exact = squared_deviations(total, squares, count, mean)
            m2 = jnp.where(total.is_exact & squares.is_exact, exact, m2)
            after = after._replace(squares=self.squares.with_entry(arm, squares))
        m2 = jnp.maximum(m2, 0) if change > 0 else jnp.where(count > 1, jnp.maximum(m2, 0), 0)
        return after._replace(m2=self.m2.at[arm].set(m2))

    def observe(self, pull: Pull) -> "ActionMoments":
        return self._spread(observe(self, pull), pull, 1)

    def discount(self, factors: Array) -> "ActionMoments":
        after = discount(self, factors)
        return after._replace(
            m2=jnp.where(after.count == self.count, self.m2, self.m2 * factors),
            squares=self.squares and self.squares.weighed(factors, after.count == 0),
        )

    def remove(self, pull: Pull) -> "ActionMoments":
        return self._spread(remove(self, pull), pull, -1)


class AveragingAgent(Agent[State]):
    """An agent whose state is the data alone, as sample averages, and which can forget them."""

    def init(self, arms: int, horizon: int) -> State:
        return ActionValues.start(arms)  # type: ignore[return-value]

    def update(self, state: State, pull: Pull) -> State:
        return state.observe(pull)  # type: ignore[attr-defined]

    def discount(self, state: State, factors: Array) -> State:
        return state.discount(factors)  # type: ignore[attr-defined]

    def remove(self, state: State, pull: Pull) -> State:
        return state.remove(pull)  # type: ignore[attr-defined]


class SteppingAgent(AveragingAgent[ActionValues]):
    """The same with Q += step (r - Q), where a `step_size` of None is the sample average."""

    step_size: eqx.AbstractVar[Any]

    def init(self, arms: int, horizon: int) -> ActionValues:
        return ActionValues.start(arms, averaging=self.step_size is None)

    def update(self, state: ActionValues, pull: Pull) -> ActionValues:
        return state.observe(pull, self.step_size)

    def offers(self, method: str) -> bool:
        """Only sample averages can be discounted or undone; a constant step forgets by itself."""
        forgets = method in ("discount", "remove")
        return super().offers(method) and (self.step_size is None or not forgets)
