"""Each arm's estimate Q and count N."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.estimates.exact_sums import Sum
from jaxbandit.agents.estimates.log_gaps import LogGap
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.bookkeeping import Bookkeeping, Needs, trim

_LEAST_COUNT = 1e-25  # a count stops fading here, since 0 would mean that the arm is unpulled


class ActionValues(NamedTuple):
    """Each arm's estimate Q, `value`, and its `count` N. Counts are whole until discounted.

    Arms whose rewards have the same mean get the very same Q, in whatever order they came.

    >>> values = ActionValues.start(2).observe(Pull(1, 3.0)).observe(Pull(1, 5.0))
    >>> values.value.tolist(), values.count.tolist()
    ([0.0, 4.0], [0, 2])
    """

    value: Array
    count: Array  # type: ignore[assignment]
    total: Sum | None = None
    gap: LogGap | None = None

    @classmethod
    def start(
        cls,
        arms: int,
        initial: Any = 0.0,
        averaging: bool = True,
        greedy: bool = False,
        lasting: bool = False,
    ) -> "ActionValues":
        """Return the values before any pull.

        `averaging` is false for a constant step. A `greedy` agent needs the exact order of Q.
        `lasting` averages stay accurate in float32 however long the run.
        """
        return cls(
            jnp.full(arms, initial, float),
            jnp.zeros(arms, jnp.int32),
            Sum.zeros(arms, lasting=lasting) if averaging else None,
            LogGap.start(arms, averaging) if greedy else None,
        )

    def observe(self, pull: Pull, step_size: Any = None) -> "ActionValues":
        """Apply Q += step (r - Q) to the pulled arm. A step of None is 1/N."""
        return _observe(self, pull, step_size)

    def ranking(self, scores: Array | None = None) -> Array:
        """Return scores whose best arms have the best score, by default Q, then the highest Q."""
        scores = self.value if scores is None else scores
        if self.gap is None:
            return scores
        order = jnp.where(scores == scores, self.gap.order, scores)  # a NaN must stay
        return jnp.where(scores < scores.max(), -jnp.inf, order)

    def discount(self, factors: Array, initial: Any = 0.0) -> "ActionValues":
        """Weigh each arm's data by its factor. The weighted mean stays; a factor of 0 resets it."""
        count = self.count.astype(self.value.dtype)
        empty, vanishing = (count == 0) | (factors == 0), count < _LEAST_COUNT
        faded = jnp.maximum(count * factors, jnp.finfo(count.dtype).tiny)
        return ActionValues(
            jnp.where(empty, initial, self.value),
            jnp.where(empty, 0, jnp.where(vanishing, count, faded)),
            self.total and self.total.weighed(factors, empty),
            self.gap and self.gap.discounted(factors, vanishing, empty),
        )

    def remove(self, pull: Pull, initial: Any = 0.0) -> "ActionValues":
        """Undo one observation of a sample average."""
        arm, reward = pull.arm, jnp.asarray(pull.reward, self.value.dtype)
        old, left = self.value[arm], self.count[arm].astype(reward.dtype) - 1
        running = jnp.where(left > 0, old + (old - reward) / jnp.maximum(left, 1), initial)
        return _counted(self, arm, reward, -1, running)


def _counted(
    state: ActionValues, arm: Scalar, reward: Array, change: int, running: Array
) -> ActionValues:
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
def _observe(state: ActionValues, pull: Pull, step_size: Any) -> ActionValues:
    arm, reward = pull.arm, jnp.asarray(pull.reward, state.value.dtype)
    old, seen = state.value[arm], state.count[arm].astype(reward.dtype)
    if step_size is None:
        # The first reward replaces the initial value exactly, however large that is.
        new = jnp.where(seen == 0, reward, old + (reward - old) / (seen + 1))
        keep = seen / (seen + 1)
    else:
        new = jnp.where(step_size == 1, reward, old + step_size * (reward - old))
        keep = 1 - step_size
        if state.total is not None:  # Q is no longer their mean
            state = state._replace(total=state.total.lost(jnp.arange(len(state.value)) == arm))
    if state.gap is not None:
        if state.total is not None:
            keep = jnp.where(state.total.is_exact[arm], 0, keep)
        new, gap = state.gap.observed(arm, reward, old, new, keep)
        state = state._replace(gap=gap)
    return _counted(state, arm, reward, 1, new)


def unpulled_first(count: Array, index: Array) -> Array:
    return jnp.where(count == 0, jnp.inf, index)


@dataclasses.dataclass(frozen=True)
class WithValues:
    """The base of a state that holds `ActionValues` and more. It has their interface too."""

    values: ActionValues

    def __init_subclass__(cls) -> None:
        def children(state: Any) -> Any:  # with no name between, Q is `state_value` in a replay
            (_, values), *others = vars(state).items()
            return [("", values), *((jax.tree_util.GetAttrKey(k), x) for k, x in others)], None

        jax.tree_util.register_pytree_with_keys(cls, children, lambda _, parts: cls(*parts))

    @property
    def value(self) -> Array:
        return self.values.value

    @property
    def count(self) -> Array:
        return self.values.count

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def observe(self, pull: Pull, step_size: Any = None) -> Self:
        return self.replace(values=self.values.observe(pull, step_size))

    def ranking(self, scores: Array | None = None) -> Array:
        return self.values.ranking(scores)

    def discount(self, factors: Array) -> Self:
        return self.replace(values=self.values.discount(factors))

    def remove(self, pull: Pull) -> Self:
        return self.replace(values=self.values.remove(pull))


class Removable(Bookkeeping):
    """The data behind a posterior, from which it starts afresh when a pull is removed."""

    values: ActionValues

    def trimmed(self, needs: Needs) -> "Removable | None":
        return Removable(trim(self.values, needs)) if needs.removing else None
