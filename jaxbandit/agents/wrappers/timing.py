"""Rewards that reach the agent late: in batches, or after a delay."""

import abc
import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.core.agent import Agent, Pull, Scalar
from jaxbandit.core.checks import AT_LEAST_ONE, NON_NEGATIVE, POSITIVE, STEPS
from jaxbandit.core.context import context_of, reads_context
from jaxbandit.core.history import History, recalled, with_spare_places
from jaxbandit.core.spec import Spec
from jaxbandit.core.states import arrays_only, on_arrays, repeated, settled, when, whole
from jaxbandit.sampling import categorical, uniform, uniform_index

_WORTH_A_PULL = 256  # numbers of a state, which take as long to copy as a pull takes to queue


class Batch(NamedTuple):
    inner: Any  # as at the end of the last batch
    probabilities: Array | None  # for this batch, if the agent states them
    learning: Any  # with this batch's pulls so far, unless they wait in the queue
    queue: History | None
    seen: Array


@final
class Batched(Wrapper[Batch]):
    """The agent learns only after every `size` pulls, but still randomises each one.

    Within a batch its state is frozen, and its t is one more than the pulls it has learned from.
    """

    size: int

    float32_steps = math.inf

    def __check_init__(self) -> None:
        self.require(size=AT_LEAST_ONE)

    def _frozen_probabilities(self, inner: Any, t: Any) -> Array | None:
        if self.size == 1 or reads_context(self.agent) or not self.offers("probabilities"):
            return None
        return self.agent.probabilities(inner, jnp.asarray(t, int))

    def init(self, arms: int, horizon: int) -> Batch:
        inner = whole(jax.tree.map(jnp.asarray, arrays_only(self.agent.init(arms, horizon))))
        chances, size = self._frozen_probabilities(inner, 1), min(self.size, horizon)
        if sum(x.size for x in jax.tree.leaves(arrays_only(inner))) <= _WORTH_A_PULL * size:
            return Batch(inner, chances, inner, None, jnp.int32(0))
        return Batch(
            inner, chances, None, History.empty(size, context_of(self.agent)), jnp.int32(0)
        )

    def prepare(self, key: Array, state: Batch) -> Batch:
        inner = self.agent.prepare(key, state.inner)
        learning = inner if state.queue is None else None
        return Batch(inner, self._frozen_probabilities(inner, 1), learning, *state[3:])

    def view(self, state: Batch, t: Any) -> tuple[Any, Any]:
        return state.inner, (state.seen - self._into_batch(state.seen) + 1).astype(int)

    def _into_batch(self, seen: Array) -> Array:
        return lax.rem(seen, jnp.int32(min(self.size, 2**31 - 1)))

    def select(self, key: Array, state: Batch, t: Scalar) -> Array:
        if state.probabilities is None:
            return super().select(key, state, t)
        return categorical(key, state.probabilities)

    def probabilities(self, state: Batch, t: Scalar) -> Array:
        if state.probabilities is None:
            return super().probabilities(state, t)
        return state.probabilities

    def update(self, state: Batch, pull: Pull) -> Batch:
        (inner, chances, learning, queue, _), seen = state, state.seen + 1
        ends = self._into_batch(seen) == 0
        if queue is None:
            learning = self.agent.update(learning, pull)
            inner = when(ends, lambda _: learning, inner)
        else:
            queue = queue.add(pull)
            inner = self._after_pulls(inner, queue, jnp.where(ends, queue.size, 0), pull)
        if chances is not None:
            latest = learning if queue is None else inner
            chances = when(ends, lambda _: self._frozen_probabilities(latest, seen + 1), chances)
        return Batch(inner, chances, learning, queue, seen)

    def _after_pulls(self, inner: Any, queue: History, count: Array, now: Pull) -> Any:
        def learn(place: Array, inner: Any) -> Any:
            key = None if now.key is None else jax.random.fold_in(now.key, place)
            return self.agent.update(inner, recalled(queue, place, now._replace(key=key)))

        return repeated(count, learn, inner)


class Delay(Spec):
    """A distribution of delays. A subclass gives `longest`, a whole number, and `sample`."""

    longest: eqx.AbstractVar[int]

    @abc.abstractmethod
    def sample(self, key: Array) -> Array:
        """Draw one delay, in steps."""


@final
class UniformDelay(Delay):
    """Any whole number of steps from `shortest` to `longest`."""

    shortest: int
    longest: int

    def __check_init__(self) -> None:
        self.require(shortest=STEPS, longest=STEPS)
        self.require_order("shortest", "longest", strict=False)

    def sample(self, key: Array) -> Array:
        return self.shortest + uniform_index(key, self.longest - self.shortest + 1)


@final
class GeometricDelay(Delay):
    """A geometric number of steps from 0 with this mean. Longer delays are cut to `longest`."""

    mean: float
    longest: int

    def __check_init__(self) -> None:
        self.require(mean=POSITIVE, longest=STEPS)

    def sample(self, key: Array) -> Array:
        steps = jnp.floor(-jnp.log(uniform(key)) / jnp.log1p(1 / self.mean))
        return jnp.minimum(steps, self.longest).astype(jnp.int32)


class Pending(NamedTuple):
    inner: Any
    queue: History
    due: Array | None  # for random delays, when each queued pull arrives; -1 once it has


@final
class Delayed(Wrapper[Pending]):
    """The reward of step t reaches the agent after step t + `steps`.

    `steps` is a whole number, or a `UniformDelay` or `GeometricDelay` drawn for each pull.
    Pulls that arrive together do so in the order in which they were made.
    """

    steps: int | Delay

    float32_steps = math.inf

    def __check_init__(self) -> None:
        self.require(steps=NON_NEGATIVE)

    def init(self, arms: int, horizon: int) -> Pending:
        inner = self.agent.init(arms, horizon)
        if not isinstance(self.steps, Delay):
            return Pending(
                inner, History.empty(min(self.steps, horizon), context_of(self.agent)), None
            )
        size = min(self.steps.longest, horizon) + 1
        return Pending(
            inner, History.empty(size, context_of(self.agent)), jnp.full(size, -1, jnp.int32)
        )

    def with_spare_capacity(self, state: Pending) -> Pending:
        if state.due is not None:  # with random delays, each step searches the whole ring
            return state
        return state._replace(queue=with_spare_places(state.queue))

    def view(self, state: Pending, t: Any) -> tuple[Any, Any]:
        return state.inner, t

    def update(self, state: Pending, pull: Pull) -> Pending:
        queue = state.queue
        if state.due is not None:
            return self._update_at_random(state.inner, queue, state.due, pull)
        if self.steps == 0:
            return state._replace(inner=self.agent.update(state.inner, pull))
        oldest = recalled(queue, queue.next_place, pull)
        inner = when(queue.added >= queue.size, lambda s: self.agent.update(s, oldest), state.inner)
        return Pending(inner, queue.add(pull), None)

    def _update_at_random(self, inner: Any, queue: History, due: Array, pull: Pull) -> Pending:
        if pull.key is None:
            raise ValueError("A random delay needs a key: pass Pull(arm, reward, key=key).")
        now, newest = queue.added, queue.next_place
        delay_key, arrival_key = jax.random.split(pull.key)
        delay = self.steps.sample(delay_key)  # type: ignore[union-attr]
        due = due.at[newest].set(jnp.where(delay < len(due), now + delay, -1))  # or too late
        queue, places = queue.add(pull), jnp.arange(len(due), dtype=jnp.int32)
        age = (newest - places) % len(due)

        def oldest_age(due: Array) -> Array:
            return jnp.where(due == now, age, -1).max()

        def deliver(carry: Any) -> Any:
            inner, due, waited, count = carry
            place = jnp.where(waited > newest, len(due), 0) + newest - waited
            arrived = recalled(
                queue, place, pull._replace(key=jax.random.fold_in(arrival_key, count))
            )
            due = jnp.where(places == place, -1, due)
            return self.agent.update(inner, arrived), due, oldest_age(due), count + 1

        start = settled((arrays_only(inner), due, oldest_age(due), 0), on_arrays(deliver))
        inner, due, _, _ = lax.while_loop(lambda carry: carry[2] >= 0, on_arrays(deliver), start)
        return Pending(whole(inner), queue, due)


def with_timing_of(design: Agent, model: Agent) -> Agent:
    """Return the model, receiving each reward when the innermost agent of `design` does."""
    if not isinstance(design, Wrapper):
        return model
    inner = with_timing_of(design.agent, model)
    return design.around(inner) if isinstance(design, Batched | Delayed) else inner


def batch_size(design: Agent) -> int:
    """Return the number of steps between the ends of batches; 1 without any."""
    if not isinstance(design, Wrapper):
        return 1
    return math.lcm(design.size if isinstance(design, Batched) else 1, batch_size(design.agent))
