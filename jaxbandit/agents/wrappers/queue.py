"""Pulls kept for later."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.context import context_of

_CAPACITIES = 128, 1024, 8192  # a new size that fits the same capacity compiles nothing


def _harmless(places: int, contexts: Any) -> Pull:
    whole = jnp.zeros(places, jnp.int32)
    return Pull(whole, jnp.zeros(places), whole + 1, None, jnp.ones(places), contexts)


class PullQueue(NamedTuple):
    """The latest `size` pulls, in a ring. Unused places hold a harmless pull."""

    pulls: Pull
    pushed: Array
    size: Array

    @classmethod
    def empty(cls, size: int, agent: Agent) -> "PullQueue":
        contexts = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), context_of(agent))
        return cls(_harmless(size, contexts), jnp.int32(0), jnp.int32(size))

    def with_spare_capacity(self) -> "PullQueue":
        """Return this empty queue in a longer ring, unless contexts make each place large."""
        size = len(self.pulls.arm)
        capacity = next((capacity for capacity in _CAPACITIES if 0 < size <= capacity), None)
        if capacity is None or self.pulls.context is not None:
            return self
        return self._replace(pulls=_harmless(capacity, None))

    @property
    def next_place(self) -> Array:
        return lax.rem(self.pushed, self.size)

    def read(self, place: Array, like: Pull) -> Pull:
        """Return a stored pull, with the present one's key, and without the fields that it
        lacks."""
        stored = jax.tree.map(lambda column: column[place], self.pulls)
        lacking = {name: None for name, value in like._asdict().items() if value is None}
        t = None if like.t is None else stored.t.astype(int)
        return stored._replace(**{**lacking, "key": like.key, "t": t})

    def push(self, pull: Pull) -> "PullQueue":
        def write(column: Any, value: Any) -> Any:
            if column is None or value is None:
                return column
            return jax.tree.map(
                lambda a, x: a.at[self.next_place].set(jnp.asarray(x).astype(a.dtype)),
                column,
                value,
            )

        return PullQueue(Pull(*map(write, self.pulls, pull)), self.pushed + 1, self.size)
