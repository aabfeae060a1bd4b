"""Agents that see a context, and how one reaches them through any wrappers."""

import abc
from typing import TYPE_CHECKING, Any, final

import jax
from jax import Array

from jaxbandit.core.agent import Agent, Pull, Scalar, State


class ContextualAgent(Agent[State]):
    """An agent that sees a context, which may be any pytree, before each choice.

    `probabilities`, `index` and `posterior` take the context last as well. `pull.context` is the
    one on which that arm was chosen.
    """

    @abc.abstractmethod
    def init(self, arms: int, horizon: int, context: Any) -> State:  # type: ignore[override]
        """The state before the first step. The context is there for its shapes."""

    @abc.abstractmethod
    def select(self, key: Array, state: State, t: Scalar, context: Any) -> Scalar:  # type: ignore[override]
        """The arm to pull at step t."""

    if TYPE_CHECKING:

        def probabilities(self, state: State, t: Scalar, context: Any) -> Array:  # type: ignore[override]
            raise NotImplementedError


@final
class _InContext(Agent):
    """A contextual agent and one step's context, as an ordinary agent."""

    agent: Any
    context: Any

    def offers(self, method: str) -> bool:
        return super().offers(method) and self.agent.offers(method)

    def init(self, arms: int, horizon: int) -> Any:
        return self.agent.init(arms, horizon, self.context)

    def select(self, key: Array, state: Any, t: Scalar) -> Scalar:
        return self.agent.select(key, state, t, self.context)

    def probabilities(self, state: Any, t: Scalar) -> Array:
        return self.agent.probabilities(state, t, self.context)

    def posterior(self, state: Any) -> Any:
        return self.agent.posterior(state, self.context)

    def update(self, state: Any, pull: Pull) -> Any:
        return self.agent.update(state, pull)

    def prepare(self, key: Array, state: Any) -> Any:
        return self.agent.prepare(key, state)

    def discount(self, state: Any, factors: Array) -> Any:
        return self.agent.discount(state, factors)

    def remove(self, state: Any, pull: Pull) -> Any:
        return self.agent.remove(state, pull)

    def __repr__(self) -> str:
        return repr(self.agent)


def _is_contextual(part: Any) -> bool:
    return isinstance(part, ContextualAgent | _InContext)


def reads_context(agent: Any) -> bool:
    """Whether this is a contextual agent, or a wrapper around one."""
    return any(map(_is_contextual, jax.tree.leaves(agent, _is_contextual)))


def in_context(agent: Agent, context: Any) -> Agent:
    """The agent as an ordinary one that decides in this context, however it is wrapped."""

    def bound(part: Any) -> Any:
        return _InContext(part, context) if isinstance(part, ContextualAgent) else part

    return jax.tree.map(bound, agent, is_leaf=_is_contextual)


def context_of(agent: Agent) -> Any:
    """The context that `in_context` gave it, or None."""
    parts = jax.tree.leaves(agent, _is_contextual)
    return next((part.context for part in parts if isinstance(part, _InContext)), None)
