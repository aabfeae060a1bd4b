from typing import Any, final

import jax.numpy as jnp
from jax import Array

from jaxbandit import sampling
from jaxbandit.agents.contextual.ridge import Ridge, models_for, predicted
from jaxbandit.agents.contextual.training import Trained, Training
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules


@final
class SquareCB(Trained[Ridge | Training]):
    """Pull each of k arms with chance 1 / (k + γ × its predicted gap), and else the best one.

    Foster and Rakhlin (2020). A `gamma` of None is 10 √(kt), which suits rewards of about 1. The
    predictions are those of `LinUCB`'s regression, or of your `network`, trained as in `NeuralUCB`.
    """

    gamma: Scheduled | None = None
    ridge: float = 1.0

    def __check_init__(self) -> None:
        self.require(gamma=NON_NEGATIVE, ridge=POSITIVE)

    @property
    def float32_steps(self) -> float | None:
        return 2**13 * min(self.ridge, 1) if self.network is None else None

    def validate(self, arms: int, horizon: int) -> None:
        super().validate(arms, horizon)
        require_schedules(self, horizon, gamma=NON_NEGATIVE)

    def init(self, arms: int, horizon: int, context: Any) -> Ridge | Training:  # type: ignore[override]
        if self.network is None:
            return Ridge.start(models_for(self, arms, context), self.ridge)
        return self.untrained(arms, horizon, context)

    def prepare(self, key: Array, state: Ridge | Training) -> Ridge | Training:
        return state if isinstance(state, Ridge) else self.with_new_weights(key, state)

    def probabilities(self, state: Ridge | Training, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        if isinstance(state, Ridge):
            values = predicted(state.theta, context)
        else:
            values = self.predictions(state.model, context)
        arms = len(values)
        gamma = 10 * jnp.sqrt(float(arms) * t) if self.gamma is None else at_step(self.gamma, t)
        chances = 1 / (arms + gamma * (values.max() - values))
        return chances + jnp.maximum(1 - chances.sum(), 0) * sampling.best_arms(values)

    def select(self, key: Array, state: Ridge | Training, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        return sampling.categorical(key, self.probabilities(state, t, context))

    def update(self, state: Ridge | Training, pull: Pull) -> Ridge | Training:
        return state.observe(pull) if isinstance(state, Ridge) else self.learn(state, pull)
