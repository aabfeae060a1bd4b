"""Linear bandits against a hand-written loop, and users' matrix code against plain vmap."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pandas as pd

import jaxbandit as jb
from benchmarks.measuring import HAS_NUMBA, rate, warm
from jaxbandit import agents, envs

LINEAR = {"linucb": agents.LinUCB(), "linear_thompson": agents.LinearThompson()}


def problem(arms, dimension, shared):
    return envs.Gaussian(envs.LinearMeans(arms, dimension, shared=shared))


def linear_case(name, shared, arms, dimension):
    """Million steps a second, and the ratio to Numba."""
    runs = min(max(2**21 // (arms * dimension**2) // 64 * 64, 64), 4096)
    ours = rate(LINEAR[name], problem(arms, dimension, shared), runs, 1000)
    if not HAS_NUMBA:
        return ours, float("nan")
    from benchmarks import numba_linear

    numba_linear.simulate(name, shared, runs=2, steps=2)
    seconds = warm(numba_linear.simulate, name, shared, 1.0, arms, dimension, runs)
    return ours, ours * seconds / (runs / 1e3)


def linear():
    """Linear bandits, 1,000 steps: × Numba, by arms and dimension"""
    rows = {
        f"{arms} arms, d = {dimension}": {
            f"{name}, {'shared' if shared else 'for each arm'}": linear_case(
                name, shared, arms, dimension
            )[1]
            for name in LINEAR
            for shared in (True, False)
        }
        for arms, dimension in [(10, 10), (2, 5), (100, 5), (2, 32), (10, 32), (100, 32), (10, 64)]
    }
    return pd.DataFrame(rows).T


class SolvingUCB(jb.ContextualAgent):
    """One shared model, solved anew at each step."""

    def init(self, arms, horizon, context):
        return jnp.eye(context.shape[-1]), jnp.zeros(context.shape[-1])

    def select(self, key, state, t, context):
        widths = jnp.sqrt(jnp.sum(context.T * jnp.linalg.solve(state[0], context.T), 0))
        return jb.sampling.random_argmax(key, context @ jnp.linalg.solve(*state) + widths)

    def update(self, state, pull):
        x = pull.context[pull.arm]
        return state[0] + jnp.outer(x, x), state[1] + pull.reward * x


class FactoringThompson(SolvingUCB):
    def select(self, key, state, t, context):
        lower = jnp.linalg.cholesky(state[0])
        noise = jax.random.normal(key, state[1].shape)
        theta = jax.scipy.linalg.cho_solve((lower, True), state[1])
        theta += jax.scipy.linalg.solve_triangular(lower.T, noise)
        return jnp.argmax(context @ theta)


class Inverses(jb.ContextualAgent):
    """Sherman and Morrison's update of an inverse for each arm."""

    def init(self, arms, horizon, context):
        return jnp.tile(jnp.eye(len(context)), (arms, 1, 1)), jnp.zeros((arms, len(context)))

    def select(self, key, state, t, context):
        gains = state[0] @ context
        return jb.sampling.random_argmax(
            key, jnp.sum(gains * state[1], 1) + jnp.sqrt(gains @ context)
        )

    def update(self, state, pull):
        gain = state[0][pull.arm] @ pull.context
        inverses = state[0].at[pull.arm].add(-jnp.outer(gain, gain) / (1 + gain @ pull.context))
        return inverses, state[1].at[pull.arm].add(pull.reward * pull.context)


def _network(width, depth):
    return agents.ContextualGradientBandit(
        network=lambda key: eqx.nn.MLP(10, 10, width, depth, key=key)
    )


MATRIX_AGENTS = {
    "solve, d = 10": (SolvingUCB(), 10, True),
    "solve, d = 32": (SolvingUCB(), 32, True),
    "cholesky, d = 10": (FactoringThompson(), 10, True),
    "cholesky, d = 32": (FactoringThompson(), 32, True),
    "a 16 × 16 matrix for each arm": (Inverses(), 16, False),
    "a network with one layer of 16": (_network(16, 1), 10, False),
    "a network with a 64 × 64 layer": (_network(64, 2), 10, False),
}


def matrix_agents():
    """Users' matrix code, 10 arms, 1,024 runs, 1,000 steps (250 at d = 32)"""
    rows = {}
    for name, (agent, dimension, shared) in MATRIX_AGENTS.items():
        ours, plain = (
            rate(
                agent,
                problem(10, dimension, shared),
                1024,
                1000 if dimension < 32 else 250,
                plain_vmap=flag,
            )
            for flag in (False, True)
        )
        rows[name] = {"M steps/s": ours, "× plain_vmap": ours / plain}
    return pd.DataFrame(rows).T
