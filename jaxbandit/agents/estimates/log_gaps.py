"""The order of estimates that a run of equal rewards has brought too close to tell apart.

With a constant step or a discount, each 0 multiplies Q by a factor. After some dozens Q rounds
to 0, or likewise to any other repeated reward, although the arms still differ. Near that reward
the gap is therefore followed by its logarithm.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.bookkeeping import Bookkeeping, Needs


class LogGap(Bookkeeping):
    """For each arm, Q = anchor ± size × exp(-depth), where `order` is ±1 / depth.

    So among arms whose Q round to the same float, the true Q rises with `order`. An order of 0
    means that Q is far from the anchor, and is exact enough as it stands.
    """

    anchor: Array  # the repeated reward
    order: Array
    faded: Any  # ln of the discount that a vanishing count has skipped; None with a constant step

    @classmethod
    def start(cls, arms: int, averaging: bool) -> "LogGap":
        zeros = jnp.zeros(arms)
        return cls(zeros, zeros, zeros if averaging else None)

    def trimmed(self, needs: Needs) -> "LogGap | None":
        return self if needs.ties and (self.faded is None or needs.fading) else None

    def discounted(self, factors: Array, skipped: Array, empty: Array) -> "LogGap":
        faded = self.faded + jnp.where(skipped, jnp.log(factors), 0)
        return LogGap(*(jnp.where(empty, 0, x) for x in (self.anchor, self.order, faded)))

    def observed(
        self, arm: Any, reward: Array, old: Array, new: Array, keep: Array
    ) -> tuple[Array, "LogGap"]:
        """Return Q and the gaps after Q = reward + keep (old - reward), which came out as `new`."""
        limits, order = jnp.finfo(old.dtype), self.order[arm]
        size = jnp.maximum(jnp.abs(reward) * limits.eps**0.5, limits.tiny / limits.eps**2)
        repeats = (order != 0) & (self.anchor[arm] == reward)
        side = jnp.sign(jnp.where(repeats, order, old - reward))
        moves = (side != 0) & (keep > 0)

        def log(x: Array) -> Array:  # with a finite slope where it is not used
            return jnp.log(jnp.where(x > 0, x, 1))

        fresh = log(size) - log(jnp.abs(old - reward))
        depth = jnp.where(repeats, 1 / jnp.where(repeats, jnp.abs(order), 1), fresh) - log(keep)
        depth = depth if self.faded is None else depth - self.faded[arm]
        near = moves & (depth > 1)
        depth = jnp.maximum(depth, 1)
        value = jnp.where(keep < 0.5, reward + keep * (old - reward), new)
        return jnp.where(near, reward + side * size * jnp.exp(-depth), value), LogGap(
            self.anchor.at[arm].set(jnp.where(near, reward, 0)),
            self.order.at[arm].set(jnp.where(near, side / depth, 0)),
            None if self.faded is None else self.faded.at[arm].set(0),
        )
