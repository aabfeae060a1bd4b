"""Thompson sampling (Thompson, 1933) with conjugate priors."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.action_values import ActionMoments, ActionValues, AveragingAgent
from jaxbandit.agents.bayes.posteriors import LogGamma, LogitBeta, Normal, Posterior, ScaledT
from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.checks import FINITE, POSITIVE, Range
from jaxbandit.sampling import random_argmax
from jaxbandit.support import BINARY, COUNTS, NON_NEGATIVE_REAL, Support


class ThompsonAgent(Agent):
    """Make one exact draw from each arm's posterior, and pull the highest."""

    @abc.abstractmethod
    def posterior(self, state: Any) -> Posterior: ...

    def select(self, key: Array, state: Any, t: Array) -> Array:
        draw_key, tie_key = jax.random.split(key)
        return random_argmax(tie_key, self.posterior(state).sample(draw_key))

    @property
    def symmetric(self) -> bool:
        return all(jnp.ndim(value) == 0 for value in self.arguments().values())

    def validate(self, arms: int, horizon: int) -> None:
        self.require_per_arm(arms)


class BetaThompson(ThompsonAgent):
    """Thompson sampling for rewards of 0 or 1, from a Beta(alpha, beta) prior.

    Each prior parameter is one number, or one for each arm.
    """

    alpha: float | Array = 1.0
    beta: float | Array = 1.0

    instead: ClassVar[str] = "GaussianThompson"

    def __check_init__(self) -> None:
        self.require(alpha=POSITIVE, beta=POSITIVE)

    @property
    def accepts(self) -> Support:
        return BINARY

    def init(self, arms: int, horizon: int) -> LogitBeta:
        return LogitBeta(jnp.full(arms, self.alpha, float), jnp.full(arms, self.beta, float))

    def posterior(self, state: LogitBeta) -> LogitBeta:
        return state

    def update(self, state: LogitBeta, pull: Pull) -> LogitBeta:
        alpha = state.alpha.at[pull.arm].add(pull.reward)
        return LogitBeta(alpha, state.beta.at[pull.arm].add(1 - pull.reward))

    def discount(self, state: LogitBeta, factors: Array) -> LogitBeta:
        alpha = self.alpha + factors * (state.alpha - self.alpha)
        return LogitBeta(alpha, self.beta + factors * (state.beta - self.beta))

    def remove(self, state: LogitBeta, pull: Pull) -> LogitBeta:
        alpha = state.alpha.at[pull.arm].add(-pull.reward)
        beta = state.beta.at[pull.arm].add(pull.reward - 1)
        # The data are whole counts; rounding them keeps a small prior exact.
        return LogitBeta(
            self.alpha + jnp.round(alpha - self.alpha), self.beta + jnp.round(beta - self.beta)
        )


class GaussianThompson(ThompsonAgent):
    """Thompson sampling for normal rewards of known sd, from a normal prior.

    `prior_sd=inf` is the flat prior, which pulls each arm once first. Each prior parameter is
    one number, or one for each arm.
    """

    prior_mean: float | Array = 0.0
    prior_sd: float | Array = 1.0
    reward_sd: float = 1.0

    def __check_init__(self) -> None:
        self.require(
            prior_mean=FINITE, prior_sd=Range(lambda x: x > 0, "positive"), reward_sd=POSITIVE
        )

    def init(self, arms: int, horizon: int) -> Normal:
        return Normal(
            jnp.full(arms, self.prior_mean, float), jnp.full(arms, self.prior_sd**-2, float)
        )

    def posterior(self, state: Normal) -> Normal:
        return state

    def update(self, state: Normal, pull: Pull) -> Normal:
        weight = self.reward_sd**-2
        move = (pull.reward - state.mean[pull.arm]) * (
            weight / (state.precision[pull.arm] + weight)
        )
        return Normal(state.mean.at[pull.arm].add(move), state.precision.at[pull.arm].add(weight))

    def discount(self, state: Normal, factors: Array) -> Normal:
        prior = self.prior_sd**-2
        precision = prior + factors * (state.precision - prior)
        kept = factors * state.precision / jnp.where(precision > 0, precision, 1)
        return Normal(self.prior_mean + kept * (state.mean - self.prior_mean), precision)

    def remove(self, state: Normal, pull: Pull) -> Normal:
        prior, weight = self.init(len(state.mean), 1), self.reward_sd**-2
        mean, least = state.mean[pull.arm], prior.precision[pull.arm]
        count = jnp.round((state.precision[pull.arm] - least) / weight) - 1
        precision = least + count * weight
        mean = jnp.where(
            count > 0, mean + (mean - pull.reward) * weight / precision, prior.mean[pull.arm]
        )
        return Normal(
            state.mean.at[pull.arm].set(mean), state.precision.at[pull.arm].set(precision)
        )


class NormalGammaThompson(ThompsonAgent, AveragingAgent):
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


class PoissonThompson(ThompsonAgent, AveragingAgent):
    """Thompson sampling for counts: each mean is Gamma(shape + Σr, rate + N)."""

    shape: float = 1.0
    rate: float = 1.0

    instead: ClassVar[str] = "NormalGammaThompson"

    def __check_init__(self) -> None:
        self.require(shape=POSITIVE, rate=POSITIVE)

    @property
    def accepts(self) -> Support:
        return COUNTS

    def posterior(self, state: ActionValues) -> LogGamma:
        total = jnp.maximum(state.value * state.count, 0)
        return LogGamma(self.shape + total, self.rate + state.count, 1)


class ExponentialThompson(ThompsonAgent, AveragingAgent):
    """Thompson sampling for exponential rewards: 1 / mean is Gamma(shape + N, rate + Σr)."""

    shape: float = 1.0
    rate: float = 1.0

    instead: ClassVar[str] = "NormalGammaThompson"

    def __check_init__(self) -> None:
        self.require(shape=POSITIVE, rate=POSITIVE)

    @property
    def accepts(self) -> Support:
        return NON_NEGATIVE_REAL

    def posterior(self, state: ActionValues) -> LogGamma:
        total = jnp.maximum(state.value * state.count, 0)
        return LogGamma(self.shape + state.count, self.rate + total, -1)
