"""Tables and plots are right or refuse, on any slice, concatenation or merge."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import agents, envs

COINS = envs.Bernoulli([0.3, 0.5, 0.7])


def job(label="a", runs=200, steps=500, env=COINS, **options):
    return jb.simulate({label: agents.UCB()}, env, runs=runs, steps=steps, **options)


def concat(results, dim="agent"):
    return xr.concat(results, dim, "all", "different", "equals", join="outer")


def merge(results):
    return xr.merge(results, "no_conflicts", "outer")


def assert_rows(table, *results):
    expected = pd.concat(map(jb.summary, results))
    pd.testing.assert_frame_equal(table, expected, check_index_type=False)


@pytest.mark.parametrize("join", [concat, merge])
def test_two_horizons_keep_their_own_figures_and_are_not_compared(join):
    parts = [job("long", steps=1000, record_at=8), job("short")]
    assert_rows(jb.summary(joined := join(parts)), *parts)
    assert jb.summary(joined).reward.iloc[1] == pytest.approx(0.637, abs=0.004)
    lines = jb.plot.curves(joined, "regret").lines
    np.testing.assert_array_equal(lines[0].get_ydata(), parts[0].regret[0, 0])
    for read in (lambda r: jb.compare(r, "short"), jb.plot.distribution, jb.plot.parameter_study):
        with pytest.raises(ValueError, match="horizon"):
            read(joined)


@pytest.mark.parametrize("join", [concat, merge])
def test_different_run_counts_are_compared_on_the_runs_in_common(join):
    other = jb.simulate({"b": agents.UCB(0.5)}, COINS, runs=1000, steps=500)
    assert_rows(jb.summary(joined := join([job(), other])), job(), other)
    row = jb.compare(joined, "a").iloc[0]
    expected = other.run_regret.values[..., :200] - job().run_regret.values
    assert row.runs == 200 and row.significant and row.difference == pytest.approx(expected.mean())
    assert len(jb.plot.distribution(joined).patches) == 2


def test_pairs_that_never_ran_are_left_out():
    parts = [job("a", env={"x": COINS}), job("b", env={"y": envs.Bernoulli([0.1, 0.2, 0.3])})]
    assert_rows(jb.summary(joined := merge(parts)), *parts)
    assert len(jb.plot.curves(joined).lines) == 2
    with pytest.raises(ValueError, match="in common"):
        jb.compare(joined, "a")


def test_one_label_for_two_things_is_not_compared():
    with pytest.raises(ValueError, match="'a' twice"):
        jb.compare(concat([job(), job(seed=1)]), "a")
    other = job("b", env={"x": envs.Bernoulli([0.1, 0.2, 0.3])})
    with pytest.raises(ValueError, match="different environments"):
        jb.compare(concat([job(env={"x": COINS}), other]), "a")


def test_two_seeds_joined_along_runs_give_totals_but_no_curves():
    joined = concat(parts := [job(), job(seed=1)], "run")
    row = jb.summary(joined).iloc[0]
    assert row.runs == 400
    assert row.regret == pytest.approx(np.mean([part.run_regret for part in parts]))
    assert row.optimal == pytest.approx(np.mean([part.optimal[..., -1] for part in parts]))
    with pytest.raises(ValueError, match=r"jb\.combine"):
        jb.plot.curves(joined)


@pytest.mark.parametrize("renumbered", [False, True])
@pytest.mark.parametrize(
    "how", [("all", "different", "equals"), ("minimal", "minimal", "override")]
)
def test_the_same_runs_twice_are_refused(how, renumbered):
    twice = xr.concat([job(), job()], "run", *how)
    twice = twice.assign_coords(run=range(400)) if renumbered else twice
    for read in (jb.summary, jb.plot.curves, jb.plot.distribution):
        with pytest.raises(ValueError, match=r"seed 0 twice|jb\.combine"):
            read(twice)


def test_other_joins_are_refused():
    for dim in ("step", "job"):
        with pytest.raises(ValueError, match="Join results along agent or env"):
            jb.summary(concat([job(), job(seed=1)], dim))


def test_a_slice_of_steps_gives_the_reward_of_those_steps():
    dense = job().reward.values[0, 0]
    late = job().sel(step=slice(401, 500))
    assert jb.summary(late).reward.item() == pytest.approx(dense[400:].mean())
    assert jb.summary(late).regret.item() == jb.summary(job()).regret.item()
    sparse = job(record_at=[100, 110, 120, 400])
    assert jb.summary(sparse.sel(step=slice(120))).reward.item() == pytest.approx(
        dense[:120].mean()
    )
    picked = jb.summary(sparse.sel(step=[400, 110]))
    assert picked.reward.item() == pytest.approx(np.r_[dense[100:110], dense[120:400]].mean())
    assert np.isnan(picked.optimal.item())  # only its mean over 280 steps is left
    with pytest.raises(ValueError, match="whole horizon"):
        jb.plot.distribution(late, "reward")


def test_a_slice_of_runs_has_totals_but_no_curves():
    some = job().isel(run=slice(9))
    assert jb.summary(some).optimal.item() == some.last_optimal.mean()
    with pytest.raises(ValueError, match="cut to some runs"):
        jb.plot.curves(some)
    with pytest.raises(ValueError, match="not both"):
        jb.summary(some.sel(step=slice(20)))


@pytest.mark.slow
def test_a_slice_of_stopped_runs():
    result = job(env=envs.Bernoulli([0.1, 0.2, 0.9]), stop=jb.PosteriorStop(every=20))
    assert result.stopped_at.max() < 499
    cut, whole = (
        jb.summary(r).drop(columns="steps") for r in (result.sel(step=slice(499)), result)
    )
    pd.testing.assert_frame_equal(cut, whole)
    early = jb.summary(result.sel(step=slice(25))).iloc[0]
    assert np.isnan(early.reward) and early.regret == result.regret.sel(step=25)


def test_the_summary_does_not_depend_on_what_was_recorded():
    metrics = {"q": lambda s, step: s.value[0], "miss": jb.averaged(lambda s, step: step.regret)}
    tables = [jb.summary(job(record_at=at, metrics=metrics)) for at in (None, [10, 100])]
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)
    assert tables[0].optimal.item() == pytest.approx(job().optimal[0, 0, -1].item())


def test_a_curve_that_disagrees_with_its_totals_is_refused():
    result = job()
    result.run_regret[..., :64] = 0
    with pytest.raises(ValueError, match="damaged"):
        jb.summary(result)


@pytest.mark.slow
def test_replay_names_only_the_arms_as_arms():
    agent = agents.SlidingWindow(agents.BetaThompson([1, 2]), 2)
    run = jb.replay(agent, envs.Bernoulli([0.3, 0.7]), steps=5)
    assert run.state_inner_alpha.dims == run.means.dims == ("step", "action")
    assert "action" not in run.state_queue_pulls_reward.dims
