"""Large states at a paper's size, beside the plain JAX and NumPy that a researcher could write."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jaxbandit as jb
from benchmarks.measuring import warm
from benchmarks.numpy_neural import numpy_neural
from jaxbandit import agents, envs, sampling
from jaxbandit.execution.machine import cores


class Network(jb.ContextualAgent):
    """One hidden layer, trained after each pull on batches drawn from all pulls so far."""

    width: int = 100
    batches: int = 5
    batch: int = 16

    def init(self, arms, horizon, context):
        weights = jnp.zeros((len(context), self.width)), jnp.zeros((self.width, arms))
        data = jnp.zeros((horizon, len(context))), jnp.zeros(horizon, int), jnp.zeros(horizon)
        return weights, optax.adam(1e-3).init(weights), data

    def prepare(self, key, state):
        keys = jax.random.split(key)
        return tuple(
            0.1 * jax.random.normal(k, w.shape) for k, w in zip(keys, state[0], strict=True)
        ), *state[1:]

    def values(self, weights, x):
        return jax.nn.relu(x @ weights[0]) @ weights[1]

    def select(self, key, state, t, context):
        return sampling.random_argmax(key, self.values(state[0], context))

    def update(self, state, pull):
        row = pull.context, pull.arm, pull.reward
        x, arm, reward = data = tuple(
            a.at[pull.t - 1].set(b) for a, b in zip(state[2], row, strict=True)
        )

        def loss(weights, rows):
            chosen = jnp.take_along_axis(self.values(weights, x[rows]), arm[rows, None], 1)[:, 0]
            return jnp.mean((chosen - reward[rows]) ** 2)

        def train(now, rows):
            change, moments = optax.adam(1e-3).update(jax.grad(loss)(now[0], rows), now[1])
            return (optax.apply_updates(now[0], change), moments), None

        rows = jax.random.randint(pull.key, (self.batches, self.batch), 0, pull.t)
        return *jax.lax.scan(train, state[:2], rows)[0], data


class KernelUCB(jb.Agent):
    """GP-UCB, with one row of a Cholesky factor for each pull."""

    kernel: jax.Array
    noise: float = 0.025

    def init(self, arms, horizon):
        return jnp.zeros(arms), jnp.diag(self.kernel), jnp.zeros((horizon, arms))

    def select(self, key, state, t):
        return sampling.random_argmax(key, state[0] + 2 * jnp.sqrt(jnp.maximum(state[1], 0)))

    def update(self, state, pull):
        (mean, variance, rows), arm = state, pull.arm
        sd = jnp.sqrt(variance[arm] + self.noise)
        row = (self.kernel[arm] - rows[:, arm] @ rows) / sd
        mean += row * (pull.reward - mean[arm]) / sd
        return mean, variance - row**2, rows.at[pull.t - 1].set(row)


def smooth_kernel(points, length=0.2):
    x = np.linspace(0, 1, points)
    return np.exp(-0.5 * ((x[:, None] - x) / length) ** 2)


def numpy_gp_ucb(kernel, runs, steps, noise=0.025, width=2.0):
    """Each run's regret on a function drawn from the kernel. NumPy's products use all cores."""
    rng, (values, vectors), regrets = np.random.default_rng(0), np.linalg.eigh(kernel), []
    for truth in rng.standard_normal((runs, len(kernel))) @ (vectors * values.clip(0) ** 0.5).T:
        mean, variance, regret = np.zeros(len(kernel)), np.diag(kernel).copy(), 0.0
        rows = np.zeros((steps, len(kernel)))
        for t in range(steps):
            arm = (
                np.argmax(mean + width * variance.clip(0) ** 0.5) if t else rng.integers(len(mean))
            )
            sd = np.sqrt(variance[arm] + noise)
            rows[t] = row = (kernel[arm] - rows[:t, arm] @ rows[:t]) / sd
            mean += row * (truth[arm] + noise**0.5 * rng.standard_normal() - mean[arm]) / sd
            variance -= row**2
            regret += truth.max() - truth[arm]
        regrets.append(regret)
    return np.array(regrets)


class Hoarding(jb.Agent):
    """UCB, beside a history that it only writes."""

    places: int

    def init(self, arms, horizon):
        return agents.UCB().init(arms, horizon), agents.History.empty(self.places)

    def select(self, key, state, t):
        return agents.UCB().select(key, state[0], t)

    def update(self, state, pull):
        return state[0].observe(pull), state[1].add(pull)


def labelled(rows, dimension, classes):
    features = np.random.default_rng(0).standard_normal((rows, dimension))
    return envs.Classification(features / dimension**0.5, features[:, :classes].argmax(1))


def _ours(agent, env, runs, steps):
    return warm(jb.simulate, agent, env, runs=runs, steps=steps, progress=False)


def _plain_jax(agent, env, runs, steps):
    """Seconds for the faster of jit(rollout) on every core and jit(vmap(rollout))."""
    one = jax.jit(lambda agent, env, key: jb.rollout(agent, env, key, steps).regret.sum())
    together, parts = jax.jit(jax.vmap(one, (None, None, 0))), jax.device_put((agent, env))
    keys = jax.random.split(jax.random.key(0), runs)
    with ThreadPoolExecutor(cores()) as pool:
        return min(
            warm(lambda: list(pool.map(lambda key: float(one(*parts, key)), list(keys)))),
            warm(lambda: together(*parts, keys).block_until_ready()),
        )


def large_states():
    """Users' agents with large states, and large data"""
    waves, wide = envs.Gaussian(np.sin(np.linspace(0, 9, 1000)), sd=0.16), labelled(1000, 640, 10)
    coins, rows = envs.Bernoulli([0.2, 0.5, 0.7]), {}
    for name, study in {
        "9-100-7 network, 32 runs": (Network(batches=1, batch=64), labelled(5000, 9, 7), 32, 1000),
        "640-100-10 network, 1 run": (Network(), wide, 1, 400),
        "640-100-10 network, 20 runs": (Network(), wide, 20, 100),
        "GP-UCB by hand, 1,000 arms, 30 runs": (KernelUCB(smooth_kernel(1000)), waves, 30, 600),
        "LinUCB, d = 64, 64 runs": (agents.LinUCB(), labelled(5000, 64, 10), 64, 1000),
        "LinUCB, 10⁶ rows, 32 runs": (agents.LinUCB(), labelled(10**6, 10, 7), 32, 5000),
        "100 MB history in Delayed, 2 runs": (
            agents.Delayed(Hoarding(6 * 10**6), 5),
            coins,
            2,
            10**5,
        ),
    }.items():
        ours = _ours(*study)
        rows[name] = {"seconds": ours, "× plain JAX": _plain_jax(*study) / ours}
    return pd.DataFrame(rows).T


def large_agents():
    """Built-in kernel and neural agents, 1,000 steps"""
    x, rows = np.linspace(0, 1, 1000), {}
    kernels = {"smooth": smooth_kernel(1000), "rough": np.exp(-np.abs(x[:, None] - x) / 0.2)}
    for name, kernel in kernels.items():
        env = envs.Gaussian(envs.GaussianProcessMeans(kernel), sd := 0.025**0.5)
        ours = _ours(agents.GPUCB(kernel, sd), env, 30, 1000)
        rows[f"GPUCB, {name}, 1,000 arms, 30 runs"] = (
            ours,
            warm(numpy_gp_ucb, kernel, 30, 1000) / ours,
        )
    env = labelled(2000, 64, 10)
    for agent in (agents.NeuralUCB(), agents.NeuralThompson(), agents.NeuralLinear()):
        ours = _ours(agent, env, 8, 1000)
        rows[f"{agent!r}, d = 64, 8 runs"] = ours, warm(numpy_neural, agent, env, 8, 1000) / ours
    return pd.DataFrame(rows, ["seconds", "× NumPy"]).T
