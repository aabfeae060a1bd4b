"""Posteriors over the arms' means, each on a scale on which it has one mode and no bounds.

The scale rises with the mean, so the order of the arms is kept. Densities take the offset from
the mode, and stay accurate in float32 however large the shapes.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit import sampling
from jaxbandit.sampling.special import (
    LOG_ROOT_TAU,
    cheap_exp,
    exp_remainder,
    log_mixture_remainder,
    nearest_quotient,
    stirling_error,
)


class Outline(NamedTuple):
    """Where a density lies, for each arm."""

    mode: Array
    width: Array  # of its narrowest feature; inf for a flat posterior
    above: Array  # how far from the mode all but about 1e-5 of the mass lies
    beneath: Array
    log_peak: Array


class Posterior(Protocol):
    def sample(self, key: Array) -> Array: ...
    def outline(self) -> Outline: ...
    def log_drop(self, offset: Array) -> Array:
        """Return ln of the density at the mode over that at the offset."""

    def slope(self, offset: Array) -> Array:
        """Return the derivative of `log_drop`."""

    def to_mean(self, x: Array) -> Array: ...


class Normal(NamedTuple):
    mean: Array
    precision: Array  # 0 is flat: such an arm always comes first

    def sample(self, key: Array) -> Array:
        draw = self.mean + sampling.normal(key, self.mean.shape) * lax.rsqrt(self.precision)
        return jnp.where(self.precision == 0, jnp.inf, draw)

    def outline(self) -> Outline:
        sd = 1 / jnp.sqrt(self.precision)
        return Outline(self.mean, sd, 4.5 * sd, 4.5 * sd, -jnp.log(sd) - LOG_ROOT_TAU)

    def log_drop(self, offset: Array) -> Array:
        return self.precision * offset**2 / 2

    def slope(self, offset: Array) -> Array:
        return self.precision * offset

    def to_mean(self, x: Array) -> Array:
        return x

    @property
    def tail_factor(self) -> Array:
        """c, for which E[(θ - mean) 1{θ > x}] is c times the density at x."""
        return 1 / self.precision


class LogitBeta(NamedTuple):
    alpha: Array
    beta: Array

    def sample(self, key: Array) -> Array:
        return sampling.logit_beta(key, self.alpha, self.beta)

    def outline(self) -> Outline:
        a, b = self
        sd = jnp.sqrt(1 / a + 1 / b)
        error = stirling_error(a) + stirling_error(b) - stirling_error(a + b)
        log_peak = -jnp.log(sd) - LOG_ROOT_TAU - error
        return Outline(
            jnp.log(a / b), jnp.minimum(sd, 1), 4.5 * sd + 10 / b, 4.5 * sd + 10 / a, log_peak
        )

    def log_drop(self, offset: Array) -> Array:
        total = self.alpha + self.beta
        p = jnp.minimum(self.alpha, self.beta) / total
        y = jnp.where(self.alpha < self.beta, offset, -offset)
        excess = jnp.maximum(y - 60, 0)  # beyond that it is linear to rounding
        return total * (log_mixture_remainder(p, jnp.minimum(y, 60)) + (1 - p) * excess)

    def slope(self, offset: Array) -> Array:
        a, b, y = *self, jnp.clip(offset, -60, 60)
        return (exp_remainder(y) + y) / (cheap_exp(y) / b + 1 / a)

    def to_mean(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)

    @property
    def mean(self) -> Array:
        return nearest_quotient(self.alpha, self.alpha + self.beta)

    @property
    def tail_factor(self) -> Array:
        return 1 / (self.alpha + self.beta)


class LogGamma(NamedTuple):
    """ln of a gamma variable if `sign` is 1, and of its inverse if -1."""

    shape: Array
    rate: Array
    sign: int

    def sample(self, key: Array) -> Array:
        return self.sign * (sampling.log_gamma(key, self.shape) - jnp.log(self.rate))

    def outline(self) -> Outline:
        sd = 1 / jnp.sqrt(self.shape)
        reaches = (4.5 * sd, 4.5 * sd + 10 / self.shape)[:: self.sign]
        log_peak = -jnp.log(sd) - LOG_ROOT_TAU - stirling_error(self.shape)
        return Outline(
            self.sign * jnp.log(self.shape / self.rate),
            jnp.minimum(sd, 1),
            reaches[0],
            reaches[1],
            log_peak,
        )

    def log_drop(self, offset: Array) -> Array:
        return self.shape * exp_remainder(jnp.minimum(self.sign * offset, 60))

    def slope(self, offset: Array) -> Array:
        y = jnp.minimum(self.sign * offset, 60)
        return self.sign * self.shape * (exp_remainder(y) + y)

    def to_mean(self, x: Array) -> Array:
        return jnp.exp(x)


class ScaledT(NamedTuple):
    df: Array
    mean: Array
    scale: Array

    def sample(self, key: Array) -> Array:
        return self.mean + self.scale * sampling.student_t(key, self.df)

    def outline(self) -> Outline:
        df = self.df
        error = stirling_error((df + 1) / 2) - stirling_error(df / 2)
        log_peak = df / 2 * jnp.log1p(1 / df) - 0.5 + error - LOG_ROOT_TAU - jnp.log(self.scale)
        reach = self.scale * jnp.sqrt(df * jnp.expm1(jnp.minimum(22 / df, 60)))
        return Outline(self.mean, self.scale * jnp.sqrt(df / (df + 1)), reach, reach, log_peak)

    def log_drop(self, offset: Array) -> Array:
        return (self.df + 1) / 2 * jnp.log1p((offset / self.scale) ** 2 / self.df)

    def slope(self, offset: Array) -> Array:
        return (self.df + 1) * offset / (self.df * self.scale**2 + offset**2)

    def to_mean(self, x: Array) -> Array:
        return x
