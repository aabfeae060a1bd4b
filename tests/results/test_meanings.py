"""Tables and default plots say what a reader takes them to say."""

import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.results.export import to_markdown
from tests.helpers import TESTBED, Always, assert_agrees

COINS = envs.Bernoulli([0.2, 0.5, 0.7])


@pytest.mark.slow
def test_a_mean_for_each_step_is_a_total_over_the_steps_taken():
    metrics = {"paid": jb.averaged(lambda state, step: step.reward)}
    study = {"stop": jb.PosteriorStop(every=20), "runs": 2000, "steps": 4000, "metrics": metrics}
    result = jb.simulate(agents.Uniform(), envs.Bernoulli([0.02, 0.03]), record_at=20, **study)
    row, taken = jb.summary(result).iloc[0], result.stopped_at.sum().item()
    assert row.reward == pytest.approx(result.run_reward.sum().item() / taken) == row.paid
    assert row.reward_se == pytest.approx((0.025 * 0.975 / taken) ** 0.5, rel=0.1)
    assert_agrees(row.reward, row.reward_se, 0.025)
    (line,) = jb.plot.curves(result, "reward").lines
    np.testing.assert_allclose(line.get_ydata(), 0.025, atol=0.002)


@pytest.mark.slow
def test_which_way_is_better():
    metrics = {"hits": lambda state, step: step.arm == 2}
    both, study = [agents.UCB(), agents.Uniform()], {"runs": 300, "steps": 200}
    result = jb.simulate(both, COINS, metrics=metrics, **study)
    for name in ("run_reward", "last_optimal", "run_regret"):
        assert [entry.best for entry in jb.table(result, name).iloc[:, 0]] == [True, False]
    assert "hits, least marked" in to_markdown(jb.table(result, "hits"))
    assert "least" not in to_markdown(jb.table(result, "hits", maximise=True))
    assert jb.tune(both, COINS, variable="run_reward", **study).best == agents.UCB()
    with pytest.raises(ValueError, match="Say whether more hits is better"):
        jb.tune(both, COINS, variable="hits", metrics=metrics, **study)
    with pytest.raises(TypeError, match="maximise must be True or False"):
        jb.table(result, maximise="no")


@pytest.mark.slow
def test_tune_with_few_runs_is_as_good_as_the_full_sweep():
    grid = jb.grid(agents.EpsilonGreedy, epsilon=np.geomspace(0.001, 0.5, 50))
    study = {"envs": TESTBED, "steps": 1000, "record_at": 1}
    truth = jb.simulate(grid, runs=4000, seed=99, **study).regret.values.ravel()
    for runs in (20, 200):
        tuned = [jb.tune(grid, TESTBED, runs=runs, steps=1000, seed=s).best for s in range(30)]
        swept = [
            jb.simulate(grid, runs=runs, seed=s, **study).regret.values.argmin() for s in range(30)
        ]
        ours, theirs = truth[[grid.index(x) for x in tuned]], truth[swept]
        assert ours.mean() < theirs.mean() + 2 * np.hypot(ours.std(), theirs.std()) / 30**0.5
        assert ours.max() < 2 * truth.min()


@pytest.mark.slow
def test_a_best_arm_study():
    contenders = [agents.LUCB(), agents.Uniform()]
    result = jb.simulate(contenders, COINS, runs=100, steps=10**5, stop=jb.ChernoffStop())
    rows = jb.summary(result)
    assert "optimal" not in rows and (rows.error < 0.05).all()
    with pytest.raises(ValueError, match="Rank them by 'error'"):
        jb.table(result, "optimal")
    for variable in ("reward", "regret"):
        assert jb.plot.curves(result, variable).get_xlim()[1] < 2 * result.stopped_at.max()
    assert len(jb.plot.error_rate(result).get_yticklabels()) == 2
    assert jb.plot.stopping_times(result).has_data()


@pytest.mark.slow
def test_all_agents_recommend_if_one_does_and_none_for_a_stop_alone():
    class Quits(Always):
        def done(self, state, t):
            return t > 3

    result = jb.simulate([Always(), agents.SuccessiveRejects()], COINS, runs=8, steps=50)
    assert result.error[0].all()
    assert "error" not in jb.simulate(Quits(), COINS, runs=8, steps=50)


def test_a_table_is_also_judged_against_its_best_column():
    flips = np.random.default_rng(0).integers(2, size=(200, 2))
    row = jb.summary(jb.simulate(Always(), envs.Table(flips), runs=1, steps=200)).iloc[0]
    assert row.hindsight_regret == flips.sum(0).max() - flips[:, 0].sum() < 20 < row.regret
