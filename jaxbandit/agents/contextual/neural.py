"""Agents that predict each arm's reward with a neural network f, and explore around it."""

from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit import sampling
from jaxbandit.agents.bayes.posteriors import Normal
from jaxbandit.agents.contextual.networks import without_last_layer
from jaxbandit.agents.contextual.ridge import Ridge, changed, models_for
from jaxbandit.agents.contextual.training import Model, Trained, Training
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules
from jaxbandit.core.states import repeated, when


class Tangent(NamedTuple):
    training: Training
    design: Any  # the diagonal of Z = ridge I + Σ ggᵀ, in the shape of the weights


class _ByGradients(Trained[Tangent]):
    """An arm's width is √(gᵀZ⁻¹g), where g is the gradient of its output in the weights."""

    exploration: Scheduled = 0.1
    ridge: float = 1.0

    def __check_init__(self) -> None:
        self.require(exploration=NON_NEGATIVE, ridge=POSITIVE)

    def validate(self, arms: int, horizon: int) -> None:
        super().validate(arms, horizon)
        require_schedules(self, horizon, exploration=NON_NEGATIVE)

    def init(self, arms: int, horizon: int, context: Any) -> Tangent:  # type: ignore[override]
        training = self.untrained(arms, horizon, context)
        design = jax.tree.map(lambda x: jnp.full_like(x, self.ridge), training.model.weights)
        return Tangent(training, design)

    def prepare(self, key: Array, state: Tangent) -> Tangent:
        return state._replace(training=self.with_new_weights(key, state.training))

    def _gradient(self, model: Model, context: Any, arm: Array) -> Any:
        outputs, backward = jax.vjp(lambda w: self.output(w, model.inputs(context)), model.weights)
        return backward((jnp.arange(len(outputs)) == arm).astype(outputs.dtype))[0]

    def means_and_widths(self, state: Tangent, t: Scalar, context: Any) -> tuple[Array, Array]:
        """Return each arm's prediction, and its width times `exploration`."""
        model, inverse = state.training.model, jax.tree.map(jnp.reciprocal, state.design)

        def width(arm: Array) -> Array:
            parts = jax.tree.map(
                lambda g, z: jnp.sum(g * g * z), self._gradient(model, context, arm), inverse
            )
            return jnp.sqrt(sum(jax.tree.leaves(parts)))

        means = self.predictions(model, context)
        return means, at_step(self.exploration, t) * jax.vmap(width)(jnp.arange(len(means)))

    def update(self, state: Tangent, pull: Pull) -> Tangent:
        gradient = self._gradient(state.training.model, pull.context, pull.arm)
        design = jax.tree.map(lambda z, g: z + g * g, state.design, gradient)
        return Tangent(self.learn(state.training, pull), design)


@final
class NeuralUCB(_ByGradients):
    """Pull the largest f(x) + exploration × √(gᵀZ⁻¹g). Zhou, Li and Gu (2020).

    g is the gradient of the arm's output in the weights, and Z is the diagonal of ridge I + Σ ggᵀ,
    as in that paper's experiments. The default network has 100 hidden ReLUs, and sees features
    and rewards standardised by those so far. Your own `network`, as for
    `ContextualGradientBandit`, sees them as they are. After every `train_every` pulls it takes
    `train_steps` steps of `optimizer(step_size)`, each on a random `batch` of all its pulls.
    """

    exploration: Scheduled = 0.5

    def index(self, state: Tangent, t: Scalar, context: Any) -> Array:
        return jnp.add(*self.means_and_widths(state, t, context))

    def select(self, key: Array, state: Tangent, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        return sampling.random_argmax(key, self.index(state, t, context))

    def probabilities(self, state: Tangent, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        return sampling.best_arms(self.index(state, t, context))


@final
class NeuralThompson(_ByGradients):
    """Draw each arm's score from a normal around f(x), with `NeuralUCB`'s bonus as its sd.

    Zhang, Zhou, Li and Gu (2021). The fields are those of `NeuralUCB`.
    """

    def posterior(self, state: Tangent, context: Any) -> Normal:  # type: ignore[override]
        means, widths = self.means_and_widths(state, state.training.history.added + 1, context)
        return Normal(means, jnp.maximum(widths, 1e-15) ** -2)

    def select(self, key: Array, state: Tangent, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        draw_key, tie_key = jax.random.split(key)
        return sampling.random_argmax(tie_key, self.posterior(state, context).sample(draw_key))


class Regression(NamedTuple):
    ridge: Ridge
    squares: Array  # for each model, the sum of its squared errors and its penalty


class LastLayer(NamedTuple):
    training: Training
    regression: Regression


@final
class NeuralLinear(Trained[LastLayer]):
    """Thompson sampling by linear regression on what the network's last linear layer receives.

    Riquelme, Tucker and Snoek (2018). Each model's noise variance v has the prior
    InverseGamma(noise_shape, noise_scale), and its weights N(0, v / ridge). After each training
    the regression is made again from all pulls. The other fields are those of `NeuralUCB`.
    """

    train_every: int = 100
    train_steps: int = 100
    ridge: float = 10.0
    noise_shape: float = 6.0
    noise_scale: float = 1.0

    def __check_init__(self) -> None:
        self.require(ridge=POSITIVE, noise_shape=POSITIVE, noise_scale=POSITIVE)

    def features(self, model: Model, context: Any) -> Array:
        """Return the input of the last linear layer, and a 1."""
        network = model.weights
        if self.network is not None:
            network = eqx.combine(network, self.parts()[1])
        hidden = without_last_layer(self, network)(model.inputs(context))
        return jnp.concatenate([hidden, jnp.ones_like(hidden[..., :1])], -1)

    def _prior(self, models: tuple[int, ...]) -> Regression:
        return Regression(Ridge.start(models, self.ridge), jnp.zeros(models[:-1]))

    def init(self, arms: int, horizon: int, context: Any) -> LastLayer:  # type: ignore[override]
        training = self.untrained(arms, horizon, context)
        features = self.features(training.model, context)
        return LastLayer(training, self._prior(models_for(self, arms, features)))

    def prepare(self, key: Array, state: LastLayer) -> LastLayer:
        return state._replace(training=self.with_new_weights(key, state.training))

    def select(self, key: Array, state: LastLayer, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        draw_key, tie_key = jax.random.split(key)
        return sampling.random_argmax(tie_key, self.draw_scores(draw_key, state, t, context))

    def draw_scores(self, key: Array, state: LastLayer, t: Scalar, context: Any) -> Array:  # type: ignore[override]
        (ridge, squares), x = state.regression, self.features(state.training.model, context)
        noise_key, draw_key = jax.random.split(key)
        gamma = sampling.gamma(noise_key, self.noise_shape + ridge.pulls / 2)
        sd = jnp.sqrt((self.noise_scale + squares / 2) / gamma)
        return ridge.drawn(draw_key, x, sd)

    def _observed(self, regression: Regression, model: Model, pull: Pull) -> Regression:
        x, reward = self.features(model, pull.context), model.target(pull.reward)

        def change(own: Regression, x: Array) -> Regression:
            ridge = own.ridge.with_row(x, reward)
            before, after = (reward - jnp.sum(x * fit.theta) for fit in (own.ridge, ridge))
            return Regression(ridge, own.squares + before * after)

        return changed(regression, pull._replace(context=x), change)

    def update(self, state: LastLayer, pull: Pull) -> LastLayer:
        model, history, _ = training = self.learn(state.training, pull)
        is_new = self.is_due(history)
        start = when(is_new, lambda old: self._prior(old.ridge.theta.shape), state.regression)
        first = jnp.where(is_new, 0, history.held - 1)

        def observe(i: Array, regression: Regression) -> Regression:
            return self._observed(regression, model, history.at(first + i))

        return LastLayer(training, repeated(history.held - first, observe, start))
