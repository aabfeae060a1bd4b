"""One step of an Optax optimiser, for agents that learn by gradients."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxbandit.vectorize.program import is_key


def descend(
    optimizer: optax.GradientTransformation,
    weights: Any,
    gradient: Any,
    memory: Any,
    key: Array | None,
) -> tuple[Any, Any]:
    """Return the weights and the optimiser's memory after one step against the gradient."""

    def rekeyed(leaf: Any) -> Any:  # an optimiser that adds noise starts every run from one key
        if key is None or not is_key(leaf):
            return leaf
        return functools.reduce(jax.random.fold_in, jax.random.bits(key, (2,), jnp.uint32), leaf)

    change, memory = optimizer.update(gradient, jax.tree.map(rekeyed, memory), weights)
    return jax.tree.map(jnp.add, weights, change), memory
