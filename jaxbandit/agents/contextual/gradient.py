from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxbandit.agents.contextual.ridge import models_for, predicted
from jaxbandit.agents.gradient import Preferences, ascended, started
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE, is_traced
from jaxbandit.core.context import ContextualAgent
from jaxbandit.core.describe import digest
from jaxbandit.core.schedule import Scheduled, require_schedules
from jaxbandit.sampling import categorical
from jaxbandit.sampling.special import softmax


@final
class ContextualGradientBandit(ContextualAgent[Preferences]):
    """Draw from π = softmax H(x), and let the weights of H ascend (r - r̄) ∇ ln π(a).

    H is x·θ as for `LinUCB`, or your Equinox `network`, which maps a context to one preference
    for each arm. A function of a key in its place makes a new network for each run. The other
    fields are those of `GradientBandit`.
    """

    step_size: Scheduled = 0.1
    baseline: bool = True
    optimizer: Callable[..., optax.GradientTransformation] = optax.sgd
    network: Any = None

    def __check_init__(self) -> None:
        self.require(step_size=POSITIVE)
        self.require_kind(
            "network", Callable | None, "an Equinox module, or a function that makes one"
        )

    def validate(self, arms: int, horizon: int) -> None:
        require_schedules(self, horizon, step_size=NON_NEGATIVE)

    @property
    def symmetric(self) -> bool:
        return not isinstance(self.network, eqx.Module)

    def arguments(self) -> dict[str, Any]:
        if not isinstance(self.network, eqx.Module):
            return super().arguments()
        weights = [np.ravel(x) for x in jax.tree.leaves(self._parts()[0]) if not is_traced(x)]
        name = f"{type(self.network).__name__} {digest(np.concatenate([[], *weights]))[:6]}"
        return super().arguments() | {"network": name}

    def _parts(self, key: Array | None = None) -> tuple[Any, Any]:
        """Return the network's weights, and the rest of it."""
        network = self.network
        if not isinstance(network, eqx.Module):
            network = network(jax.random.key(0) if key is None else key)
        return eqx.partition(network, eqx.is_inexact_array)

    def init(self, arms: int, horizon: int, context: Any) -> Preferences:  # type: ignore[override]
        if self.network is None:
            return started(self, jnp.zeros(models_for(self, arms, context)))
        return started(self, self._parts()[0])

    def prepare(self, key: Array, state: Preferences) -> Preferences:
        return state if self.network is None else started(self, self._parts(key)[0])

    def preferences(self, weights: Any, context: Any) -> Array:
        if self.network is None:
            return predicted(weights, context)
        return eqx.combine(weights, self._parts()[1])(context)

    def probabilities(self, state: Preferences, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        return softmax(self.preferences(state.preference, context))

    def select(self, key: Array, state: Preferences, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        return categorical(key, self.probabilities(state, t, context))

    def update(self, state: Preferences, pull: Pull) -> Preferences:
        preferences, backward = jax.vjp(
            lambda w: self.preferences(w, pull.context), state.preference
        )
        policy = softmax(preferences)
        (score,) = backward((jnp.arange(len(policy)) == pull.arm) - policy)
        return ascended(self, state, pull, policy[pull.arm], score)
