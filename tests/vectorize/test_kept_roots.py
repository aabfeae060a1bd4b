"""Kept roots give what taking every root at every step gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandit.vectorize.kept_roots import KeptRoots
from jaxbandit.vectorize.program import trace

WRITES = {
    "add": lambda x, i: x.at[i].add(3),
    "set": lambda x, i: x.at[i].set(7),
    "clipped": lambda x, i: x.at[i].multiply(2, mode="clip"),
}
OTHER_CHANGES = {
    "all entries": lambda x, i: x + 1,
    "two writes": lambda x, i: x.at[i].add(1).at[0].add(1),
    "two entries": lambda x, i: x.at[jnp.stack([i, 0])].add(1),
    "a function": lambda x, i: x.at[i].apply(jnp.square),
}


def kept(change, start):
    def step(x, i):
        return change(x, i), 2 / jnp.sqrt(x.astype(float)), lax.rsqrt(x.astype(float))

    program = trace(step, start, np.int32(0))[0]
    return KeptRoots(program, program.inputs[:1])


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("name", WRITES)
def test_they_follow_each_write(name, dtype):
    x = np.array([0, 1, 4, 9], dtype)
    with_roots = kept(WRITES[name], x)
    roots, jitted = with_roots.first([x]), jax.jit(lambda *args: with_roots(*args))
    assert len(roots) == 1
    for i in np.array([2, 0, -1, 4, 2, -5, 0, 1], np.int32):
        (after, *found), roots = jitted([x, i], roots)
        with np.errstate(divide="ignore"):
            np.testing.assert_allclose(found, [2 / np.sqrt(x), 1 / np.sqrt(x)], rtol=1e-6)
        np.testing.assert_array_equal(after, WRITES[name](jnp.asarray(x), i))
        x = np.asarray(after)


@pytest.mark.parametrize("name", OTHER_CHANGES)
def test_none_are_kept_under_other_changes(name):
    x = np.ones(4, np.float32)
    assert kept(OTHER_CHANGES[name], x).first([x]) == []
