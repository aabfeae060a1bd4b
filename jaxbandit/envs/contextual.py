"""Means that depend on a context, which the agent sees."""

import abc
import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import sampling
from jaxbandit.core.agent import Scalar
from jaxbandit.core.checks import AT_LEAST_ONE, FINITE, NON_NEGATIVE, is_traced, number_array
from jaxbandit.core.fields import Converted, Numbers
from jaxbandit.envs.base import Means
from jaxbandit.envs.means import NormalMeans

Source = Means | Numbers | Callable[[Array], Any] | None


@final
class Drawn(Means):
    """A user's function of a key, which gives a whole array of features or parameters."""

    function: Callable[[Array], Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return jax.eval_shape(lambda: self.init(jax.random.key(0))).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def init(self, key: Array) -> Array:
        return jnp.asarray(self.function(key), float)


def _shape(source: Any) -> tuple[int, ...]:
    return source.shape if hasattr(source, "shape") else (source.arms,)


def _source(value: Source) -> Any:
    if callable(value) and not isinstance(value, Means):
        return Drawn(value)
    is_array = not isinstance(value, Means | None)
    return number_array("Features or parameters", value, float) if is_array else value


class _Model(Means):
    """Means from x·θ. Features and parameters are arrays, or processes that give one vector."""

    arms: int
    dimension: int | None = None
    features: Converted[Any, Source] = eqx.field(default=None, converter=_source)
    parameters: Converted[Any, Source] = eqx.field(default=None, converter=_source)
    shared: bool | None = None
    redraw: bool = True

    def __check_init__(self) -> None:
        self.require(arms=AT_LEAST_ONE, dimension=AT_LEAST_ONE, features=FINITE, parameters=FINITE)
        for name, (source, shape) in zip(("features", "parameters"), self._sides(), strict=True):
            found = _shape(source)
            if found != shape and not (isinstance(source, Means) and found == shape[-1:]):
                kind = (
                    "one model that the arms share" if self._is_shared else "a model for each arm"
                )
                raise ValueError(
                    f"{type(self).__name__}.{name} must have the shape {shape} for {kind}, got "
                    f"{found}. A process gives one vector, of {shape[-1]} numbers."
                )

    def arguments(self) -> dict[str, Any]:
        fields = super().arguments().items()
        return {name: x.function if isinstance(x, Drawn) else x for name, x in fields}

    @property
    def _is_shared(self) -> bool:
        if self.shared is not None:
            return self.shared
        return getattr(self.features, "ndim", 2) == 2 and getattr(self.parameters, "ndim", 1) == 1

    def _sides(self) -> list[tuple[Any, tuple[int, ...]]]:
        """Return the source and the shape of the features, and of the parameters."""
        given = [x for x in (self.features, self.parameters) if x is not None]
        sizes = [(0, *_shape(x))[-1] for x in given]
        if not (d := self.dimension or next(iter(sizes), 0)):
            raise ValueError(f"{type(self).__name__} needs a dimension, features or parameters.")
        features = NormalMeans(d, sd=d**-0.5) if self.features is None else self.features
        parameters = NormalMeans(d) if self.parameters is None else self.parameters
        shapes = [(self.arms, d), (d,)][:: 1 if self._is_shared else -1]
        return list(zip((features, parameters), shapes, strict=True))

    def _each(self, side: int, method: Any, key: Array | None, *state: Any) -> Any:
        """Call a process once, or once for each row with a key of its own."""
        source, shape = self._sides()[side]
        if not isinstance(source, Means):
            return jnp.asarray(source, float) if key is None else ()
        if _shape(source) == shape:
            return method(source, key, *state)
        keys = None if key is None else jax.random.split(key, self.arms)
        return jax.vmap(lambda *a: method(source, *a), axis_size=self.arms)(keys, *state)

    def init(self, key: Array) -> Any:
        keys = jax.random.split(key)
        return tuple(self._each(side, lambda p, key: p.init(key), keys[side]) for side in (0, 1))

    def advance(self, key: Array, state: Any, t: Scalar) -> Any:
        def moved(process: Means, key: Array, own: Any) -> Any:
            return process.advance(key, own, t)

        keys = jax.random.split(key)
        renewed = (lambda process, key, _: process.init(key)) if self.redraw else moved
        return self._each(0, renewed, keys[0], state[0]), self._each(1, moved, keys[1], state[1])

    def context(self, state: Any, t: Scalar) -> Array:
        return self._each(0, lambda process, _, own: process(own, t), None, state[0])

    def __call__(self, state: Any, t: Scalar) -> Array:
        x = self.context(state, t)
        theta = self._each(1, lambda process, _, own: process(own, t), None, state[1])
        rows, vector = (x, theta) if self._is_shared else (theta, x)
        return self.link(jnp.matmul(rows, vector, precision="highest"))

    @abc.abstractmethod
    def link(self, scores: Array) -> Array: ...


@final
class LinearMeans(_Model):
    """An arm's mean is x·θ, for features x that the agent sees and parameters θ that it does not.

    If `shared`, there is one θ and a row of features for each arm. Otherwise there is one x, and a
    θ for each arm. Each is an array, a function of a key that draws one, or a process such as
    `UniformMeans(d)` or a `RandomWalk` that gives each vector. By default x is N(0, 1/d) and θ is
    N(0, 1). Parameters are drawn for each run.
    Features are drawn at each step, or for each run with `redraw=False`.
    """

    @property
    def bounds(self) -> tuple[Any, Any]:
        (x, shape), (theta, _) = self._sides()
        ends = [side.bounds if isinstance(side, Means) else (side, side) for side in (x, theta)]
        if not all(np.isfinite(end).all() for side in ends for end in side):
            return -math.inf, math.inf
        corners = np.array(
            [np.broadcast_to(a * b, (self.arms, shape[-1])) for a in ends[0] for b in ends[1]]
        )
        return corners.min(0).sum(1).min().round(12), corners.max(0).sum(1).max().round(12)

    def link(self, scores: Array) -> Array:
        return scores


@final
class LogisticMeans(_Model):
    """An arm's mean is 1 / (1 + exp(-x·θ)). The fields are those of `LinearMeans`."""

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def link(self, scores: Array) -> Array:
        return jax.nn.sigmoid(scores)


@final
class Cases(Means):
    """One row of means for each case. A case is drawn at each step, and its number is the context.

    The cases are equally likely, or in proportion to `weights`.
    """

    means: Converted[np.ndarray, Numbers]
    weights: Numbers | None = None

    def __check_init__(self) -> None:
        if jnp.ndim(self.means) != 2 or not self.means.size:
            raise ValueError(f"Cases.means must have one row for each case, got {self.means}.")
        self.require(means=FINITE, weights=NON_NEGATIVE)
        if self.weights is not None and not is_traced(self.weights):
            weights = np.asarray(self.weights)
            if weights.shape != (len(self.means),) or not weights.any():
                raise ValueError(
                    f"Cases.weights must have a number for each of the {len(self.means)} cases, "
                    f"not all 0, got {weights.tolist()}."
                )

    @property
    def arms(self) -> int:
        return self.means.shape[1]

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.means.min(), self.means.max()

    def extreme_means(self, steps: int) -> np.ndarray:
        return self.means.astype(float)

    def init(self, key: Array) -> Array:
        if self.weights is None:
            return sampling.uniform_index(key, len(self.means))
        return sampling.categorical(key, jnp.asarray(self.weights / self.weights.max()))  # type: ignore[operator, union-attr]

    def advance(self, key: Array, state: Array, t: Scalar) -> Array:
        return self.init(key)

    def context(self, state: Array, t: Scalar) -> Array:
        return state

    def __call__(self, state: Array, t: Scalar) -> Array:
        return jnp.asarray(self.means, float)[state]
