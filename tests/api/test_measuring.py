"""Values of any shape, sums over steps, and traces."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import agents, envs
from tests.helpers import TESTBED

COINS = envs.Bernoulli([0.2, 0.5, 0.7])


class Corner(jb.Recorder):
    def final(self, record, state):
        return {"corner": jnp.outer(state.count, jnp.arange(2)), "leaders": state.count[:2]}


def measured(seed, **options):
    metrics = {
        "powers": lambda state, step: jnp.outer(step.t ** jnp.arange(2), jnp.arange(4)),
        "own_regret": jb.cumulative(lambda state, step: step.regret),
        "paid": jb.cumulative(lambda state, step: jnp.stack([step.reward, 1 - step.reward])),
        "pair": jb.averaged(lambda state, step: jnp.stack([step.reward, step.t])),
    }
    options = {"runs": 40, "steps": 30, "record_at": 3} | options
    return jb.simulate(
        agents.UCB(), COINS, seed=seed, metrics=metrics, keep=[Corner(), "arms"], **options
    )


def test_values_of_any_shape_are_kept_saved_and_joined(tmp_path):
    a, b = measured(0), measured(1)
    assert a.powers.dims[2:] == ("step", "powers_0", "powers_1")
    assert a.corner.dims[2:] == ("run", "arm", "corner_1")
    np.testing.assert_allclose(a.powers[0, 0, :, 1, 3], 3 * a.step)
    np.testing.assert_array_equal(a.corner[..., 1], a.pulls)
    np.testing.assert_allclose(a.own_regret, a.regret, rtol=1e-6)
    np.testing.assert_allclose(a.run_own_regret, a.run_regret, rtol=1e-6)
    np.testing.assert_allclose(a.paid.sum("paid_0")[0, 0], a.step)
    np.testing.assert_allclose(a.pair[0, 0, :, 1], [5.5, 15.5, 25.5])
    jb.save(a, tmp_path / "a.nc")
    xr.testing.assert_identical(jb.load(tmp_path / "a.nc"), a)

    both = jb.combine([a, b])
    np.testing.assert_allclose(both.paid, (a.paid + b.paid) / 2)
    np.testing.assert_array_equal(both.leaders[:, :, 40:], b.leaders)
    assert jb.summary(both).own_regret.item() == pytest.approx(both.run_regret.mean())
    horizons = jb.combine([a, measured(0, steps=60)])
    np.testing.assert_allclose(horizons.pair[0, 0, :, 1], [15.5, 30.5])
    with pytest.raises(ValueError, match=r"result.sel\(paid_0="):
        jb.plot.curves(a, "paid")
    assert jb.plot.curves(a.sel(paid_0=0), "paid").get_ylabel() == "Paid"
    with pytest.raises(ValueError, match="in only some results"):
        jb.combine([a.isel(paid_0=0, drop=True), b])


@pytest.mark.slow
def test_an_axis_is_the_arms_only_if_it_is_in_every_environment():
    metrics = {"three": lambda state, step: jnp.ones(3), "counts": lambda state, step: state.count}
    problems = [COINS, envs.Bernoulli([0.1, 0.9])]
    result = jb.simulate(agents.UCB(), problems, runs=8, steps=5, metrics=metrics)
    assert (result.three.dims[-1], result.counts.dims[-1]) == ("three_0", "arm")
    assert np.isnan(result.counts[0, 1, :, 2]).all() and (result.three == 1).all()


@pytest.mark.slow
def test_a_cumulative_metric_stays_as_it_was_at_the_stop():
    result = measured(0, stop=jb.PosteriorStop(0.7))
    assert result.stopped.mean() > 0 and result.stopped_at.min() < 20
    np.testing.assert_allclose(result.own_regret, result.regret, rtol=1e-6)
    np.testing.assert_allclose(result.paid[0, 0, -1].sum(), result.stopped_at.mean())


@pytest.fixture(scope="module")
def traced():
    return jb.simulate(agents.UCB(), TESTBED, runs=3001, steps=40, trace="all", keep="means")


def test_all_runs_are_traced_in_compact_types(traced):
    assert set(traced.data_vars) == {
        *"reward optimal regret reward_se optimal_se regret_se true_mean".split(),
        *"run_reward run_regret last_optimal".split(),
        *(f"trace_{x}" for x in "arm reward regret means probabilities".split()),
    }
    assert (traced.trace_arm.dtype, traced.trace_reward.dtype) == (np.int32, np.float32)
    assert traced.trace_means.values.strides[3] == 0  # steady means are held once for each run
    np.testing.assert_array_equal(traced.trace_means[:, :, :, 7], traced.true_mean)
    np.testing.assert_allclose(traced.trace_reward.sum("trace_step"), traced.run_reward, atol=1e-4)
    gaps = traced.trace_means.max("arm") - traced.trace_means.isel(arm=traced.trace_arm)
    np.testing.assert_allclose(gaps.cumsum("trace_step"), traced.trace_regret, rtol=1e-5)
    np.testing.assert_array_equal(traced.trace_regret[..., -1], traced.run_regret)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("chosen", [[2999, 5, 6, 130, 0], range(1, 3001, 2), "all"])
def test_any_runs_are_traced_alike_whatever_is_recorded(traced, chosen, tmp_path):
    options = {"runs": 3001, "steps": 40, "record_at": 2, "store": tmp_path}
    some = jb.simulate(agents.UCB(), TESTBED, trace=chosen, **options)
    assert isinstance(chosen, str) or some.trace_run.values.tolist() == list(chosen)
    for name in ("trace_arm", "trace_reward", "trace_means", "trace_probabilities"):
        np.testing.assert_allclose(some[name], traced[name].sel(trace_run=some.trace_run), 1e-6)


def test_too_large_a_trace_is_refused_with_advice():
    with pytest.raises(ValueError, match=r"trace of 10,000,000 runs.*GB.*trace=range"):
        jb.simulate(agents.UCB(), TESTBED, runs=10**7, steps=10**4, trace="all")
    with pytest.raises(ValueError, match="'all' or a list"):
        jb.simulate(agents.UCB(), TESTBED, runs=5, steps=5, trace="every")


@pytest.mark.slow
def test_traces_and_rollouts_give_the_contexts_with_their_means():
    env = envs.Bernoulli(envs.Cases([[0.1, 0.2], [0.9, 0.8]]))
    table = np.array([[0.1, 0.2], [0.9, 0.8]], np.float32)
    result = jb.simulate(agents.Uniform(), env, runs=9, steps=20, trace="all")
    run = jb.rollout(agents.Uniform(), env, jax.random.key(0), 20)
    for context, means in ((result.trace_context.values, result.trace_means), run[6:4:-1]):
        cases = context.argmax(-1) if context.dtype.kind == "f" else context
        assert len(np.unique(cases)) == 2
        np.testing.assert_array_equal(table[cases], means)
    assert run.feedback is None
