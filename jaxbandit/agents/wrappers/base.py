"""What wrappers share."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.agent import Agent, Pull, Scalar, State


class Wrapper(Agent[State]):
    """An agent that decides through another, `agent`.

    By default the state is that agent's, and everything is passed on. A wrapper with a state of
    its own overrides `init`, `update` and `view`. One that changes which arm is drawn overrides
    both `select` and `probabilities`.
    """

    agent: Agent

    def __check_init__(self) -> None:
        self.require_kind("agent", Agent, "an agent")

    def init(self, arms: int, horizon: int) -> State:
        return self.agent.init(arms, horizon)

    def prepare(self, key: Array, state: State) -> State:
        """Put the inner agent's prepared state wherever `view` finds its first one."""
        first = self.view(state, 1)[0]
        leaves, structure = jax.tree.flatten(state, is_leaf=lambda part: part is first)
        if not any(leaf is first for leaf in leaves):
            raise TypeError(
                f"{type(self).__name__} needs a `prepare` of its own, since its agent has one."
            )
        prepared = self.agent.prepare(key, first)
        return jax.tree.unflatten(structure, [prepared if x is first else x for x in leaves])

    def view(self, state: State, t: Scalar) -> tuple[Any, Scalar]:
        """The state and the step with which the inner agent decides."""
        return state, t

    def select(self, key: Array, state: State, t: Scalar) -> Scalar:
        return self.agent.select(key, *self.view(state, t))

    def update(self, state: State, pull: Pull) -> State:
        return self.agent.update(state, pull)

    def probabilities(self, state: State, t: Scalar) -> Array:
        return self.agent.probabilities(*self.view(state, t))

    def recommend(self, key: Array, state: State) -> Array:
        return self.agent.recommend(key, self.view(state, 1)[0])

    def done(self, state: State, t: Scalar) -> Array:
        inner, following = self.view(state, t + 1)
        return self.agent.done(inner, following - 1)

    def offers(self, method: str) -> bool:
        """What both this class and the inner agent have."""
        return super().offers(method) and self.agent.offers(method)

    def validate(self, arms: int, horizon: int) -> None:
        self.agent.validate(arms, horizon)

    @property
    def accepts(self) -> Any:
        return self.agent.accepts

    @property
    def instead(self) -> Any:
        return self.agent.instead

    @property
    def symmetric(self) -> Any:
        return self.agent.symmetric

    def around(self, agent: Agent) -> "Wrapper":
        """The same wrapper around another agent."""
        return dataclasses.replace(self, agent=agent)


def promoted(state: Any, change: Callable[[Any], Any]) -> Any:
    """The state in the types that `change` gives it, as a branch or a loop requires."""

    def leaf(old: Any, new: Any) -> Array:
        old = jnp.asarray(old)
        return old if old.dtype == new.dtype else old.astype(new.dtype)

    return jax.tree.map(leaf, state, jax.eval_shape(change, state))


def when(condition: Array, change: Callable[[Any], Any], state: Any) -> Any:
    """`change(state)` if the condition holds, and otherwise the state."""
    return lax.cond(condition, change, lambda same: same, promoted(state, change))
