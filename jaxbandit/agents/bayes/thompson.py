"""Thompson sampling (Thompson, 1933) with conjugate priors."""

import abc
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.bayes.posteriors import LogGamma, LogitBeta, Normal, Posterior, ScaledT
from jaxbandit.agents.estimates import ActionMoments, ActionValues, AveragingAgent
from jaxbandit.agents.estimates.normal_belief import NormalBelief, float32_steps_for
from jaxbandit.core.agent import Agent, Pull, Scalar, State
from jaxbandit.core.checks import FINITE, POSITIVE, Range
from jaxbandit.core.fields import Numbers
from jaxbandit.core.forwarding import Forwarding
from jaxbandit.sampling import random_argmax
from jaxbandit.support import BINARY, COUNTS, NON_NEGATIVE_REAL, Support


class ThompsonAgent(Agent[State]):
    """Make one exact draw from each arm's posterior, and pull the highest."""

    @abc.abstractmethod
    def posterior(self, state: State) -> Posterior:
        """Return the belief about each arm's mean."""

    def select(self, key: Array, state: State, t: Scalar) -> Array:
        draw_key, tie_key = jax.random.split(key)
        return random_argmax(tie_key, self.posterior(state).sample(draw_key))

    @property
    def symmetric(self) -> bool:
        return all(jnp.ndim(value) == 0 for value in self.arguments().values())

    def validate(self, arms: int, horizon: int) -> None:
        self.require_per_arm(arms)


class ThroughModel(Forwarding[State]):
    """An agent that chooses in its own way from the posterior of a Thompson agent, its `model`."""

    model: eqx.AbstractVar[ThompsonAgent]

    def __check_init__(self) -> None:
        self.require_kind("model", ThompsonAgent, "a Thompson agent")

    @property
    def delegate(self) -> ThompsonAgent:
        return self.model

    def passes_on(self, method: str) -> bool:
        return method not in ("probabilities", "posterior", "draw_scores")

    @property
    def instead(self) -> str:
        return f"model={self.model.instead}()"


@final
class BetaThompson(ThompsonAgent[LogitBeta]):
    """Thompson sampling for rewards of 0 or 1, from a Beta(alpha, beta) prior.

    Each prior parameter is one number, or one for each arm.
    """

    alpha: float | Numbers = 1.0
    beta: float | Numbers = 1.0

    instead = "GaussianThompson"
    float32_steps = 2**24  # it only counts

    def __check_init__(self) -> None:
        self.require(alpha=POSITIVE, beta=POSITIVE)

    @property
    def accepts(self) -> Support:
        return BINARY

    def init(self, arms: int, horizon: int) -> LogitBeta:
        return LogitBeta(*(jnp.full(arms, jnp.asarray(x), float) for x in (self.alpha, self.beta)))

    def posterior(self, state: LogitBeta) -> LogitBeta:
        return state

    def update(self, state: LogitBeta, pull: Pull) -> LogitBeta:
        alpha = state.alpha.at[pull.arm].add(pull.reward)
        return LogitBeta(alpha, state.beta.at[pull.arm].add(1 - pull.reward))

    def discount(self, state: LogitBeta, factors: Array) -> LogitBeta:
        priors = self.init(len(factors), 1)
        return LogitBeta(*(p + factors * (x - p) for x, p in zip(state, priors, strict=True)))

    def remove(self, state: LogitBeta, pull: Pull) -> LogitBeta:
        alpha = state.alpha.at[pull.arm].add(-pull.reward)
        beta = state.beta.at[pull.arm].add(pull.reward - 1)
        # The data are whole counts; rounding them keeps a small prior exact.
        priors = self.init(len(alpha), 1)
        return LogitBeta(
            *(p + jnp.round(x - p) for x, p in zip((alpha, beta), priors, strict=True))
        )


@final
class GaussianThompson(ThompsonAgent[NormalBelief]):
    """Thompson sampling for normal rewards of known sd, from a normal prior.

    `prior_sd=inf` is the flat prior, which pulls each arm once first. Each prior parameter is
    one number, or one for each arm.
    """

    prior_mean: float | Numbers = 0.0
    prior_sd: float | Numbers = 1.0
    reward_sd: float = 1.0

    def __check_init__(self) -> None:
        self.require(
            prior_mean=FINITE, prior_sd=Range(lambda x: x > 0, "positive"), reward_sd=POSITIVE
        )

    @property
    def float32_steps(self) -> float | None:
        return float32_steps_for(self.reward_sd)

    def init(self, arms: int, horizon: int) -> NormalBelief:
        return NormalBelief.start(arms, self.prior_mean, self.prior_sd)

    def posterior(self, state: NormalBelief) -> Normal:
        return Normal(state.mean, state.precision)

    def update(self, state: NormalBelief, pull: Pull) -> NormalBelief:
        arm, weight = pull.arm, self.reward_sd**-2
        step = weight / (state.precision[arm] + weight)
        return state.moved(pull, (pull.reward - state.mean[arm]) * step, weight)

    def discount(self, state: NormalBelief, factors: Array) -> NormalBelief:
        return state.discount(factors, self.init(len(state.mean), 1))

    def remove(self, state: NormalBelief, pull: Pull) -> NormalBelief:
        return state.remove(pull, self.init(len(state.mean), 1), self.reward_sd**-2)


@final
class NormalGammaThompson(ThompsonAgent[ActionMoments], AveragingAgent[ActionMoments]):
    """Thompson sampling for normal rewards of unknown variance.

    The prior is precision ~ Gamma(shape, rate) and mean ~ N(prior_mean, variance / prior_count),
    so each arm's mean has a Student's t posterior.
    """

    prior_mean: float = 0.0
    prior_count: float = 1.0
    shape: float = 1.0
    rate: float = 1.0

    def __check_init__(self) -> None:
        self.require(prior_mean=FINITE, prior_count=POSITIVE, shape=POSITIVE, rate=POSITIVE)

    def init(self, arms: int, horizon: int) -> ActionMoments:
        return ActionMoments.start(arms)

    def posterior(self, state: ActionMoments) -> ScaledT:
        weight, shift = self.prior_count + state.count, state.value - self.prior_mean
        share, shape = state.count / weight, self.shape + state.count.astype(float) / 2
        rate = self.rate + (state.m2 + self.prior_count * share * shift**2) / 2
        return ScaledT(
            2 * shape, self.prior_mean + share * shift, jnp.sqrt(rate / (shape * weight))
        )


class _GammaPrior(ThompsonAgent[ActionValues], AveragingAgent[ActionValues]):
    shape: float = 1.0
    rate: float = 1.0

    instead = "NormalGammaThompson"

    def __check_init__(self) -> None:
        self.require(shape=POSITIVE, rate=POSITIVE)


@final
class PoissonThompson(_GammaPrior):
    """Thompson sampling for counts: each mean is Gamma(shape + Σr, rate + N)."""

    @property
    def accepts(self) -> Support:
        return COUNTS

    def posterior(self, state: ActionValues) -> LogGamma:
        total = jnp.maximum(state.value * state.count, 0)
        return LogGamma(self.shape + total, self.rate + state.count, 1)


@final
class ExponentialThompson(_GammaPrior):
    """Thompson sampling for exponential rewards: 1 / mean is Gamma(shape + N, rate + Σr)."""

    @property
    def accepts(self) -> Support:
        return NON_NEGATIVE_REAL

    def posterior(self, state: ActionValues) -> LogGamma:
        total = jnp.maximum(state.value * state.count, 0)
        return LogGamma(self.shape + state.count, self.rate + total, -1)
