from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxbandit.agents.contextual.networks import WithNetwork
from jaxbandit.agents.contextual.ridge import models_for, predicted
from jaxbandit.agents.gradient import Preferences, ascended, started
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE
from jaxbandit.core.schedule import Scheduled, require_schedules
from jaxbandit.sampling import categorical
from jaxbandit.sampling.special import softmax


@final
class ContextualGradientBandit(WithNetwork[Preferences]):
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

    def validate(self, arms: int, horizon: int) -> None:
        require_schedules(self, horizon, step_size=NON_NEGATIVE)

    def init(self, arms: int, horizon: int, context: Any) -> Preferences:  # type: ignore[override]
        if self.network is None:
            return started(self, jnp.zeros(models_for(self, arms, context)))
        self.require_outputs(arms, context)
        return started(self, self.parts()[0])

    def prepare(self, key: Array, state: Preferences) -> Preferences:
        return state if self.network is None else started(self, self.parts(key)[0])

    def preferences(self, weights: Any, context: Any) -> Array:
        if self.network is None:
            return predicted(weights, context)
        return self.output(weights, context)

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
