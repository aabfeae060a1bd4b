"""How an agent trains a network to predict each arm's reward."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxbandit import sampling
from jaxbandit.agents.contextual.networks import WithNetwork
from jaxbandit.agents.contextual.ridge import models_for
from jaxbandit.agents.optimizing import descend
from jaxbandit.core.agent import Pull, State
from jaxbandit.core.checks import AT_LEAST_ONE, NON_NEGATIVE, POSITIVE
from jaxbandit.core.history import History
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules
from jaxbandit.core.states import repeated, when

_HIDDEN = 100
_MOST_SDS = 5  # a feature that is rarely anything but 0 would otherwise swamp the others


class Perceptron(eqx.Module):
    """One hidden layer of ReLUs. With a row of features for each arm, it scores each row."""

    weight: Array
    bias: Array
    last: Any

    def __init__(self, key: Array, models: tuple[int, ...]) -> None:
        (*arms, dimension), (first_key, last_key) = models, jax.random.split(key)
        self.weight = sampling.normal(first_key, (dimension, _HIDDEN)) / dimension**0.5
        self.bias = jnp.zeros(_HIDDEN)
        self.last = eqx.nn.Linear(_HIDDEN, arms[0] if arms else "scalar", key=last_key)

    def __call__(self, context: Array) -> Array:
        if context.ndim == 2:
            return jax.vmap(self)(context)
        return self.last(jax.nn.relu(context @ self.weight + self.bias))


class Moments(NamedTuple):
    mean: Array
    variance: Array

    def including(self, x: Array, count: Array) -> "Moments":
        mean = self.mean + (x - self.mean) / count
        return Moments(mean, self.variance + ((x - self.mean) * (x - mean) - self.variance) / count)

    def standardised(self, x: Array) -> Array:
        if x.ndim > self.mean.ndim:
            return jax.vmap(self.standardised)(x)
        sd = jnp.sqrt(jnp.where(self.variance > 0, self.variance, 1))
        return jnp.where(self.variance > 0, (x - self.mean) / sd, jnp.sign(x - self.mean))


class Units(NamedTuple):
    """The means and variances by which the default network's data are standardised."""

    features: Moments
    reward: Moments


class Model(NamedTuple):
    """A network as it was last trained."""

    weights: Any
    optimizer: Any
    units: Units | None

    def inputs(self, context: Any) -> Any:
        if self.units is None:
            return context
        return self.units.features.standardised(context).clip(-_MOST_SDS, _MOST_SDS)

    def target(self, reward: Array) -> Array:
        return reward if self.units is None else self.units.reward.standardised(reward)


class Training(NamedTuple):
    model: Model
    history: History
    units: Units | None  # of all pulls so far


class Trained(WithNetwork[State]):
    """An agent that fits a network to all its pulls, by least squares on random batches."""

    network: Any = None
    optimizer: Callable[..., optax.GradientTransformation] = optax.adam
    step_size: Scheduled = 0.003
    train_every: int = 10
    train_steps: int = 10
    batch: int = 32

    def __check_init__(self) -> None:
        self.require(
            step_size=POSITIVE,
            train_every=AT_LEAST_ONE,
            train_steps=AT_LEAST_ONE,
            batch=AT_LEAST_ONE,
        )

    def validate(self, arms: int, horizon: int) -> None:
        require_schedules(self, horizon, step_size=NON_NEGATIVE)

    def output(self, weights: Any, context: Any) -> Array:
        return weights(context) if self.network is None else super().output(weights, context)

    def untrained(self, arms: int, horizon: int, context: Any) -> Training:
        if self.network is None:
            weights = Perceptron(jax.random.key(0), models := models_for(self, arms, context))
            units = Units(*(Moments(jnp.zeros(x), jnp.zeros(x)) for x in (models[-1:], ())))
        else:
            self.require_outputs(arms, context)
            weights, units = self.parts()[0], None
        return Training(self._model(weights, units), History.empty(horizon, context), units)

    def with_new_weights(self, key: Array, training: Training) -> Training:
        old = training.model.weights
        if self.network is not None:
            weights = self.parts(key)[0]
        else:
            arms = () if old.last.out_features == "scalar" else (old.last.out_features,)
            weights = Perceptron(key, (*arms, len(old.weight)))
        return training._replace(model=self._model(weights, training.units))

    def _model(self, weights: Any, units: Units | None) -> Model:
        return Model(weights, self.optimizer(at_step(self.step_size, 1)).init(weights), units)

    def predictions(self, model: Model, context: Any) -> Array:
        return self.output(model.weights, model.inputs(context))

    def is_due(self, history: History) -> Array:
        """Train after every `train_every` pulls, and before the first time after 1, 2, 4, …"""
        pulls = history.added
        return (
            jnp.where(pulls < self.train_every, pulls & (pulls - 1), pulls % self.train_every) == 0
        )

    def learn(self, training: Training, pull: Pull) -> Training:
        """Keep the pull, and train if it is time to."""
        if pull.key is None:
            raise ValueError(f"{type(self).__name__} draws its batches: pass Pull(..., key=key).")
        history, units = training.history.add(pull), training.units
        if units is not None:
            x = pull.context if pull.context.ndim == 1 else pull.context[pull.arm]
            units = Units(
                *(
                    a.including(b, history.added)
                    for a, b in zip(units, (x, pull.reward), strict=True)
                )
            )
        optimizer = self.optimizer(at_step(self.step_size, history.added))

        def one_step(i: Array, model: Model) -> Model:
            batch_key, noise_key = jax.random.split(jax.random.fold_in(pull.key, i))
            gradient = jax.grad(self._loss)(
                model.weights, model, history.batch(batch_key, self.batch)
            )
            return Model(
                *descend(optimizer, model.weights, gradient, model.optimizer, noise_key),
                model.units,
            )

        def train(model: Model) -> Model:
            return repeated(jnp.int32(self.train_steps), one_step, model._replace(units=units))

        return Training(when(self.is_due(history), train, training.model), history, units)

    def _loss(self, weights: Any, model: Model, pulls: Pull) -> Array:
        outputs = jax.vmap(lambda x: self.output(weights, model.inputs(x)))(pulls.context)
        pulled = jnp.arange(outputs.shape[1])[None] == pulls.arm[:, None]
        errors = jnp.where(pulled, outputs - model.target(pulls.reward)[:, None], 0)
        return jnp.sum(errors**2) / self.batch
