"""The base of every agent that decides through another."""

import abc
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxbandit.core.agent import Agent, Pull, Scalar, State


class Forwarding(Agent[State]):
    """Passes each method and attribute on to `delegate`, on the state that `view` finds.

    A contextual subclass gets the context last, and its `view` may drop it or add one.
    """

    @property
    @abc.abstractmethod
    def delegate(self) -> Any:
        """The agent to which all is passed on."""

    def view(self, state: State, t: Scalar) -> tuple[Any, ...]:
        """Return the state and the step with which the inner agent decides."""
        return state, t

    def passes_on(self, method: str) -> bool:
        """Say whether this agent has the optional method wherever the inner one does."""
        return True

    def offers(self, method: str) -> bool:
        return super().offers(method) and self.passes_on(method) and self.delegate.offers(method)

    def _change_inner(self, state: State, change: Callable[[Any], Any]) -> State:
        old = self.view(state, 1)[0]
        leaves, structure = jax.tree.flatten(state, is_leaf=lambda part: part is old)
        if not any(leaf is old for leaf in leaves):
            raise TypeError(
                f"The `view` of {type(self).__name__} does not return a part of its state, so it "
                "needs a `prepare` and an `update` of its own."
            )
        new = change(old)
        return jax.tree.unflatten(structure, [new if leaf is old else leaf for leaf in leaves])

    def init(self, arms: int, horizon: int) -> State:
        return self.delegate.init(arms, horizon)

    def prepare(self, key: Array, state: State) -> State:
        return self._change_inner(state, lambda own: self.delegate.prepare(key, own))

    def update(self, state: State, pull: Pull) -> State:
        return self._change_inner(state, lambda own: self.delegate.update(own, pull))

    def discount(self, state: State, factors: Array) -> State:
        return self._change_inner(state, lambda own: self.delegate.discount(own, factors))

    def remove(self, state: State, pull: Pull) -> State:
        return self._change_inner(state, lambda own: self.delegate.remove(own, pull))

    def select(self, key: Array, state: State, t: Scalar, *context: Any) -> Scalar:
        return self.delegate.select(key, *self.view(state, t, *context))

    def probabilities(self, state: State, t: Scalar, *context: Any) -> Array:
        return self.delegate.probabilities(*self.view(state, t, *context))

    def posterior(self, state: State, *context: Any) -> Any:
        own, _, *seen = self.view(state, 1, *context)
        return self.delegate.posterior(own, *seen)

    def draw_scores(self, key: Array, state: State, t: Scalar, *context: Any) -> Array:
        return self.delegate.draw_scores(key, *self.view(state, t, *context))

    def recommend(self, key: Array, state: State) -> Array:
        return self.delegate.recommend(key, self.view(state, 1)[0])

    def done(self, state: State, t: Scalar) -> Array:
        own, following, *_ = self.view(state, t + 1)
        return self.delegate.done(own, following - 1)

    def validate(self, arms: int, horizon: int) -> None:
        self.delegate.validate(arms, horizon)

    @property
    def accepts(self) -> Any:
        return self.delegate.accepts

    @property
    def instead(self) -> Any:
        return self.delegate.instead

    @property
    def symmetric(self) -> Any:
        return self.delegate.symmetric
