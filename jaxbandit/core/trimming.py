"""Leaves out of a state the bookkeeping that a problem cannot need.

By default a state carries all that it takes to keep exact ties, whatever the rewards. A part of
a state may have a method `trimmed(needs)`, which returns a cheaper part that decides the same.
"""

from typing import Any, NamedTuple

import jax


class Needs(NamedTuple):
    ties: bool = True  # rewards repeat, so two arms' estimates can be exactly equal
    long_sums: bool = True  # sums of rewards or their squares may not fit one float
    removing: bool = False  # a wrapper takes observations back
    fading: bool = False  # a wrapper discounts them


def _can_trim(part: Any) -> bool:
    return callable(getattr(type(part), "trimmed", None))


def trimmed(state: Any, needs: Needs) -> Any:
    return jax.tree.map(
        lambda part: part.trimmed(needs) if _can_trim(part) else part, state, is_leaf=_can_trim
    )


def with_room(state: Any) -> Any:
    """A first state in arrays that other sizes share, so that those compile nothing.

    Only the outermost part is asked, since a wrapper may copy all that it holds at every step.
    """
    return state.with_room() if callable(getattr(type(state), "with_room", None)) else state
