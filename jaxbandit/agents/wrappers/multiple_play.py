import math
from typing import Any, final

import jax
from jax import Array

from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.core.actions import ListFeedback, after_each_seen
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import AT_LEAST_ONE
from jaxbandit.sampling import random_top


@final
class MultiplePlay(Wrapper):
    """List the `size` arms with the highest scores of an index or Thompson agent, best first.

    The agent learns from each arm that was seen. Its t counts rounds, and its horizon is the most
    pulls that it can see. Around `KLUCB` in a `Cascade` this is CascadeKL-UCB, and around
    `BetaThompson` in a `SemiBandit` it is MP-TS of Komiyama, Honda and Nakagawa (2015).
    """

    size: int

    float32_steps = math.inf

    def __check_init__(self) -> None:
        self.require(size=AT_LEAST_ONE)
        if not self.agent.offers("draw_scores"):
            raise TypeError(
                f"MultiplePlay needs an agent with an `index` or a `posterior`, and {self.agent!r} "
                "has neither. Put a wrapper such as Batched on the outside."
            )

    def passes_on(self, method: str) -> bool:
        return method in ("prepare", "discount", "remove")

    def validate(self, arms: int, horizon: int) -> None:
        if self.size > arms:
            raise ValueError(f"MultiplePlay.size must be at most the {arms} arms, got {self.size}.")
        super().validate(arms, horizon)

    def init(self, arms: int, horizon: int) -> Any:
        return self.agent.init(arms, horizon * self.size)

    def select(self, key: Array, state: Any, t: Scalar) -> Array:
        draw_key, tie_key = jax.random.split(key)
        return random_top(tie_key, self.agent.draw_scores(draw_key, state, t), self.size)

    def update(self, state: Any, pull: Pull) -> Any:
        if not isinstance(pull.feedback, ListFeedback):
            raise TypeError(
                "MultiplePlay needs a reward for each arm that was seen: use envs.SemiBandit or "
                "envs.Cascade, or let your `respond` return an envs.ListFeedback."
            )
        return after_each_seen(pull, self.agent.update, state)
