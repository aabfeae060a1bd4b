from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import pandas as pd
from jax import Array

from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.agents.wrappers.detectors import Detector, KnownSteps
from jaxbandit.agents.wrappers.forgetting import require_method
from jaxbandit.core.actions import require_one_arm
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import PROBABILITY, one_of
from jaxbandit.core.context import reads_context
from jaxbandit.core.fields import Converted, Numbers
from jaxbandit.core.history import with_histories_like
from jaxbandit.core.states import arrays_only, cast_like, when
from jaxbandit.sampling import bernoulli, uniform_index
from jaxbandit.support import Support


def _as_detector(value: Any) -> Any:
    return KnownSteps(value) if pd.api.types.is_list_like(value) else value


class Watched(NamedTuple):
    inner: Any
    detector: Any
    exploration: Array
    restarts: Array
    first: Any  # with known steps, the inner state that each restart returns to


@final
class Restarting(Wrapper[Watched]):
    """Forget an arm's data ("local") or all arms' ("global") when the detector sees a change.

    With probability `exploration` it pulls any arm, so that a change in a neglected one is seen;
    None, there and for the scope, follows the detector's source. The agent's t is one more than
    the pulls that it remembers.

    A list of steps in the detector's place, such as a `Piecewise`'s `changes`, starts any agent
    afresh after each of them.
    """

    detector: Converted[Detector, Detector | Numbers] = eqx.field(converter=_as_detector)
    scope: str | None = None
    exploration: float | None = None

    def __check_init__(self) -> None:
        self.require(scope=one_of("local", "global"), exploration=PROBABILITY)
        if isinstance(self.detector, KnownSteps):
            if self.scope == "local":
                raise ValueError("Restarting at known steps restarts all arms. Leave out scope.")
            return
        if reads_context(self.agent):
            raise TypeError(
                f"Restarting watches each arm's mean, which for {self.agent!r} moves with the "
                "context. Use SlidingWindow or Discounted, or put Restarting inside PerContext. "
                "If you know when the means change, give those steps in the detector's place."
            )
        require_method(self, "discount")
        self.require_kind("detector", Detector, "one such as GLR(), or a list of steps")

    @property
    def accepts(self) -> Support:
        a, b = Support(*self.agent.accepts), self.detector.accepts
        return Support(max(a.low, b.low), min(a.high, b.high), a.whole or b.whole)

    @property
    def instead(self) -> str:
        if isinstance(self.detector, KnownSteps):
            return self.agent.instead
        return "Restarting(UCB(), GLR(family='gaussian')), or a detector with its threshold given"

    def init(self, arms: int, horizon: int) -> Watched:
        share = (
            self.detector.exploration(arms, horizon)
            if self.exploration is None
            else self.exploration
        )
        inner, detector = self.agent.init(arms, horizon), self.detector.init(arms, horizon)
        first = inner if isinstance(self.detector, KnownSteps) else None
        inner = self.agent.discount(inner, jnp.ones(arms)) if first is None else inner
        return Watched(inner, detector, jnp.asarray(share, float), jnp.int32(0), first)

    def prepare(self, key: Array, state: Watched) -> Watched:
        inner = self.agent.prepare(key, state.inner)
        return state._replace(inner=inner, first=None if state.first is None else inner)

    def view(self, state: Watched, t: Any) -> tuple[Any, Any]:
        return state.inner, self.detector.counts(state.detector).sum() + 1

    def _share(self, state: Watched) -> Array:
        growth = self.detector.growth(state.restarts) if self.exploration is None else 1
        return jnp.minimum(state.exploration * growth, 1)

    def select(self, key: Array, state: Watched, t: Scalar) -> Array:
        if isinstance(self.detector, KnownSteps) and self.exploration is None:
            return super().select(key, state, t)
        explore_key, arm_key = jax.random.split(jax.random.fold_in(key, 2**31))
        forced = uniform_index(arm_key, len(self.detector.counts(state.detector)))
        require_one_arm(
            "Restarting with a detector or exploration", chosen := super().select(key, state, t)
        )
        return jnp.where(bernoulli(explore_key, self._share(state)), forced, chosen)

    def probabilities(self, state: Watched, t: Scalar) -> Array:
        probabilities, share = super().probabilities(state, t), self._share(state)
        return (1 - share) * probabilities + share / len(probabilities)

    def update(self, state: Watched, pull: Pull) -> Watched:
        detector, alarm = self.detector.observe(state.detector, pull)
        if isinstance(self.detector, KnownSteps):
            inner = self.agent.update(state.inner, pull._replace(t=self.view(state, pull.t)[1]))
            state = state._replace(first=with_histories_like(state.first, inner))
            inner = when(
                alarm, lambda own: cast_like(arrays_only(own), arrays_only(state.first)), inner
            )
            return state._replace(inner=inner, detector=detector, restarts=state.restarts + alarm)
        scope = self.scope or self.detector.scope
        in_scope = (jnp.arange(len(self.detector.counts(detector))) == pull.arm) | (
            scope == "global"
        )
        reset = alarm & in_scope
        inner = self.agent.discount(self.agent.update(state.inner, pull), (~reset).astype(float))
        detector = self.detector.restart(detector, reset)
        return state._replace(inner=inner, detector=detector, restarts=state.restarts + alarm)
