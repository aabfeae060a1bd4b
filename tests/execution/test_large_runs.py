"""A large run goes alone, one at a time on each core, and keeps every promise."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.api import preparing
from jaxbandit.loop import plan
from tests.helpers import Always, assert_as_plain_scan

WIDE = envs.Gaussian(envs.LinearMeans(10, 32, shared=False))
COINS = envs.Bernoulli([0.2, 0.5, 0.7])


@pytest.fixture
def widths(monkeypatch, cpu_plan):
    found = []

    def make_plan(*args):
        found.append((made := plan.make_plan(*args)).kernel_shape.width)
        return made

    monkeypatch.setattr(preparing, "make_plan", make_plan)
    return found


@pytest.mark.slow
def test_a_large_run_is_the_same_in_any_study_store_or_replay(widths, tmp_path):
    whole = jb.simulate(agents.LinUCB(), WIDE, runs=7, steps=60, threads=2)
    jb.simulate(agents.LinUCB(), WIDE, runs=3, steps=60, store=tmp_path)
    again = jb.simulate(agents.LinUCB(), WIDE, runs=7, steps=60, store=tmp_path, threads=1)
    xr.testing.assert_equal(again.run_regret, whole.run_regret)
    run = jb.replay(agents.LinUCB(), WIDE, run=5, steps=60)
    assert run.regret[-1] == whole.run_regret.squeeze()[5]
    assert set(widths) == {1}


@pytest.mark.slow
def test_a_large_run_is_a_plain_scan():
    assert_as_plain_scan(agents.LinearThompson(), WIDE, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (agents.UCB(), {"stop": jb.PosteriorStop(), "keep": "arms", "quantiles": [0.5]}),
        (agents.Delayed(agents.BetaThompson(), agents.UniformDelay(0, 3)), {}),
        (agents.SlidingWindow(agents.UCB(), 20), {"trace": [3]}),
    ],
    ids=["stop", "delay", "window"],
)
def test_both_layouts_give_the_same_runs(agent, options, widths, monkeypatch):
    side_by_side = jb.simulate(agent, COINS, runs=37, steps=400, **options)
    monkeypatch.setattr(plan, "_is_large", lambda run: True)
    xr.testing.assert_allclose(
        jb.simulate(agent, COINS, runs=37, steps=400, **options), side_by_side
    )
    assert widths[0] > 1 and widths[-1] == 1


def test_a_fault_in_a_large_run_names_its_step(widths):
    class Spoilt(Always):
        def init(self, arms, horizon):
            return jnp.zeros(2**15)

        def update(self, state, pull):
            return state + jnp.where((pull.t == 30) & (pull.reward > 0), np.nan, pull.reward)

    with pytest.raises(jb.SimulationError, match=r"run \d+.*step 30: NaN"):
        jb.simulate(Spoilt(), COINS, runs=20, steps=50)
    assert widths == [1]


class WithTable(Always):
    def init(self, arms, horizon):
        return jnp.arange(2 * 10**6) % arms

    def select(self, key, state, t):
        return state[t]


def test_a_table_that_no_step_changes_does_not_narrow_the_blocks(widths):
    result = jb.simulate(WithTable(), COINS, runs=1000, steps=3)
    assert widths == [128] and result.regret[..., -1] == pytest.approx(0.7)


def test_runs_that_can_stop_do_not_hold_a_table_for_each_of_many_blocks(monkeypatch):
    class Stopping(WithTable):
        def done(self, state, t):
            return t == 2

    plans = []
    monkeypatch.setattr(
        preparing, "make_plan", lambda *a: plans.append(plan.make_plan(*a)) or plans[-1]
    )
    assert (jb.simulate(Stopping(), COINS, runs=1000, steps=3).stopped_at == 2).all()
    assert plans[0].kernel_shape.blocks <= 4
