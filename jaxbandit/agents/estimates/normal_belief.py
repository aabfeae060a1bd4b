"""A normal posterior for each arm's mean, and how it forgets."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.estimates.action_values import ActionValues, Removable
from jaxbandit.core.agent import Pull


class NormalBelief(NamedTuple):
    mean: Array
    precision: Array
    data: Any  # a Removable, unless it has been trimmed away

    @classmethod
    def start(cls, arms: int, mean: Any, sd: Any) -> "NormalBelief":
        means, precisions = (
            jnp.full(arms, x, float) for x in (jnp.asarray(mean), jnp.asarray(sd) ** -2)
        )
        return cls(means, precisions, Removable(ActionValues.start(arms)))

    def moved(self, pull: Pull, mean_change: Array, precision_change: Any) -> "NormalBelief":
        """Return the belief after a pull that changes its arm's mean and precision by so much."""
        return NormalBelief(
            self.mean.at[pull.arm].add(mean_change),
            self.precision.at[pull.arm].add(precision_change),
            self.data and Removable(self.data.values.observe(pull)),
        )

    def discount(self, factors: Array, prior: "NormalBelief") -> "NormalBelief":
        precision = prior.precision + factors * (self.precision - prior.precision)
        kept = factors * self.precision / jnp.where(precision > 0, precision, 1)
        data = self.data and Removable(self.data.values.discount(factors))
        return NormalBelief(prior.mean + kept * (self.mean - prior.mean), precision, data)

    def remove(self, pull: Pull, prior: "NormalBelief", weight: Any) -> "NormalBelief":
        """Undo a pull of this precision, from the data, so that no rounding is left behind."""
        arm, data = pull.arm, self.data.values.remove(pull)
        precision = prior.precision[arm] + data.count[arm] * weight
        shrinkage = jnp.where(precision > 0, prior.precision[arm] / precision, 1)
        mean = data.value[arm] + shrinkage * (prior.mean[arm] - data.value[arm])
        return NormalBelief(
            self.mean.at[arm].set(mean), self.precision.at[arm].set(precision), Removable(data)
        )


def float32_steps_for(reward_sd: float) -> float | None:
    """Return how long float32 can add up the precisions. A power of 2 adds without rounding."""
    return None if math.frexp(reward_sd)[0] == 0.5 else 2**17
