import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.api.preparing import Preparer
from jaxbandit.core.interaction import Precision
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.traced_run import RunOptions
from jaxbandit.recording.recorders import Totals
from tests.helpers import Always, assert_agrees, assert_share

KEYS = jax.random.split(jax.random.key(0), 20_000)


def paths(process, steps, runs=2000):
    def one(key):
        def step(state, t):
            return process.advance(jax.random.fold_in(key, t), state, t), process(state, t)

        return jax.lax.scan(step, process.init(key), jnp.arange(1, steps + 1))[1]

    return np.asarray(jax.jit(jax.vmap(one))(KEYS[:runs]))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "env, expected",
    [
        (envs.Gaussian([0, 2], sd=[1, 3]), stats.norm(2, 3)),
        (envs.Exponential([1, 2]), stats.expon(0, 2)),
        (envs.Beta([0, 0.2], concentration=5), stats.beta(1, 4)),
        (envs.StudentT([0, 2], df=2.5, scale=3), stats.t(2.5, 2, 3)),
        (envs.TruncatedGaussian([0, 0.9], sd=0.5), stats.truncnorm(-1.8, 0.2, 0.9, 0.5)),
        (envs.TruncatedGaussian([0, -0.6], sd=0.1), stats.truncnorm(6, 16, -0.6, 0.1)),
        (envs.TruncatedGaussian([0, 1], high=np.inf), stats.truncnorm(-1, np.inf, 1)),
        (
            envs.TruncatedGaussian([0, 0.1], sd=300),
            stats.truncnorm(-0.1 / 300, 0.9 / 300, 0.1, 300),
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, jb.Environment) else "",
)
def test_reward_distributions_and_their_true_means(env, expected):
    rewards = jax.vmap(lambda key: env.reward(key, (), 1, 1))(KEYS)
    assert stats.kstest(rewards, expected.cdf).pvalue > 1e-4
    assert env.means((), 1)[1] == pytest.approx(expected.mean(), rel=1e-4)


@pytest.mark.parametrize(
    "process, expected",
    [
        (envs.NormalMeans(2, 4, 2), stats.norm(4, 2)),
        (envs.UniformMeans(2, 0.2, 0.7), stats.uniform(0.2, 0.5)),
        (envs.BetaMeans(2, 0.5, 3), stats.beta(0.5, 3)),
    ],
    ids=["normal", "uniform", "beta"],
)
def test_means_are_drawn_once_for_each_run(process, expected):
    means = paths(process, 2)
    np.testing.assert_array_equal(means[:, 0], means[:, 1])
    assert stats.kstest(means[:, 0].ravel(), expected.cdf).pvalue > 1e-4


def test_a_walk_moves_after_each_step():
    means = paths(envs.RandomWalk([0, 1], sd=0.1), 26)
    assert (means[:, 0] == [0, 1]).all()
    assert stats.kstest((means[:, -1] - [0, 1]).ravel(), stats.norm(0, 0.5).cdf).pvalue > 1e-4


def test_a_reflected_walk_fills_its_range_evenly():
    means = paths(envs.ReflectedWalk([0.2, 0.9], sd=0.2, low=0.1), 100)
    np.testing.assert_allclose(means[0, 0], [0.2, 0.9], rtol=1e-6)
    assert means.min() >= np.float32(0.1) and means.max() <= 1
    assert stats.kstest(means[:, -1].ravel(), stats.uniform(0.1, 0.9).cdf).pvalue > 1e-4


def test_a_sinusoid():
    expected = [[0.5, 0.5], [0.9, 0.1], [0.5, 0.5], [0.1, 0.9]]
    np.testing.assert_allclose(
        paths(envs.Sinusoid([0.5, 0.5], 0.4, 4), 4, 1)[0], expected, atol=1e-6
    )


def test_random_switches_shuffle_at_their_rate():
    means = paths(envs.RandomSwitches([0, 1, 2], 0.3), 2, 20_000)
    assert (np.sort(means) == [0, 1, 2]).all()
    assert_share((means[:, 1] == [0, 1, 2]).all(1), 0.7 + 0.3 / 6)
    assert_share((means[:, 1] == [2, 0, 1]).all(1), 0.3 / 6)


@pytest.mark.slow
def test_alternating_phases_keep_their_gap_and_mislead_ucb():
    means = paths(envs.AlternatingPhases(2, 0.25, growth=2), 9, 1)[0]
    assert means[:, 1].tolist() == [0, 0.75, 0, 0, 0.75, 0.75, 0.75, 0.75, 0]
    assert (means[:, 0] - means[:, 1] == 0.25).all()
    env = envs.Bernoulli(envs.AlternatingPhases(8, 0.125))
    ucb, tsallis = jb.simulate(
        [agents.UCB(), agents.TsallisINF()], env, runs=100, steps=100_000
    ).regret[:, 0, -1]
    assert tsallis < ucb / 2


@pytest.mark.slow
def test_a_swap_after_step_50_and_the_three_regrets():
    env = envs.Bernoulli(envs.Piecewise([[0.9, 0.1], [0.1, 0.9]], changes=[50]))
    keep = ["hindsight_regret", "realised_regret", "recommendation"]
    result = jb.simulate([Always(0), Always(1)], env, runs=5, steps=100, keep=keep).squeeze()
    np.testing.assert_allclose(result.run_regret, 40, rtol=1e-6)
    assert result.optimal[0].values.tolist() == [1] * 50 + [0] * 50
    np.testing.assert_allclose(
        result.hindsight_regret.sel(step=[50, 100]), [[0, 0], [40, 0]], atol=1e-5
    )
    np.testing.assert_allclose(result.run_realised_regret, 90 - result.run_reward, atol=1e-4)
    np.testing.assert_allclose(
        jb.summary(result)[["error", "simple_regret"]], [[1, 0.8], [0, 0]], rtol=1e-6
    )


def test_equal_arms_are_all_optimal():
    result = jb.simulate(agents.EpsilonGreedy(), envs.Bernoulli([0.5, 0.5]), runs=9, steps=9)
    assert (result.optimal == 1).all() and (result.regret == 0).all()


def test_gap_and_lai_robbins_constant():
    assert envs.Gaussian([0, 0.5, 1], sd=2).facts() == {"gap": 0.5, "lai_robbins": 8 / 1 + 8 / 0.5}
    kl = stats.entropy([0.8, 0.2], [0.9, 0.1])
    assert envs.Bernoulli([0.8, 0.9]).facts() == {
        "gap": 0.1,
        "lai_robbins": pytest.approx(0.1 / kl),
    }


def test_a_table_pays_its_rows_and_names_its_arms():
    frame = pd.DataFrame({"left": [1, 0, 0.5], "right": [0, 1, 1]})
    result = jb.simulate(
        Always(), envs.Table(frame), runs=2, steps=3, keep=["arms", "hindsight_regret"]
    ).squeeze()
    assert result.reward.values.tolist() == [1, 0, 0.5]
    assert (result.regret[-1], result.hindsight_regret[-1]) == (1.5, 0.5)
    assert result.pulls.sel(arm="left").values.tolist() == [3, 3]


LOG = pd.DataFrame({"item": list("babbca"), "paid": [3, 1, 0, 3, 2.5, 1]})


def test_rows_and_counts_resample_alike():
    counts = pd.DataFrame(
        [[0, 2, 0, 0], [1, 0, 0, 2], [0, 0, 1, 0]], list("abc"), ["0", "1", "2.5", "3"]
    )
    forms = [
        envs.Empirical("item", "paid", data=LOG),
        envs.Empirical(LOG.item.tolist(), LOG.paid.values),
        envs.Empirical.from_counts(counts),
    ]
    assert len({repr(env) for env in forms}) == 1
    assert forms[2].arm_names == forms[0].arm_names == ("a", "b", "c")
    paid = np.asarray(jax.vmap(lambda key: forms[0].reward(key, (), 1, 1))(KEYS))
    assert set(paid) == {0, 3}
    assert_share(paid == 3, 2 / 3)
    result = jb.simulate(agents.Uniform(), forms[0], runs=1000, steps=30)
    assert_agrees(result.regret[0, 0, -1].item(), result.regret_se[0, 0, -1].item(), 20)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: envs.Table(pd.DataFrame({"a": [1, None]})), "missing value in row 1, column 'a'"),
        (
            lambda: envs.Table(pd.DataFrame({"a": ["1", "1,5"]})),
            "'1,5', which is not a finite number",
        ),
        (
            lambda: envs.Table(pd.DataFrame({"day": pd.date_range("2020", periods=2)})),
            "column 'day'",
        ),
        (lambda: envs.Table([1, 2]), "2-D"),
        (lambda: envs.Table([[1, 2]], ["a", "a"]), "two arms named 'a'"),
        (
            lambda: jb.simulate(Always(), envs.Table([[1, 2]]), runs=1, steps=2),
            "at most the Table's 1 rows",
        ),
        (lambda: envs.Empirical("itme", "paid", data=LOG), "Did you mean 'item'"),
        (lambda: envs.Empirical([0, None], [1, 1]), "missing arm in row 1"),
        (lambda: envs.Empirical([0, 1], [1, np.nan]), "missing value in row 1"),
        (lambda: envs.Empirical([0, 2], [1]), "one length"),
        (
            lambda: envs.Empirical(pd.Categorical(["a"], ["a", "b"]), [1]),
            "no observations of arm 'b'",
        ),
        (
            lambda: envs.Empirical.from_counts([[1, 1], [0, 0]], [0, 1]),
            "no observations of arm '1'",
        ),
        (lambda: envs.Empirical.from_counts([[1, -1]], [0, 1]), "whole and at least 0"),
        (lambda: envs.Empirical.from_counts(pd.DataFrame({"funny": [1]})), "outcomes must give"),
    ],
)
def test_bad_data(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_table_is_held_once_however_many_agents_meet_it():
    table, preparer = envs.Table(np.zeros((20_000, 2))), Preparer(0)
    setting = RunOptions(1, Precision(False, False, False), checks=True)
    first, second = (
        preparer.cell(
            "", Participants(agents.UCB(c), table, (Totals(),)), setting, 1, np.array([1])
        )
        for c in (1, 2)
    )
    assert first.numbers[-1] is second.numbers[-1] and first.numbers[-1].shape == (20_000, 2)


def test_a_table_judges_a_recommendation_by_its_columns():
    table = envs.Table([[1, 0]] * 99 + [[0, 1]])
    result = jb.simulate(agents.UCB(), table, runs=8, steps=100, keep="recommendation")
    assert not result.error.any() and not result.simple_regret.any()


def test_series_are_matched_by_their_index():
    log = pd.DataFrame({"arm": list("aabb"), "sales": [9, 8, 1, 2]})
    assert envs.Empirical(log.arm, log.sales.sort_values()).averages.tolist() == [8.5, 1.5]
    with pytest.raises(ValueError, match="different indexes"):
        envs.Empirical(log.arm, log.sales.set_axis([2, 3, 4, 5]))


@pytest.mark.slow
def test_a_series_is_a_prior_in_the_order_of_the_arms():
    env, prior = envs.Empirical(list("ab"), [0, 1]), pd.Series({"b": 1e3, "a": 1e-3})
    with pytest.raises(ValueError, match=r"order \['b', 'a'\], but the arms are \['a', 'b'\]"):
        jb.simulate(agents.BetaThompson(prior), env, runs=8, steps=1)
    assert jb.simulate(agents.BetaThompson(prior.sort_index()), env, runs=8, steps=1).regret == 0


@pytest.mark.slow
def test_numbers_and_tuples_as_arm_names():
    options = {"runs": 1, "steps": 1, "keep": "arms"}
    result = jb.simulate(Always(2), envs.Empirical([1, 2, 3], [0, 1, 2]), **options)
    assert result.pulls.sel(arm=3) == 1
    pairs = [("x", 1), ("x", 2), ("y", 1)]
    for env in (
        envs.Empirical(pairs, [0, 1, 2]),
        envs.Table(pd.DataFrame(np.eye(3), columns=pairs)),
    ):
        assert jb.simulate(Always(2), env, **options).pulls.sel(arm="y, 1") == 1
