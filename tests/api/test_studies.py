"""Recorders, horizons, agents made for the problem, hooks and functions of t."""

import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.api.arguments import recorded_steps
from tests.helpers import Always, assert_agrees, assert_share, fed

COINS = envs.Bernoulli([0.2, 0.5, 0.7])


class Firsts(jb.Recorder):
    def init(self, arms, horizon):
        return {"first": horizon + 1, "halves": 0}

    def update(self, record, state, step):
        first = jnp.where(step.reward > 0, jnp.minimum(step.t, record["first"]), record["first"])
        return {"first": first, "halves": record["halves"] + step.reward / 2}

    def final(self, record, state):
        return record | {"counts": state.count}


@pytest.mark.slow
def test_a_recorder_gives_variables_that_every_tool_takes():
    contenders = jb.grid(agents.UCB, c=[0.1, 9])
    result = jb.simulate(contenders, COINS, runs=400, steps=30, keep=[Firsts(), "arms"], trace=[3])
    assert result["first"][0, 0, 3] == 1 + result.trace_reward.values[0, 0, 0].argmax()
    np.testing.assert_array_equal(result.halves, result.run_reward / 2)
    np.testing.assert_array_equal(result.counts, result.pulls)
    np.testing.assert_allclose(jb.summary(result)["first"], result["first"].mean("run")[:, 0])
    assert jb.compare(result, contenders[0], variable="halves").difference.item() < 0
    assert len(jb.plot.distribution(result, "first").patches) == 2
    options = {"runs": 400, "steps": 30, "keep": Firsts(), "variable": "halves"}
    assert jb.tune(contenders, COINS, maximise=False, **options).best == contenders[1]
    found = jb.tune(contenders, COINS, maximise=True, **options)
    assert (found.best, found.value) == (contenders[0], result.halves[0].mean())


class Enough(jb.StopRule):
    """As a user would write it, with an int that must become a float."""

    total: float = 1.0

    def init(self, arms, horizon):
        return 0

    def update(self, state, pull):
        return state + pull.reward / 2

    def done(self, state, t):
        return state >= self.total


@pytest.mark.slow
def test_a_stop_freezes_the_record_and_the_state_that_it_reads():
    result = jb.simulate(agents.UCB(), COINS, runs=50, steps=30, keep=Firsts(), stop=Enough(1.5))
    assert (result.halves == 1.5).all() and result.stopped.all()
    np.testing.assert_array_equal(result.counts.sum("arm"), result.stopped_at)


@pytest.mark.parametrize(
    "found, message",
    [
        ({"regret": 0}, "uses the name"),
        ({"x": {"y": 1}}, "a number or an array"),
        (3, "a dict"),
        ({"first": 1}, "twice"),
    ],
)
def test_a_recorders_mistakes(found, message):
    class Wrong(jb.Recorder):
        def final(self, record, state):
            return found

    with pytest.raises((TypeError, ValueError), match=message):
        jb.simulate(agents.UCB(), COINS, runs=1, steps=1, keep=[Firsts(), Wrong()])


@pytest.mark.slow
def test_true_means_and_pulls_by_rank():
    problems = [
        envs.Gaussian(envs.NormalMeans(3)),
        envs.Gaussian(envs.Piecewise([[0, 1, 2], [4, 1, 0]], [10])),
    ]
    result = jb.simulate(agents.UCB(), problems, runs=100, steps=40, keep=["arms", "means"])
    assert result.true_mean[0, 1, 0].values.tolist() == [3, 1, 0.5]
    one = result.isel(agent=0, env=0)
    gaps = one.true_mean.max("arm") - one.true_mean
    np.testing.assert_allclose((gaps * one.pulls).sum("arm"), one.run_regret, rtol=1e-5)
    bars = jb.plot.pulls(one, by_rank=True).patches
    assert bars[0].get_height() == pytest.approx(one.pulls.values[gaps.values == 0].mean())


def test_logarithmic_recording():
    assert recorded_steps(np.geomspace(1, 1000, 7), 1000).tolist() == [1, 3, 10, 32, 100, 316, 1000]
    steps = recorded_steps("log", 123_456)
    assert {1, 2, 10, 10**5, 123_456} <= set(steps) and 150 < len(steps) < 210


def test_each_horizon_is_a_study_of_its_own_with_an_agent_made_for_it():
    contenders = {
        "tuned": lambda env, steps: agents.MOSS(c=env.arms / steps**0.5),
        "plain": agents.MOSS(),
    }
    problems = {"three": COINS, "other": envs.Bernoulli([0.1, 0.2, 0.3])}
    result = jb.simulate(contenders, problems, runs=100, steps=[100, 25])
    assert result.regret.dims == ("agent", "env", "horizon") and result.horizon.values.tolist() == [
        25,
        100,
    ]
    assert result.agent_c.sel(agent="tuned").values.tolist() == [0.6, 0.3]
    assert json.loads(result.attrs["configuration"])["agents"]["tuned"]["three"]["25"]["c"] == 0.6
    alone = jb.summary(jb.simulate(agents.MOSS(c=0.6), COINS, runs=100, steps=25)).iloc[0]
    row = jb.summary(result).loc["tuned", "three", 25]
    np.testing.assert_allclose(row, alone[row.index])
    for name in ("reward", "regret", "optimal"):
        assert result[name].sel(agent="tuned", env="three", horizon=25) == pytest.approx(
            alone[name]
        )
    assert jb.compare(result, "plain").index.tolist()[:2] == [
        ("tuned", "three", 25),
        ("tuned", "three", 100),
    ]
    assert jb.table(result).columns[1] == "three, 100 steps"
    line = jb.plot.panels(result, logx=True).axes[1].lines[0]
    np.testing.assert_allclose(line.get_xydata(), np.c_[[25, 100], result.regret[0, 1]])
    with pytest.raises(ValueError, match=r"sel\(horizon=100\)"):
        jb.plot.distribution(result)


class Loyal(Always):
    def init(self, arms, horizon):
        return jnp.zeros(arms)

    def prepare(self, key, state):
        return state.at[jb.sampling.uniform_index(key, len(state))].set(1)

    def probabilities(self, state, t):
        return state

    def select(self, key, state, t):
        return state.argmax()


class Counting(agents.Wrapper):
    def init(self, arms, horizon):
        return {"inner": self.agent.init(arms, horizon), "n": 0}

    def view(self, state, t):
        return state["inner"], t

    def update(self, state, pull):
        return {"inner": self.agent.update(state["inner"], pull), "n": state["n"] + 1}


@pytest.mark.slow
def test_a_random_start_reaches_through_wrappers():
    wrapped = agents.Delayed(agents.Floor(agents.Batched(Counting(Loyal()), 2), 0), 1)
    pulls = jb.simulate([Loyal(), wrapped], COINS, runs=3000, steps=5, keep="arms").pulls.values
    np.testing.assert_array_equal(pulls[0], pulls[1])
    assert set(pulls.ravel()) == {0, 5}
    assert_share(pulls[0, 0] == 5, 1 / 3)


@pytest.mark.sweep
@pytest.mark.parametrize("decay", [0.5, lambda n: 0.5 ** (n - 1) if n < 99 else 0])
def test_only_a_pulled_arm_rots(decay):
    means = envs.Sinusoid(envs.Rotting([1, 0.3], decay), 0, 9)
    result = jb.simulate(Always(), envs.Gaussian(means, sd=0), runs=1, steps=4)
    np.testing.assert_allclose(result.reward[0, 0], [1, 0.5, 0.25, 0.125])
    np.testing.assert_allclose(result.regret[0, 0], [0, 0, 0.05, 0.225], rtol=1e-6)


@pytest.mark.slow
def test_a_noise_level_that_changes():
    env = envs.Gaussian([0, 0], sd=lambda t: jnp.array([t, 0]))
    result = jb.simulate(Always(), env, runs=10_000, steps=3)
    assert_agrees(result.reward_se.values * 100, np.arange(1, 4) / 141, np.arange(1, 4))


@pytest.mark.slow
@pytest.mark.parametrize(
    "epsilon, expected",
    [
        (
            lambda t: min(1, 5 * math.log(t) / t),
            np.minimum(1, 5 * np.log(np.arange(1, 41)) / np.arange(1, 41)),
        ),
        (lambda t: jnp.minimum(1, 30 / t**3), np.minimum(1, 30 / np.arange(1, 41) ** 3)),
        (optax.linear_schedule(1, 0, 20), np.maximum(1 - np.arange(40) / 20, 0)),
    ],
)
def test_functions_of_t_as_schedules(epsilon, expected):
    agent, env = agents.EpsilonGreedy(epsilon), envs.Gaussian([1, -1], sd=0)
    least = jb.simulate(agent, env, runs=1, steps=40, keep="probabilities").probability.min("arm")
    np.testing.assert_allclose(2 * least.values.ravel()[1:], expected[1:], rtol=1e-5)
    assert 2 * agent.probabilities(fed(agents.EpsilonGreedy(), 2, [(0, 1)]), 30)[
        1
    ] == pytest.approx(expected[29])
    assert jb.rollout(agent, env, jax.random.key(0), 5).arm.shape == (5,)


def test_functions_of_one_name_get_labels_of_their_own():
    assert len({repr(agents.EpsilonGreedy(lambda t, c=c: min(1, c / t))) for c in (1, 2)}) == 2


@pytest.mark.parametrize(
    "minimum, expected", [([0.1, 0.3], [0.7, 0.3]), (lambda t: 0.5 / t, [0.9, 0.1])]
)
def test_floors_by_arm_and_by_step(minimum, expected):
    agent = agents.Floor(Loyal(), minimum)
    np.testing.assert_allclose(agent.probabilities(jnp.array([1.0, 0]), 5), expected, rtol=1e-6)


def test_forgetting_can_pass_on_the_true_t():
    for agent in (
        agents.SlidingWindow(agents.UCB(), 2, True),
        agents.Discounted(agents.UCB(), 0.5, True),
    ):
        assert agent.view(fed(agent, 2, [(0, 1)] * 5), 6)[1] == 6
