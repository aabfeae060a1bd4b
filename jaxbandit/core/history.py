"""Pulls kept for later."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.agent import Pull
from jaxbandit.sampling import uniform_index

_CAPACITIES = 128, 1024, 8192  # a new size that fits the same capacity compiles nothing


def _harmless(places: int, contexts: Any) -> Pull:
    whole = jnp.zeros(places, jnp.int32)
    return Pull(whole, jnp.zeros(places), whole + 1, None, jnp.ones(places), contexts)


class History(NamedTuple):
    """The pulls so far, as a part of an agent's state. When it is full, the oldest make way.

    `pulls` is a `Pull` with a row for each place, and without keys. Unused places hold a reward
    of 0 from arm 0, and `mask` leaves them out of a sum.

    >>> history = History.empty(4).add(Pull(arm=1, reward=0.5)).add(Pull(arm=0, reward=2.0))
    >>> float(history.pulls.reward.mean(where=history.mask))
    1.25
    """

    pulls: Pull
    added: Array  # all pulls so far, the dropped ones too
    size: Array

    @classmethod
    def empty(cls, size: int, context: Any = None) -> "History":
        """Make room for `size` pulls, and for their contexts if one is given as an example."""
        contexts = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), context)
        return cls(_harmless(size, contexts), jnp.int32(0), jnp.int32(size))

    def add(self, pull: Pull) -> "History":
        """Return the history with this pull in it. The first gives actions and feedback a shape."""

        def write(column: Any, value: Any) -> Any:
            if column is None or value is None:
                return column
            return jax.tree.map(
                lambda a, x: a.at[self.next_place].set(jnp.asarray(x).astype(a.dtype)),
                column,
                value,
            )

        return History(
            Pull(*map(write, _with_columns_for(self, pull).pulls, pull)), self.added + 1, self.size
        )

    @property
    def held(self) -> Array:
        """The number of places in use."""
        return jnp.minimum(self.added, self.size)

    @property
    def mask(self) -> Array:
        """Whether each place is in use."""
        return jnp.arange(len(self.pulls.reward)) < self.held

    @property
    def next_place(self) -> Array:
        """The place of the next pull, and in a full history that of the oldest."""
        return lax.rem(self.added, self.size)

    def at(self, places: Any) -> Pull:
        """Return the pull at a place, or the pulls at an array of places."""
        return jax.tree.map(lambda column: column[places], self.pulls)

    def batch(self, key: Array, size: int) -> Pull:
        """Return `size` of the pulls, drawn evenly and with replacement."""
        draw = jax.vmap(uniform_index, (0, None))
        return self.at(draw(jax.random.split(key, size), jnp.maximum(self.held, 1)))


def _with_columns_for(history: History, pull: Pull) -> History:
    def column(old: Any, value: Any) -> Any:
        places = len(history.pulls.reward)
        new = jax.tree.map(lambda x: jnp.zeros((places, *jnp.shape(x)), jnp.result_type(x)), value)
        return old if _layout(old) == _layout(new) else new

    arm, feedback = (
        column(history.pulls.arm, pull.arm),
        column(history.pulls.feedback, pull.feedback),
    )
    return history._replace(pulls=history.pulls._replace(arm=arm, feedback=feedback))


def _layout(columns: Any) -> Any:
    leaves, structure = jax.tree.flatten(columns)
    return structure, [(x.shape, jnp.issubdtype(x.dtype, jnp.inexact)) for x in leaves]


def with_histories_like(state: Any, later: Any) -> Any:
    """Return a state whose histories have the columns that their first pulls will give them."""

    def is_history(part: Any) -> bool:
        return isinstance(part, History)

    def widened(old: Any, new: Any) -> Any:
        if not (is_history(old) and is_history(new)) or _layout(old) == _layout(new):
            return old
        arm, feedback = jax.tree.map(
            lambda x: jnp.zeros(x.shape, x.dtype), (new.pulls.arm, new.pulls.feedback)
        )
        return old._replace(pulls=old.pulls._replace(arm=arm, feedback=feedback))

    structure: Any = jax.tree.structure(state, is_history)
    if structure != jax.tree.structure(later, is_history):
        return state
    return jax.tree.map(widened, state, later, is_leaf=is_history)


def with_spare_places(empty: History) -> History:
    """Return an empty history in a longer ring, unless contexts make each place large."""
    size = len(empty.pulls.reward)
    capacity = next((capacity for capacity in _CAPACITIES if 0 < size <= capacity), None)
    if capacity is None or empty.pulls.context is not None:
        return empty
    return empty._replace(pulls=_harmless(capacity, None))


def recalled(history: History, place: Any, now: Pull) -> Pull:
    """Return a stored pull, with the present one's key, and without the fields that it lacks."""
    stored = _with_columns_for(history, now).at(place)
    lacking = {name: None for name, value in now._asdict().items() if value is None}
    t = None if now.t is None else stored.t.astype(int)
    return stored._replace(**{**lacking, "key": now.key, "t": t})
