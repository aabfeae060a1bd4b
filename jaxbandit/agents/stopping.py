"""Rules that end a run early."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit import agents
from jaxbandit.agents.wrappers.timing import batch_size, with_timing_of
from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.checks import AT_LEAST_ONE, NON_NEGATIVE, OPEN_FRACTION
from jaxbandit.core.environment import Environment
from jaxbandit.core.pairing import require_suited
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.support import BINARY, Support


class PosteriorStop(StopRule):
    """Stop once some arm's posterior probability of being the best reaches `threshold`.

    It looks after every `every` steps, by default at the end of each of the agent's batches, and
    from step `earliest` on. It sees a reward only when the agent does. `model` is the Thompson
    agent whose posterior it uses: by default BetaThompson() for rewards of 0 or 1, and otherwise
    NormalGammaThompson(prior_count=0.01).
    """

    threshold: float = 0.95
    every: int | None = None
    earliest: int = 0
    model: Agent | None = None

    def __check_init__(self) -> None:
        self.require(threshold=OPEN_FRACTION, every=AT_LEAST_ONE, earliest=NON_NEGATIVE)
        if not isinstance(self.model, Agent | None):
            raise TypeError(f"PosteriorStop.model must be a Thompson agent, got {self.model!r}.")

    def watching(self, agent: Agent, env: Environment) -> "PosteriorStop":
        model = self.model
        if model is None:
            binary = BINARY.contains(Support(*env.support))
            model = (
                agents.BetaThompson() if binary else agents.NormalGammaThompson(prior_count=0.01)
            )
        if not hasattr(model, "posterior"):
            raise TypeError(f"PosteriorStop.model must be a Thompson agent, got {model!r}.")
        require_suited(model, env, 1)
        timed = with_timing_of(agent, agents.Explicit(model))
        return PosteriorStop(self.threshold, self.every or batch_size(agent), self.earliest, timed)

    @property
    def _model(self) -> Agent:
        if self.model is None:
            raise ValueError("To use PosteriorStop by hand, take rule.watching(agent, env) first.")
        return self.model

    def init(self, arms: int, horizon: int) -> Any:
        return self._model.init(arms, horizon)

    def update(self, state: Any, pull: Pull) -> Any:
        return self._model.update(state, pull)

    def done(self, state: Any, t: Array) -> Array:
        def sure() -> Array:
            return self._model.probabilities(state, t + 1).max() >= self.threshold

        looks = (t % min(self.every or 1, 2**31 - 1) == 0) & (t >= self.earliest)
        return lax.cond(looks, sure, lambda: jnp.asarray(False))
