import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.loop.freshness import CodeVersion
from jaxbandit.loop.precision import precision_for, scale_of
from tests.helpers import TESTBED, Always, assert_agrees

ROWS = np.random.default_rng(0).integers(100, size=(5000, 2)) / 100


@pytest.mark.parametrize(
    "env, steps, wide",
    [
        (TESTBED, 10**6, False),
        (TESTBED, 10**7, False),
        (envs.Gaussian(envs.NormalMeans(10, mean=4)), 1000, False),
        (envs.Gaussian(envs.NormalMeans(10, mean=1e6)), 10, True),
        (envs.Gaussian(envs.NormalMeans(10), sd=1e-6), 10, True),
        (envs.Gaussian(envs.Piecewise([[0, 1], [1e6, 1e6]], [50])), 100, True),
        (envs.Gaussian([0.5, 0.5 + 1e-9]), 10, True),
        (envs.Gaussian([0, 0], sd=0), 10, False),
        (envs.Gaussian([1e25, 2e25], sd=1e25), 10, True),
        (envs.Bernoulli([0.04, 0.05]), 20_000, False),
        (envs.Bernoulli([0.0, 1.0]), 1000, False),
        (envs.Bernoulli([1e-7, 2e-7]), 10, True),
        (envs.Bernoulli([0.5, 1 - 1e-7]), 10, True),
        (envs.Bernoulli([0.8, 0.9]), 10**6, False),
        (envs.Bernoulli(envs.Piecewise([[0.8], [0.9]], [50])), 10**6, True),
        # What a sample would miss
        (envs.Table(ROWS), 5000, False),
        (envs.Table(np.where(np.arange(5000)[:, None] == 77, 1e8, ROWS)), 5000, True),
        (envs.Table(np.where(np.arange(5000)[:, None] == 77, [0.5, 0.5 + 1e-9], ROWS)), 5000, True),
        (envs.Gaussian(envs.Piecewise([[0, 1], [1e8, 1e8], [0, 1]], [70, 72])), 5000, True),
        (envs.Bernoulli(envs.Piecewise([[0.4], [1e-8], [0.4]], [70, 72])), 5000, True),
        (envs.Empirical([0, 0, 0], [0.1, 0.2, 1e6], weight=[1e8, 1e8, 1]), 10, True),
        (envs.Gaussian(envs.RandomWalk([0, 0], 10)), 10**4, True),
    ],
    ids=repr,
)
def test_which_problems_are_widened(env, steps, wide):
    assert scale_of(env, steps, CodeVersion()).float64 == wide


@pytest.mark.parametrize(("env", "steps"), [(TESTBED, 10**7), (envs.Bernoulli([0.8, 0.9]), 10**6)])
def test_long_runs_widen_only_the_agents_with_running_means(env, steps):
    scale = scale_of(env, steps, CodeVersion())
    for agent, wide in [
        (agents.UCB(), True),
        (agents.Batched(agents.UCB(), 5), True),
        (agents.Discounted(agents.TrackAndStop(), 0.9), True),
        (agents.Batched(agents.TrackAndStop(), 5), False),
    ]:
        assert precision_for(agent, None, scale, steps, None)[:2] == (False, wide)


def test_means_near_a_million_behave_as_those_near_zero():
    options = {"runs": 200, "steps": 200}
    near, far = (envs.Gaussian(envs.NormalMeans(10, mean=mean)) for mean in (0, 1e6))
    expected = jb.simulate(agents.UCB(), near, dtype="float64", **options)
    result = jb.simulate(agents.UCB(), far, **options)
    assert result.attrs["precision"] == "float64"
    np.testing.assert_allclose(result.reward - 1e6, expected.reward, atol=1e-7)
    for name in ("reward_se", "regret", "regret_se", "optimal"):
        np.testing.assert_allclose(result[name], expected[name], rtol=1e-6)


def test_a_rate_of_one_in_ten_million():
    env = envs.Bernoulli([1e-7, 2e-7])
    result = jb.simulate(Always(), env, runs=1000, steps=500_000, record_at=1)
    assert_agrees(result.run_reward.sum().item(), np.sqrt(50), 50)
    np.testing.assert_allclose(result.regret, 0.05, rtol=1e-9)


@pytest.mark.sweep
@pytest.mark.parametrize("steps", [10**6, 10**8])
def test_counts_and_regret_stay_exact(steps):
    result = jb.simulate(Always(), envs.Bernoulli([0.4, 0.5]), runs=1, steps=steps, keep="arms")
    assert result.pulls.values.ravel().tolist() == [steps, 0]
    np.testing.assert_allclose(result.run_regret, steps / 10, rtol=1e-6)


def test_precision_is_chosen_for_each_environment_and_can_be_forced():
    problems = [envs.Gaussian([0, 1]), envs.Gaussian([1e6, 1e6 + 1])]
    assert jb.simulate(Always(), problems, runs=2, steps=2).precision.values.tolist() == [
        "float32",
        "float64",
    ]
    assert (
        jb.simulate(Always(), problems, runs=2, steps=2, dtype="float32").attrs["precision"]
        == "float32"
    )
