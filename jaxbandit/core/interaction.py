"""One step of one agent in one environment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.actions import checked_action, require_one_arm
from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.bookkeeping import Needs, trimmed_state
from jaxbandit.core.context import ContextualAgent, in_context, reads_context
from jaxbandit.core.environment import Environment, has_means, has_own
from jaxbandit.core.spec import specs_in
from jaxbandit.core.states import arrays_only, conformed, settled, strongly_typed, whole
from jaxbandit.vectorize.program import is_key


class Step(NamedTuple):
    """What happened at one step of one run. Metrics and recorders receive it.

    `arm` is the action. `means` are the true ones at this step, and `probabilities` is what the arm
    was drawn from. These and the `feedback` are None where there are none.
    """

    t: Array
    arm: Any
    reward: Array
    means: Any
    probabilities: Any
    agent: Agent
    context: Any = None
    feedback: Any = None
    arms: Any = None  # their number
    stated_regret: Any = None  # by an environment with its own `regret`

    @property
    def regret(self) -> Array:
        """This step's pseudo-regret."""
        if self.stated_regret is not None:
            return self.stated_regret
        return self.means.max() - self.means[self.arm]


class States(NamedTuple):
    agent: Any
    env: Any


class Precision(NamedTuple):
    """Which sides run in float64. The environment's draws depend on its own flag alone."""

    env: bool
    agent: bool
    stop: bool
    needs: Needs | None = Needs()  # None keeps all bookkeeping


class NeedsJaxKeys(NotImplementedError):
    """A state holds one of JAX's own keys, so a key of another kind cannot take its place."""


def _same(key: Array) -> Array:
    return key


def threefry_key(key: Array) -> Array:
    """Return one of JAX's own keys, for code that takes no other, such as `jax.random.poisson`."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")


def _shaped(what: str, value: Any, shape: tuple[int, ...]) -> Array:
    if value is None or isinstance(value, tuple) or jnp.shape(jnp.asarray(value)) != shape:
        wanted = f"one number for each of the {shape[0]} arms" if shape else "one number"
        found = jax.tree.map(jnp.shape, value)
        raise TypeError(f"{what} must return {wanted}, got shape {found}.")
    return jnp.asarray(value)


def in_present_precision(tree: Any) -> Any:
    """Return the tree as arrays, with its floats in the present precision."""
    tree = jax.tree.map(
        lambda x: x if isinstance(x, np.ndarray) and x.dtype == bool else jnp.asarray(x), tree
    )
    return jax.tree.map(
        lambda x: x.astype(float) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )


def _require_same_keys(state: Any, key: Array) -> None:
    if any(is_key(leaf) and leaf.dtype != key.dtype for leaf in jax.tree.leaves(state)):
        raise NeedsJaxKeys("A key in a state must be of the kind that jax.random.key makes.")


class Interaction(NamedTuple):
    agent: Agent
    env: Environment
    horizon: int
    precision: Precision
    agent_key: Callable[[Array], Array] = _same
    env_key: Callable[[Array], Array] = _same
    strict_keys: bool = False  # raise NeedsJaxKeys

    def _deciding(self, context: Any) -> tuple[Agent, Any]:
        """Return the agent as an ordinary one, and what it sees of the context, in its own
        precision."""
        if not reads_context(self.agent):
            return self.agent, None
        if context is None:
            name = next(
                type(x).__name__ for x in specs_in(self.agent) if isinstance(x, ContextualAgent)
            )
            raise ValueError(
                f"{name} needs contexts, and this {type(self.env).__name__} gives none. Try "
                "LinearMeans or Cases, or envs.Classification."
            )
        seen = in_present_precision(context)
        return in_context(self.agent, seen), seen

    def context(self, state: Any, t: Array) -> Any:
        with jax.enable_x64(self.precision.env):
            return jax.tree.map(jnp.asarray, self.env.context(state, t.astype(int)))

    def agent_state(self, arms: int, context: Any, key: Array | None = None) -> Any:
        with jax.enable_x64(self.precision.agent):
            agent, _ = self._deciding(context)
            state = agent.init(arms, self.horizon)
            if key is not None and self.agent.offers("prepare"):
                prepared = agent.prepare(self.agent_key(key), state)
                state = whole(
                    conformed(type(self.agent).__name__, "prepare", arrays_only(state), prepared)
                )
            state = trimmed_state(self.agent, state, self.precision.needs)
            return jax.tree.map(strongly_typed, arrays_only(self.agent.with_spare_capacity(state)))

    def start(self, key: Array) -> tuple[States, Any]:
        """Return the first states, and the shapes of a Step."""
        with jax.enable_x64(self.precision.env):
            env_state = self.env.init(self.env_key(jax.random.fold_in(key, 0)))
            states = States(
                self.agent_state(
                    self.env.arms,
                    self.context(env_state, jnp.int32(1)),
                    jax.random.fold_in(key, 2**32 - 2),
                ),
                jax.tree.map(strongly_typed, env_state),
            )
        if self.strict_keys:
            _require_same_keys(states.agent, self.agent_key(key))
            _require_same_keys(states.env, self.env_key(key))

        def first_step(states: States) -> States:
            after, step, _ = self.step(key, states, jnp.int32(1))
            arrays: dict[str, Any] = step._asdict() | {"agent": None, "arms": None}
            shapes.append(jax.eval_shape(lambda: Step(**arrays)))
            return after

        shapes: list[Any] = []
        return settled(states, first_step), shapes[-1]

    def _truth(self, state: Any, action: Any, t: Array) -> tuple[Any, Any]:
        """Return the environment's means and its own regret, or None for what it lacks."""
        env, where, means = self.env, type(self.env).__name__, None
        if has_means(env):
            means = _shaped(f"{where}.means", env.means(state, t), (env.arms,)).astype(float)
        if has_own(env, "regret"):
            return means, _shaped(f"{where}.regret", env.regret(state, action, t), ()).astype(float)
        require_one_arm(f"{where} has no method `regret`, and the default", action)
        return means, None

    def _response(self, key: Array, state: Any, action: Any, t: Array) -> tuple[Array, Any]:
        env, where = self.env, type(self.env).__name__
        if has_own(env, "respond"):
            what, pair = f"{where}.respond's reward", env.respond(key, state, action, t)
        else:
            what, pair = f"{where}.reward", (env.reward(key, state, action, t), None)
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(f"{where}.respond must return a pair: (reward, feedback).")
        return _shaped(what, pair[0], ()).astype(float), in_present_precision(pair[1])

    def step(self, key: Array, states: States, t: Array) -> tuple[States, Step, Pull]:
        """Play step t of the run with this key. Its draws depend on nothing else."""
        env, context = self.env, self.context(states.env, t)
        who, where = type(self.agent).__name__, type(env).__name__
        select_key, reward_key, pull_key, advance_key = jax.random.split(
            jax.random.fold_in(key, t), 4
        )

        with jax.enable_x64(self.precision.agent):
            now, state, (agent, seen) = t.astype(int), whole(states.agent), self._deciding(context)
            arm = agent.select(self.agent_key(select_key), state, now)
            arm, chances = checked_action(who, where, env.expected_action(), arm), None
            if agent.offers("probabilities"):
                require_one_arm(f"{who}.probabilities", arm)
                chances = agent.probabilities(state, now)
                chances = _shaped(f"{who}.probabilities", chances, (env.arms,))

        with jax.enable_x64(self.precision.env):
            t, action = t.astype(int), in_present_precision(arm)
            means, regret = self._truth(states.env, action, t)
            reward, feedback = self._response(self.env_key(reward_key), states.env, action, t)
            felt_key = self.env_key(jax.random.fold_in(advance_key, 2**32 - 1))
            felt = Pull(action, reward, t, felt_key, None, context, feedback)
            changed = conformed(where, "update", states.env, env.update(states.env, felt))
            advanced = env.advance(self.env_key(advance_key), changed, t)
            advanced = conformed(where, "advance", states.env, advanced)

        with jax.enable_x64(self.precision.agent):
            chance = None if chances is None else chances[arm]
            pull = Pull(
                arm,
                reward.astype(float),
                now,
                self.agent_key(pull_key),
                chance,
                seen,
                in_present_precision(feedback),
            )
            learned = conformed(who, "update", states.agent, agent.update(state, pull))
        return (
            States(learned, advanced),
            Step(now, arm, reward, means, chances, self.agent, context, feedback, env.arms, regret),
            pull,
        )


def has_contexts(env: Environment) -> bool:
    with jax.numpy_dtype_promotion("standard"):
        return (
            jax.eval_shape(lambda: env.context(env.init(jax.random.key(0)), jnp.asarray(1)))
            is not None
        )
