"""The result's form, and what is refused."""

import json

import jax
import numpy as np
import optax
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.agents import UCB, EpsilonGreedy
from tests.helpers import TESTBED

COINS = envs.Bernoulli([0.3, 0.7])


@pytest.mark.slow
def test_labels_coordinates_and_provenance():
    contenders = [*jb.grid(EpsilonGreedy, epsilon=np.array([0, 0.1])), UCB(c=2)]
    problems = {"two": COINS, "three": envs.Gaussian(envs.NormalMeans(3, sd=2))}
    result = jb.simulate(contenders, problems, runs=4.0, steps=np.int64(6), seed=3, keep="arms")
    assert result.agent.values.tolist() == [
        "EpsilonGreedy(epsilon=0)",
        "EpsilonGreedy()",
        "UCB(c=2)",
    ]
    assert dict(result.sizes) == {"agent": 3, "env": 2, "step": 6, "run": 4, "arm": 3}
    np.testing.assert_array_equal(result.agent_epsilon, [0, 0.1, np.nan])
    np.testing.assert_array_equal(result.env_means_sd, [np.nan, 2])
    np.testing.assert_array_equal(result.env_arms, [2, 3])
    np.testing.assert_array_equal(
        result.pulls.isnull().all(["agent", "run"]), [[0, 0, 1], [0, 0, 0]]
    )
    configuration = json.loads(result.attrs["configuration"])
    assert configuration["agents"]["UCB(c=2)"] == {"class": "UCB", "c": 2, "step_size": None}
    assert (result.attrs["seed"], result.attrs["jax_version"]) == (3, jax.__version__)


@pytest.mark.parametrize(
    "text",
    [
        "GradientBandit(baseline=False, optimizer=adam)",
        "EpsilonGreedy(epsilon=Schedule(name='constant_schedule', value=0.5))",
        "Batched(agent=Floor(agent=BetaThompson(alpha=[1, 2]), minimum=0.1), size=5)",
        "Bernoulli(means=ReflectedWalk(start=[0.2, 0.4], sd=0.1))",
        "Gaussian(means=Piecewise(means=[[0, 1], [1, 0]], changes=[5]))",
    ],
)
def test_a_label_is_the_constructor_call(text):
    names = {name: getattr(module, name) for module in (agents, envs) for name in module.__all__}
    names |= {"Schedule": jb.Schedule, "adam": optax.adam}
    assert repr(eval(text, names)) == text


def test_a_callers_later_edit_does_not_reach_the_environment():
    means = np.array([0.1, 0.9])
    env = envs.Bernoulli(means)
    means[0] = 5
    assert repr(env) == "Bernoulli(means=[0.1, 0.9])"


def study(agent=None, env=COINS, **options):
    return jb.simulate(
        UCB() if agent is None else agent, env, **{"runs": 10, "steps": 10} | options
    )


@pytest.mark.parametrize(
    "make, message",
    [
        (
            lambda: EpsilonGreedy(epsilon=10),
            r"EpsilonGreedy.epsilon must be between 0 and 1, got 10\. For 10%, write 0.1",
        ),
        (lambda: EpsilonGreedy(epsilon="0.1"), "epsilon must be .*float, got '0.1'"),
        (lambda: EpsilonGreedy(epsilon=[0, 0.1]), "jb.grid"),
        (lambda: EpsilonGreedy(epsilon=np.array([0, 0.1])), "jb.grid"),
        (lambda: EpsilonGreedy(epsilon=UCB()), "must be Callable or Schedule or float"),
        (lambda: study(steps=[10, 20], record_at=5), "final values only"),
        (lambda: study(steps=[]), "a list of numbers"),
        (lambda: study({"made": lambda env: UCB()}), r"must take \(env, steps\)"),
        (lambda: study({"made": lambda env, steps: UCB}), "'made' must return an agent"),
        (
            lambda: study(EpsilonGreedy(lambda t: min(2, t))),
            "epsilon must be between 0 and 1, got 2",
        ),
        (lambda: study(agents.Floor(UCB(), [0.5, 0.6])), "adds up to 1.1"),
        (
            lambda: study(env=envs.Gaussian([0, 1], lambda t: 5 - t)),
            "Gaussian.sd must be .* got -1",
        ),
        (lambda: study(record_at="logs"), "one of 'log'"),
        (lambda: EpsilonGreedy(step_size=0), "step_size must be above 0"),
        (lambda: EpsilonGreedy(epsilom=0.1), "no field 'epsilom'. Did you mean 'epsilon'"),
        (lambda: EpsilonGreedy(unbiased=True), "needs a step_size"),
        (lambda: UCB(c=np.nan), "UCB.c must be a number, got nan"),
        (lambda: agents.KLUCB("normal"), "family must be one of"),
        (lambda: agents.GradientBandit(optimizer=optax.adam(0.1)), "optimizer must be Callable"),
        (lambda: agents.Batched(UCB(), 2.5), "size must be a whole number, got 2.5"),
        (lambda: jb.Schedule("linear"), "Did you mean 'linear_schedule'"),
        (lambda: jb.Schedule("linear_schedule", init_value=1), "end_value"),
        (lambda: envs.Gaussian([0, 1], sd=-1), "Gaussian.sd must be .* got -1"),
        (lambda: envs.Gaussian([0, 1], sd=[1, 2, 3]), "one for each of the 2 arms"),
        (lambda: envs.Gaussian([0, np.nan]), "means must be finite, got nan"),
        (lambda: envs.Gaussian([]), "one number for each arm"),
        (lambda: envs.Bernoulli([0.5, 1.2]), r"Bernoulli.means must stay within \[0, 1\], got 1.2"),
        (lambda: envs.Bernoulli(envs.RandomWalk([0.5])), "ReflectedWalk"),
        (lambda: envs.Bernoulli(envs.Sinusoid([0.9], 0.2, 9)), "can reach 1.1"),
        (lambda: envs.NormalMeans(0), "arms must be at least 1, got 0"),
        (lambda: envs.Piecewise([[0], [1], [2]], [9, 5]), r"changes must increase, got \[9, 5\]"),
        (lambda: envs.Piecewise([[0], [1]], [1, 2]), "must list 1 steps"),
        (lambda: envs.Piecewise([[0], [1, 2]], [1]), "rows of equal length"),
        (lambda: jb.grid(envs.Bernoulli, means=[0.3, 0.7]), r"means=\[\[0.3, 0.7\]\]"),
        (lambda: jb.grid(UCB, c=[]), "c lists no values"),
        (lambda: jb.grid(UCB, c=range(2000), step_size=range(2000)), "4,000,000 points"),
        (lambda: study(runs=0), "runs must be at least 1, got 0"),
        (lambda: study(steps=2**31), "steps must be at most"),
        (lambda: study(seed=-1), "seed must be at least 0"),
        (lambda: study(record_at=[0, 5]), "record_at must be at least 1, got 0"),
        (lambda: study(keep="arm"), "Did you mean 'arms'"),
        (lambda: study(trace=[10]), "trace must be at most 9"),
        (lambda: study(quantiles=[90]), "write 0.9"),
        (lambda: study(dtype="int32"), "dtype must be"),
        (lambda: study(metrics={"regret": abs}), "Rename"),
        (lambda: study(UCB), r"Write UCB\(...\)"),
        (lambda: study(COINS, UCB()), "agents must be instances of jb.Agent"),
        (lambda: study([UCB(), UCB()]), r"UCB\(\) 2 times"),
        (
            lambda: study(agents.BetaThompson(), TESTBED),
            "0 or 1, but Gaussian rewards are unbounded. Try GaussianThompson",
        ),
        (
            lambda: study(agents.Batched(agents.Exp3(), 2), TESTBED),
            "from 0 to 1.* Try GradientBandit",
        ),
        (lambda: study(agents.BetaThompson(), keep="probabilities"), "agents.Explicit"),
        (lambda: study(agents.Floor(UCB(), 0.6)), "at most 1/2"),
        (
            lambda: study(runs=10**9, agent=jb.grid(UCB, c=range(1000))),
            r"16,000\.0 GB.*Record less",
        ),
        (lambda: study(steps=10**9, record_at=10**9), "GB.*record_at=1000"),
    ],
)
def test_bad_input_is_refused_before_anything_is_traced(make, message, monkeypatch):
    monkeypatch.setattr("jaxbandit.execution.compiling.trace_run", None)
    monkeypatch.setattr("jaxbandit.api.preparing.scale_of", None)
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_schedule_must_stay_in_range():
    rising = jb.Schedule("linear_schedule", init_value=0, end_value=2, transition_steps=10)
    with pytest.raises(
        ValueError, match=r"schedule for EpsilonGreedy\.epsilon must be between 0 and 1"
    ):
        study(EpsilonGreedy(rising))


@pytest.mark.parametrize("options", [{"quantiles": [0.5]}, {"trace": range(10**5)}])
def test_large_extras_are_refused_before_running(options):
    with pytest.raises(ValueError, match="GB, more than half"):
        study(runs=10**8, steps=10**4, **options)


def test_a_maker_may_name_types_that_are_not_imported():
    def made(env: Environment, steps: int) -> Agent:  # noqa: F821
        return UCB()

    regret = jb.simulate([made, UCB()], COINS, runs=4, steps=6).run_regret
    np.testing.assert_array_equal(regret[0], regret[1])
