"""What wrappers share."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.agent import Agent, Pull, offered_if
from jaxbandit.sampling import categorical
from jaxbandit.support import Support

_SMALL_STATE = 64  # numbers; below this, choosing between two states beats branching


def inner_has(method: str) -> offered_if:
    return offered_if(lambda wrapper: hasattr(wrapper.agent, method))


class Wrapper(Agent):
    """An agent that decides through another. `view` says what that one gets to see."""

    agent: Agent

    def __check_init__(self) -> None:
        if not isinstance(self.agent, Agent):
            raise TypeError(f"{type(self).__name__}.agent must be an agent, got {self.agent!r}.")

    @property
    def accepts(self) -> Support:
        return self.agent.accepts

    @property
    def instead(self) -> str:
        return self.agent.instead

    @property
    def samples_probabilities(self) -> bool:
        return getattr(self.agent, "samples_probabilities", False)

    @property
    def symmetric(self) -> bool:
        return self.agent.symmetric

    def validate(self, arms: int, horizon: int) -> None:
        self.agent.validate(arms, horizon)

    @abc.abstractmethod
    def view(self, state: Any, t: Any) -> tuple[Any, Any]:
        """The inner agent's state and step."""

    def select(self, key: Array, state: Any, t: Array) -> Array:
        if self.samples_probabilities:
            return categorical(key, self.probabilities(state, t))
        return self.choose(key, state, t)

    def choose(self, key: Array, state: Any, t: Array) -> Array:
        """`select`, where the inner agent has a way of drawing of its own."""
        return self.agent.select(key, *self.view(state, t))

    @inner_has("probabilities")
    def probabilities(self, state: Any, t: Array) -> Array:
        return self.adjusted(self.agent.probabilities(*self.view(state, t)), state, t)

    def adjusted(self, probabilities: Array, state: Any, t: Array) -> Array:
        return probabilities

    @inner_has("recommend")
    def recommend(self, key: Array, state: Any) -> Array:
        return self.agent.recommend(key, self.view(state, 1)[0])

    def around(self, agent: Agent) -> "Wrapper":
        return dataclasses.replace(self, agent=agent)  # type: ignore[call-arg]


def promoted(state: Any, change: Callable[[Any], Any]) -> Any:
    """The state in the types that `change` gives it, as a branch or a loop requires."""

    def leaf(old: Any, new: Any) -> Array:
        old = jnp.asarray(old)
        return old if old.dtype == new.dtype else old.astype(new.dtype)

    return jax.tree.map(leaf, state, jax.eval_shape(change, state))


def when(condition: Array, change: Callable[[Any], Any], state: Any) -> Any:
    """`change(state)` if the condition holds, and otherwise the state."""
    if sum(jnp.size(leaf) for leaf in jax.tree.leaves(state)) > _SMALL_STATE:
        return lax.cond(condition, change, lambda same: same, promoted(state, change))
    return jax.tree.map(lambda new, old: jnp.where(condition, new, old), change(state), state)


class PullQueue(NamedTuple):
    """The latest pulls, in a ring. Unused places hold a harmless pull."""

    pulls: Pull
    pushed: Array

    @classmethod
    def empty(cls, size: int) -> "PullQueue":
        whole = jnp.zeros(size, jnp.int32)
        return cls(Pull(whole, jnp.zeros(size), whole + 1, None, jnp.ones(size)), jnp.int32(0))

    @property
    def size(self) -> int:
        return len(self.pulls.arm)

    @property
    def next_place(self) -> Array:
        return lax.rem(self.pushed, jnp.int32(self.size))

    def read(self, place: Array, like: Pull) -> Pull:
        """A stored pull, with the present one's key, and without the fields that it lacks."""
        stored = jax.tree.map(lambda column: column[place], self.pulls)
        lacking = {name: None for name, value in like._asdict().items() if value is None}
        t = None if like.t is None else stored.t.astype(int)
        return stored._replace(**{**lacking, "key": like.key, "t": t})

    def push(self, pull: Pull) -> "PullQueue":
        def write(column: Any, value: Any) -> Any:
            if column is None or value is None:
                return column
            return column.at[self.next_place].set(jnp.asarray(value).astype(column.dtype))

        return PullQueue(Pull(*map(write, self.pulls, pull)), self.pushed + 1)
