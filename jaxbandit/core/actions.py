"""What an agent may choose: one arm, several, or anything that its environment understands."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.agent import Pull
from jaxbandit.core.checks import is_traced
from jaxbandit.core.states import repeated, when

_UNROLLED = 4  # places of a list, beyond which a loop saves more compiling than it costs


class ArmsAction(NamedTuple):
    """An action that is an array of arms."""

    shape: tuple[int, ...]
    described: str
    instead: str  # what to write for an agent that gives it
    distinct: bool = False


ONE_ARM = ArmsAction(
    (), "one number", "For a list of arms use envs.SemiBandit or Cascade, and for a pair Duels."
)


class ListFeedback(NamedTuple):
    """For each place of a list, its arm's reward and whether it was seen. Unseen rewards are 0."""

    rewards: Array
    seen: Any


def checked_action(who: str, where: str, expected: ArmsAction | None, chosen: Any) -> Any:
    """Return what `select` chose as arrays, or say how it fails the environment."""
    if expected is None and chosen is not None:
        action = jax.tree.map(jnp.asarray, chosen)
        return action.astype(jnp.int32) if is_one_arm(action) else action
    expected, found = expected or ONE_ARM, jax.tree.map(jnp.shape, chosen)
    if isinstance(chosen, tuple | list) and all(
        jnp.shape(x) == () for x in jax.tree.leaves(chosen)
    ):
        chosen = jnp.asarray(jax.tree.leaves(chosen))
    if not jax.tree_util.all_leaves([chosen]) or jnp.shape(chosen) != expected.shape:
        raise TypeError(
            f"{who}.select must return {expected.described}, got shape {found}, which {where} "
            f"cannot take. {expected.instead}"
        )
    if jnp.issubdtype((arms := jnp.asarray(chosen)).dtype, jnp.inexact):
        raise TypeError(f"{who}.select must return an integer, got {arms.dtype}. Use .astype(int).")
    return arms.astype(jnp.int32)


def is_one_arm(action: Any) -> bool:
    if not jax.tree_util.all_leaves([action]):
        return False
    return jnp.shape(action) == () and not jnp.issubdtype(jnp.result_type(action), jnp.inexact)


def require_one_arm(what: str, action: Any) -> None:
    if not is_one_arm(action):
        raise ValueError(
            f"{what} has a meaning only where the action is one arm, but here it is "
            f"{jax.tree.map(jax.typeof, action)}."
        )


def has_repeats(arms: Array) -> Array:
    return jnp.any((arms[:, None] == arms[None, :]) & np.tri(len(arms), k=-1, dtype=bool))


def after_each_seen(pull: Pull, change: Callable[[Any, Pull], Any], state: Any) -> Any:
    """Return the state after `change(state, pull)` for each arm of a list that was seen."""
    arms, (rewards, seen) = jnp.asarray(pull.arm), pull.feedback

    def one_place(place: Any, state: Any) -> Any:
        key = None if pull.key is None else jax.random.fold_in(pull.key, place)
        own = Pull(arms[place], jnp.asarray(rewards)[place], pull.t, key, None, pull.context)
        if not is_traced(seen) and np.all(seen):
            return change(state, own)
        return when(jnp.asarray(seen)[place], lambda state: change(state, own), state)

    if len(arms) > _UNROLLED:
        return repeated(jnp.int32(len(arms)), one_place, state)
    for place in range(len(arms)):
        state = one_place(place, state)
    return state
