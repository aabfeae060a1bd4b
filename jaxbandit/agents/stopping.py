"""Built-in rules that end a run early."""

import math
from typing import Any, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.agents.bayes.posteriors import ScaledT
from jaxbandit.agents.bayes.quadrature import chance_of_being_best
from jaxbandit.agents.bayes.thompson import BetaThompson, ThompsonAgent
from jaxbandit.agents.estimates import ActionMoments, AveragingAgent
from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.agents.wrappers.timing import batch_size, with_timing_of
from jaxbandit.core.actions import ListFeedback, after_each_seen, require_one_arm
from jaxbandit.core.agent import Agent, Pull, Scalar
from jaxbandit.core.checks import AT_LEAST_ONE, MOST_STEPS, NON_NEGATIVE, OPEN_FRACTION
from jaxbandit.core.environment import Environment
from jaxbandit.core.pairing import require_suited
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.support import BINARY, Support


@final
class _UnitFree(ThompsonAgent[ActionMoments], AveragingAgent[ActionMoments]):
    """Normal rewards with a flat prior on each mean, so that no origin or unit is preferred.

    Each arm's variance has one prior observation, at the variance of all rewards together. Without
    it, an arm that has paid the same a few times would be known exactly.
    """

    def init(self, arms: int, horizon: int) -> ActionMoments:
        return ActionMoments.start(arms)

    def posterior(self, state: ActionMoments) -> ScaledT:
        count, mean = jnp.maximum(state.count, 1).astype(float), state.value - state.value[0]
        between = jnp.sum(count * (mean - jnp.average(mean, weights=count)) ** 2)
        pooled = (state.m2.sum() + between) / jnp.maximum(count.sum() - 1, 1)
        unit = jnp.sqrt(jnp.where(pooled > 0, pooled, 1))
        return ScaledT(count, mean / unit, jnp.sqrt(state.m2 / unit**2 + 1) / count)


class _Evidence(NamedTuple):
    model: Any
    count: Array  # type: ignore[assignment]


@final
class _Judge(Wrapper[_Evidence]):
    """A model, and how much it has seen. Rewards reach it as (reward - low) / unit."""

    least: int  # rewards from each arm before any can be called the best
    low: float = 0.0
    unit: float = 1.0

    float32_steps = math.inf

    def init(self, arms: int, horizon: int) -> _Evidence:
        return _Evidence(self.agent.init(arms, horizon), jnp.zeros(arms, jnp.int32))

    def update(self, state: _Evidence, pull: Pull) -> _Evidence:
        if isinstance(pull.feedback, ListFeedback):
            return after_each_seen(pull, self.update, state)
        require_one_arm("PosteriorStop", pull.arm)
        if self.accepts == BINARY:
            pull = pull._replace(reward=jnp.round((pull.reward - self.low) / self.unit))
        return _Evidence(self.agent.update(state.model, pull), state.count.at[pull.arm].add(1))

    def probabilities(self, state: _Evidence, t: Scalar) -> Array:
        chances = chance_of_being_best(self.agent.posterior(state.model))
        return jnp.where(state.count.min() >= self.least, chances, 0)


def _default_judge(env: Environment) -> _Judge:
    if BINARY.contains(Support(*env.support)):
        return _Judge(BetaThompson(), 1)
    listed = (env.one_arm_problem() or env).listed_rewards(MOST_STEPS)
    if listed is not None and len(values := np.unique(listed)) == 2:
        return _Judge(BetaThompson(), 1, values[0], values[1] - values[0])
    return _Judge(_UnitFree(), 2)


@final
class PosteriorStop(StopRule):
    """Stop once some arm's posterior probability of being the best reaches `threshold`.

    It looks after every `every` steps, by default at the end of each of the agent's batches, and
    from step `earliest` on, once every arm has data. It sees a reward only when the agent does.
    `model` is the Thompson agent whose posterior it uses. The default is BetaThompson() for
    rewards with two values, and otherwise a normal model that has no units.
    """

    threshold: float = 0.95
    every: int | None = None
    earliest: int = 0
    model: Agent | None = None

    float32_steps = math.inf

    def __check_init__(self) -> None:
        self.require(threshold=OPEN_FRACTION, every=AT_LEAST_ONE, earliest=NON_NEGATIVE)
        self.require_kind("model", Agent | None, "a Thompson agent")

    def watching(self, agent: Agent, env: Environment) -> "PosteriorStop":
        if self.model is None:
            judge = _default_judge(env)
        elif self.model.offers("posterior"):
            require_suited(self.model, env, 1)
            judge = _Judge(self.model, 1)
        else:
            raise TypeError(f"PosteriorStop.model must be a Thompson agent, got {self.model!r}.")
        every = self.every or batch_size(agent)
        return PosteriorStop(self.threshold, every, self.earliest, with_timing_of(agent, judge))

    @property
    def _model(self) -> Agent:
        if self.model is None:
            raise ValueError("To use PosteriorStop by hand, take rule.watching(agent, env) first.")
        return self.model

    def init(self, arms: int, horizon: int) -> Any:
        return self._model.init(arms, horizon)

    def update(self, state: Any, pull: Pull) -> Any:
        return self._model.update(state, pull)

    def done(self, state: Any, t: Scalar) -> Array:
        def sure() -> Array:
            return self._model.probabilities(state, t + 1).max() >= self.threshold

        every, earliest = (min(n, MOST_STEPS + 1) for n in (self.every or 1, self.earliest))
        return lax.cond((t % every == 0) & (t >= earliest), sure, lambda: jnp.asarray(False))
