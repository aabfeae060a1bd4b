import copy
from typing import Any, final

import equinox as eqx
from jax import Array

from jaxbandit.agents.base import IndexAgent
from jaxbandit.agents.bayes.gittins_tables import IndexTable, require_within_limits
from jaxbandit.agents.bayes.planning import Outlook, PlanningAgent
from jaxbandit.agents.bayes.thompson import BetaThompson, ThompsonAgent
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import Range
from jaxbandit.core.schedule import Tabulating


@final
class Gittins(IndexAgent[Outlook], PlanningAgent, Tabulating):
    """Pull the arm with the largest Gittins index: the sure pay at which one more pull breaks even.

    With a `discount`, each later step counts that much less (Gittins, 1979). With none, the steps
    up to the horizon count alike. `model` is BetaThompson or GaussianThompson, and holds the prior.
    """

    model: ThompsonAgent = BetaThompson()
    discount: float | None = None  # type: ignore[assignment]
    table: IndexTable | None = eqx.field(init=False)

    def __init__(self, model: ThompsonAgent = model, discount: float | None = None) -> None:
        self.model, self.discount, self.table = model, discount, None

    def __check_init__(self) -> None:
        self.require(discount=Range(lambda x: (x > 0) & (x <= 0.999), "above 0 and at most 0.999"))

    def arguments(self) -> dict[str, Any]:
        return {"model": self.model, "discount": self.discount}

    def validate(self, arms: int, horizon: int) -> None:
        super().validate(arms, horizon)
        require_within_limits(self.model, self.discount, horizon)

    def passes_on(self, method: str) -> bool:
        return method != "discount" and super().passes_on(method)  # its table has whole counts

    def tabulated(self, horizon: int) -> "Gittins":
        if self.table is not None:
            return self
        vars(ready := copy.copy(self))["table"] = IndexTable.of(self.model, self.discount, horizon)
        return ready

    def index(self, state: Outlook, t: Scalar) -> Array:
        table = self.table or IndexTable.of(self.model, self.discount, state.horizon.steps)
        belief: Any = self.model.posterior(state.model)
        return belief.mean + table.bonus(self.model, belief, state.horizon.steps - t + 1)
