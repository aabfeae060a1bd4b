"""Tells an opening of forced rounds, in which each arm is pulled in turn, from what follows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Opening(NamedTuple):
    """It lasts while only arms that are still due in the present round have had a chance."""

    due: Any  # for each arm; none once the opening is over

    @classmethod
    def start(cls, arms: int) -> "Opening":
        return cls(jnp.ones(arms, bool))

    def after(self, chances: Any, arm: Any, xp: Any = jnp) -> tuple["Opening", Any]:
        """Return it after a step, and whether that step was forced. `xp` is NumPy or jax.numpy."""
        lasts = ~xp.any((chances > 0) & ~self.due)
        left = self.due & (xp.arange(len(self.due)) != arm)
        return Opening(lasts & (left | ~left.any())), lasts & xp.any(chances == 0)


def restarted(sums: Any, forced: Array) -> Any:
    """Drop all that has been added up, if this step was forced."""
    return jax.tree.map(lambda x: jnp.where(forced, 0, x), sums)
