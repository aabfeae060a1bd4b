"""The parts of a state that only guard against rounding, and when they can be left out."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax

from jaxbandit.core.agent import Agent
from jaxbandit.core.spec import specs_in


class Needs(NamedTuple):
    """What a problem asks of the bookkeeping."""

    ties: bool = True  # rewards repeat, so two arms' estimates can be exactly equal
    long_sums: bool = True  # sums of rewards or their squares may not fit one float
    removing: bool = False  # a wrapper takes observations back
    fading: bool = False  # a wrapper discounts them


class Bookkeeping(eqx.Module):
    """A part of a built-in state that users need not see. `replay` does not show it."""

    @abc.abstractmethod
    def trimmed(self, needs: Needs) -> "Bookkeeping | None":
        """Return the cheapest part that decides the same under these needs."""


def is_bookkeeping(part: Any) -> bool:
    return isinstance(part, Bookkeeping)


def trim(state: Any, needs: Needs) -> Any:
    return jax.tree.map(
        lambda x: x.trimmed(needs) if is_bookkeeping(x) else x, state, is_leaf=is_bookkeeping
    )


def trimmed_state(owner: Any, state: Any, needs: Needs | None) -> Any:
    """Drop what an agent or stop rule cannot need, if all its parts are built in.

    A user's class may change the rewards or call any method, so it keeps the full state.
    """
    parts = list(specs_in(owner))
    if needs is None or not all(type(part).__module__.startswith("jaxbandit.") for part in parts):
        return state
    ways = {part.forgets_by for part in parts if isinstance(part, Agent)}
    return trim(state, needs._replace(removing="remove" in ways, fading="discount" in ways))
