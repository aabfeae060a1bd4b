"""Keeps a state's structure and types the same from step to step, as a compiled loop requires."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.history import with_histories_like


@jax.tree_util.register_static
class _Static:
    """A function or text in a state, such as a network's activation. It is no array to carry."""

    def __init__(self, value: Any) -> None:
        self.value, self._identity = value, getattr(value, "__code__", value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def arrays_only(state: Any) -> Any:
    """Move a state's functions and text from its leaves to its structure. `whole` undoes it."""
    return jax.tree.map(lambda x: _Static(x) if callable(x) or isinstance(x, str) else x, state)


def whole(state: Any) -> Any:
    return jax.tree.map(
        lambda x: x.value if isinstance(x, _Static) else x,
        state,
        is_leaf=lambda x: isinstance(x, _Static),
    )


def on_arrays(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Adapt a change of a state to JAX's branches and loops, which carry only arrays."""
    return lambda state: arrays_only(change(whole(state)))


def conformed(owner: str, method: str, old: Any, new: Any) -> Any:
    """Check that a state keeps its structure and shapes, and make every leaf an array."""
    advice = (
        "A state keeps its structure and shapes: create it at full size in init, and change "
        "entries with .at[i].set(x)."
    )
    new = arrays_only(new)
    old = with_histories_like(old, new)
    before: Any = jax.tree.structure(old)
    after = jax.tree.structure(new)
    if before != after:
        if new is None:
            raise TypeError(f"{owner}.{method} must return the new state, but returned None.")
        raise TypeError(f"{owner}.{method} turns the state {before} into {after}. {advice}")
    for (path, a), b in zip(jax.tree.leaves_with_path(old), jax.tree.leaves(new), strict=True):
        if jnp.shape(a) != jnp.shape(b):
            raise TypeError(
                f"{owner}.{method} changes the shape of state{jax.tree_util.keystr(path)} "
                f"from {jnp.shape(a)} to {jnp.shape(b)}. {advice}"
            )
    return jax.tree.map(jnp.asarray, new)


def cast_like(old: Any, new: Any) -> Any:
    return jax.tree.map(lambda a, b: b if a.dtype == b.dtype else b.astype(a.dtype), old, new)


def strongly_typed(leaf: Any) -> Array:
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if getattr(array, "weak_type", False) else array


def _promoted(old: Array, new: Any) -> Array:
    return old if old.dtype == new.dtype else old.astype(jnp.promote_types(old.dtype, new.dtype))


def settled(state: Any, change: Callable[[Any], Any]) -> Any:
    """Return the state in the types that `change` will give it, such as a float for a 0."""
    state = jax.tree.map(strongly_typed, state)
    while True:
        later = jax.eval_shape(lambda s: change(s), state)
        state = with_histories_like(state, later)
        wider = jax.tree.map(_promoted, state, later)
        if all(a is b for a, b in zip(*map(jax.tree.leaves, (state, wider)), strict=True)):
            return state
        state = wider


def when(condition: Array, change: Callable[[Any], Any], state: Any) -> Any:
    """Return `change(state)` if the condition holds, and otherwise the state."""
    change = on_arrays(change)
    return whole(
        lax.cond(condition, change, lambda same: same, settled(arrays_only(state), change))
    )


def repeated(count: Array, change: Callable[[Array, Any], Any], state: Any) -> Any:
    """Return the state after `change(i, state)` for each i below the count."""

    def once(carry: Any) -> Any:
        return carry[0] + 1, change(*carry)

    start = settled((jnp.int32(0), arrays_only(state)), on_arrays(once))
    return whole(lax.while_loop(lambda carry: carry[0] < count, on_arrays(once), start)[1])
