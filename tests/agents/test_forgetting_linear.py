"""Linear models that forget, on features whose squares would lose all their digits."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents


@pytest.mark.parametrize("gamma, window", [(0.999, None), (1, 40), (1, 3)])
def test_unix_times_a_few_minutes_apart(gamma, window):
    rng, steps = np.random.default_rng(0), 300
    x, opened = rng.normal(size=steps), 1.7e9 + rng.uniform(0, 3e7, steps)
    rows = np.c_[x, np.ones(steps), opened, opened + rng.uniform(60, 600, steps)]
    arms = rng.integers(2, size=steps)
    rewards = (arms == (x > 0)).astype(float)
    inner = agents.LinUCB()
    agent = agents.SlidingWindow(inner, window) if window else agents.Discounted(inner, gamma)

    def step(state, pull):
        state = jb.in_context(agent, pull.context).update(state, pull)
        return state, inner.index(state.inner, 1, rows[0])

    with jax.enable_x64(True):
        start = jb.in_context(agent, jax.numpy.asarray(rows[0])).init(2, steps)
        found = jax.lax.scan(step, start, jb.Pull(arms, rewards, context=rows))[1]

    for t in (1, 2, 50, steps - 1):
        age = t - np.arange(steps)
        weights = np.where((age >= 0) & (age < (window or steps)), gamma ** np.abs(age), 0)
        for arm in range(2):
            root = np.sqrt(weights * (arms == arm))
            q, r = np.linalg.qr(np.r_[rows * root[:, None], np.eye(4)])
            whitened = np.linalg.solve(r.T, rows[0])
            index = whitened @ q[:steps].T @ (root * rewards) + np.linalg.norm(whitened)
            assert float(found[t, arm]) == pytest.approx(index, rel=1e-2 if window == 3 else 2e-3)
