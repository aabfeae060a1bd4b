"""One step of one agent in one environment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.environment import Environment


class Step(NamedTuple):
    """What happened at one step of one run. Custom metrics receive it."""

    t: Array
    arm: Array
    reward: Array
    means: Array  # the true means at this step
    probabilities: Array | None  # what the arm was drawn from, if the agent says
    agent: Agent

    @property
    def regret(self) -> Array:
        """This step's pseudo-regret."""
        return self.means.max() - self.means[self.arm]


class States(NamedTuple):
    agent: Any
    env: Any


def _same(key: Array) -> Array:
    return key


def threefry_key(key: Array) -> Array:
    """One of JAX's own keys, for code that takes no other, such as `jax.random.poisson`."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")


def _shaped(what: str, value: Any, shape: tuple[int, ...]) -> Array:
    if value is None or isinstance(value, tuple) or jnp.shape(jnp.asarray(value)) != shape:
        wanted = f"one number for each of the {shape[0]} arms" if shape else "one number"
        found = jax.tree.map(jnp.shape, value)
        raise TypeError(f"{what} must return {wanted}, got shape {found}.")
    return jnp.asarray(value)


def _conform(owner: str, method: str, old: Any, new: Any) -> Any:
    """Check that a state keeps its structure and shapes, and make every leaf an array."""
    advice = (
        "A state keeps its structure and shapes: create it at full size in init, and change "
        "entries with .at[i].set(x)."
    )
    before: Any = jax.tree.structure(old)
    after = jax.tree.structure(new)
    if before != after:
        if new is None:
            raise TypeError(f"{owner}.{method} must return the new state, but returned None.")
        raise TypeError(f"{owner}.{method} turns the state {before} into {after}. {advice}")
    for (path, a), b in zip(jax.tree.leaves_with_path(old), jax.tree.leaves(new), strict=True):
        if jnp.shape(a) != jnp.shape(b):
            raise TypeError(
                f"{owner}.{method} changes the shape of state{jax.tree_util.keystr(path)} "
                f"from {jnp.shape(a)} to {jnp.shape(b)}. {advice}"
            )
    return jax.tree.map(jnp.asarray, new)


def cast_like(old: Any, new: Any) -> Any:
    return jax.tree.map(lambda a, b: b if a.dtype == b.dtype else b.astype(a.dtype), old, new)


def _strong(leaf: Any) -> Array:
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if getattr(array, "weak_type", False) else array


class Interaction(NamedTuple):
    agent: Agent
    env: Environment
    horizon: int
    agent_key: Callable[[Array], Array] = _same
    env_key: Callable[[Array], Array] = _same

    def start(self, key: Array) -> States:
        """The first states, in the types that steps will give them: a 0 may become a float."""
        env_state = self.env.init(self.env_key(jax.random.fold_in(key, 0)))
        states = jax.tree.map(
            _strong, States(self.agent.init(self.env.arms, self.horizon), env_state)
        )

        def promoted(old: Array, new: Any) -> Array:
            return (
                old
                if old.dtype == new.dtype
                else old.astype(jnp.promote_types(old.dtype, new.dtype))
            )

        while True:
            after = jax.eval_shape(lambda s: self.step(key, s, jnp.asarray(1, int))[0], states)
            wider = jax.tree.map(promoted, states, after)
            if all(a is b for a, b in zip(*map(jax.tree.leaves, (states, wider)), strict=True)):
                return states
            states = wider

    def step(self, key: Array, states: States, t: Array) -> tuple[States, Step, Pull]:
        """Step t of the run with this key. Its draws depend on nothing else."""
        agent, env = self.agent, self.env
        who, where = type(agent).__name__, type(env).__name__
        select_key, reward_key, pull_key, advance_key = jax.random.split(
            jax.random.fold_in(key, t), 4
        )

        arm = _shaped(
            f"{who}.select", agent.select(self.agent_key(select_key), states.agent, t), ()
        )
        if jnp.issubdtype(arm.dtype, jnp.inexact):
            raise TypeError(
                f"{who}.select must return an integer, got {arm.dtype}. Use .astype(int)."
            )
        arm, chances = arm.astype(jnp.int32), None
        if hasattr(agent, "probabilities"):
            chances = _shaped(
                f"{who}.probabilities", agent.probabilities(states.agent, t), (env.arms,)
            )
        means = _shaped(f"{where}.means", env.means(states.env, t), (env.arms,)).astype(float)
        reward = env.reward(self.env_key(reward_key), states.env, arm, t)
        reward = _shaped(f"{where}.reward", reward, ()).astype(float)

        chance = None if chances is None else chances[arm]
        pull = Pull(arm, reward, t, self.agent_key(pull_key), chance)
        advanced = env.advance(self.env_key(advance_key), states.env, t)
        after = States(
            _conform(who, "update", states.agent, agent.update(states.agent, pull)),
            _conform(where, "advance", states.env, advanced),
        )
        return after, Step(t, arm, reward, means, chances, agent), pull
