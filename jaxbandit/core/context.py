"""Agents that see a context, and how one reaches them through any wrappers."""

import abc
from typing import Any, final

import jax
from jax import Array

from jaxbandit.core.agent import Agent, Scalar, State
from jaxbandit.core.forwarding import Forwarding


class ContextualAgent(Agent[State]):
    """An agent that sees a context, which may be any pytree, before each choice.

    `probabilities`, `index` and `posterior` take the context last as well. `pull.context` is the
    one on which that arm was chosen.
    """

    @abc.abstractmethod
    def init(self, arms: int, horizon: int, context: Any) -> State:  # type: ignore[override]
        """Return the state before the first step. The context is there for its shapes."""

    @abc.abstractmethod
    def select(self, key: Array, state: State, t: Scalar, context: Any) -> Scalar:  # type: ignore[override]
        """Return the arm to pull at step t."""


@final
class _InContext(Forwarding):
    """A contextual agent and one step's context, as an ordinary agent."""

    agent: Any
    context: Any

    @property
    def delegate(self) -> Any:
        return self.agent

    def init(self, arms: int, horizon: int) -> Any:
        return self.agent.init(arms, horizon, self.context)

    def view(self, state: Any, t: Scalar) -> tuple[Any, ...]:
        return state, t, self.context

    def __repr__(self) -> str:
        return repr(self.agent)


def _is_contextual(part: Any) -> bool:
    return isinstance(part, ContextualAgent | _InContext)


def reads_context(agent: Any) -> bool:
    """Say whether this is a contextual agent, or a wrapper around one."""
    return any(map(_is_contextual, jax.tree.leaves(agent, _is_contextual)))


def in_context(agent: Agent, context: Any) -> Agent:
    """Return the agent as an ordinary one that decides in this context, however it is wrapped."""

    def bound(part: Any) -> Any:
        return _InContext(part, context) if isinstance(part, ContextualAgent) else part

    return jax.tree.map(bound, agent, is_leaf=_is_contextual)


def context_of(agent: Agent) -> Any:
    """Return the context that `in_context` gave it, or None."""
    parts = jax.tree.leaves(agent, _is_contextual)
    return next((part.context for part in parts if isinstance(part, _InContext)), None)
