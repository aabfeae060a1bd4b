"""The two parts of a built-in environment: a process for the means, and a reward family."""

import abc
import math
from typing import TYPE_CHECKING, Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import FINITE, is_traced, number_array, require
from jaxbandit.core.environment import Environment as Environment
from jaxbandit.core.environment import Process
from jaxbandit.core.fields import Converted, Numbers
from jaxbandit.core.identification import characteristic_time
from jaxbandit.core.schedule import OfStep, at_step
from jaxbandit.support import Support


class _HasArms:
    """This is not a field, so a subclass may make it one, a class attribute or a property."""

    if TYPE_CHECKING:
        arms: Any


class Means(Process, _HasArms):
    """A process for the arms' means. A subclass gives `arms`, and is called for the means."""

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The lowest and highest mean that it can ever give."""
        return -math.inf, math.inf

    def init(self, key: Array) -> Any:
        """Return the state of one run before its first step."""
        return ()

    def __call__(self, state: Any, t: Scalar) -> Array:
        """Return the means at step t; by default the state itself."""
        return state

    def context(self, state: Any, t: Scalar) -> Any:
        """Return what a contextual agent sees before step t."""
        return None

    def update(self, state: Any, pull: Pull) -> Any:
        """Return the state after a pull, and before `advance`."""
        return state

    def advance(self, key: Array, state: Any, t: Scalar) -> Any:
        return state


@final
class FixedMeans(Means):
    """The same means in every run and step. A plain sequence becomes this."""

    values: np.ndarray

    @property
    def arms(self) -> int:
        return len(self.values)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return float(self.values.min()), float(self.values.max())

    def __call__(self, state: Any, t: Scalar) -> Array:
        return jnp.asarray(self.values, float)

    def extreme_means(self, steps: int) -> np.ndarray:
        return np.asarray(self.values)


MeansField = Converted[Means, Means | Numbers]


def as_means(value: Means | Numbers) -> Means:
    if isinstance(value, Means):
        return value
    values = number_array("means", value, float)
    if values.ndim != 1 or not values.size:
        raise ValueError(
            f"means must be one number for each arm, or a process such as NormalMeans, got "
            f"{value!r}. In jb.grid, one set of means is written means=[[0.3, 0.7]]."
        )
    if not is_traced(values):
        require("means", values, FINITE)
    return FixedMeans(values)


def plain_means(arguments: dict[str, Any]) -> dict[str, Any]:
    """Show fixed means as the sequence that the user wrote."""
    return {k: v.values if isinstance(v, FixedMeans) else v for k, v in arguments.items()}


class Driven(Environment):
    """An environment whose state is that of a mean process."""

    @property
    @abc.abstractmethod
    def process(self) -> Means: ...

    @property
    def arms(self) -> int:
        return self.process.arms

    def init(self, key: Array) -> Any:
        return self.process.init(key)

    def update(self, state: Any, pull: Pull) -> Any:
        return self.process.update(state, pull)

    def context(self, state: Any, t: Scalar) -> Any:
        return self.process.context(state, t)

    def advance(self, key: Array, state: Any, t: Scalar) -> Any:
        return self.process.advance(key, state, t)

    def arguments(self) -> dict[str, Any]:
        return plain_means(super().arguments())

    def with_equal_arms(self, like: int) -> Environment | None:
        if not isinstance(self.process, FixedMeans):
            return None
        equal = FixedMeans(np.full(self.arms, self.process.values[like]))
        return eqx.tree_at(lambda env: env.process, self, equal)


class Family(Driven):
    """A reward distribution around a process for the means. A subclass gives `sample`.

    A field that holds a schedule has its value at the present step by the time `sample` reads it.
    """

    # A process is callable, so this field is also the protocol's `means(state, t)`.
    means: MeansField = eqx.field(converter=as_means)

    def __check_init__(self) -> None:
        if is_traced(self.means):
            return
        (low, high), support = self.means.bounds, Support(*self.support)
        if low < support.low or high > support.high:
            reach = low if low < support.low else high
            fixed = isinstance(self.means, FixedMeans)
            found = f"got {reach:g}." if fixed else f"but {self.means!r} can reach {reach:g}."
            advice = "" if math.isfinite(reach) else " Try UniformMeans or ReflectedWalk."
            raise ValueError(
                f"{type(self).__name__}.means must stay within "
                f"[{support.low:g}, {support.high:g}], {found}{advice}"
            )

    @property
    def process(self) -> Means:
        return self.means

    @abc.abstractmethod
    def sample(self, key: Array, mean: Array, arm: Array) -> Array:
        """Return one reward from this arm, which has this mean."""

    def reward(self, key: Array, state: Any, arm: Array, t: Scalar) -> Array:
        now = jax.tree.map(
            lambda x: at_step(x, t), self, is_leaf=lambda x: isinstance(x, OfStep | Means)
        )
        return now.sample(key, self.means(state, t)[arm], arm)

    def divergence(self, worse: np.ndarray, best: float, arms: np.ndarray) -> np.ndarray | None:
        """Return the KL divergence from each of these arms to one with the best mean, where
        known."""
        return None

    @property
    def exponential_family(self) -> tuple[str, float] | None:
        """Its name among the divergences, and its sd, if all arms share one."""
        return None

    def characteristic_time(self) -> float | None:
        if not isinstance(self.means, FixedMeans) or self.exponential_family is None:
            return None
        family, sd = self.exponential_family
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            return float(characteristic_time(family, np.asarray(self.means.values, float), sd))

    def facts(self) -> dict[str, float]:
        if not isinstance(self.means, FixedMeans) or self.arms < 2:
            return {}
        means = self.means.values
        second, best = np.sort(means)[-2:]
        facts = {"gap": float(f"{best - second:.12g}")}  # 0.6 - 0.5 reads 0.1
        (worse,) = np.nonzero(means < best)
        with np.errstate(divide="ignore"):
            if (divergence := self.divergence(means[worse], best, worse)) is not None:
                facts["lai_robbins"] = float(np.sum((best - means[worse]) / divergence))
        return facts
