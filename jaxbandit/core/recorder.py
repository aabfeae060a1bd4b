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
        """The record before the first step."""
        return ()

    def update(self, record: Any, state: Any, step: Step) -> Any:
        """The record after a step."""
        return record

    @abc.abstractmethod
    def final(self, record: Any, state: Any) -> Named:
        """By name, one number or one for each arm. Each becomes a variable over runs."""

    # The built-in recorders also make curves, and need a little more.

    def start(self, state: Any, step: Step, horizon: int) -> Any:
        """`init`, with the agent's first state and a step of zeros for their shapes."""
        return self.init(len(step.means), horizon)

    def flows(self, state: Any, step: Step) -> Named:
        """Averaged over runs, and over the steps since the last recorded one."""
        return {}

    def levels(self, record: Any) -> Named:
        """Averaged over runs at each recorded step."""
        return {}

    def snapshots(self, record: Any, state: Any) -> Named:
        """Kept for each run at each recorded step."""
        return {}

    def finish(self, record: Any, state: Any, key: Array, recommend: Callable[[], Array]) -> Named:
        """`final`, with a key and a way to ask for the agent's recommendation."""
        return self.final(record, state)
