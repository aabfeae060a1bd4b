from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit import sampling
from jaxbandit.agents.bayes.posteriors import Normal
from jaxbandit.agents.contextual.linear import require_independent
from jaxbandit.agents.contextual.ridge import changed, models_for, predicted
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import POSITIVE
from jaxbandit.core.context import ContextualAgent
from jaxbandit.support import BINARY


class Weights(NamedTuple):
    theta: Array  # m
    precision: Array  # q


def _margin(before: Array, spread: Array) -> Array:
    """Return the u with u = before + spread σ(-u). From 0, Newton's method cannot overshoot."""

    def newton(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        u, miss = carry[0], jax.nn.sigmoid(-carry[0])
        move = (before + spread * miss - u) / (1 + spread * miss * (1 - miss))
        return u + move, move

    def goes_on(carry: tuple[Array, Array]) -> Array:
        return jnp.abs(carry[1]) > jnp.finfo(before.dtype).eps ** 0.5 * (1 + jnp.abs(carry[0]))

    start = jnp.clip(0, before, before + spread), jnp.full_like(before, jnp.inf)
    return lax.while_loop(goes_on, newton, start)[0]


@final
class LogisticThompson(ContextualAgent[Weights]):
    """Thompson sampling for rewards of 0 or 1 whose chance is σ(x·θ), by the online Laplace step.

    Each weight has a normal posterior of its own, with mean m and precision q. After a pull, m
    moves to the new posterior's mode, and q grows by x² p (1 - p). Chapelle and Li (2011),
    algorithm 3. A context's shape decides whether the arms share θ, as for `LinUCB`.
    """

    prior_sd: float = 1.0

    accepts = BINARY
    instead = "LinearThompson"
    float32_steps = 2**15

    def __check_init__(self) -> None:
        self.require(prior_sd=POSITIVE)

    def init(self, arms: int, horizon: int, context: Any) -> Weights:  # type: ignore[override]
        shape = models_for(self, arms, context)
        return Weights(jnp.zeros(shape), jnp.full(shape, self.prior_sd**-2, float))

    def posterior(self, state: Weights, context: Array) -> Normal:  # type: ignore[override]
        """Return the belief about each arm's x·θ."""
        require_independent(self, state.theta)
        variance = jnp.maximum(predicted(1 / state.precision, context**2), 1e-30)  # x may be 0
        return Normal(predicted(state.theta, context), 1 / variance)

    def select(self, key: Array, state: Weights, t: Scalar, context: Array) -> Array:  # type: ignore[override]
        draw_key, tie_key = jax.random.split(key)
        return sampling.random_argmax(tie_key, self.draw_scores(draw_key, state, t, context))

    def draw_scores(self, key: Array, state: Weights, t: Scalar, context: Array) -> Array:  # type: ignore[override]
        if state.theta.ndim == 2:
            return self.posterior(state, context).sample(key)
        return predicted(Normal(*state).sample(key), context)

    def update(self, state: Weights, pull: Pull) -> Weights:
        def laplace(weights: Weights, x: Array) -> Weights:
            # The mode lies along x / q, so one number is enough to find it.
            sign, direction = 2 * pull.reward - 1, x / weights.precision
            before, spread = sign * jnp.sum(x * weights.theta), jnp.sum(x * direction)
            miss = jax.nn.sigmoid(-_margin(before, spread))
            theta = weights.theta + sign * miss * direction
            return Weights(theta, weights.precision + x**2 * miss * (1 - miss))

        return changed(state, pull, laplace)
