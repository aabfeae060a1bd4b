from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.agent import Agent, Pull, Scalar
from jaxbandit.core.checks import AT_LEAST_ONE
from jaxbandit.core.context import ContextualAgent, reads_context
from jaxbandit.core.forwarding import Forwarding
from jaxbandit.core.states import arrays_only, whole


class Copies(NamedTuple):
    inner: Any  # the agent's states, along a first axis
    seen: Array  # pulls in each context
    context_out_of_range: Array  # NaN, which stops the simulation, if one was


@final
class PerContext(Forwarding[Copies], ContextualAgent[Copies]):
    """A copy of an ordinary agent for each context, a whole number from 0 to `contexts` - 1.

    Each copy has a t of its own: one more than the pulls that it has learned from.
    """

    agent: Agent
    contexts: int

    def __check_init__(self) -> None:
        self.require_kind("agent", Agent, "an agent")
        self.require(contexts=AT_LEAST_ONE)
        if reads_context(self.agent):
            raise TypeError(
                f"PerContext takes an ordinary agent, but {self.agent!r} reads contexts."
            )

    @property
    def delegate(self) -> Agent:
        return self.agent

    def passes_on(self, method: str) -> bool:
        return method not in ("recommend", "done")  # each copy would have its own answer

    def init(self, arms: int, horizon: int, context: Any) -> Copies:  # type: ignore[override]
        is_number = hasattr(context, "shape") or isinstance(context, int)
        if (
            not is_number
            or jnp.ndim(context)
            or jnp.issubdtype(jnp.result_type(context), jnp.inexact)
        ):
            raise ValueError(
                f"PerContext needs a context that is one whole number, as Cases gives, got "
                f"{jax.tree.map(jax.typeof, context)}."
            )
        copies = jax.vmap(
            lambda: arrays_only(self.agent.init(arms, horizon)), axis_size=self.contexts
        )()
        return Copies(copies, jnp.zeros(self.contexts, jnp.int32), jnp.zeros(()))

    def prepare(self, key: Array, state: Copies) -> Copies:
        keys = jax.random.split(key, self.contexts)
        return state._replace(
            inner=eqx.filter_vmap(lambda *a: self.agent.prepare(*a))(keys, whole(state.inner))
        )

    def view(self, state: Copies, t: Scalar, context: Any) -> tuple[Any, Array]:  # type: ignore[override]
        case = jnp.asarray(context).astype(jnp.int32)
        t = state.seen[case] + 1
        t = t if jnp.issubdtype(t.dtype, jnp.floating) else t.astype(int)
        return whole(jax.tree.map(lambda x: x[case], arrays_only(state.inner))), t

    def _changed(self, state: Copies, pull: Pull, method: Any, count: int) -> Copies:
        (copy, t), case = (
            self.view(state, pull.t, pull.context),
            jnp.asarray(pull.context).astype(jnp.int32),
        )
        new = method(copy, pull._replace(t=t.astype(int), context=None))

        def written(stack: Array, entry: Any) -> Array:
            if stack.dtype != (entry := jnp.asarray(entry)).dtype:  # a 0 may become a float
                stack = stack.astype(jnp.promote_types(stack.dtype, entry.dtype))
            return stack.at[case].set(entry)

        flag = jnp.where((case >= 0) & (case < self.contexts), state.context_out_of_range, jnp.nan)
        return Copies(
            jax.tree.map(written, *arrays_only((state.inner, new))),
            state.seen.at[case].add(count),
            flag,
        )

    def update(self, state: Copies, pull: Pull) -> Copies:
        return self._changed(state, pull, self.agent.update, 1)

    def remove(self, state: Copies, pull: Pull) -> Copies:
        return self._changed(state, pull, self.agent.remove, -1)

    def discount(self, state: Copies, factors: Array) -> Copies:
        inner = eqx.filter_vmap(lambda copy: self.agent.discount(copy, factors))(whole(state.inner))
        return state._replace(inner=inner, seen=state.seen * factors.min())
