import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxbandit import sampling
from jaxbandit.sampling.scalar import normal_from_bits
from tests.helpers import assert_share


def draws(function, count):
    keys = jax.random.split(jax.random.key(1), count)
    return np.asarray(jax.jit(jax.vmap(function))(keys), float)


def assert_uniform(levels):
    """Draws put through their own distribution function, tails included."""
    assert stats.kstest(levels, "uniform").pvalue > 1e-4
    assert_share(levels < 1e-3, 1e-3)
    assert_share(levels > 1 - 1e-3, 1e-3)


@pytest.mark.parametrize(
    "dtype, digits, error, reach", [(np.uint32, 31, 1e-6, 6.3), (np.uint64, 52, 1e-14, 8.2)]
)
def test_the_normal_quantile_is_right_out_to_the_last_bit(dtype, digits, error, reach):
    spread = np.geomspace(1, 2**digits - 1, 20_000), np.linspace(1, 2**digits - 1, 20_000)
    tails = np.concatenate(spread).astype(dtype) - dtype(1)
    exact = -special.ndtri((tails + 0.5) / 2.0 ** (digits + 1))
    for sign in (0, 1):
        with jax.enable_x64(True):
            ours = normal_from_bits(tails << dtype(np.iinfo(dtype).bits - digits) | dtype(sign))
        np.testing.assert_allclose(ours, exact * (-1) ** sign, rtol=error, atol=error / 5)
    assert exact.max() > reach


@pytest.mark.sweep
@pytest.mark.parametrize("wide", [False, True])
def test_gamma_from_tiny_to_huge_shapes(wide):
    shapes = np.array([0.001, 0.3, 1, 1.5, 7, 300, 1e5, 1e7])
    with jax.enable_x64(wide):
        logs = draws(lambda key: sampling.log_gamma(key, shapes[:2]), 100_000)
        plain = draws(lambda key: sampling.gamma(key, shapes[2:]), 100_000)
    for shape, x in zip(shapes[:2], logs.T, strict=True):
        assert_uniform(
            np.where(
                x < -30,
                np.exp(shape * x) / special.gamma(shape + 1),
                special.gammainc(shape, np.exp(x)),
            )
        )
    for shape, x in zip(shapes[2:], plain.T, strict=True):
        assert_uniform(special.gammainc(shape, x))


def test_gamma_over_many_arms_is_independent():
    x = draws(lambda key: sampling.gamma(key, jnp.ones(67)), 4000)
    assert_uniform(stats.expon.cdf(x.ravel()))
    assert np.abs(np.corrcoef(x.T) - np.eye(67)).max() < 5 / np.sqrt(4000)


@pytest.mark.slow
def test_beta_including_its_far_tail():
    alpha, beta = np.array([1, 0.5, 1e7]), np.array([1000, 2, 1e7])
    x = special.expit(draws(lambda key: sampling.logit_beta(key, alpha, beta), 1_000_000))
    assert_share(x[:, 0] > 0.01, 4.317e-5)
    for a, b, column in zip(alpha, beta, x[:50_000].T, strict=True):
        assert_uniform(special.betainc(a, b, column))


def test_student_t():
    assert_uniform(stats.t.cdf(draws(lambda key: sampling.student_t(key, 1.5), 100_000), 1.5))


def test_poisson():
    means = np.array([0.02, 3, 9.9, 10, 55, 1e5])
    counts = draws(lambda key: jax.vmap(sampling.poisson, (None, 0))(key, means), 100_000)
    jitter = np.random.default_rng(0).random(len(counts))
    for mean, x in zip(means, counts.T, strict=True):
        assert_uniform(stats.poisson.cdf(x - 1, mean) + jitter * stats.poisson.pmf(x, mean))
    assert sampling.poisson(jax.random.key(0), 0.0) == 0


@pytest.mark.parametrize("arms", [2, 10, 33, 101, 10_000])
def test_ties_are_broken_uniformly(arms):
    tied = np.unique(np.linspace(0, arms - 1, 60).astype(int))
    scores = np.zeros(arms, np.float32)
    scores[tied] = np.inf
    picks = draws(lambda key: sampling.random_argmax(key, scores), 12_000)
    found, counts = np.unique(picks, return_counts=True)
    np.testing.assert_array_equal(found, tied)
    assert stats.chisquare(counts).pvalue > 1e-4
    np.testing.assert_allclose(sampling.best_arms(scores), (scores > 0) / len(tied), rtol=1e-6)


@pytest.mark.parametrize("arms", [3, 37])
def test_scores_of_minus_infinity_tie_and_nan_is_no_arm(arms):
    assert set(
        draws(lambda key: sampling.random_argmax(key, jnp.full(arms, -jnp.inf)), 2000)
    ) == set(range(arms))
    for place in (0, arms - 1):
        scores = jnp.ones(arms).at[place].set(jnp.nan)
        assert sampling.random_argmax(jax.random.key(0), scores, among_all=place == 0) == -1
        assert sampling.categorical(jax.random.key(0), scores) == -1


@pytest.mark.parametrize("arms", [1, 5, 37, 1100])
def test_categorical_follows_the_weights_and_skips_zeros(arms):
    weights = np.where(np.arange(arms) % 3 == 1, 0, 1.0 + np.arange(arms) % 4)
    counts = np.bincount(
        draws(lambda key: sampling.categorical(key, weights), 40_000).astype(int), minlength=arms
    )
    assert not counts[weights == 0].any()
    assert (
        arms == 1
        or stats.chisquare(
            counts[weights > 0], 40_000 * weights[weights > 0] / weights.sum()
        ).pvalue
        > 1e-4
    )


def test_uniform_index_has_no_bias_at_large_sizes():
    # With 32 bits alone, indices would get one or two of the bit patterns in a fixed rhythm.
    picks = draws(lambda key: sampling.uniform_index(key, 3 * 2**29), 30_000)
    assert stats.chisquare(np.bincount((picks % 3).astype(int))).pvalue > 1e-4
    assert_uniform(picks / (3 * 2**29))
