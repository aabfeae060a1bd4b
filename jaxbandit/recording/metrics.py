"""Users' functions of the agent's state and the step, as recorders."""

import dataclasses
from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.interaction import Step
from jaxbandit.core.recorder import Named, Recorder


@dataclasses.dataclass(frozen=True)
class averaged:
    """Ask for a metric's mean over the steps since the previous recorded one, as for the reward."""

    function: Callable[[Any, Step], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"averaged takes a function (state, step), got {self.function!r}.")

    def __call__(self, state: Any, step: Step) -> Any:
        return self.function(state, step)


class _Metric(Recorder):
    name: str
    function: Callable[[Any, Step], Any]
    float64: bool  # whether the agent or the environment is, and so the function too

    def _call(self, state: Any, step: Step) -> Array:
        with jax.enable_x64(self.float64):
            return jnp.asarray(self.function(state, step)).astype(float)

    def value(self, state: Any, step: Step) -> Array:
        try:
            value = self._call(state, step)
        except (TypeError, ValueError, AttributeError) as error:
            if step.probabilities is not None:
                raise
            self._call(state, step._replace(probabilities=step.means))  # raises any other cause
            raise ValueError(
                f"The metric {self.name!r} reads step.probabilities, and "
                f"{type(step.agent).__name__} has none. Wrap Thompson sampling in agents.Explicit."
            ) from error
        if value.shape not in ((), (step.arms,)):
            raise TypeError(
                f"The metric {self.name!r} must return one number, or one for each arm, "
                f"got shape {value.shape}."
            )
        return value

    def first_record(self, state: Any, step: Step, horizon: int) -> Any:
        return jnp.zeros(jax.eval_shape(lambda: self.value(state, step)).shape)


@final
class Reading(_Metric):
    """The value at each recorded step. One number is also kept for each run, at its end."""

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return self.value(state, step)

    def point_values(self, record: Any) -> Named:
        return {self.name: record}

    def final(self, record: Any, state: Any) -> Named:
        return {} if record.shape else {f"run_{self.name}": record}


@final
class Average(_Metric):
    """The mean since the previous recorded step. One number is also averaged over each run."""

    def first_record(self, state: Any, step: Step, horizon: int) -> Any:
        return (
            ()
            if super().first_record(state, step, horizon).shape
            else (jnp.zeros(()), jnp.zeros(()))
        )

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return record and (record[0] + self.value(state, step), record[1] + 1)

    def interval_means(self, state: Any, step: Step) -> Named:
        return {self.name: self.value(state, step)}

    def final(self, record: Any, state: Any) -> Named:
        return {f"run_{self.name}": record[0] / record[1]} if record else {}
