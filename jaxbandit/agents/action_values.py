"""Running estimates of the arms' means, shared by most agents."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.agent import Agent, Pull, offered_if


@jax.jit
def observe(state: Any, pull: Pull, step_size: Any = None) -> Any:
    """Q += step (r - Q) for any state with `value` and `count`. None means step 1/N."""
    old, count = state.value[pull.arm], state.count[pull.arm] + 1
    if step_size is None:
        # The first reward replaces the initial value exactly, however large that is.
        new = jnp.where(count == 1, pull.reward, old + (pull.reward - old) / count)
    else:
        new = old + step_size * (pull.reward - old)
    return state._replace(
        value=state.value.at[pull.arm].set(new), count=state.count.at[pull.arm].add(1)
    )


def discount(state: Any, factors: Array, initial: Any = 0.0) -> Any:
    """Weigh each arm's data by its factor. The weighted mean stays; a factor of 0 resets it."""
    count = state.count * factors
    return state._replace(value=jnp.where(count > 0, state.value, initial), count=count)


def remove(state: Any, pull: Pull, initial: Any = 0.0) -> Any:
    """Undo one observation of a sample average."""
    old, count = state.value[pull.arm], state.count[pull.arm] - 1
    new = jnp.where(count > 0, old + (old - pull.reward) / jnp.maximum(count, 1), initial)
    return state._replace(
        value=state.value.at[pull.arm].set(new), count=state.count.at[pull.arm].add(-1)
    )


def unpulled_first(count: Array, index: Array) -> Array:
    return jnp.where(count == 0, jnp.inf, index)


class ActionValues(NamedTuple):
    """Each arm's estimate Q and count N. Counts are integers until they are discounted.

    >>> values = ActionValues.start(2).observe(Pull(1, 3.0)).observe(Pull(1, 5.0))
    >>> values.value.tolist(), values.count.tolist()
    ([0.0, 4.0], [0, 2])
    """

    value: Array
    count: Array  # type: ignore[assignment]

    @classmethod
    def start(cls, arms: int, initial: Any = 0.0) -> "ActionValues":
        return cls(jnp.full(arms, initial, float), jnp.zeros(arms, jnp.int32))

    def observe(self, pull: Pull, step_size: Any = None) -> "ActionValues":
        return observe(self, pull, step_size)

    def discount(self, factors: Array, initial: Any = 0.0) -> "ActionValues":
        return discount(self, factors, initial)

    def remove(self, pull: Pull, initial: Any = 0.0) -> "ActionValues":
        return remove(self, pull, initial)


class ActionMoments(NamedTuple):
    """Action values with each arm's sum of squared deviations, by Welford's method."""

    value: Array
    count: Array  # type: ignore[assignment]
    m2: Array

    @classmethod
    def start(cls, arms: int) -> "ActionMoments":
        return cls(*ActionValues.start(arms), jnp.zeros(arms))

    @property
    def variance(self) -> Array:
        """The mean squared deviation, with N in the denominator."""
        return self.m2 / jnp.where(self.count > 0, self.count, 1)

    def _product(self, other: "ActionMoments", pull: Pull) -> Array:
        return (pull.reward - self.value[pull.arm]) * (pull.reward - other.value[pull.arm])

    def observe(self, pull: Pull) -> "ActionMoments":
        after = observe(self, pull)
        return after._replace(m2=self.m2.at[pull.arm].add(self._product(after, pull)))

    def discount(self, factors: Array) -> "ActionMoments":
        return discount(self, factors)._replace(m2=self.m2 * factors)

    def remove(self, pull: Pull) -> "ActionMoments":
        after = remove(self, pull)
        m2 = jnp.maximum(self.m2[pull.arm] - self._product(after, pull), 0)
        return after._replace(
            m2=self.m2.at[pull.arm].set(jnp.where(after.count[pull.arm] > 1, m2, 0))
        )


class AveragingAgent(Agent):
    """An agent whose state is the data alone, as sample averages, and which can forget them."""

    def init(self, arms: int, horizon: int) -> Any:
        return ActionValues.start(arms)

    def update(self, state: Any, pull: Pull) -> Any:
        return state.observe(pull)

    def discount(self, state: Any, factors: Array) -> Any:
        return state.discount(factors)

    def remove(self, state: Any, pull: Pull) -> Any:
        return state.remove(pull)


def averages(agent: Any) -> bool:
    """Only sample averages can be discounted or undone; a constant step forgets by itself."""
    return agent.step_size is None


class SteppingAgent(Agent):
    """An agent on action values with a field `step_size`, where None is the sample average."""

    def init(self, arms: int, horizon: int) -> ActionValues:
        return ActionValues.start(arms)

    def update(self, state: ActionValues, pull: Pull) -> ActionValues:
        return state.observe(pull, self.step_size)

    @offered_if(averages)
    def discount(self, state: ActionValues, factors: Array) -> ActionValues:
        return state.discount(factors)

    @offered_if(averages)
    def remove(self, state: ActionValues, pull: Pull) -> ActionValues:
        return state.remove(pull)
