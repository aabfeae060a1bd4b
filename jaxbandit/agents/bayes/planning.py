"""What the agents that weigh the worth of information share."""

import dataclasses
from typing import Any, NamedTuple

import jax

from jaxbandit.agents.bayes.thompson import BetaThompson, GaussianThompson, ThroughModel
from jaxbandit.core.agent import Scalar


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Horizon:
    steps: int


class Outlook(NamedTuple):
    model: Any
    horizon: Horizon


class PlanningAgent(ThroughModel[Outlook]):
    """An agent that knows the horizon, and has the Beta or Gaussian posterior of its `model`."""

    def __check_init__(self) -> None:
        kinds = BetaThompson | GaussianThompson
        self.require_kind("model", kinds, "BetaThompson or GaussianThompson")

    def init(self, arms: int, horizon: int) -> Outlook:
        return Outlook(self.model.init(arms, horizon), Horizon(horizon))

    def view(self, state: Outlook, t: Scalar) -> tuple[Any, Scalar]:
        return state.model, t

    def offers(self, method: str) -> bool:
        return method == "probabilities" or super().offers(method)
