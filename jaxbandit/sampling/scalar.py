"""Uniform, Bernoulli and normal draws that use all of their random bits."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.sampling.special import log_of_positive, polynomial

# Minimax fits of z / (1 - p) against w = -ln(p (2 - p)), where p = P(|Z| > z), as a numerator and
# a denominator. Over the reach of the bits, their relative errors are 1.2e-7 and 4e-15.
_FIT_32 = (
    (2.92074705e-05, 0.00100271854, 0.0119041405, 0.0899985179, 0.45293101, 1.25331428),
    (1.00352445e-06, 0.000169752013, 0.00229218054, 0.0326926533, 0.0995901264, 1.0),
)
_FIT_64 = (
    (2.0419458284935713e-14, 5.9473871640872285e-12, 3.071778108360759e-10, 9.067561149827419e-09,
     1.9245046706188894e-07, 3.246671230697272e-06, 4.3501004389504455e-05, 0.0004613389980722303,
     0.003880158337009453, 0.025796724842690275, 0.13113674123831776, 0.47626339782160015,
     1.253314137315505),
    (2.8300221340710323e-16, 3.2461743926664344e-13, 3.590525442382176e-11, 1.1977454844479256e-09,
     3.377964504194061e-08, 5.411527979660087e-07, 1.0148042020047865e-05, 9.129010155572081e-05,
     0.001243490037960365, 0.005798004985829228, 0.060654255424971014, 0.11820382419847095, 1.0),
)  # fmt: skip


def _bits(key: Array, shape: tuple[int, ...]) -> Array:
    """Draw as many random bits as a float has now."""
    return jax.random.bits(key, shape, jax.dtypes.canonicalize_dtype(jnp.uint64))


def _unit(bits: Array) -> Array:
    """Return the upper 31 or 52 bits as a number in (0, 1]. Small values keep every bit."""
    if bits.dtype == jnp.uint32:
        return ((bits >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31
    from_one_to_two = lax.bitcast_convert_type((bits >> 12) | (1023 << 52), jnp.float64)
    return from_one_to_two - (1 - 2.0**-53)


def uniform(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Make a uniform draw from (0, 1], so that its logarithm is finite."""
    return _unit(_bits(key, shape))


def bernoulli(key: Array, probability: Any) -> Array:
    """Return True with the given probability: never for 0, and always for 1."""
    return uniform(key, jnp.shape(probability)) <= probability


@jax.jit
def normal_from_bits(bits: Array) -> Array:
    """Return the normal quantile function: the lowest bit is the sign, the upper ones the tail's
    mass."""
    tail = _unit(bits)
    numerator, denominator = _FIT_32 if bits.dtype == jnp.uint32 else _FIT_64
    w = -log_of_positive(tail * (2 - tail))
    size = (1 - tail) * polynomial(numerator, w) / polynomial(denominator, w)
    signed = lax.bitcast_convert_type(size, bits.dtype) ^ (bits << (8 * bits.dtype.itemsize - 1))
    return lax.bitcast_convert_type(signed, size.dtype)


def normal(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Make a standard normal draw. It reaches 6.3 sd in float32, where JAX's own stops at 5.4."""
    return normal_from_bits(_bits(key, shape))
