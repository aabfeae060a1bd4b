"""Arithmetic on t or a count is right or is refused, and a stopped run can do no wrong."""

import itertools
import math
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbandit as jb
from jaxbandit import agents, envs, sampling
from tests.helpers import Always, assert_agrees

COINS = envs.Bernoulli([0.2, 0.5, 0.7])


class AllAbove(jb.Agent):
    def init(self, arms, horizon):
        return agents.ActionValues.start(arms)

    def select(self, key, state, t):
        return t % 10

    def update(self, state, pull):
        return state.observe(pull)

    def done(self, state, t):
        radius = jnp.sqrt(jnp.log(4 * 10 * state.count**2 / 0.05) / (2 * state.count))
        return jnp.all(state.value - radius > 0.5)


@pytest.mark.slow
def test_a_textbook_radius():
    level = envs.Gaussian([0.54] * 10, sd=0)
    result = jb.simulate(AllAbove(), level, runs=1, steps=10**5, dtype="float32", record_at=1)
    pulls = next(n for n in itertools.count(1) if math.log(800 * n**2) / (2 * n) < 0.04**2)
    assert pulls > 7328 and abs(result.stopped_at.item() - 10 * pulls) <= 10


class Computes(Always):
    function: Callable = None

    def init(self, arms, horizon):
        return self.function(0, jnp.asarray(1))

    def update(self, state, pull):
        return self.function(state, pull.t)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "function, right",
    [
        (lambda _, t: (t**3 + t * t > 5e9) + jnp.log(t**3), 1 + 3 * math.log(2000)),
        (lambda _, t: jnp.where(t < 20, 2**t, 2 ** (t % 8) + t**3 - t * t * t), 1),
        (lambda _, t: lax.cond(t > 5, lambda: 1 / (t << 30), lambda: 0.0) * 2.0**30, 1 / 2000),
    ],
)
def test_a_value_that_can_be_right_is(function, right):
    run = jb.replay(Computes(0, function), COINS, steps=2000)
    assert run.state[-1].item() == pytest.approx(right, rel=1e-5)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "function, step",
    [
        (lambda _, t: t**3 % 7, 1291),
        (lambda state, t: state + 1000 * t, 2072),
        (lambda state, t: jnp.int8(state) + 1, 127),
        (lambda _, t: lax.fori_loop(0, 2, lambda _, x: x * t, t), 1291),
        (
            lambda _, t: lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] * t), (0, t))[
                1
            ],
            1291,
        ),
    ],
)
def test_any_other_names_the_overflow(function, step):
    with pytest.raises(jb.SimulationError, match=f"step {step}: .* overflowed"):
        jb.simulate(Computes(0, function), COINS, runs=1, steps=3000)


@pytest.mark.slow
@pytest.mark.parametrize("weight", [1e-39, 1e39])
def test_weights_of_any_size(weight):
    env = envs.Bernoulli(envs.Cases([[0, 0], [1, 1]], weights=[weight, weight]))
    row = jb.summary(jb.simulate(Always(), env, runs=100, steps=50)).iloc[0]
    assert_agrees(row.reward, row.reward_se, 0.5)


class Drawn(envs.Means):
    until: float
    arms = 2

    def init(self, key):
        return self.advance(key, None, 0)

    def advance(self, key, state, t):
        return sampling.categorical(key, jnp.full(2, self.until - t))

    def __call__(self, state, t):
        return jnp.eye(2)[state]


@pytest.mark.parametrize("until, step", [(0, 1), (7, 7)])
def test_an_environments_failed_draw_is_a_fault(until, step):
    with pytest.raises(jb.SimulationError, match=f"step {step}: the environment used the -1"):
        jb.simulate(Always(), envs.Gaussian(Drawn(until)), runs=1, steps=20)


class Rationed(jb.Agent):
    """After its last pull it would choose -1, hold a NaN, loop for ever and raise."""

    nan_at: int = 16

    def init(self, arms, horizon):
        return jnp.full(arms, 5.0), jnp.zeros(())

    def select(self, key, state, t):
        left = eqx.error_if(state[0], t > 15, "used up")
        first = lax.while_loop(lambda i: left[i % 3] <= 0, lambda i: (i + 1) % 3, 0)
        return sampling.categorical(key, left * (jnp.arange(3) >= first))

    def update(self, state, pull):
        return state[0].at[pull.arm].add(-1), state[1] + jnp.where(pull.t >= self.nan_at, np.nan, 0)

    def done(self, state, t):
        return state[0].sum() == 0


@pytest.mark.slow
def test_nothing_after_a_stop_counts():
    assert (jb.simulate(Rationed(), COINS, runs=8, steps=100).stopped_at == 15).all()
    with pytest.raises(jb.SimulationError, match="step 15: NaN"):
        jb.simulate(Rationed(15), COINS, runs=8, steps=100)


def test_a_reduction_keeps_its_initial_value():
    class Reduces(Always):
        def init(self, arms, horizon):
            return 1.0

        def update(self, state, pull):
            negatives = -1 - pull.reward - jnp.arange(5.0)
            return lax.reduce(negatives, 0.0, lambda a, b: jnp.maximum(a, b), (0,))

    assert not jb.replay(Reduces(), COINS, steps=3).state.any()
