"""How an agent holds a user's network."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.agent import State
from jaxbandit.core.checks import is_traced
from jaxbandit.core.context import ContextualAgent
from jaxbandit.core.describe import digest


class WithNetwork(ContextualAgent[State]):
    """An agent whose field `network` is an Equinox module, a function of a key for one, or None."""

    network: eqx.AbstractVar[Any]

    def __check_init__(self) -> None:
        self.require_kind(
            "network", Callable | None, "an Equinox module, or a function that makes one"
        )

    @property
    def symmetric(self) -> bool:
        return not isinstance(self.network, eqx.Module)

    def arguments(self) -> dict[str, Any]:
        if not isinstance(self.network, eqx.Module):
            return super().arguments()
        weights = [np.ravel(x) for x in jax.tree.leaves(self.parts()[0]) if not is_traced(x)]
        name = f"{type(self.network).__name__} {digest(np.concatenate([[], *weights]))[:6]}"
        return super().arguments() | {"network": name}

    def parts(self, key: Array | None = None) -> tuple[Any, Any]:
        """Return the network's weights, and the rest of it."""
        network = self.network
        if not isinstance(network, eqx.Module):
            network = network(jax.random.key(0) if key is None else key)
        return eqx.partition(network, eqx.is_inexact_array)

    def output(self, weights: Any, context: Any) -> Array:
        return eqx.combine(weights, self.parts()[1])(context)

    def require_outputs(self, arms: int, context: Any) -> None:
        """Refuse a network that does not map this context to one number for each arm."""
        given = jax.tree.map(jnp.shape, context)
        start = (
            f"{type(self).__name__}.network must map a context of shape {given} to {arms} numbers"
        )
        try:
            found = jax.eval_shape(lambda: self.output(self.parts()[0], context))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{start}, but fails on it: {error}") from error
        if (shape := jax.tree.map(jnp.shape, found)) != (arms,):
            raise ValueError(f"{start}, but gives the shape {shape}.")


def without_last_layer(who: Any, network: Any) -> Any:
    """Return the network with its last `eqx.nn.Linear` passing on its input."""

    def is_linear(part: Any) -> bool:
        return isinstance(part, eqx.nn.Linear)

    parts, structure = jax.tree.flatten(network, is_linear)
    if not (layers := [i for i, part in enumerate(parts) if is_linear(part)]):
        raise ValueError(
            f"{type(who).__name__}.network must end in an eqx.nn.Linear, and has none."
        )
    parts[layers[-1]] = eqx.nn.Identity()
    return jax.tree.unflatten(structure, parts)
