from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.agents.wrappers.detectors import Detector
from jaxbandit.agents.wrappers.forgetting import require_method
from jaxbandit.core.agent import Pull
from jaxbandit.core.checks import PROBABILITY, one_of
from jaxbandit.sampling import bernoulli, uniform_index
from jaxbandit.support import Support


class Watched(NamedTuple):
    inner: Any
    detector: Any
    exploration: Array
    restarts: Array


class Restarting(Wrapper):
    """Forget an arm's data ("local") or all arms' ("global") when the detector sees a change.

    With probability `exploration` it pulls any arm, so that a change in a neglected one is seen;
    None is the detector's own formula. The agent's t is one more than the pulls it remembers.
    """

    detector: Detector
    scope: str = "local"
    exploration: float | None = None

    def __check_init__(self) -> None:
        self.require(scope=one_of("local", "global"), exploration=PROBABILITY)
        require_method(self, "discount")
        if not isinstance(self.detector, Detector):
            raise TypeError(
                f"Restarting.detector must be one such as GLR(), got {self.detector!r}."
            )

    @property
    def accepts(self) -> Support:
        a, b = Support(*self.agent.accepts), self.detector.accepts
        return Support(max(a.low, b.low), min(a.high, b.high), a.whole or b.whole)

    @property
    def instead(self) -> str:
        return "Restarting(UCB(), GLR(family='gaussian')), or a detector with its threshold given"

    def init(self, arms: int, horizon: int) -> Watched:
        share = (
            self.detector.exploration(arms, horizon)
            if self.exploration is None
            else self.exploration
        )
        inner = self.agent.discount(self.agent.init(arms, horizon), jnp.ones(arms))
        return Watched(
            inner, self.detector.init(arms, horizon), jnp.minimum(share, 1.0), jnp.int32(0)
        )

    def view(self, state: Watched, t: Any) -> tuple[Any, Any]:
        return state.inner, state.detector.count.sum() + 1

    def choose(self, key: Array, state: Watched, t: Array) -> Array:
        explore_key, arm_key = jax.random.split(jax.random.fold_in(key, 2**31))
        forced = uniform_index(arm_key, len(state.detector.count))
        return jnp.where(
            bernoulli(explore_key, state.exploration), forced, super().choose(key, state, t)
        )

    def adjusted(self, probabilities: Array, state: Watched, t: Array) -> Array:
        return (1 - state.exploration) * probabilities + state.exploration / len(probabilities)

    def update(self, state: Watched, pull: Pull) -> Watched:
        detector, alarm = self.detector.observe(state.detector, pull)
        in_scope = (jnp.arange(len(detector.count)) == pull.arm) | (self.scope == "global")
        kept = ~(alarm & in_scope)
        inner = self.agent.discount(self.agent.update(state.inner, pull), kept.astype(float))
        detector = detector._replace(count=jnp.where(kept, detector.count, 0))
        return Watched(inner, detector, state.exploration, state.restarts + alarm)
