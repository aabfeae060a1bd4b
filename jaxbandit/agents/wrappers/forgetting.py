"""Forgetting old rewards, for means that change."""

from typing import Any, NamedTuple, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.core.agent import Pull, State
from jaxbandit.core.checks import AT_LEAST_ONE, FRACTION
from jaxbandit.core.context import context_of, reads_context
from jaxbandit.core.history import History, recalled, with_spare_places
from jaxbandit.core.states import when


def require_method(wrapper: Wrapper, method: str) -> None:
    if not wrapper.agent.offers(method):
        raise TypeError(
            f"{type(wrapper).__name__} needs an agent with `{method}`, and {wrapper.agent!r} has "
            "none. Index and Thompson agents have it if they keep plain averages and do not read "
            "the horizon; put Batched, Delayed and BurnIn on the outside."
        )


class _Forgetting(Wrapper[State]):
    @property
    def float32_steps(self) -> float | None:
        """A linear model that forgets would pile up rounding errors in float32."""
        return 0 if reads_context(self.agent) else None


class Window(NamedTuple):
    inner: Any
    queue: History


@final
class SlidingWindow(_Forgetting[Window]):
    """The agent knows only the last `window` pulls, and its t stops at `window`.

    Around UCB this is SW-UCB of Garivier and Moulines (2011). `true_t` passes on the real t.
    """

    window: int
    true_t: bool = False

    forgets_by = "remove"

    def __check_init__(self) -> None:
        self.require(window=AT_LEAST_ONE)
        require_method(self, "remove")

    def init(self, arms: int, horizon: int) -> Window:
        size = min(self.window, horizon)
        return Window(self.agent.init(arms, horizon), History.empty(size, context_of(self.agent)))

    def with_spare_capacity(self, state: Window) -> Window:
        return state._replace(queue=with_spare_places(state.queue))

    def view(self, state: Window, t: Any) -> tuple[Any, Any]:
        return state.inner, t if self.true_t else jnp.minimum(t, state.queue.size)

    def update(self, state: Window, pull: Pull) -> Window:
        queue = state.queue
        oldest = recalled(queue, queue.next_place, pull)
        inner = self.agent.update(state.inner, pull)
        inner = when(queue.added >= queue.size, lambda s: self.agent.remove(s, oldest), inner)
        return Window(inner, queue.add(pull))


class Discount(NamedTuple):
    inner: Any
    factors: Array
    total: Array  # the discounted count of all pulls


@final
class Discounted(_Forgetting[Discount]):
    """Before each observation every arm's data fade by `gamma`; t is the total faded count.

    Around UCB this is D-UCB of Garivier and Moulines (2011). The prior never fades.
    `true_t` passes on the real t.
    """

    gamma: float
    true_t: bool = False

    forgets_by = "discount"

    def __check_init__(self) -> None:
        self.require(gamma=FRACTION)
        require_method(self, "discount")

    def init(self, arms: int, horizon: int) -> Discount:
        inner = self.agent.discount(self.agent.init(arms, horizon), jnp.ones(arms))
        return Discount(inner, jnp.full(arms, self.gamma, float), jnp.zeros(()))

    def view(self, state: Discount, t: Any) -> tuple[Any, Any]:
        return state.inner, t if self.true_t else jnp.maximum(state.total, 1)

    def update(self, state: Discount, pull: Pull) -> Discount:
        inner = self.agent.update(self.agent.discount(state.inner, state.factors), pull)
        return state._replace(inner=inner, total=self.gamma * state.total + 1)
