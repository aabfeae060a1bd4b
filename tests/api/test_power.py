import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.agents import Batched, BetaThompson, Floor, Uniform
from jaxbandit.recording.estimates import Contrasts
from tests.helpers import Always, assert_agrees

SPLIT = envs.Bernoulli([0.45, 0.55])
ADAPTIVE = Batched(Floor(BetaThompson(), 0.1), 10)


@pytest.mark.slow
def test_a_uniform_split_has_the_textbook_power():
    table = jb.operating_characteristics(Uniform(), SPLIT, runs=20_000, steps=785).loc["Uniform()"]
    expected = {
        "power": 0.80,
        "naive_power": 0.803,
        "false_positive_rate": 0.05,
        "naive_false_positive_rate": 0.05,
        "critical_value": 1.96,
        "reward_given_up": 785 * 0.05,
        "best_arm_chosen": stats.norm.cdf(0.1 / np.sqrt(4 * 0.2475 / 785)),
        **{
            f"{name}_coverage[1]": 0.95
            for name in ("sample_mean", "ipw_mean", "aw_mean", "two_point_mean")
        },
    }
    rows = table.loc[list(expected)]
    assert_agrees(rows.value, rows.se, list(expected.values()))


@pytest.mark.slow
def test_calibration_holds_its_level_and_weighting_removes_the_bias():
    table = jb.operating_characteristics({"a": ADAPTIVE}, SPLIT, runs=20_000, steps=200).loc["a"]
    assert_agrees(*table.loc["false_positive_rate"], 0.05)
    assert_agrees(*table.loc["ipw_mean_bias[0]"], 0)
    naive, bias = table.loc["naive_false_positive_rate"], table.loc["sample_mean_bias[0]"]
    assert naive.value > 0.05 + 4 * naive.se and bias.value < -4 * bias.se
    assert abs(table.value["aw_mean_bias[0]"]) < abs(bias.value) / 2


@pytest.mark.slow
def test_thompsons_sample_means_are_biased_by_the_exact_amount():
    result = jb.simulate(
        BetaThompson(), envs.Bernoulli([0.5, 0.5]), runs=200_000, steps=20, keep="estimates"
    )
    means = result.sample_mean.values[0, 0, :, 0]
    means = means[np.isfinite(means)]
    assert_agrees(means.mean(), stats.sem(means), 0.437518)
    assert result.ipw_mean.isnull().all() and result.aw_mean.isnull().all()


def test_estimates_match_plain_numpy_on_a_trace():
    env = envs.Gaussian([0, 1, 2])
    result = jb.simulate(
        agents.Softmax(2), env, runs=1, steps=80, keep="estimates", trace=[0]
    ).squeeze()
    p, pulled = result.trace_probabilities.values, result.trace_arm.values[:, None] == np.arange(3)
    paid = pulled * result.trace_reward.values[:, None]
    before = (paid.cumsum(0) - paid) / np.maximum(pulled.cumsum(0) - pulled, 1)
    score, h = before + pulled * (paid - before) / p, np.sqrt(p)
    weighted = np.average(score, 0, h)
    t = np.arange(1, 81)[:, None]
    share = p / (81 - t) + (1 - p) * t**-0.7 / (t**-0.7 + (80**0.3 - t**0.3) / 0.3)
    h_two = np.sqrt(p * share * np.cumprod(np.r_[np.ones((1, 3)), 1 - share[:-1]], 0))
    two_point = np.average(score, 0, h_two)
    expected = {
        "two_point_mean": two_point,
        "two_point_mean_se": np.sqrt(np.sum((h_two * (score - two_point)) ** 2, 0)) / h_two.sum(0),
        "sample_mean": paid.sum(0) / pulled.sum(0),
        "sample_mean_se": [stats.sem(paid[pulled[:, a], a]) for a in range(3)],
        "ipw_mean": (paid / p).mean(0),
        "ipw_mean_se": stats.sem(paid / p),
        "aw_mean": weighted,
        "aw_mean_se": np.sqrt(np.sum(h**2 * (score - weighted) ** 2, 0)) / h.sum(0),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(result[name], values, rtol=1e-4, err_msg=name)


@pytest.mark.slow
def test_runs_without_a_statistic_are_counted_and_reject_nothing():
    table = jb.operating_characteristics(Always(), SPLIT, runs=50, steps=20).value["Always()"]
    assert table[["undefined", "undefined_under_null", "sample_mean_undefined[1]"]].tolist() == [
        1,
        1,
        1,
    ]
    assert table[["power", "naive_power", "sample_mean_coverage[1]"]].tolist() == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 15])
def test_a_stop_looks_between_batches_at_what_has_arrived(delay):
    design = Batched(agents.Delayed(Uniform(), delay), 10)
    options = {
        "runs": 100,
        "steps": 100,
        "keep": "arms",
        "stop": jb.PosteriorStop(0.9),
        "trace": range(12),
    }
    result = jb.simulate(design, SPLIT, **options).squeeze()
    assert 0.2 < result.stopped.mean() < 0.9 and (result.stopped_at % 10 == 0).all()
    np.testing.assert_array_equal(result.pulls.sum("arm"), result.stopped_at)
    np.testing.assert_allclose(result.run_regret, 0.1 * result.pulls[:, 0], rtol=1e-6)
    np.testing.assert_allclose(result.reward.sum(), result.run_reward.mean())
    levels = (np.arange(2000) + 0.5) / 2000
    for arms, rewards, end, stopped in zip(
        *(result[n].values for n in ("trace_arm", "trace_reward", "stopped_at", "stopped")),
        strict=False,
    ):
        assert np.isnan(arms[end:]).all()
        sure = []
        for look in range(10, end + 1, 10):
            seen = slice(max(look - delay, 0))
            a, b = (
                stats.beta(
                    *(1 + np.sum((arms[seen] == arm) & (rewards[seen] == r)) for r in (1, 0))
                )
                for arm in (0, 1)
            )
            sure.append(0.5 + abs(a.cdf(b.ppf(levels)).mean() - 0.5))
        assert max(sure[:-1], default=0) < 0.901 and (
            sure[-1] > 0.899 if stopped else sure[-1] < 0.901
        )


def test_the_smallest_horizon_and_the_power_plots():
    curve = jb.power_curve(Uniform(), SPLIT, runs=20_000, horizons=range(100, 1300, 150))
    z = 0.1 / np.sqrt(4 * 0.2475 / curve.index.get_level_values("horizon"))
    assert_agrees(curve.power[2:], curve.power_se[2:], stats.norm.sf(1.96 - z)[2:])
    assert jb.smallest_horizon(curve, 0.8).horizon.tolist() == [850]
    assert jb.smallest_horizon(curve, 0.999).horizon.isna().all()
    np.testing.assert_array_equal(jb.plot.power(curve).lines[0].get_ydata(), curve.power)
    point = jb.plot.power_against_reward(curve, horizon=850).lines[0].get_xydata()
    np.testing.assert_array_equal(point, curve.iloc[[5]][["reward_given_up", "power"]])


@pytest.mark.slow
def test_a_design_that_reads_the_horizon_is_run_for_each():
    design = agents.ExploreThenCommit()
    curve = jb.power_curve(design, SPLIT, runs=100, horizons=[16, 250])
    assert (
        curve.reward_given_up.iloc[0]
        == jb.simulate(design, SPLIT, runs=100, steps=16, record_at=1).regret.item()
    )


@pytest.mark.parametrize(
    "options, message",
    [
        ({"runs": 10}, "runs must be at least 20"),
        ({"alpha": 5}, "alpha must be"),
        ({"estimator": "ipw_mean"}, "agents.Explicit"),
        ({"control": 2}, "control must be at most 1"),
        ({"env": envs.Bernoulli(envs.UniformMeans(2))}, "Pass null="),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        jb.operating_characteristics(
            BetaThompson(), **{"env": SPLIT, "runs": 100, "steps": 10} | options
        )


@pytest.mark.slow
def test_a_contrasts_error_includes_the_covariance():
    env = envs.Bernoulli([0.8, 0.8])
    table = jb.operating_characteristics(
        Uniform(), env, runs=10_000, steps=1000, estimator="ipw_mean"
    )
    assert_agrees(*table.loc["Uniform()", "naive_false_positive_rate"], 0.05)


def test_contrasts_match_plain_numpy_on_a_trace():
    keep = Contrasts(jb.AdaptivelyWeighted(None, control=1), 1)
    result = jb.simulate(
        agents.Softmax(2), envs.Gaussian([5, 6, 7]), runs=1, steps=80, keep=keep, trace=[0]
    ).squeeze()
    p, pulled = result.trace_probabilities.values, result.trace_arm.values[:, None] == np.arange(3)
    paid = pulled * result.trace_reward.values[:, None]
    before = (paid.cumsum(0) - paid) / np.maximum(pulled.cumsum(0) - pulled, 1)
    score, h = before + pulled * (paid - before) / p, np.sqrt(p)
    terms = h * (score - np.average(score, 0, h)) / h.sum(0)
    expected = np.sqrt(np.sum((terms - terms[:, [1]]) ** 2, 0))
    np.testing.assert_allclose(result.contrast_se[-1], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_named_arms_from_data_have_a_control_and_a_null():
    env = envs.Empirical(list("aaaabbbb"), [0, 0, 0, 5, 0, 5, 5, 5])
    assert env.with_equal_arms(1).averages.tolist() == [3.75, 3.75]
    table = jb.operating_characteristics(Uniform(), env, runs=2000, steps=100, control="b")
    assert_agrees(*table.loc["Uniform()", "false_positive_rate"], 0.05)
    with pytest.raises(ValueError, match="control must name an arm, got 'c'"):
        jb.operating_characteristics(Uniform(), env, runs=2000, steps=100, control="c")


@pytest.mark.slow
def test_a_stop_has_no_units_and_waits_for_data():
    problems = [
        envs.Gaussian([shift, shift + sd / 2], sd)
        for shift, sd in [(0, 1), (100, 15), (-0.01, 0.001)]
    ]
    options = {"runs": 200, "steps": 60, "keep": "arms", "dtype": "float64"}
    result = jb.simulate(Uniform(), problems, stop=jb.PosteriorStop(0.95), **options)
    np.testing.assert_array_equal(result.stopped_at[0], result.stopped_at[0, [0, 0, 0]])
    assert 0.3 < result.stopped.mean() < 1 and result.pulls.min() >= 2


@pytest.mark.slow
def test_a_stop_takes_two_valued_data_as_binary_in_any_units():
    problems = [envs.Empirical.from_counts([[7, 3], [3, 7]], pays) for pays in ([0, 1], [2, 9.5])]
    result = jb.simulate(
        Uniform(), problems, runs=200, steps=60, stop=jb.PosteriorStop(0.6), keep="arms"
    )
    np.testing.assert_array_equal(*result.stopped_at[0])
    assert result.pulls.min() == 1


class Plain(jb.Recorder):
    """The sample mean of rewards of 0 or 1, as a user would write it."""

    def init(self, arms, horizon):
        return jnp.zeros(arms), jnp.zeros(arms)

    def update(self, record, state, step):
        return record[0].at[step.arm].add(1), record[1].at[step.arm].add(step.reward)

    def final(self, record, state):
        mean = record[1] / record[0]
        return {"mine": mean, "mine_se": jnp.sqrt(mean * (1 - mean) / (record[0] - 1))}


@pytest.mark.slow
def test_a_users_estimator():
    options = {"runs": 100, "steps": 50}
    mine, usual = (
        jb.operating_characteristics(Uniform(), SPLIT, estimator=estimator, **options).loc[
            "Uniform()"
        ]
        for estimator in (Plain(), "sample_mean")
    )
    np.testing.assert_allclose(mine.loc[usual.index], usual, atol=1e-9)
    np.testing.assert_allclose(mine.loc["mine_bias[1]"], usual.loc["sample_mean_bias[1]"])
