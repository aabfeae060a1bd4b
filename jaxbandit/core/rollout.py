"""One run as a plain JAX function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import MOST_STEPS, is_traced, whole_number
from jaxbandit.core.confidence import fitted
from jaxbandit.core.environment import Environment
from jaxbandit.core.interaction import Interaction, Precision, States
from jaxbandit.core.pairing import require_runnable, require_suited
from jaxbandit.core.schedule import tabulated
from jaxbandit.core.states import cast_like, whole


class Trajectory(NamedTuple):
    """What `rollout` returns: an entry for each step, and the agent's final `state`.

    `regret` is that of each step alone. `probability` is the pulled arm's chance, and `means` are
    the true ones. These, the `context` and the `feedback` are None where there are none.
    """

    arm: Any
    reward: Array
    regret: Array
    probability: Any
    state: Any
    means: Any
    context: Any
    feedback: Any


def rollout(agent: Agent, env: Environment, key: Array, steps: int) -> Trajectory:
    """Play one run inside your own `jit`, `vmap` or `grad`. `steps` must be static.

    It uses JAX's current precision, and checks nothing while it runs.

    >>> from jaxbandit import agents, envs
    >>> run = rollout(agents.UCB(), envs.Bernoulli([0.0, 1.0]), jax.random.key(0), 2)
    >>> sorted(run.reward.tolist())
    [0.0, 1.0]
    """
    steps = whole_number("steps", steps, 1, MOST_STEPS)
    require_runnable(env, steps)
    agent = fitted(agent, env, steps)
    if not is_traced((agent, env)):
        require_suited(agent, env, steps)
    agent, env = tabulated((agent, env), steps)
    float64 = jnp.result_type(float) == jnp.float64
    interaction = Interaction(agent, env, steps, Precision(float64, float64, float64))

    def advance(states: States, t: Array) -> tuple[States, Any]:
        after, step, pull = interaction.step(key, states, t)
        played = step.arm, step.reward, step.regret, pull.probability
        seen = Trajectory(*played, None, step.means, step.context, step.feedback)
        return cast_like(states, after), seen

    with jax.numpy_dtype_promotion("standard"), jax.debug_key_reuse(False):
        final, history = lax.scan(advance, interaction.start(key)[0], jnp.arange(1, steps + 1))
    return history._replace(state=whole(final.agent))
