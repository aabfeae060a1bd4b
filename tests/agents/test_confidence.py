"""A rule that promises a confidence knows the rewards' spread, or refuses."""

import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.core.confidence import fitted
from tests.helpers import assert_agrees

NOISY = envs.Gaussian([10, 9, 8], sd=5)


@pytest.mark.slow
def test_the_sd_comes_from_the_environment_unless_it_is_given():
    rules = [agents.TrackAndStop(family="gaussian"), agents.TrackAndStop(sd=1)]
    rows = jb.summary(jb.simulate(rules, NOISY, runs=500, steps=10**5, record_at=1))
    assert_agrees(rows.stopped_at.iloc[0], rows.stopped_at_se.iloc[0], 963, 20)
    assert rows.error.iloc[0] < 0.02 and rows.error.iloc[1] > 0.4


@pytest.mark.parametrize(
    "env, family, sd",
    [
        (NOISY, "gaussian", 5),
        (envs.Gaussian([0, 1], sd=[1, 3]), "gaussian", 3),
        (envs.Gaussian([0, 1], sd=lambda t: t / 50), "gaussian", 2),
        (envs.Beta([0.2, 0.4]), "bernoulli", 1),
        (envs.Poisson([2, 4]), "poisson", 1),
        (envs.Exponential([2, 4]), "exponential", 1),
        (envs.Empirical([0, 1], [-10, 30]), "gaussian", 20),
    ],
    ids=repr,
)
def test_each_rule_is_fitted_however_it_is_nested(env, family, sd):
    late, restarting = (
        agents.Delayed(agents.LUCB(), 2),
        agents.Restarting(agents.UCB(), agents.GLR()),
    )
    late, restarting, *rules = fitted(
        [late, restarting, jb.ChernoffStop(), agents.TopTwo()], env, 100
    )
    assert {rule.assumed for rule in (late.agent, restarting.detector, *rules)} == {(family, sd)}


def test_oful_takes_the_sd_and_an_unknown_spread_is_refused():
    assert fitted(agents.LinUCB(agents.OFUL()), NOISY, 9).alpha.sd == 5
    with pytest.raises(ValueError, match=r"spread of StudentT rewards is not known\. Give family"):
        jb.simulate(
            agents.Uniform(), envs.StudentT([0, 1]), runs=1, steps=9, stop=jb.ChernoffStop()
        )
    with pytest.raises(ValueError, match=r"spread of Poisson rewards is not known\. Give sd"):
        jb.simulate(agents.LUCB(family="gaussian"), envs.Poisson([1, 2]), runs=1, steps=9)
