"""One step of one agent in one environment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.environment import Environment
from jaxbandit.core.trimming import Needs, trimmed
from jaxbandit.vectorize.program import is_key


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


class Precision(NamedTuple):
    """Which sides run in float64. The environment's draws depend on its own flag alone."""

    env: bool
    agent: bool
    stop: bool
    needs: Needs = Needs()


class NeedsJaxKeys(NotImplementedError):
    """A state holds one of JAX's own keys, so a key of another kind cannot take its place."""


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


def _arm(who: str, chosen: Any) -> Array:
    arm = _shaped(f"{who}.select", chosen, ())
    if jnp.issubdtype(arm.dtype, jnp.inexact):
        raise TypeError(f"{who}.select must return an integer, got {arm.dtype}. Use .astype(int).")
    return arm.astype(jnp.int32)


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


def _promoted(old: Array, new: Any) -> Array:
    return old if old.dtype == new.dtype else old.astype(jnp.promote_types(old.dtype, new.dtype))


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

    def agent_state(self, arms: int) -> Any:
        with jax.enable_x64(self.precision.agent):
            state = trimmed(self.agent.init(arms, self.horizon), self.precision.needs)
            return jax.tree.map(_strong, state)

    def start(self, key: Array) -> tuple[States, Any]:
        """The first states and a Step's shapes. A 0 becomes a float if steps make it one."""
        with jax.enable_x64(self.precision.env):
            env_state = self.env.init(self.env_key(jax.random.fold_in(key, 0)))
            states = States(self.agent_state(self.env.arms), jax.tree.map(_strong, env_state))
        if self.strict_keys:
            _require_same_keys(states.agent, self.agent_key(key))
            _require_same_keys(states.env, self.env_key(key))

        def first_step(states: States) -> Any:
            after, step, _ = self.step(key, states, jnp.int32(1))
            return after, step[:-1]

        while True:
            after, step = jax.eval_shape(first_step, states)
            wider = jax.tree.map(_promoted, states, after)
            if all(a is b for a, b in zip(*map(jax.tree.leaves, (states, wider)), strict=True)):
                return states, step
            states = wider

    def step(self, key: Array, states: States, t: Array) -> tuple[States, Step, Pull]:
        """Step t of the run with this key. Its draws depend on nothing else."""
        agent, env = self.agent, self.env
        who, where = type(agent).__name__, type(env).__name__
        select_key, reward_key, pull_key, advance_key = jax.random.split(
            jax.random.fold_in(key, t), 4
        )

        with jax.enable_x64(self.precision.agent):
            now = t.astype(int)
            arm = agent.select(self.agent_key(select_key), states.agent, now)
            arm, chances = _arm(who, arm), None
            if agent.offers("probabilities"):
                chances = agent.probabilities(states.agent, now)
                chances = _shaped(f"{who}.probabilities", chances, (env.arms,))

        with jax.enable_x64(self.precision.env):
            t = t.astype(int)
            means = _shaped(f"{where}.means", env.means(states.env, t), (env.arms,)).astype(float)
            reward = env.reward(self.env_key(reward_key), states.env, arm, t)
            reward = _shaped(f"{where}.reward", reward, ()).astype(float)
            advanced = env.advance(self.env_key(advance_key), states.env, t)
            advanced = _conform(where, "advance", states.env, advanced)

        with jax.enable_x64(self.precision.agent):
            chance = None if chances is None else chances[arm]
            pull = Pull(arm, reward.astype(float), now, self.agent_key(pull_key), chance)
            learned = _conform(who, "update", states.agent, agent.update(states.agent, pull))
        return States(learned, advanced), Step(now, arm, reward, means, chances, agent), pull
