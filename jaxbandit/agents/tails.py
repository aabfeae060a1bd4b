"""The order of estimates that a run of equal rewards has brought too close to tell apart.

With a constant step or a discount, each 0 multiplies Q by a factor. After some dozens Q rounds
to 0, or likewise to any other repeated reward, although the arms still differ. Near that reward
the gap is therefore followed by its logarithm.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.trimming import Needs


class Tail(NamedTuple):
    """For each arm, Q is `anchor` ± size × exp(-1 / |lean|). A lean of 0 leaves Q as it stands."""

    anchor: Array
    lean: Array
    faded: Any  # ln of the discount that a vanishing count has been spared; None with a step

    @classmethod
    def start(cls, arms: int, averaging: bool) -> "Tail":
        zeros = jnp.zeros(arms)
        return cls(zeros, zeros, zeros if averaging else None)

    def trimmed(self, needs: Needs) -> "Tail | None":
        return self if needs.ties and (self.faded is None or needs.fading) else None

    def discounted(self, factors: Array, spared: Array, empty: Array) -> "Tail":
        faded = self.faded + jnp.where(spared, jnp.log(factors), 0)
        return Tail(*(jnp.where(empty, 0, x) for x in (self.anchor, self.lean, faded)))

    def observed(
        self, arm: Any, reward: Array, old: Array, new: Array, keep: Array
    ) -> tuple[Array, "Tail"]:
        """Q and the tail after Q = reward + keep (old - reward), which came out as `new`."""
        limits, lean = jnp.finfo(old.dtype), self.lean[arm]
        size = jnp.maximum(jnp.abs(reward) * limits.eps**0.5, limits.tiny / limits.eps**2)
        repeats = (lean != 0) & (self.anchor[arm] == reward)
        side = jnp.sign(jnp.where(repeats, lean, old - reward))
        moves = (side != 0) & (keep > 0)

        def log(x: Array) -> Array:  # with a finite slope where it is not used
            return jnp.log(jnp.where(x > 0, x, 1))

        fresh = log(size) - log(jnp.abs(old - reward))
        depth = jnp.where(repeats, 1 / jnp.where(repeats, jnp.abs(lean), 1), fresh) - log(keep)
        depth = depth if self.faded is None else depth - self.faded[arm]
        near = moves & (depth > 1)
        depth = jnp.maximum(depth, 1)
        value = jnp.where(keep < 0.5, reward + keep * (old - reward), new)
        return jnp.where(near, reward + side * size * jnp.exp(-depth), value), Tail(
            self.anchor.at[arm].set(jnp.where(near, reward, 0)),
            self.lean.at[arm].set(jnp.where(near, side / depth, 0)),
            None if self.faded is None else self.faded.at[arm].set(0),
        )


def break_ties(scores: Array, tail: Tail | None) -> Array:
    """Scores whose best arms are those with the best score and, among them, the highest Q."""
    if tail is None:
        return scores
    return jnp.where(
        scores < scores.max(), -jnp.inf, jnp.where(scores == scores, tail.lean, scores)
    )
