"""Agents that gather evidence for the best arm, and Chernoff's rule for when it is enough."""

import abc
import dataclasses
import math
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.estimates import ActionValues, AveragingAgent, WithValues, unpulled_first
from jaxbandit.agents.wrappers.timing import with_timing_of
from jaxbandit.core.actions import ONE_ARM, require_one_arm
from jaxbandit.core.agent import Agent, Pull, Scalar, State
from jaxbandit.core.checks import OPEN_FRACTION, POSITIVE
from jaxbandit.core.confidence import AssumesNoise
from jaxbandit.core.divergences import FAMILIES, FAMILY_NAMES, divergence, kl_upper_bound
from jaxbandit.core.environment import Environment
from jaxbandit.core.identification import THRESHOLDS, threshold_at
from jaxbandit.core.identification import likelihood_ratios as likelihood_ratios
from jaxbandit.core.identification import optimal_weights as optimal_weights
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.sampling import random_argmax, uniform
from jaxbandit.support import Support


class _Identifying(AssumesNoise, AveragingAgent[State]):
    """An agent that weighs the evidence for the best arm by the divergence of one family."""

    identifies = True
    instead = "leaving family out, or family='gaussian'"
    float32_steps = math.inf

    def __check_init__(self) -> None:
        self.require(family=FAMILY_NAMES, sd=POSITIVE)

    @property
    def accepts(self) -> Support:
        return FAMILIES[self.assumed.family].support

    def init(self, arms: int, horizon: int) -> Any:
        return ActionValues.start(arms, lasting=True)

    def recommend(self, key: Array, state: Any) -> Array:
        return random_argmax(key, jnp.where(state.count > 0, state.value, -jnp.inf))


class _Confident(_Identifying[State], IndexAgent[State]):
    delta: float = 0.05
    family: str | None = None
    sd: float | None = None
    threshold: str = "heuristic"

    def __check_init__(self) -> None:
        self.require(delta=OPEN_FRACTION, threshold=THRESHOLDS)

    def _level(self, arms: int, pulls: Scalar) -> Array:
        return threshold_at(self.threshold, self.assumed.family, self.delta, arms, pulls)


@final
class TrackAndStop(_Confident[ActionValues]):
    """Keep each arm's pulls at its optimal weight, and stop by Chernoff's rule.

    It pulls the least pulled arm while that has N < √t - k/2, and otherwise the arm with the
    largest t w* - N. This is Garivier and Kaufmann's (2016) D-tracking. For the fields, see
    `ChernoffStop`.
    """

    def index(self, state: ActionValues, t: Scalar) -> Array:
        count, pulls = state.count.astype(float), jnp.asarray(t - 1, float)
        is_forced = count.min() < jnp.maximum(jnp.sqrt(pulls) - len(count) / 2, 0.5)
        behind = count.sum() * optimal_weights(self.assumed.family, state.value) - count
        return jnp.where(is_forced, -count, behind)

    def done(self, state: ActionValues, t: Scalar) -> Array:
        family, sd = self.assumed
        least = likelihood_ratios(family, state.value, state.count, sd).min()
        return (least > self._level(len(state.count), t)) & (state.count.min() > 0)


@dataclasses.dataclass(frozen=True)
class Pairs(WithValues):
    seen: Array
    scores: Array  # for the next pull
    upper: Array  # as they were before this pair
    apart: Array


@final
class LUCB(_Confident[Pairs]):
    """Pull in pairs the empirical best and its closest rival, until their bounds part.

    The rival is the other arm with the highest q such that N kl(Q, q) <= β. This is Kaufmann and
    Kalyanakrishnan's (2013) KL-LUCB. For β and the fields, see `ChernoffStop`.
    """

    def init(self, arms: int, horizon: int) -> Pairs:
        unknown = jnp.full(arms, jnp.inf, float)
        return Pairs(
            super().init(arms, horizon), jnp.int32(0), unknown, unknown, jnp.asarray(False)
        )

    def index(self, state: Pairs, t: Scalar) -> Array:
        return unpulled_first(state.values.count, state.scores)

    def update(self, state: Pairs, pull: Pull) -> Pairs:
        values, seen = state.values.observe(pull), state.seen + 1
        arms, (family, sd) = jnp.arange(len(values.count)), self.assumed

        def after_leader() -> tuple[Array, Array, Array]:
            return jnp.where(arms == pull.arm, -jnp.inf, state.upper), state.upper, state.apart

        def after_pair() -> tuple[Array, Array, Array]:
            budget = self._level(len(arms), seen) / values.count
            upper = kl_upper_bound(family, values.value, budget, sd)
            upper, leader = unpulled_first(values.count, upper), jnp.argmax(values.value)
            best, rival = values.value[leader], jnp.where(arms == leader, -jnp.inf, upper).max()
            # The leader's lower bound is above the rival's upper one.
            far = divergence(family, best, rival, sd) > budget[leader]
            return values.value, upper, (best > rival) & (far | (len(arms) == 1))

        ends_pair = (seen - len(arms)) % 2 == 0
        return Pairs(values, seen, *lax.cond(ends_pair, after_pair, after_leader))

    def done(self, state: Pairs, t: Scalar) -> Array:
        return state.apart

    def offers(self, method: str) -> bool:
        return super().offers(method) and method not in ("discount", "remove")


@final
class TopTwo(_Identifying[ActionValues]):
    """Pull the empirical best with chance `beta`, and else the arm with the least Z + ln N.

    Jourdan and others' (2022) EB-TCI. It has no stop of its own: use `ChernoffStop`.
    """

    beta: float = 0.5
    family: str | None = None
    sd: float | None = None

    def __check_init__(self) -> None:
        self.require(beta=OPEN_FRACTION)

    def select(self, key: Array, state: ActionValues, t: Scalar) -> Array:
        leader_key, coin_key, rival_key = jax.random.split(key, 3)
        count, (family, sd) = state.count.astype(float), self.assumed
        leader = random_argmax(leader_key, unpulled_first(count, state.value))
        costs = likelihood_ratios(family, state.value, count, sd, leader) + jnp.log(count)
        leads = (uniform(coin_key) < self.beta) | (count.min() == 0)
        return jnp.where(leads, leader, random_argmax(rival_key, -costs))


class _Judging(StopRule):
    """Stop when an agent that only watches would."""

    float32_steps = math.inf

    @property
    @abc.abstractmethod
    def judge(self) -> Agent: ...

    def init(self, arms: int, horizon: int) -> Any:
        return self.judge.init(arms, horizon)

    def update(self, state: Any, pull: Pull) -> Any:
        return self.judge.update(state, pull)

    def done(self, state: Any, t: Scalar) -> Array:
        return self.judge.done(state, t)


@final
class _InTime(_Judging):
    timed: Agent

    @property
    def judge(self) -> Agent:
        return self.timed


@final
class ChernoffStop(AssumesNoise, _Judging):
    """Stop once every arm is pulled and the least Z(a) passes β, for an error rate of `delta`.

    Z(a) is the evidence that the empirical best arm beats arm a, for rewards of this `family` and
    `sd`, as in `KLUCB`. None takes the environment's. The usual β = ln((ln t + 1)/δ) is a
    heuristic with no proof, and `threshold="proven"` takes a larger one. The rule sees a reward
    only when the agent does.
    """

    delta: float = 0.05
    family: str | None = None
    sd: float | None = None
    threshold: str = "heuristic"

    identifies = True

    def __check_init__(self) -> None:
        self.require(delta=OPEN_FRACTION, family=FAMILY_NAMES, sd=POSITIVE, threshold=THRESHOLDS)

    @property
    def judge(self) -> Agent:
        return TrackAndStop(self.delta, self.family, self.sd, self.threshold)

    def watching(self, agent: Agent, env: Environment) -> StopRule:
        require_one_arm("ChernoffStop", np.zeros((env.expected_action() or ONE_ARM).shape, int))
        if not self.judge.accepts.contains(support := Support(*env.support)):
            raise ValueError(
                f"{self!r} needs rewards that are {self.judge.accepts}, but {type(env).__name__} "
                f"rewards are {support}. Try {self.judge.instead}."
            )
        return _InTime(with_timing_of(agent, self.judge))
