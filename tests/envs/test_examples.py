import gc
import itertools
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.core.frozen import frozen, once_per_array
from jaxbandit.sampling.shuffle import Shuffle


def orders(size, places, count):
    def one(key):
        return jax.vmap(lambda place: Shuffle.draw(key, size).row_at(place, size))(places)

    return np.asarray(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), count)))


@pytest.mark.parametrize("size", [2, 5])
def test_every_order_of_a_few_rows_is_equally_likely(size):
    found, counts = np.unique(orders(size, jnp.arange(size), 60_000), axis=0, return_counts=True)
    assert list(map(tuple, found)) == list(itertools.permutations(range(size)))
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.slow
def test_neighbours_among_a_million_rows_are_unrelated():
    size = 1_000_003
    first, second = orders(size, jnp.array([7, 8]), 50_000).T
    for values in (first, (first - second) % size, (first + second) % size):
        assert stats.kstest(values / size, "uniform").pvalue > 1e-3
    assert len(np.unique(orders(size, jnp.arange(size), 1))) == size


def test_examples_pay_each_rows_rewards_once_in_each_pass():
    table = pd.DataFrame(
        {"x": [1.5, 2.5, 3.5, 4.5, 5.5], "mail": [1, -2, 3, 0, 9], "call": [2, 0, 0, 0, -1.5]}
    )
    env = envs.Examples(table, ["mail", "call"])
    assert env.features.shape == (5, 1) and env.arm_names == ("mail", "call")
    run = jb.replay(agents.LinUCB(), env, steps=40)
    rows = run.context.values[:, 0].astype(int) - 1
    assert (np.sort(rows.reshape(8, 5)) == np.arange(5)).all()
    assert len(np.unique(rows.reshape(8, 5), axis=0)) > 4
    paid = table[["mail", "call"]].to_numpy()[rows]
    np.testing.assert_array_equal(run.reward, paid[np.arange(40), run.arm])
    np.testing.assert_allclose(run.regret, np.cumsum(paid.max(1) - run.reward.values))


def test_examples_match_rows_by_index_and_never_show_the_rewards():
    table = pd.DataFrame({"x": [0.5, 1.5, 2.5], "a": [1.0, 2, 3], "b": [0.0, 5, 0]})
    env = envs.Examples(table, table[["a", "b"]][::-1])
    np.testing.assert_array_equal(env.features, table[["x"]])
    np.testing.assert_array_equal(env.rewards, table[["a", "b"]])
    with pytest.raises(ValueError, match="missing value in row 1, column 'a'"):
        envs.Examples(table.assign(a=[1, None, 3]), ["a", "b"])
    with pytest.raises(ValueError, match="each of the 3 rows"):
        envs.Examples(table, np.zeros((2, 3)))


def test_facts_are_kept_only_for_an_array_that_cannot_change_and_die_with_it():
    calls, changing, fixed = [], np.zeros(10**5), frozen(np.zeros(10**5))
    doubled = once_per_array(lambda x: calls.append(1) or 2 * x)
    doubled(changing)
    changing += 1
    assert doubled(changing)[0] == 2
    result = weakref.ref(doubled(fixed))
    assert doubled(fixed) is result() and len(calls) == 3
    del fixed
    gc.collect()
    assert result() is None
