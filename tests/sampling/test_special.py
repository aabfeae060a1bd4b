import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxbandit.sampling.special import (
    log_mixture_remainder,
    log_of_positive,
    softmax,
    stirling_error,
)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_cheap_logarithm_is_right_to_rounding(dtype):
    limits = np.finfo(dtype)
    wide = np.geomspace(float(limits.tiny), float(limits.max) / 2, 50_000)
    x = np.concatenate([wide, np.linspace(0.5, 2, 50_001)]).astype(dtype)
    with jax.enable_x64(True):
        found = jax.jit(log_of_positive)(x)
    np.testing.assert_allclose(found, np.log(x.astype(float)), rtol=2.5 * limits.eps)


def test_softmax_is_right_to_rounding_and_so_is_its_gradient():
    gaps = np.float32(-np.geomspace(1e-6, 86, 50_000))
    found = jax.jit(jax.vmap(lambda gap: softmax(jnp.array([gap, 0]))[0]))(gaps)
    np.testing.assert_allclose(found, special.expit(gaps.astype(float)), rtol=4e-7)
    assert softmax(jnp.array([-jnp.inf, -1e30, -88.0, 0.0])).tolist() == [0, 0, 0, 1]
    assert np.isnan(softmax(jnp.array([jnp.nan, 0.0]))).all()
    scores = jnp.array([0.3, -2.0, 1.0])
    np.testing.assert_allclose(
        jax.jacrev(softmax)(scores), jax.jacrev(jax.nn.softmax)(scores), atol=1e-7
    )


def test_stirlings_error():
    x = np.geomspace(0.001, 1e4, 1000)
    expected = special.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(stirling_error(jnp.asarray(x)), expected, atol=3e-6)


def test_the_log_of_a_mixture_keeps_its_digits():
    p, y = np.meshgrid(np.geomspace(1e-7, 0.5, 30), np.geomspace(1e-4, 60, 90))
    p, y = np.float32(np.r_[p, p]), np.float32(np.r_[y, -y])
    wide_p, wide_y = np.longdouble(p), np.longdouble(y)
    expected = np.log1p(wide_p * np.expm1(wide_y)) - wide_p * wide_y
    np.testing.assert_allclose(jax.jit(log_mixture_remainder)(p, y), expected, rtol=2e-5)
