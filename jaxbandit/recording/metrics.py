"""Users' functions of the agent's state and the step, as recorders."""

import dataclasses
from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.interaction import Step
from jaxbandit.core.recorder import Named, Recorder
from jaxbandit.recording.names import as_array


@dataclasses.dataclass(frozen=True)
class _Marked:
    function: Callable[[Any, Step], Any]

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, _Marked):
            kind = type(self).__name__
            raise TypeError(f"{kind} takes a function (state, step), got {self.function!r}.")

    def __call__(self, state: Any, step: Step) -> Any:
        return self.function(state, step)


class averaged(_Marked):
    """Ask for a metric's mean over the steps since the previous recorded one, as for the reward."""


class cumulative(_Marked):
    """Ask for a metric's sum over all steps so far, as for the regret."""


class Metric(Recorder):
    name: str
    function: Callable[[Any, Step], Any]
    float64: bool  # whether the agent or the environment is, and so the function too

    def _call(self, state: Any, step: Step) -> Array:
        with jax.enable_x64(self.float64):
            return as_array(f"The metric {self.name!r}", self.function(state, step)).astype(float)

    def value(self, state: Any, step: Step) -> Array:
        try:
            return self._call(state, step)
        except (TypeError, ValueError, AttributeError) as error:
            if step.probabilities is not None:
                raise
            self._call(state, step._replace(probabilities=step.means))  # raises any other cause
            raise ValueError(
                f"The metric {self.name!r} reads step.probabilities, and "
                f"{type(step.agent).__name__} has none. Wrap Thompson sampling in agents.Explicit."
            ) from error

    def first_record(self, state: Any, step: Step, horizon: int) -> Any:
        return jnp.zeros(jax.eval_shape(lambda: self.value(state, step)).shape)


class Reading(Metric):
    """The value at each recorded step. One number is also kept for each run, at its end."""

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return self.value(state, step)

    def point_values(self, record: Any) -> Named:
        return {self.name: record}

    def final(self, record: Any, state: Any) -> Named:
        return {} if record.shape else {f"run_{self.name}": record}


@final
class Total(Reading):
    """The sum over the steps so far."""

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return record + self.value(state, step)


@final
class Average(Metric):
    """The mean since the previous recorded step. One number is also averaged over each run."""

    def first_record(self, state: Any, step: Step, horizon: int) -> Any:
        is_array = super().first_record(state, step, horizon).shape
        return () if is_array else (jnp.zeros(()), jnp.zeros(()))

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return record and (record[0] + self.value(state, step), record[1] + 1)

    def interval_means(self, state: Any, step: Step) -> Named:
        return {self.name: self.value(state, step)}

    def final(self, record: Any, state: Any) -> Named:
        return {f"run_{self.name}": record[0] / record[1]} if record else {}


def metric(name: str, function: Callable[[Any, Step], Any], float64: bool) -> Metric:
    kinds: dict[type, type[Metric]] = {averaged: Average, cumulative: Total}
    return kinds.get(type(function), Reading)(name, function, float64)
