"""Ridge regression, one observation at a time.

With A = ridge I + Σ xxᵀ, the state holds θ = A⁻¹ Σ rx and a square root S of the inverse, so
A⁻¹ = SSᵀ. Potter's update changes S by one outer product. Unlike an inverse that is updated
directly, SSᵀ cannot stop being positive definite, and S also turns noise into posterior draws.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.agent import Pull
from jaxbandit.core.trimming import Needs


def product(subscripts: str, *arrays: Array) -> Array:
    return jnp.einsum(subscripts, *arrays, precision="highest")  # a GPU would keep 10 bits


def models_for(who: Any, arms: int, context: Any) -> tuple[int, ...]:
    """The shape of a linear agent's parameters: (d,) if the arms share them, else (arms, d)."""
    shape = jnp.shape(context) if hasattr(context, "shape") else ()
    if len(shape) == 1:
        return arms, shape[0]
    if len(shape) == 2 and shape[0] == arms:
        return shape[1:]
    raise ValueError(
        f"{type(who).__name__} needs a context of shape (d,) for a model of each arm, or "
        f"({arms}, d) for one that they share, got {jax.tree.map(jnp.shape, context)}. For a "
        "numbered case, use PerContext."
    )


def predicted(theta: Array, context: Array) -> Array:
    """x·θ for each arm."""
    return product("ad,d->a", *((context, theta) if theta.ndim == 1 else (theta, context)))


def changed(state: Any, pull: Pull, change: Any) -> Any:
    """The state after `change(model, x)` to the pulled arm's model, or to the shared one."""
    context = jnp.asarray(pull.context, float)
    if context.ndim == 2:
        return change(state, context[pull.arm])
    new = change(jax.tree.map(lambda x: x[pull.arm], state), context)
    return jax.tree.map(lambda x, entry: x.at[pull.arm].set(entry), state, new)


class Data(NamedTuple):
    """The sums themselves, which only forgetting needs."""

    gram: Array  # Σ xxᵀ
    moment: Array  # Σ rx

    def trimmed(self, needs: Needs) -> "Data | None":
        return self if needs.removing or needs.fading else None

    def plus(self, x: Array, reward: Any, sign: int) -> "Data":
        return Data(self.gram + sign * jnp.outer(x, x), self.moment + sign * reward * x)


class Ridge(NamedTuple):
    """One model, or one for each arm along a first axis."""

    theta: Array
    root: Array  # S
    information: Array  # ln det(A / ridge)
    data: Any

    @classmethod
    def start(cls, shape: tuple[int, ...], ridge: Any) -> "Ridge":
        root = jnp.broadcast_to(jnp.eye(shape[-1]) / jnp.sqrt(ridge), (*shape, shape[-1]))
        zeros = jnp.zeros(shape)
        return cls(zeros, root, jnp.zeros(shape[:-1]), Data(jnp.zeros_like(root), zeros))

    @classmethod
    def solved(cls, data: Data, ridge: Any) -> "Ridge":
        identity = jnp.broadcast_to(jnp.eye(data.gram.shape[-1]), data.gram.shape)
        lower = jnp.linalg.cholesky(data.gram + ridge * identity)
        inverse = jax.scipy.linalg.solve_triangular(lower, identity, lower=True)
        theta = product(
            "...ji,...j->...i", inverse, product("...ij,...j->...i", inverse, data.moment)
        )
        information = jnp.log(jnp.sum(lower * identity, -1) ** 2 / ridge).sum(-1)
        return cls(theta, inverse.mT, information, data)

    def widths(self, context: Array) -> Array:
        """√(xᵀA⁻¹x) for each arm."""
        whitened = product("ij,ai->aj" if self.theta.ndim == 1 else "aij,i->aj", self.root, context)
        return jnp.sqrt(jnp.sum(whitened**2, -1))

    def observe(self, pull: Pull) -> "Ridge":
        def potter(model: Ridge, x: Array) -> Ridge:
            v = product("ij,i->j", model.root, x)
            gain, spread = product("ij,j->i", model.root, v), jnp.sum(v * v)
            share = 1 / (1 + spread)
            return Ridge(
                model.theta + share * (pull.reward - jnp.sum(x * model.theta)) * gain,
                model.root - jnp.outer(share / (1 + jnp.sqrt(share)) * gain, v),
                model.information + jnp.log1p(spread),
                model.data and model.data.plus(x, pull.reward, 1),
            )

        return changed(self, pull, potter)

    def remove(self, pull: Pull, ridge: Any) -> "Ridge":
        return changed(
            self, pull, lambda m, x: Ridge.solved(m.data.plus(x, pull.reward, -1), ridge)
        )

    def discount(self, factors: Array, ridge: Any) -> "Ridge":
        """The ridge is the prior, and does not fade."""
        factors = factors.min() if self.theta.ndim == 1 else factors
        faded = (x * jnp.expand_dims(factors, range(factors.ndim, x.ndim)) for x in self.data)
        return Ridge.solved(Data(*faded), ridge)
