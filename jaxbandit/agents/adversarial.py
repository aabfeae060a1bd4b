"""Agents for rewards in [0, 1] that an adversary may choose. T is the horizon, k the arms."""

import math
from typing import Any, NamedTuple, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.base import PolicyAgent
from jaxbandit.core.agent import Pull, State
from jaxbandit.core.checks import AT_LEAST_ONE, FRACTION, NON_NEGATIVE, POSITIVE
from jaxbandit.sampling.special import softmax
from jaxbandit.support import UNIT, Support


class _ImportanceWeighted(PolicyAgent[State]):
    float32_steps = 2**16  # then a step's gain is lost in a large log weight
    instead = "GradientBandit or Softmax"

    @property
    def accepts(self) -> Support:
        return UNIT

    def chance(self, state: Any, pull: Pull, t: Any = None) -> Array:
        """Return the chance with which the arm was really drawn, or else the agent's own."""
        return (
            self.probabilities(state, t)[pull.arm] if pull.probability is None else pull.probability
        )


def _given_or(value: Any, default: Any) -> Array:
    return jnp.asarray(default if value is None else value, float)


def _raised(log_weight: Array, arm: Array, amount: Array) -> Array:
    """Keep the largest log weight at 0, where float32 is finest."""
    log_weight = log_weight.at[arm].add(amount)
    return log_weight - log_weight.max()


class Exp3State(NamedTuple):
    log_weight: Array
    gamma: Array


@final
class Exp3(_ImportanceWeighted[Exp3State]):
    """Draw from (1 - γ) w / Σw + γ / k, and multiply the pulled arm's w by exp(γ r / (k p)).

    Auer, Cesa-Bianchi, Freund and Schapire (2002). None is their corollary 3.2:
    γ = min(1, √(k ln k / ((e - 1) T))).
    """

    gamma: float | None = None

    def __check_init__(self) -> None:
        self.require(gamma=FRACTION)

    def init(self, arms: int, horizon: int) -> Exp3State:
        tuned = min(1, math.sqrt(arms * math.log(arms) / ((math.e - 1) * horizon)))
        return Exp3State(jnp.zeros(arms), _given_or(self.gamma, tuned))

    def probabilities(self, state: Exp3State, t: Any) -> Array:
        return (1 - state.gamma) * softmax(state.log_weight) + state.gamma / len(state.log_weight)

    def update(self, state: Exp3State, pull: Pull) -> Exp3State:
        gain = state.gamma * pull.reward / (len(state.log_weight) * self.chance(state, pull))
        return state._replace(log_weight=_raised(state.log_weight, pull.arm, gain))


class Exp3SState(NamedTuple):
    log_weight: Array
    gamma: Array
    alpha: Array


@final
class Exp3S(_ImportanceWeighted[Exp3SState]):
    """Exp3 in which each step also gives every arm e α / k of the total weight.

    Auer, Cesa-Bianchi, Freund and Schapire (2002). None is their corollary 8.3, for a best arm
    that holds for S = `segments` stretches: α = 1 / T and
    γ = min(1, √(k (S ln(k T) + e) / ((e - 1) T))).
    """

    gamma: float | None = None
    alpha: float | None = None
    segments: float = 1.0

    def __check_init__(self) -> None:
        self.require(gamma=FRACTION, alpha=NON_NEGATIVE, segments=AT_LEAST_ONE)

    def init(self, arms: int, horizon: int) -> Exp3SState:
        hardness = self.segments * math.log(arms * horizon) + math.e
        tuned = jnp.minimum(1, jnp.sqrt(arms * hardness / ((math.e - 1) * horizon)))
        return Exp3SState(
            jnp.zeros(arms), _given_or(self.gamma, tuned), _given_or(self.alpha, 1 / horizon)
        )

    def probabilities(self, state: Exp3SState, t: Any) -> Array:
        return (1 - state.gamma) * softmax(state.log_weight) + state.gamma / len(state.log_weight)

    def update(self, state: Exp3SState, pull: Pull) -> Exp3SState:
        arms = len(state.log_weight)
        gain = state.gamma * pull.reward / (arms * self.chance(state, pull))
        # Only a wrapper's small chance can push the gain past 1, let alone to the cap.
        grown = softmax(state.log_weight).at[pull.arm].multiply(jnp.exp(jnp.minimum(gain, 80)))
        shared = jnp.log(grown + math.e * state.alpha / arms)
        # With nothing shared, a weight can fall below the smallest float and rise again.
        unshared = _raised(state.log_weight, pull.arm, gain)
        return state._replace(log_weight=jnp.where(state.alpha > 0, shared, unshared))


class Exp3IXState(NamedTuple):
    log_weight: Array
    eta: Array
    gamma: Array


@final
class Exp3IX(_ImportanceWeighted[Exp3IXState]):
    """Draw from w / Σw, and multiply the pulled arm's w by exp(-η (1 - r) / (p + γ)).

    Neu (2015). None is his theorem 1: η = √(2 ln k / (k T)) and γ = η / 2.
    """

    eta: float | None = None
    gamma: float | None = None

    def __check_init__(self) -> None:
        self.require(eta=POSITIVE, gamma=NON_NEGATIVE)

    def init(self, arms: int, horizon: int) -> Exp3IXState:
        eta = _given_or(self.eta, math.sqrt(2 * math.log(arms) / (arms * horizon)))
        return Exp3IXState(jnp.zeros(arms), eta, _given_or(self.gamma, eta / 2))

    def probabilities(self, state: Exp3IXState, t: Any) -> Array:
        return softmax(state.log_weight)

    def update(self, state: Exp3IXState, pull: Pull) -> Exp3IXState:
        loss = (1 - pull.reward) / (self.chance(state, pull) + state.gamma)
        return state._replace(log_weight=_raised(state.log_weight, pull.arm, -state.eta * loss))


class Losses(NamedTuple):
    loss: Array  # estimated, less the smallest
    steps: Array


@final
class TsallisINF(_ImportanceWeighted[Losses]):
    """Draw from w = 4 / (η (L - x))², where η = c / √t and x makes the weights sum to 1.

    L sums the estimated losses (1 - r) / p. Zimmert and Seldin (2021), with α = ½. With
    `reduced_variance` the estimate is (1 - r - B) / p + B, where B = ½ for arms with w >= η².
    None is their theorem 1: c = 2, or 4 with reduced variance.
    """

    c: float | None = None
    reduced_variance: bool = False

    def __check_init__(self) -> None:
        self.require(c=POSITIVE)

    def init(self, arms: int, horizon: int) -> Losses:
        return Losses(jnp.zeros(arms), jnp.zeros((), jnp.int32))

    def _eta(self, t: Any) -> Array:
        return _given_or(self.c, 4 if self.reduced_variance else 2) / jnp.sqrt(t)

    def probabilities(self, state: Losses, t: Any) -> Array:
        lag, shift = self._eta(t) / 2 * state.loss, jnp.ones(())
        # Newton's method on (Σw)^(-1/2), which is almost straight in the shift.
        for _ in range(4 if len(lag) <= 32 else 6):
            root = 1 / (lag + shift)
            total = jnp.sum(root**2)
            shift += total * (jnp.sqrt(total) - 1) / jnp.sum(root**3)
        weight = 1 / (lag + shift) ** 2
        return weight / weight.sum()

    def update(self, state: Losses, pull: Pull) -> Losses:
        t = state.steps + 1
        base = jnp.zeros_like(state.loss)
        if self.reduced_variance:
            base = jnp.where(self.probabilities(state, t) >= self._eta(t) ** 2, 0.5, base)
        estimate = (1 - pull.reward - base[pull.arm]) / self.chance(state, pull, t)
        loss = (state.loss + base).at[pull.arm].add(estimate)
        return Losses(loss - loss.min(), t)
