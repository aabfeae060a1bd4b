"""Each arm's mean and variance."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.estimates.action_values import ActionValues, WithValues
from jaxbandit.agents.estimates.exact_sums import Sum, squared_deviations
from jaxbandit.core.agent import Pull


@dataclasses.dataclass(frozen=True)
class ActionMoments(WithValues):
    """Action values with `m2`, each arm's sum of squared deviations, and its `variance`."""

    m2: Array
    squares: Sum | None

    @classmethod
    def start(cls, arms: int) -> "ActionMoments":
        """Return the moments before any pull."""
        return cls(ActionValues.start(arms), jnp.zeros(arms), Sum.zeros(arms, parts=3))

    @property
    def variance(self) -> Array:
        """The mean squared deviation, with N in the denominator."""
        return self.m2 / jnp.where(self.count > 0, self.count, 1).astype(self.m2.dtype)

    def _with_spread(self, after: ActionValues, pull: Pull, change: int) -> Self:
        """Bring m2 up to date: from the exact sums, or else by Welford's method."""
        arm, reward, kept = pull.arm, jnp.asarray(pull.reward, self.value.dtype), self.squares
        mean, count = after.value[arm], after.count[arm].astype(reward.dtype)
        m2 = self.m2[arm] + change * (reward - self.value[arm]) * (reward - mean)
        if after.total is not None and kept is not None:
            total, squares = after.total.of(arm), kept.of(arm).plus_product(change * reward, reward)
            squares = squares.emptied(count <= 0) if change < 0 else squares
            exact = squared_deviations(total, squares, count, mean)
            m2 = jnp.where(total.is_exact & squares.is_exact, exact, m2)
            kept = kept.with_entry(arm, squares)
        m2 = jnp.maximum(m2, 0) if change > 0 else jnp.where(count > 1, jnp.maximum(m2, 0), 0)
        return self.replace(values=after, m2=self.m2.at[arm].set(m2), squares=kept)

    def observe(self, pull: Pull, step_size: Any = None) -> Self:
        if step_size is not None:
            raise TypeError("ActionMoments keeps sample averages, so it takes no step size.")
        return self._with_spread(self.values.observe(pull), pull, 1)

    def discount(self, factors: Array) -> Self:
        after = self.values.discount(factors)
        return self.replace(
            values=after,
            m2=jnp.where(after.count == self.count, self.m2, self.m2 * factors),
            squares=self.squares and self.squares.weighed(factors, after.count == 0),
        )

    def remove(self, pull: Pull) -> Self:
        return self._with_spread(self.values.remove(pull), pull, -1)
