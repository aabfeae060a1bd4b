"""The replay of Li, Chu, Langford and Wang (2011), as a study of one agent in a log."""

import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.agents.bayes.gittins import Gittins
from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.api.simulate import simulate
from jaxbandit.core.actions import ONE_ARM, ArmsAction
from jaxbandit.core.agent import Agent, Pull, Scalar
from jaxbandit.core.context import reads_context
from jaxbandit.core.environment import Environment
from jaxbandit.core.interaction import Step
from jaxbandit.core.recorder import Named, Recorder
from jaxbandit.core.states import when
from jaxbandit.envs.data import support_of
from jaxbandit.logs.log import Log
from jaxbandit.recording.policy_values import Extremes, Sums
from jaxbandit.sampling import uniform
from jaxbandit.support import Support

_RUNS = 8
_ROUNDING = 0.02  # by which a logged chance may differ from 1 / arms, as a share of it


@final
class _Rows(Environment):
    """Pays a row's reward if its arm is chosen. Runs start in the first `spread` of the rows."""

    arm: np.ndarray
    rewards: np.ndarray
    contexts: np.ndarray | None
    spread: float
    arms: int
    support: Support = eqx.field(static=True)

    def init(self, key: Array) -> Array:
        return (uniform(key) * self.spread * len(self.arm)).astype(int)

    def _row(self, state: Array, t: Scalar) -> Array:
        return (state + t - 1) % len(self.arm)

    def context(self, state: Array, t: Scalar) -> Any:
        return None if self.contexts is None else jnp.asarray(self.contexts)[self._row(state, t)]

    def respond(self, key: Array, state: Array, action: Any, t: Scalar) -> tuple[Array, Any]:
        matches = action == jnp.asarray(self.arm)[self._row(state, t)]
        return jnp.where(matches, jnp.asarray(self.rewards)[self._row(state, t)], 0), matches

    def regret(self, state: Any, action: Any, t: Scalar) -> Array:
        return jnp.zeros(())

    def expected_action(self) -> ArmsAction:
        return ONE_ARM

    def one_arm_problem(self) -> None:
        return None


class _Progress(NamedTuple):
    inner: Any
    matches: Array


@final
class _OnMatches(Wrapper[_Progress]):
    """The agent lives only through the rows on which it chooses the logged arm."""

    float32_steps = math.inf

    def validate(self, arms: int, horizon: int) -> None:
        self.agent.validate(arms, max(horizon // arms, 1))

    def init(self, arms: int, horizon: int) -> _Progress:
        return _Progress(self.agent.init(arms, max(horizon // arms, 1)), jnp.zeros((), int))

    def view(self, state: _Progress, t: Scalar) -> tuple[Any, Scalar]:
        return state.inner, state.matches + 1

    def update(self, state: _Progress, pull: Pull) -> _Progress:
        own = pull._replace(t=state.matches + 1, feedback=None)
        inner = when(pull.feedback, lambda inner: self.agent.update(inner, own), state.inner)
        return _Progress(inner, state.matches + pull.feedback)


@final
class _Matched(Recorder):
    origin: float

    def init(self, arms: int, horizon: int) -> Array:
        return jnp.zeros(3)

    def update(self, record: Array, state: Any, step: Step) -> Array:
        surplus = step.reward - self.origin
        return record + jnp.where(step.feedback, jnp.stack([1, surplus, surplus**2]), 0)

    def final(self, record: Array, state: Any) -> Named:
        return {"moments": record}


def _is_gittins(part: Any) -> bool:
    """Its table needs to cover only the agent's own steps, and not all rows."""
    return isinstance(part, Gittins)


def require_uniform(log: Log) -> None:
    for row in np.flatnonzero(abs(log.probability * log.arms - 1) > _ROUNDING)[:1]:
        raise ValueError(
            f"Replay is biased unless all {log.arms} arms had the same chance, but row "
            f"{log.index[row]} has {log.probability[row]:g}. A fixed policy can be judged here."
        )


@np.errstate(invalid="ignore", divide="ignore")
def replayed(agent: Agent, log: Log, seed: int) -> tuple[Sums, Extremes, float]:
    """Return a mean run's matched rows as rows of weight 1, and the sd of a run's value.

    A learner's early luck stays with it, which the rewards' own spread does not show. So further
    runs start at other rows.
    """
    require_uniform(log)
    if reads_context(agent) and log.context is None:
        raise ValueError(f"{agent!r} needs contexts, and the log has none.")
    fields = log.arm.astype(np.int32), log.reward, log.features if reads_context(agent) else None
    starts = {"first": 0.0, "any": 1.0}
    rows = {k: _Rows(*fields, x, log.arms, support_of(log.reward)) for k, x in starts.items()}
    options: dict[str, Any] = {"runs": _RUNS, "steps": len(log), "record_at": 1, "seed": seed}
    ready = jax.tree.map(
        lambda x: x.tabulated(max(len(log) // log.arms, 1)) if _is_gittins(x) else x,
        agent,
        is_leaf=_is_gittins,
    )
    result = simulate(
        {repr(agent): _OnMatches(ready)}, rows, keep=_Matched(log.reward[0]), **options
    )
    in_order, from_anywhere = result.moments.values[0]
    count, total, squares = in_order.mean(0)
    sums = Sums(count, count, count, total, total, squares, count, 0, 0, 0)
    luck = np.std(from_anywhere[:, 1] / from_anywhere[:, 0], ddof=1)
    return sums, Extremes(1, log.reward.min(), log.reward.max()), float(luck)
