"""What differs only in a horizon or a count shares one compiled program, and its own numbers."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from tests.helpers import assert_as_plain_scan, compiles

COINS = envs.Bernoulli([0.2, 0.5, 0.7])


class Scripted(jb.Agent):
    """Arm 1 for `first` steps, arm 2 at each `period`-th until √horizon, and otherwise arm 0."""

    first: int
    period: int

    def init(self, arms, horizon):
        return math.sqrt(horizon)

    def select(self, key, state, t):
        def later():
            return jnp.where((t % self.period == 0) & (t <= state), 2, 0)

        return jax.lax.cond(t <= self.first, lambda: 1, later)

    def update(self, state, pull):
        return state


class Swapping(jb.envs.Means):
    at: int
    arms = 3

    def __call__(self, state, t):
        return jnp.where(t > self.at, jnp.array([1.0, 0, 0]), jnp.array([0, 0.5, 1]))


@pytest.mark.usefixtures("cpu_plan")
def test_users_counts_and_horizons_compile_nothing():
    cases = [(3, 2, 9, 100), (0, 1, 0, 1), (1, 7, 2, 977), (2, 2, 2, 10_000), (10, 3, 500, 12_345)]
    for i, (first, period, at, steps) in enumerate(cases):
        env = envs.Gaussian(Swapping(at), 0.0)
        with compiles() as compiled:
            result = jb.simulate(Scripted(first, period), env, runs=8, steps=steps)
        assert not (i and compiled)
        t = np.arange(1, steps + 1)
        arm = np.where(t <= first, 1, 2 * ((t % period == 0) & (t <= math.sqrt(steps))))
        regret = np.cumsum(1 - np.where(t > at, arm == 0, arm / 2))
        np.testing.assert_array_equal(result.regret[0, 0], regret[result.step - 1])


def design(n):
    return agents.BurnIn(agents.Delayed(agents.Batched(agents.UCB(), n), n + 1), n - 2)


def window(n):
    return agents.SlidingWindow(agents.UCB(), 2 * n)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [design, window, agents.ExploreThenCommit, lambda n: agents.Exp3()]
)
def test_built_in_counts_compile_nothing(make):
    jb.simulate(make(5), COINS, runs=8, steps=50)
    for n, steps, record_at in [(2, 333, "log"), (3, 2000, 7), (20, 120, None)]:
        with compiles() as compiled:
            result = jb.simulate(make(n), COINS, runs=8, steps=steps, record_at=record_at)
        assert not compiled
    assert (
        result.run_regret.values.ravel().tolist()
        == assert_as_plain_scan(make(n), COINS, 8, steps).run_regret.values.tolist()
    )


def test_any_record_at_reads_the_same_runs():
    study = {"agents": agents.UCB(), "envs": COINS, "runs": 300, "steps": 130}
    dense, rng = jb.simulate(**study).squeeze(), np.random.default_rng(0)
    for count in (1, 2, 20, 100):
        at = np.sort(rng.choice(np.arange(1, 131), count, replace=False))
        with compiles() as compiled:
            sparse = jb.simulate(**study, record_at=at).squeeze(("agent", "env"))
        assert not compiled
        means = [part.mean() for part in np.split(dense.reward.values, sparse.step.values[:-1])]
        np.testing.assert_allclose(sparse.reward, means, rtol=1e-12)
        np.testing.assert_array_equal(sparse.regret_se, dense.regret_se.sel(step=sparse.step))
