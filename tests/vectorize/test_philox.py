import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbandit.vectorize import philox

ONES = 0xFFFFFFFF


@pytest.fixture(autouse=True)
def wide():
    with jax.enable_x64(True):
        yield


# Random123's kat_vectors, philox4x32 with 10 rounds.
@pytest.mark.parametrize(
    "counter, key, expected",
    [
        ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((ONES,) * 4, (ONES, ONES), (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_known_answers(counter, key, expected):
    words = philox.philox(tuple(map(jnp.uint32, key)), tuple(map(jnp.uint32, counter)))
    assert tuple(map(int, words)) == expected


def test_a_key_draws_the_ciphers_words():
    first_four = [int(jax.random.bits(philox.key(run=run), (), jnp.uint32)) for run in range(4)]
    assert first_four == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize("lanes, width", [(8, 8), (8, 64), (32, 16), (32, 32)])
def test_a_block_draws_what_each_runs_key_does(lanes, width):
    seed, path, first = np.uint64(2**40 + 3), np.uint64(2**63 + 9), np.uint32(64)
    seed = philox.halves(seed)
    block = philox.block_bits(seed, jnp.asarray(path), first, lanes, width, (2, 3))
    own = jax.vmap(lambda run: jax.random.bits(philox.key(seed, path, run), (2, 3), f"uint{width}"))
    np.testing.assert_array_equal(np.moveaxis(block, -1, 0), own(first + philox.lane_order(lanes)))


def test_streams_are_independent_across_seeds_runs_steps_splits_and_draws():
    def draw(seed, run, step):
        parts = jax.random.split(
            jax.random.fold_in(philox.key(philox.halves(seed), 0, run), step), 4
        )
        return jax.vmap(lambda key: jax.random.bits(key, (4,), jnp.uint64))(parts)

    seeds = np.array([*range(8), *(2**32 + i for i in range(8))], np.uint64)
    grid = np.meshgrid(seeds, np.arange(32), np.arange(32), indexing="ij")
    bits = np.asarray(jax.jit(jax.vmap(draw))(*(x.ravel() for x in grid))).reshape(16, 32, 32, 4, 4)
    assert len(np.unique(bits)) == bits.size
    for shift in (0, 28, 32, 60):
        digits = ((bits >> np.uint64(shift)) & np.uint64(15)).astype(int)
        for axis, lag in itertools.product(range(5), (1, 2)):
            rows = np.moveaxis(digits, axis, 0)
            first = [i for i in range(len(rows) - lag) if i // lag % 2 == 0]
            pairs = 16 * rows[first] + rows[np.add(first, lag)]
            assert stats.chisquare(np.bincount(pairs.ravel(), minlength=256)).pvalue > 1e-4


def test_folding_and_splitting_never_meet():
    root = philox.key((1, 0))
    folded = jax.vmap(lambda i: jax.random.fold_in(root, i))(jnp.arange(1000))
    data = np.concatenate([jax.random.key_data(x) for x in (folded, jax.random.split(root, 1000))])
    assert len(np.unique(data, axis=0)) == 2000
