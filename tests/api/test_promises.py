"""Randomness, compiling, shapes and statistics, through `simulate`."""

import jax
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.execution import workers
from tests.helpers import TESTBED, Always, run_script

SIZES = {"runs": 300, "steps": 50}


def test_results_do_not_depend_on_other_agents_or_threads():
    alone = jb.simulate(agents.UCB(), TESTBED, runs=20_000, steps=100, threads=1)
    crowd = [agents.UCB(c=1), agents.EpsilonGreedy(), agents.UCB()]
    together = jb.simulate(crowd, TESTBED, runs=20_000, steps=100, threads=5).sel(agent=["UCB()"])
    for name in alone.data_vars:
        np.testing.assert_array_equal(alone[name], together[name])


def test_a_run_is_the_same_in_a_study_of_any_size():
    big = jb.simulate(agents.UCB(), TESTBED, **SIZES).run_reward
    for runs in (1, 37):
        small = jb.simulate(agents.UCB(), TESTBED, runs=runs, steps=50).run_reward
        np.testing.assert_allclose(small, big[..., :runs], rtol=1e-5)


def test_agents_meet_the_same_means_and_noise():
    result = jb.simulate([agents.UCB(), agents.EpsilonGreedy(), Always()], TESTBED, **SIZES)
    best_plus_noise = (result.run_reward + result.run_regret).values[:, 0]
    np.testing.assert_allclose(best_plus_noise, best_plus_noise[[0, 0, 0]], atol=1e-4)
    assert len(np.unique(best_plus_noise[0])) == 300


def test_every_bit_of_the_seed_counts():
    seeds = [5, 2**32 + 5, 2**63 + 5, 2**64 - 1]
    totals = [jb.simulate(agents.UCB(), TESTBED, seed=seed, **SIZES).run_reward for seed in seeds]
    assert len(np.unique(totals)) == 4 * 300


@pytest.mark.usefixtures("cpu_plan")
def test_new_floats_seeds_and_run_counts_compile_nothing():
    def study(value, **options):
        fading = jb.Schedule("linear_schedule", init_value=value, end_value=0, transition_steps=9)
        env = envs.Gaussian(envs.NormalMeans(10, mean=value), sd=value)
        jb.simulate([agents.UCB(c=value), agents.EpsilonGreedy(fading)], env, steps=50, **options)

    events = []

    def listener(event, duration, **_):
        events.append(event)

    study(0.5, runs=600)
    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        study(1, runs=1234, seed=7)
        quiet = list(events)
        jax.jit(lambda: 1)()
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert not [event for event in quiet if "compile" in event]
    assert events  # the listener does hear a compile


@pytest.mark.sweep
@pytest.mark.parametrize("runs, steps, arms", [(1, 1, 1), (3, 7, 2), (131, 263, 67)])
def test_curves_are_the_mean_and_error_of_the_runs(runs, steps, arms):
    env = envs.Gaussian(envs.NormalMeans(arms))
    result = jb.simulate(agents.EpsilonGreedy(), env, runs=runs, steps=steps, keep="arms").isel(
        agent=0, env=0
    )
    np.testing.assert_allclose(result.regret[-1], result.run_regret.mean(), rtol=1e-12)
    np.testing.assert_allclose(result.reward.sum(), result.run_reward.mean(), rtol=1e-10)
    np.testing.assert_allclose(result.payout.sum("arm"), result.run_reward, rtol=1e-10)
    assert (result.pulls.sum("arm") == steps).all()
    expected = np.std(result.run_regret.values, ddof=1) / runs**0.5 if runs > 1 else np.nan
    np.testing.assert_allclose(result.regret_se[-1], expected, rtol=1e-10)


def test_sparse_recording_averages_the_steps_between_and_changes_no_draw():
    dense = jb.simulate(agents.UCB(), TESTBED, **SIZES)
    sparse = jb.simulate(
        agents.UCB(), TESTBED, record_at=[30, 1, 7], keep="arms", quantiles=[0.1, 0.9], **SIZES
    )
    assert sparse.step.values.tolist() == [1, 7, 30, 50]
    np.testing.assert_allclose(sparse.run_reward, dense.run_reward, rtol=1e-6)
    np.testing.assert_allclose(sparse.regret_se, dense.regret_se.sel(step=sparse.step), rtol=1e-6)
    for name in ("reward", "optimal"):
        windows = [part.mean() for part in np.split(dense[name].values[0, 0], [1, 7, 30])]
        np.testing.assert_allclose(sparse[name][0, 0], windows, atol=1e-6)
    np.testing.assert_allclose(
        sparse.regret_quantile[0, 0, :, -1], np.quantile(sparse.run_regret, [0.1, 0.9])
    )


def test_the_error_of_a_window_is_over_runs():
    result = jb.simulate(agents.UCB(), TESTBED, record_at=1, **SIZES)
    np.testing.assert_allclose(
        result.reward_se.item(), np.std(result.run_reward.values / 50, ddof=1) / 300**0.5
    )


@pytest.mark.parametrize("steps, records", [(10_000, 10_000), (10_001, 1000)])
def test_default_recording(steps, records):
    result = jb.simulate(Always(1), envs.Bernoulli([0.75, 0.25]), runs=1, steps=steps)
    assert result.step.size == records and result.step[-1] == steps
    np.testing.assert_array_equal(result.regret[0, 0], result.step / 2)


@pytest.mark.slow
def test_several_devices_are_used_and_no_global_state_changes(tmp_path):
    code = """
        import os, random, signal, warnings
        import jax, matplotlib, numpy as np, optax, pandas, xarray

        def snapshot():
            return (dict(jax.config.values), dict(os.environ), np.geterr(), random.getstate(),
                    np.random.get_state()[1].tolist(), dict.copy(matplotlib.rcParams),
                    signal.getsignal(signal.SIGINT))

        jax.devices()
        before = snapshot()
        import jaxbandit as jb
        from jaxbandit.execution import workers
        from matplotlib.figure import Figure

        used, compute = set(), workers.compute
        def spy(batch, device, control):
            used.add(device)
            return compute(batch, device, control)
        workers.compute = spy

        study = jb.agents.UCB(), jb.envs.Gaussian([1e6, 1e6 + 1])
        spread = jb.simulate(*study, runs=15000, steps=1000)
        jb.plot.curves(spread, ax=Figure().subplots())
        assert snapshot() == before
        print(len(used))
        with jax.default_device(jax.devices()[1]):
            xarray.testing.assert_identical(spread, jb.simulate(*study, runs=15000, steps=1000))
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    assert run_script(tmp_path, code, **flags).split() == ["3"]


@pytest.mark.parametrize("env", [TESTBED, envs.Gaussian([1e6, 1e6 + 1])], ids=["testbed", "offset"])
@pytest.mark.usefixtures("cpu_plan")
def test_a_small_study_is_shared_out_with_the_same_bits(monkeypatch, env):
    sizes, compute = [], workers.compute
    monkeypatch.setattr(
        workers, "compute", lambda *a: sizes.extend(len(x[1]) for x in a[0]) or compute(*a)
    )
    alone, *shared = (
        jb.simulate(agents.UCB(), env, runs=900, steps=900, record_at=40, threads=n)
        for n in (1, 3, 16)
    )
    assert sorted(sizes) == sorted([388, 512] * 3)
    for result in shared:
        xr.testing.assert_identical(alone, result)
