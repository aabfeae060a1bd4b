"""Agents as a user would first write them, with no thought for the engine.

They measure what users get, so they stay as written.
"""

import jax
import jax.numpy as jnp
from jax import lax

import jaxbandit as jb


class TextbookUCB(jb.Agent):
    c: float = 2

    def init(self, arms, horizon):
        return jnp.zeros(arms), jnp.zeros(arms)

    def select(self, key, state, t):
        q, n = state
        return jnp.argmax(q + self.c * jnp.sqrt(jnp.log(t) / (n + 1e-9)))

    def update(self, state, pull):
        q, n = state
        n = n.at[pull.arm].add(1)
        return q.at[pull.arm].add((pull.reward - q[pull.arm]) / n[pull.arm]), n


class BranchingGreedy(TextbookUCB):
    epsilon: float = 0.1

    def select(self, key, state, t):
        coin, pick = jax.random.split(key)
        q = state[0]
        return lax.cond(
            jax.random.uniform(coin) < self.epsilon,
            lambda: jax.random.randint(pick, (), 0, len(q)),
            lambda: jnp.argmax(q),
        )


class Boltzmann(jb.Agent):
    temperature: float = 0.2

    def init(self, arms, horizon):
        return {"sum": jnp.zeros(arms), "count": jnp.zeros(arms, int)}

    def select(self, key, state, t):
        q = state["sum"] / jnp.maximum(state["count"], 1)
        return jax.random.categorical(key, q / self.temperature)

    def update(self, state, pull):
        return {
            "sum": state["sum"].at[pull.arm].add(pull.reward),
            "count": state["count"].at[pull.arm].add(1),
        }


class WindowedUCB(jb.Agent):
    window: int = 100

    def init(self, arms, horizon):
        return jnp.zeros(arms), jnp.zeros(arms), jnp.zeros(self.window, int), jnp.zeros(self.window)

    def select(self, key, state, t):
        total, n, _, _ = state
        bonus = jnp.sqrt(2 * jnp.log(jnp.minimum(t, self.window)) / n)
        return jnp.argmax(jnp.where(n > 0, total / n + bonus, jnp.inf))

    def update(self, state, pull):
        total, n, arms, rewards = state
        slot, full = pull.t % self.window, pull.t > self.window
        total = total.at[arms[slot]].add(-rewards[slot] * full).at[pull.arm].add(pull.reward)
        n = n.at[arms[slot]].add(-1.0 * full).at[pull.arm].add(1)
        return total, n, arms.at[slot].set(pull.arm), rewards.at[slot].set(pull.reward)


class Ensemble(jb.Agent):
    """Ensemble sampling, with a matrix of estimates."""

    members: int = 4

    def init(self, arms, horizon):
        return jnp.ones((self.members, arms)), jnp.ones(arms)

    def select(self, key, state, t):
        return jnp.argmax(state[0][jax.random.randint(key, (), 0, self.members)])

    def update(self, state, pull):
        q, n = state
        n = n.at[pull.arm].add(1)
        noisy = pull.reward + jax.random.normal(pull.key, (self.members,))
        return q.at[:, pull.arm].add((noisy - q[:, pull.arm]) / n[pull.arm]), n


class Pursuit(jb.Agent):
    rate: float = 0.02

    def init(self, arms, horizon):
        return jnp.zeros(arms), jnp.ones(arms) / arms

    def select(self, key, state, t):
        return jax.random.choice(key, len(state[1]), p=state[1])

    def update(self, state, pull):
        q, p = state
        q = q.at[pull.arm].add(0.1 * (pull.reward - q[pull.arm]))
        return q, p + self.rate * (jax.nn.one_hot(jnp.argmax(q), len(q)) - p)


class InverseGaps(TextbookUCB):
    """Inverse gap weighting, normalised by bisection in a while loop."""

    def select(self, key, state, t):
        gaps = self.c * jnp.sqrt(t) * (state[0].max() - state[0])

        def halve(bounds):
            low, high = bounds
            middle = (low + high) / 2
            heavy = jnp.sum(1 / (middle + gaps)) > 1
            return jnp.where(heavy, middle, low), jnp.where(heavy, high, middle)

        start = (1.0, 1.0 * len(gaps))
        _, shift = lax.while_loop(
            lambda bounds: bounds[1] - bounds[0] > 0.05 * bounds[0], halve, start
        )
        return jax.random.categorical(key, -jnp.log(shift + gaps))


class TextbookThompson(jb.Agent):
    """It has a rejection sampler, `jax.random.beta`."""

    def init(self, arms, horizon):
        return jnp.ones(arms), jnp.ones(arms)

    def select(self, key, state, t):
        return jnp.argmax(jax.random.beta(key, *state))

    def update(self, state, pull):
        wins, losses = state
        return wins.at[pull.arm].add(pull.reward), losses.at[pull.arm].add(1 - pull.reward)


TEXTBOOK_AGENTS = [
    TextbookUCB(),
    BranchingGreedy(),
    Boltzmann(),
    WindowedUCB(),
    Ensemble(),
    Pursuit(),
    InverseGaps(),
    TextbookThompson(),
]
