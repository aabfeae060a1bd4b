"""Special functions, in forms that are cheap or do not cancel in float32."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
_POWER_FIT = (0.00957010191, 0.0559178603, 0.240247448, 0.693121815, 0.999999261)  # 2^x, |x| <= ½
# A fit of E max(Z - z, 0) / (φ(z) u²) against u = 1 / (1 + z / 3), to 3e-7
_EXCESS_FIT = (-0.204842176, 1.01636513, -1.86968015, 1.39152412, -0.406184194, 0.470836952,
               0.265784808, 0.225209353, 0.110985884)  # fmt: skip


def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Evaluate by Horner's rule, with the highest power first."""
    return functools.reduce(lambda total, c: total * x + c, coefficients)  # type: ignore


def _exponent_and_mantissa(x: Array) -> tuple[Array, Array]:
    """Split a positive, finite x into a power of 2 and a mantissa between √½ and √2."""
    whole, digits = np.dtype(f"int{8 * x.dtype.itemsize}"), jnp.finfo(x.dtype).nmant
    bits = lax.bitcast_convert_type(x, whole)
    exponent = (bits - np.array(math.sqrt(0.5), x.dtype).view(whole)) >> digits
    mantissa = lax.bitcast_convert_type(bits - (exponent << digits), x.dtype)
    return exponent.astype(jnp.int32).astype(x.dtype), mantissa


def _log_series(s: Array, first: int) -> Array:
    """Sum ln((1 + s)/(1 - s)) = 2s + 2s³/3 + ... from its `first` term, over that term's power."""
    terms = range(first, 5 if s.dtype == jnp.float32 else 10)
    return polynomial(tuple(2 / (2 * n + 1) for n in reversed(terms)), s * s)


def log_of_positive(x: Array) -> Array:
    """Return ln x to rounding, and cheaply. For other than a positive, finite x it is garbage."""
    if x.dtype not in (jnp.float32, jnp.float64):
        return jnp.log(x)
    exponent, mantissa = _exponent_and_mantissa(x)
    s = (mantissa - 1) / (mantissa + 1)
    return exponent * math.log(2) + s * _log_series(s, 0)


@jax.custom_jvp
def cheap_exp(x: Array) -> Array:
    """Return exp(x) to rounding for x <= 88, at half the cost in float32."""
    if x.dtype != jnp.float32:
        return jnp.exp(x)
    power = lax.round(x * math.log2(math.e), lax.RoundingMethod.TO_NEAREST_EVEN)
    rest = (x - power * 0.693359375) - power * (math.log(2) - 0.693359375)  # the first is exact
    scale = lax.bitcast_convert_type(power + (1.5 * 2**23 + 127), jnp.int32) << 23
    series = polynomial(tuple(1 / math.factorial(n) for n in range(7, -1, -1)), rest)
    return jnp.where(x < -87, 0, series * lax.bitcast_convert_type(scale, jnp.float32))


cheap_exp.defjvps(lambda tangent, value, _: tangent * value)


def rough_exp(x: Array) -> Array:
    """Return exp(x) to 4e-6 for x <= 88, at half the cost of `cheap_exp`. It stays above 1e-30."""
    if x.dtype != jnp.float32:
        return jnp.exp(x)
    bits = jnp.maximum(x * math.log2(math.e), -99.0)  # so that its products are not subnormal
    power = lax.round(bits, lax.RoundingMethod.TO_NEAREST_EVEN)
    scale = lax.bitcast_convert_type(power + (1.5 * 2**23 + 127), jnp.int32) << 23
    return polynomial(_POWER_FIT, bits - power) * lax.bitcast_convert_type(scale, jnp.float32)


def softmax(scores: Array) -> Array:
    weights = cheap_exp(scores - lax.stop_gradient(scores.max()))
    return weights * (1 / weights.sum())


def stirling_error(x: Array) -> Array:
    """Return ln Γ(x) less Stirling's (x - ½) ln x - x + ½ ln 2π."""
    shift = 16 if x.dtype == jnp.float64 else 3
    inverse = 1 / jnp.where(x < shift, x + shift, x)
    rising: Any = math.prod((x + i) * inverse for i in range(1, shift))
    lost = -(x + 0.5) * log_of_positive(x * inverse) - shift
    series = inverse * polynomial((1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12), inverse**2)
    return series + jnp.where(x < shift, lost - log_of_positive(rising), 0)


def exp_remainder(y: Array) -> Array:
    """Return exp(y) - 1 - y, for y <= 88."""
    series = y**2 * polynomial(tuple(1 / math.factorial(n) for n in range(7, 1, -1)), y)
    return jnp.where(jnp.abs(y) < 0.25, series, cheap_exp(y) - 1 - y)


def log_remainder(u: Array) -> Array:
    """Return u - 1 - ln u, for u > 0. Near u = 1 its rounding error shrinks with u - 1."""
    return (u - 1) - log_of_positive(u)


def _log1p_parts(z: Array) -> tuple[Array, Array]:
    """Return two parts whose difference is ln(1 + z). The first is z itself if that is small."""
    exponent, mantissa = _exponent_and_mantissa(jnp.maximum(1 + z, 1e-30))
    rest = jnp.where(exponent == 0, z, mantissa - 1)
    s = rest / (2 + rest)
    return rest + exponent * math.log(2), s * (rest - s * s * _log_series(s, 1))


def log1p_remainder(z: Array) -> Array:
    """Return z - ln(1 + z), with all its digits however small z is."""
    first, second = _log1p_parts(z)
    return (z - first) + second


def log_mixture_remainder(p: Array, y: Array) -> Array:
    """Return ln(1 - p + p exp(y)) - p y, with all its digits, for p <= ½ and y <= 88."""
    curve = p * exp_remainder(y)
    first, second = _log1p_parts(z := curve + p * y)
    return jnp.where(first == z, curve, first - p * y) - second


def _halves(x: Array) -> tuple[Array, Array]:
    """Split x into two numbers of half its digits."""
    dropped, whole = (jnp.finfo(x.dtype).nmant + 2) // 2, np.dtype(f"int{8 * x.dtype.itemsize}")
    bits = lax.bitcast_convert_type(lax.stop_gradient(x), whole)
    high = lax.bitcast_convert_type(bits & -(1 << dropped), x.dtype)
    return high, x - high


def exact_product(a: Array, b: Array) -> list[Array]:
    """Return four terms that add up to a × b."""
    return [x * y for x in _halves(a) for y in _halves(b)]


def nearest_quotient(a: Array, b: Array) -> Array:
    """Return the float nearest to a / b, so that equal fractions tie. A GPU's a / b may not be."""
    rough = a / b
    return rough + functools.reduce(jnp.subtract, exact_product(rough, b), a) / b


def normal_excess(z: Array) -> Array:
    """Return E max(Z - z, 0) of a standard normal Z, for z >= 0."""
    z = jnp.minimum(z, 40)
    density = cheap_exp(-(z**2) / 2 - LOG_ROOT_TAU)
    if z.dtype != jnp.float32:
        return density - z * lax.erfc(z * math.sqrt(0.5)) / 2
    u = 1 / (1 + z / 3)
    return density * u**2 * polynomial(_EXCESS_FIT, u)
