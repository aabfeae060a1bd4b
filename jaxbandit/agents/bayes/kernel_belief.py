"""The posterior mean and variance of each arm under a Gaussian process, one pull at a time.

A pull needs the pulled arm's posterior covariance with every arm. Of the two ways to keep that,
a state takes the one that is less work for its kernel and horizon. Both are exact.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.agents.contextual.ridge import Ridge, product
from jaxbandit.core.agent import Pull
from jaxbandit.core.covariance import Covariance

_ROWS = 8  # that are read at once
_LOW_RANK = 128


class Weights(NamedTuple):
    """A regression on the kernel's square root. A pull costs arms × rank."""

    model: Ridge

    def after(self, kernel: Covariance, noise: Any, pull: Pull) -> tuple["Weights", Array]:
        features, root = jnp.asarray(kernel.root, float), self.model.root
        gain = product("ij,j->i", root, product("ij,i->j", root, features[pull.arm]))
        covariance = noise * product("ad,d->a", features, gain)
        return Weights(self.model.observe(pull._replace(context=features))), covariance


class Factor(NamedTuple):
    """A row of a Cholesky factor for each pull. A pull costs arms × the pulls since that arm's."""

    rows: Array
    filled: Array
    latest: Array  # each arm's last row
    sd: Array  # by which that row was divided; 0 before the arm's first pull

    def after(self, kernel: Covariance, noise: Any, pull: Pull) -> tuple["Factor", Array]:
        arm, first = pull.arm, self.latest[pull.arm]
        prior = jnp.asarray(kernel.matrix, float)[arm]

        def less_rows(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            rows = lax.dynamic_slice_in_dim(self.rows, carry[0], _ROWS)
            return carry[0] + _ROWS, carry[1] - product("r,ra->a", rows[:, arm], rows)

        then = jnp.where(self.sd[arm] > 0, self.rows[first] * self.sd[arm], prior)
        _, covariance = lax.while_loop(lambda c: c[0] < self.filled, less_rows, (first, then))
        sd = jnp.sqrt(jnp.maximum(covariance[arm], 0) + noise)
        rows, latest = self.rows.at[self.filled].set(covariance / sd), self.latest.at[arm]
        return Factor(
            rows, self.filled + 1, latest.set(self.filled), self.sd.at[arm].set(sd)
        ), covariance


class KernelBelief(NamedTuple):
    mean: Array
    variance: Array
    memory: Weights | Factor

    @classmethod
    def prior(cls, kernel: Covariance, noise: Any, horizon: int) -> "KernelBelief":
        (arms, rank), zeros = kernel.root.shape, jnp.zeros(len(kernel.root))
        memory: Weights | Factor
        if rank <= _LOW_RANK or horizon > 32 * rank:
            memory = Weights(Ridge.start((rank,), noise))
        else:
            memory = Factor(
                jnp.zeros((horizon + _ROWS, arms)), jnp.int32(0), zeros.astype(jnp.int32), zeros
            )
        return cls(zeros, jnp.diag(jnp.asarray(kernel.matrix, float)), memory)

    def observe(self, kernel: Covariance, noise: Any, pull: Pull) -> "KernelBelief":
        memory, covariance = self.memory.after(kernel, noise, pull)
        gain = covariance / (jnp.maximum(covariance[pull.arm], 0) + noise)
        mean = self.mean + gain * (pull.reward - self.mean[pull.arm])
        return KernelBelief(mean, jnp.maximum(self.variance - gain * covariance, 0), memory)
