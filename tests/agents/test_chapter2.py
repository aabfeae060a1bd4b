import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import special

import jaxbandit as jb
from jaxbandit import agents, envs
from tests.helpers import TESTBED, assert_agrees, assert_share, choices, fed

REWARDS = st.lists(st.floats(-10, 10), min_size=1, max_size=12)
STEPS = st.floats(0.01, 1)


def by_hand(agent, rewards):
    state = agent.init(1, 99)
    for reward in rewards:
        state = agent.update(state, jb.Pull(0, reward))
    return state.value[0]


def test_sample_averages():
    state = fed(agents.EpsilonGreedy(), 4, [(0, -1), (1, 1), (1, -2), (1, 2), (2, 0)])
    np.testing.assert_allclose(state.value, [-1, 1 / 3, 0, 0], atol=1e-7)


@pytest.mark.parametrize("start, step, expected", [(5, 0.1, 4.6), (5, None, 1), (1e12, None, 1)])
def test_an_optimistic_start(start, step, expected):
    assert by_hand(
        agents.EpsilonGreedy(initial_value=start, step_size=step), [1.0]
    ) == pytest.approx(expected)


@example([1.0, 3e-35], 0.5, 0.0)
@given(REWARDS, STEPS, st.floats(-10, 10))
def test_a_constant_step_is_a_weighted_average(rewards, step, start):
    weights = step * (1 - step) ** np.arange(len(rewards))[::-1]
    expected = (1 - step) ** len(rewards) * start + weights @ rewards
    assert by_hand(agents.EpsilonGreedy(0, step, start), rewards) == pytest.approx(
        expected, abs=2e-5
    )


@given(REWARDS, STEPS, st.floats(-10, 10))
def test_the_unbiased_step_forgets_the_start(rewards, step, start):
    expected = np.average(rewards, weights=(1 - step) ** np.arange(len(rewards))[::-1])
    assert by_hand(agents.EpsilonGreedy(0, step, start, True), rewards) == pytest.approx(
        expected, abs=2e-5
    )


def test_schedules_are_read_at_the_step_before():
    halving = jb.Schedule("exponential_decay", init_value=1, transition_steps=1, decay_rate=0.5)
    agent = agents.EpsilonGreedy(epsilon=halving, step_size=halving)
    state = fed(agent, 2, [(0, 8), (0, 0), (0, 0)])
    assert state.value[0] == 3 == by_hand(agent, [8.0, 0.0, 0.0])
    assert_share(choices(agent, state, 2) == 1, 0.25)
    np.testing.assert_allclose(agent.probabilities(state, 2), [0.75, 0.25])


def test_a_count_passes_what_float32_can_hold():
    agent = agents.EpsilonGreedy()
    state = jax.lax.fori_loop(
        0, 20_000_000, lambda _, s: agent.update(s, jb.Pull(0, 1.0)), agent.init(1, 1)
    )
    assert state.count.tolist() == [20_000_000]


def test_ucb_indices():
    state = agents.ActionValues(jnp.array([0.2, 0.6]), jnp.array([1, 100]))
    np.testing.assert_allclose(agents.UCB().index(state, 101), [3.238131, 0.903813], rtol=1e-6)


def test_ucb_tries_each_arm_and_then_spikes():
    result = jb.simulate(agents.UCB(c=2), TESTBED, runs=40_000, steps=11).squeeze()
    assert_agrees(result.reward.values, result.reward_se.values, [0] * 10 + [1.088062])
    assert_agrees(result.optimal[-1].item(), result.optimal_se[-1].item(), 0.4318)
    best = (result.run_reward + result.run_regret) / 11
    assert_agrees(best.mean().item(), best.std().item() / 200, 1.538753)


def test_the_first_step_is_a_fair_tie():
    result = jb.simulate(
        agents.EpsilonGreedy(), envs.Bernoulli([0.1, 0.1, 0.1, 0.1, 0.9]), runs=40_000, steps=1
    )
    assert_agrees(result.optimal.item(), result.optimal_se.item(), 0.2)


def test_softmax_does_not_overflow():
    agent = agents.GradientBandit()
    state = agent.init(2, 1)._replace(preference=jnp.array([1000.0, 1001.0]))
    np.testing.assert_allclose(agent.probabilities(state, 1), [0.268941, 0.731059], atol=1e-6)


@pytest.mark.parametrize("baseline, expected", [(False, [0.2, -0.2]), (True, [0, 0])])
def test_one_gradient_step(baseline, expected):
    np.testing.assert_allclose(
        fed(agents.GradientBandit(0.1, baseline), 2, [(0, 4)]).preference, expected
    )


def true_gradient(preference, values):
    return jax.grad(lambda h: jax.nn.softmax(h) @ values)(preference)


@given(st.integers(0, 2**32), st.booleans(), st.integers(1, 50), st.booleans())
def test_the_expected_update_is_the_gradient(seed, baseline, t, off_policy):
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        preference, values = jnp.asarray(2 * rng.normal(size=(2, 5)))
        agent = agents.GradientBandit(0.3, baseline)
        state = agent.init(5, 99)._replace(
            preference=preference, mean_reward=5 * rng.normal(), count=t - 1
        )
        drawn = rng.dirichlet(np.ones(5)) if off_policy else special.softmax(np.asarray(preference))
        pulls = [
            jb.Pull(a, values[a], probability=drawn[a] if off_policy else None) for a in range(5)
        ]
        moves = np.array([agent.update(state, pull).preference - preference for pull in pulls])
        expected = 0.3 * ((t - 1) / t if baseline else 1) * true_gradient(preference, values)
        np.testing.assert_allclose(drawn @ moves, expected, atol=1e-12)


def sampled_moves(agent, state, values):
    arms = choices(agent, state, 100, 100_000)
    rewards = values[arms] + np.random.default_rng(0).normal(size=len(arms))
    moved = jax.vmap(lambda arm, reward: agent.update(state, jb.Pull(arm, reward)).preference)(
        arms, rewards
    )
    return np.asarray(moved - state.preference[None], float)


@pytest.mark.slow
def test_sampled_updates_average_to_the_gradient_and_the_baseline_cuts_their_variance():
    rng = np.random.default_rng(1)
    values, variance = 4 + rng.normal(size=10), {}
    for baseline in (False, True):
        agent = agents.GradientBandit(0.1, baseline)
        level = agent.init(10, 99)._replace(mean_reward=values.mean(), count=99)
        variance[baseline] = sampled_moves(agent, level, values).var(0).sum()
        tilted = level._replace(preference=jnp.asarray(rng.normal(size=10)))
        moves = sampled_moves(agent, tilted, values)
        expected = 0.1 * (0.99 if baseline else 1) * true_gradient(tilted.preference, values)
        assert_agrees(moves.mean(0), moves.std(0) / len(moves) ** 0.5, expected)
    assert variance[True] < variance[False] / 5


def test_adam_takes_a_unit_first_step_and_learns():
    agent = agents.GradientBandit(0.05, baseline=False, optimizer=optax.adam)
    np.testing.assert_allclose(fed(agent, 2, [(0, 4)]).preference, [0.05, -0.05], rtol=1e-4)
    assert jb.simulate(agent, TESTBED, runs=200, steps=500).optimal[0, 0, -1] > 0.6


def test_the_normal_posterior():
    state = fed(agents.GaussianThompson(reward_sd=2), 1, [(0, 3)] * 4)
    np.testing.assert_allclose([state.mean[0], 1 / state.precision[0]], [1.5, 0.5], rtol=1e-6)


def test_the_flat_prior_pulls_each_arm_first():
    result = jb.simulate(
        agents.GaussianThompson(prior_sd=np.inf), TESTBED, runs=100, steps=10, keep="arms"
    )
    assert (result.pulls == 1).all()


def test_beta_thompsons_exact_regret():
    result = jb.simulate(
        agents.BetaThompson(), envs.Bernoulli([0.3, 0.7]), runs=200_000, steps=20, record_at=[2, 10]
    )
    assert_agrees(result.regret.values, result.regret_se.values, [0.373333, 1.290723, 1.930257])


def test_a_prior_for_each_arm():
    state = fed(agents.BetaThompson(alpha=[1, 5]), 2, [(0, 1)])
    assert state.alpha.tolist() == [2, 5]


@pytest.mark.slow
def test_tiny_shapes_split_evenly():
    agent = agents.BetaThompson(0.001, 0.001)
    picks = choices(agent, agent.init(2, 1), 1)
    assert set(picks) == {0, 1}
    assert_share(picks, 0.5)
