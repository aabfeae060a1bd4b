"""Ridge regression, one observation at a time.

With A = ridge I + Σ xxᵀ, the state holds θ = A⁻¹ Σ rx and a square root S of the inverse, so
A⁻¹ = SSᵀ. Potter's update changes S by one outer product. Unlike an inverse that is updated
directly, SSᵀ cannot stop being positive definite, and S also turns noise into posterior draws.
Nothing here forms xxᵀ, which would lose half the digits.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit import sampling
from jaxbandit.core.agent import Pull


def product(subscripts: str, *arrays: Array) -> Array:
    return jnp.einsum(subscripts, *arrays, precision="highest")  # a GPU would keep 10 bits


def models_for(who: Any, arms: int, context: Any) -> tuple[int, ...]:
    """Return the shape of a linear agent's parameters: (d,) if the arms share them, else (arms,
    d)."""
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
    """Return x·θ for each arm."""
    return product("ad,d->a", *((context, theta) if theta.ndim == 1 else (theta, context)))


def changed(state: Any, pull: Pull, change: Any) -> Any:
    """Return the state after `change(model, x)` to the pulled arm's model, or to the shared one."""
    context = jnp.asarray(pull.context, float)
    if context.ndim == 2:
        return change(state, context[pull.arm])
    new = change(jax.tree.map(lambda x: x[pull.arm], state), context)
    return jax.tree.map(lambda x, entry: x.at[pull.arm].set(entry), state, new)


class Ridge(NamedTuple):
    """One model, or one for each arm along a first axis."""

    theta: Array
    root: Array  # S
    information: Array  # ln det(A / ridge)
    pulls: Array

    @classmethod
    def start(cls, shape: tuple[int, ...], ridge: Any) -> "Ridge":
        root = jnp.broadcast_to(jnp.eye(shape[-1]) / jnp.sqrt(ridge), (*shape, shape[-1]))
        return cls(jnp.zeros(shape), root, jnp.zeros(shape[:-1]), jnp.zeros(shape[:-1], jnp.int32))

    def widths(self, context: Array) -> Array:
        """Return √(xᵀA⁻¹x) for each arm."""
        whitened = product("ij,ai->aj" if self.theta.ndim == 1 else "aij,i->aj", self.root, context)
        return jnp.sqrt(jnp.sum(whitened**2, -1))

    def drawn(self, key: Array, context: Array, sd: Any) -> Array:
        """Return x·θ for each arm, with θ drawn from its posterior under noise of this sd."""
        if self.theta.ndim == 2:  # the models are independent, so one number for each will do
            noise = sampling.normal(key, self.theta.shape[:1])
            return predicted(self.theta, context) + sd * self.widths(context) * noise
        noise = sd * sampling.normal(key, self.theta.shape)
        return predicted(self.theta + product("ij,j->i", self.root, noise), context)

    def with_row(self, x: Array, reward: Any, sign: int = 1, least: Any = None) -> "Ridge":
        """Add a row to one model, or with sign -1 take it out. det A changes by 1 + growth."""
        v = product("ij,i->j", self.root, x)
        gain, growth = product("ij,j->i", self.root, v), sign * jnp.sum(v * v)
        growth = growth if least is None else jnp.maximum(growth, least - 1)
        share = 1 / (1 + growth)
        return Ridge(
            self.theta + sign * share * (reward - jnp.sum(x * self.theta)) * gain,
            self.root - jnp.outer(sign * share / (1 + jnp.sqrt(share)) * gain, v),
            self.information + jnp.log1p(growth),
            self.pulls + sign,
        )

    def _or_prior(self, empty: Array, ridge: Any) -> "Ridge":
        def chosen(prior: Array, own: Array) -> Array:
            return jnp.where(jnp.expand_dims(empty, range(empty.ndim, own.ndim)), prior, own)

        return Ridge(*map(chosen, Ridge.start(self.theta.shape, ridge), self))

    def observe(self, pull: Pull) -> "Ridge":
        return changed(self, pull, lambda model, x: model.with_row(x, pull.reward))

    def remove(self, pull: Pull, ridge: Any) -> "Ridge":
        def without(model: Ridge, x: Array) -> Ridge:
            # The ridge stays in A, which bounds the fall of det A where rounding would not.
            least = jnp.maximum(ridge / (ridge + jnp.sum(x * x)), jnp.finfo(x.dtype).eps)
            return model.with_row(x, pull.reward, -1, least)._or_prior(model.pulls <= 1, ridge)

        return changed(self, pull, without)

    def discount(self, factors: Array, ridge: Any) -> "Ridge":
        """Make A into γA + cI with c = (1 - γ) ridge, so that the ridge does not fade.

        The new inverse is S (γI + cSᵀS)⁻¹ Sᵀ. The matrix in the middle has eigenvalues from γ to 1,
        so it can be factored whatever the features' scales.
        """
        factors = factors.min() if self.theta.ndim == 1 else factors
        gamma = jnp.where(factors > 0, factors, 1)[..., None, None]
        identity = jnp.broadcast_to(jnp.eye(self.root.shape[-1]), self.root.shape)
        c = (1 - gamma) * ridge
        middle = gamma * identity + c * product("...ki,...kj->...ij", self.root, self.root)
        lower = jnp.linalg.cholesky(middle)
        root = jax.scipy.linalg.solve_triangular(lower, self.root.mT, lower=True).mT
        shrink = product("...ij,...j->...i", root, product("...ij,...i->...j", root, self.theta))
        information = self.information + 2 * jnp.log(jnp.sum(lower * identity, -1)).sum(-1)
        faded = Ridge(self.theta - c[..., 0] * shrink, root, information, self.pulls)
        return faded._or_prior(factors == 0, ridge)
