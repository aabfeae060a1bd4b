"""Agents for which an arm's mean is x·θ.

A context of shape (d,) means one θ for each arm, and one of shape (arms, d) means one θ that all
arms share. No intercept is added.
"""

import abc
from typing import Any, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit import sampling
from jaxbandit.agents.base import greedy_chances, select_greedily
from jaxbandit.agents.bayes.posteriors import Normal
from jaxbandit.agents.contextual.ridge import Ridge, models_for, predicted
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import NON_NEGATIVE, OPEN_FRACTION, POSITIVE, PROBABILITY
from jaxbandit.core.confidence import AssumesNoise
from jaxbandit.core.context import ContextualAgent
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules


class _Regressing(ContextualAgent[Ridge]):
    @property
    @abc.abstractmethod
    def penalty(self) -> Any:
        """The ridge."""

    @property
    def float32_steps(self) -> float:
        return 2**13 * min(self.penalty, 1)

    def init(self, arms: int, horizon: int, context: Any) -> Ridge:  # type: ignore[override]
        return Ridge.start(models_for(self, arms, context), self.penalty)

    def update(self, state: Ridge, pull: Pull) -> Ridge:
        return state.observe(pull)

    def discount(self, state: Ridge, factors: Array) -> Ridge:
        return state.discount(factors, self.penalty)

    def remove(self, state: Ridge, pull: Pull) -> Ridge:
        return state.remove(pull, self.penalty)


@final
class OFUL(AssumesNoise):
    """The radius sd √(ln det(A / ridge) + 2 ln(1 / δ)) + √ridge bound, as LinUCB's alpha.

    Abbasi-Yadkori, Pál and Szepesvári (2011), theorem 2. It holds at all steps with probability
    1 - δ for each model, if the noise is sub-Gaussian with this `sd` and ‖θ‖ is at most `bound`.
    An sd of None is the environment's.
    """

    delta: float = 0.05
    sd: float | None = None
    bound: float = 1.0

    family = "gaussian"

    def __check_init__(self) -> None:
        self.require(delta=OPEN_FRACTION, sd=NON_NEGATIVE, bound=NON_NEGATIVE)

    def radius(self, information: Array, ridge: Any) -> Array:
        noise = self.assumed.sd * jnp.sqrt(information - 2 * jnp.log(self.delta))
        return noise + ridge**0.5 * self.bound


@final
class LinUCB(_Regressing):
    """Pull the largest x·θ + alpha √(xᵀA⁻¹x), where A = ridge I + Σ xxᵀ and θ = A⁻¹ Σ rx.

    Li, Chu, Langford and Schapire (2010). `alpha` may also be a schedule, or `OFUL()`.
    """

    alpha: Scheduled | OFUL = 1.0
    ridge: float = 1.0

    def __check_init__(self) -> None:
        self.require(alpha=NON_NEGATIVE, ridge=POSITIVE)

    def validate(self, arms: int, horizon: int) -> None:
        require_schedules(self, horizon, alpha=NON_NEGATIVE)

    @property
    def penalty(self) -> Any:
        return self.ridge

    def index(self, state: Ridge, t: Scalar, context: Array) -> Array:
        if isinstance(self.alpha, OFUL):
            alpha = self.alpha.radius(state.information, self.ridge)
        else:
            alpha = at_step(self.alpha, t)
        context = jnp.asarray(context, float)
        return predicted(state.theta, context) + alpha * state.widths(context)

    def select(self, key: Array, state: Ridge, t: Scalar, context: Array) -> Array:  # type: ignore[override]
        return sampling.random_argmax(key, self.index(state, t, context))

    def probabilities(self, state: Ridge, t: Scalar, context: Array) -> Array:  # type: ignore[override]
        return sampling.best_arms(self.index(state, t, context))


@final
class LinearGreedy(_Regressing):
    """With probability ε pull any of the arms, and otherwise the one with the largest x·θ."""

    epsilon: Scheduled = 0.1
    ridge: float = 1.0

    def __check_init__(self) -> None:
        self.require(epsilon=PROBABILITY, ridge=POSITIVE)

    def validate(self, arms: int, horizon: int) -> None:
        require_schedules(self, horizon, epsilon=PROBABILITY)

    @property
    def penalty(self) -> Any:
        return self.ridge

    def select(self, key: Array, state: Ridge, t: Scalar, context: Array) -> Array:  # type: ignore[override]
        return select_greedily(key, predicted(state.theta, context), at_step(self.epsilon, t))

    def probabilities(self, state: Ridge, t: Scalar, context: Array) -> Array:  # type: ignore[override]
        return greedy_chances(predicted(state.theta, context), at_step(self.epsilon, t))


def require_independent(who: Any, theta: Array) -> None:
    if theta.ndim == 1:
        raise ValueError(
            f"Explicit, Floor and FixedControl integrate over independent arms, but in "
            f"{type(who).__name__} these arms share one model."
        )


@final
class LinearThompson(_Regressing):
    """Make one exact draw from the posterior of θ, and pull the largest x·θ.

    The prior is N(0, prior_sd² I), and the noise is normal with `reward_sd`.
    """

    prior_sd: float = 1.0
    reward_sd: float = 1.0

    def __check_init__(self) -> None:
        self.require(prior_sd=POSITIVE, reward_sd=POSITIVE)

    @property
    def penalty(self) -> Any:
        return (self.reward_sd / self.prior_sd) ** 2

    def posterior(self, state: Ridge, context: Array) -> Normal:  # type: ignore[override]
        """Return the belief about each arm's mean in this context."""
        require_independent(self, state.theta)
        sd = jnp.maximum(self.reward_sd * state.widths(context), 1e-15)  # x may be 0
        return Normal(predicted(state.theta, context), sd**-2)

    def select(self, key: Array, state: Ridge, t: Scalar, context: Array) -> Array:  # type: ignore[override]
        draw_key, tie_key = jax.random.split(key)
        return sampling.random_argmax(tie_key, self.draw_scores(draw_key, state, t, context))

    def draw_scores(self, key: Array, state: Ridge, t: Scalar, context: Array) -> Array:  # type: ignore[override]
        return state.drawn(key, context, self.reward_sd)
