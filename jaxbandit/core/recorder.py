"""What a recorder is."""

import abc
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxbandit.core.interaction import Step
from jaxbandit.core.spec import Spec

Named = dict[str, Any]


class Recorder(Spec):
    """Measures one run from inside the loop. Pass it to `simulate` as `keep=`.

    `record` is its own state, and `state` the agent's after the step. New arrays are float64.
    When a run stops early, both stay as they were then.
    """

    def init(self, arms: int, horizon: int) -> Any:
        """Return the record before the first step."""
        return ()

    def update(self, record: Any, state: Any, step: Step) -> Any:
        """Return the record after a step."""
        return record

    @abc.abstractmethod
    def final(self, record: Any, state: Any) -> Named:
        """Return values by name. Each becomes a variable over runs."""

    def first_record(self, state: Any, step: Step, horizon: int) -> Any:
        """Do what `init` does, given the agent's first state and a step of zeros as examples."""
        return self.init(step.arms, horizon)

    def interval_means(self, state: Any, step: Step) -> Named:
        """Return values for curves that average the steps since the last recorded one."""
        return {}

    def point_values(self, record: Any) -> Named:
        """Return values for curves that are read at each recorded step."""
        return {}

    def run_snapshots(self, record: Any, state: Any) -> Named:
        """Return values that are kept for each run at each recorded step."""
        return {}

    def final_values(
        self, record: Any, state: Any, key: Array, recommend: Callable[[], Array]
    ) -> Named:
        """Do what `final` does, with a key and a way to ask for the agent's recommendation."""
        return self.final(record, state)
