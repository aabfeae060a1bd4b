from collections.abc import Callable
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxbandit.agents.base import PolicyAgent
from jaxbandit.agents.optimizing import descend
from jaxbandit.core.agent import Pull, Scalar
from jaxbandit.core.checks import NON_NEGATIVE, POSITIVE
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules
from jaxbandit.sampling.special import softmax


class Preferences(NamedTuple):
    preference: Any  # H, or the weights that give it
    mean_reward: Array
    count: Array  # type: ignore[assignment]
    optimizer: Any


def started(agent: Any, weights: Any) -> Preferences:
    optimizer = agent.optimizer(at_step(agent.step_size, 1)).init(weights)
    return Preferences(weights, jnp.zeros(()), jnp.zeros((), jnp.int32), optimizer)


def ascended(agent: Any, state: Preferences, pull: Pull, chance: Array, score: Any) -> Preferences:
    """Take one step along (r - r̄) × `score`, where the score is ∇ ln of the arm's `chance`."""
    count = state.count + 1
    mean_reward = state.mean_reward + (pull.reward - state.mean_reward) / count
    advantage = pull.reward - mean_reward if agent.baseline else pull.reward
    if pull.probability is not None:
        advantage = advantage * (chance / pull.probability)
    optimizer = agent.optimizer(at_step(agent.step_size, count if pull.t is None else pull.t))
    loss_gradient = jax.tree.map(lambda x: -advantage * x, score)
    weights, memory = descend(optimizer, state.preference, loss_gradient, state.optimizer, pull.key)
    return Preferences(weights, mean_reward, count, memory)


@final
class GradientBandit(PolicyAgent[Preferences]):
    """Draw from π = softmax H, and let H ascend (r - r̄)(1ₐ - π).

    r̄ is the mean of all rewards, this one included, or 0 without a baseline. When a wrapper drew
    the arm, the gradient is weighted by π(a) / `pull.probability`. `optimizer` takes the step
    size and returns an Optax optimiser; plain SGD is Sutton & Barto (2018), equation 2.12.
    """

    step_size: Scheduled = 0.1
    baseline: bool = True
    optimizer: Callable[..., optax.GradientTransformation] = optax.sgd

    def __check_init__(self) -> None:
        self.require(step_size=POSITIVE)

    def validate(self, arms: int, horizon: int) -> None:
        require_schedules(self, horizon, step_size=NON_NEGATIVE)

    def init(self, arms: int, horizon: int) -> Preferences:
        return started(self, jnp.zeros(arms))

    def probabilities(self, state: Preferences, t: Scalar) -> Array:
        return softmax(state.preference)

    def update(self, state: Preferences, pull: Pull) -> Preferences:
        policy = softmax(state.preference)
        score = (jnp.arange(len(policy)) == pull.arm) - policy
        return ascended(self, state, pull, policy[pull.arm], score)
