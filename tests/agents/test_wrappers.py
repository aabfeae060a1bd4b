import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.agents import (
    UCB,
    Batched,
    BetaThompson,
    BurnIn,
    Delayed,
    Discounted,
    Floor,
    Restarting,
    SlidingWindow,
)
from tests.helpers import Always, assert_agrees, assert_share, choices, fed

PULLS = [(0, 1), (1, 1), (1, 0), (1, 1)]
COINS = envs.Bernoulli([0.3, 0.7])


def test_discounting_touches_every_arm_and_sets_t():
    agent = Discounted(UCB(), 0.5)
    state = fed(agent, 2, PULLS)
    assert state.inner.count.tolist() == [0.125, 1.75]
    np.testing.assert_allclose(state.inner.value, [1, 1.25 / 1.75])
    assert agent.view(state, 5)[1] == 1.875


def test_discounting_never_touches_the_prior():
    state = fed(Discounted(BetaThompson(2, 3), 0.5), 2, PULLS).inner
    assert (state.alpha.tolist(), state.beta.tolist()) == ([2.125, 3.25], [3, 3.5])
    state = fed(Discounted(agents.GaussianThompson(prior_mean=4), 0.5), 2, PULLS).inner
    np.testing.assert_allclose(state.mean, [4.125 / 1.125, 5.25 / 2.75], rtol=1e-6)


def test_a_window_of_three():
    agent = SlidingWindow(UCB(), 3)
    state = fed(agent, 2, PULLS)
    assert state.inner.count.tolist() == [0, 3]
    assert agent.select(jax.random.key(0), state, 5) == 0
    assert agent.view(state, 5)[1] == 3


@pytest.mark.parametrize(
    "inner",
    [agents.UCBV(), BetaThompson(0.001), agents.GaussianThompson(prior_sd=np.inf, reward_sd=0.3)],
    ids=repr,
)
def test_a_window_knows_just_its_pulls(inner):
    rng = np.random.default_rng(0)
    history = list(
        zip([2] * 5 + rng.integers(2, size=300).tolist(), rng.integers(2, size=305), strict=True)
    )
    ours, expected = fed(SlidingWindow(inner, 20), 3, history).inner, fed(inner, 3, history[-20:])
    chex.assert_trees_all_close(ours, expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("inner", [UCB(), agents.Exp3()], ids=repr)
def test_wrappers_that_change_nothing(inner):
    same = [inner, Batched(inner, 1), Delayed(inner, 0), BurnIn(inner, 0)]
    same += (
        [SlidingWindow(inner, 10**9)]
        if inner.offers("remove")
        else [Delayed(inner, agents.UniformDelay(0, 0))]
    )
    regrets = jb.simulate(same, COINS, runs=100, steps=60).run_regret.values
    np.testing.assert_array_equal(regrets, regrets[[0] * len(same)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: SlidingWindow(agents.Exp3(), 5),
        lambda: SlidingWindow(UCB(step_size=0.1), 5),
        lambda: Discounted(agents.MOSS(), 0.9),
        lambda: Discounted(Batched(UCB(), 2), 0.9),
        lambda: Restarting(agents.GradientBandit(), agents.GLR()),
        lambda: Floor(Always(), 0.1),
    ],
)
def test_a_senseless_pairing_is_refused(make):
    with pytest.raises(TypeError, match=r"has none|neither"):
        make()


def cusum_fires(x):
    up = down = 0
    for value in x[10:] - x[:10].mean():
        up, down = max(0, up + value - 0.1), max(0, down - value - 0.1)
    return max(up, down) >= 3.03


def window_fires(x):
    return len(x) >= 20 and abs(x[-10:].sum() - x[-20:-10].sum()) > 4.5


def glr_fires(x):
    s, sums, mean = np.arange(1, len(x)), np.cumsum(x)[:-1], x.mean()

    def gain(count, total):
        p = np.clip(total / count, 0, 1)
        return count * (special.rel_entr(p, mean) + special.rel_entr(1 - p, 1 - mean))

    return len(x) > 1 and np.max(gain(s, sums) + gain(len(x) - s, x.sum() - sums)) >= np.log(
        len(x) ** 1.5 / 0.5
    )


@pytest.mark.sweep
@pytest.mark.parametrize("scope", ["local", "global"])
@pytest.mark.parametrize(
    "detector, fires",
    [
        (agents.CUSUM(10, 0.1, 3.03), cusum_fires),
        (agents.WindowTest(20, 4.5), window_fires),
        (agents.GLR(0.5), glr_fires),
    ],
    ids=["CUSUM", "WindowTest", "GLR"],
)
def test_restarts_match_plain_numpy(detector, fires, scope):
    env = envs.Piecewise([[0.1, 0.9], [0.9, 0.2], [0.3, 0.8], [0.9, 0.1]], [200, 400, 600])
    env = envs.Bernoulli(env) if scope == "local" else envs.Beta(env)
    run = jb.replay(Restarting(UCB(), detector, scope, 0.3), env, steps=800)
    seen, counts = [[], []], []
    for arm, reward in zip(run.arm.values, run.reward.values, strict=True):
        seen[arm].append(reward)
        if fires(np.array(seen[arm])):
            seen = [[] if scope == "global" or a == arm else seen[a] for a in range(2)]
        counts.append(list(map(len, seen)))
    np.testing.assert_array_equal(run.state_inner_count, counts)
    assert run.state_restarts[-1] >= 3
    assert run.probabilities.min() == pytest.approx(0.15)


@pytest.mark.slow
@pytest.mark.parametrize("corners, slack", [(None, 0), (16, 3)])
def test_glr_on_ramps_where_every_point_is_a_corner(corners, slack):
    ramp = np.linspace(0.05, 0.95, 300)
    agent = Restarting(UCB(), agents.GLR(0.5, corners=corners))
    alarm = jb.replay(agent, envs.Table(ramp[:, None]), steps=300).state_restarts.argmax("step")
    exact = next(n for n in range(300) if glr_fires(ramp[: n + 1]))
    assert 60 < exact <= alarm <= exact + slack


@pytest.mark.slow
def test_one_batch_randomises_each_pull():
    result = jb.simulate(
        Batched(BetaThompson(), 100), COINS, runs=20_000, steps=100, keep="arms"
    ).squeeze()
    assert_agrees(result.regret[-1].item(), result.regret_se[-1].item(), 20)
    assert_share(
        result.pulls.values[:, :1] <= [40, 45, 50, 60], stats.binom.cdf([40, 45, 50, 60], 100, 0.5)
    )


class Diary(jb.Agent):
    """Notes when it heard of each pull, and what it heard."""

    def init(self, arms, horizon):
        return {
            "order": jnp.zeros(horizon),
            "reward": jnp.zeros(horizon),
            "chance": jnp.zeros(horizon),
            "heard": 0,
        }

    def probabilities(self, state, t):
        return jnp.array([1 / (t + 1), t / (t + 1)])

    def select(self, key, state, t):
        return jb.sampling.categorical(key, self.probabilities(state, t))

    def update(self, state, pull):
        values = {"order": state["heard"] + 1, "reward": pull.reward, "chance": pull.probability}
        return {name: state[name].at[pull.t - 1].set(x) for name, x in values.items()} | {
            "heard": state["heard"] + 1
        }


@pytest.mark.sweep
@pytest.mark.parametrize(
    "steps, shortest, longest",
    [(3, 3, 3), (agents.UniformDelay(1, 6), 1, 6), (agents.GeometricDelay(2, 5), 0, 5)],
    ids=repr,
)
def test_no_delayed_reward_is_lost_or_early(steps, shortest, longest):
    run = jb.replay(Floor(Delayed(Diary(), steps), 0.2), envs.Gaussian([0, 1]), steps=120)
    known = run.state_inner_order.values > 0
    arrived = slice(120 - longest)
    arrival = known.argmax(0)[arrived]
    assert known[-1, arrived].all()
    assert set(arrival - np.arange(len(arrival))) == set(range(shortest, longest + 1))
    np.testing.assert_array_equal(run.state_inner_heard, known.sum(1))  # none twice
    order = run.state_inner_order.values[-1, arrived]
    np.testing.assert_array_equal(np.argsort(order), np.argsort(arrival, kind="stable"))
    np.testing.assert_array_equal(run.state_inner_reward[-1, arrived], run.reward[arrived])
    drawn = run.probabilities.values[np.arange(120), run.arm.values]
    np.testing.assert_allclose(run.state_inner_chance[-1, arrived], drawn[arrived], rtol=1e-6)


def test_a_batch_freezes_state_and_t():
    run = jb.replay(Batched(BurnIn(Diary(), 4), 4), envs.Gaussian([0, 1]), steps=12)
    np.testing.assert_allclose(
        run.probabilities[:, 0], np.repeat([1 / 2, 1 / 6, 1 / 10], 4), rtol=1e-6
    )
    assert run.state_inner_inner_heard.values.tolist() == [0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12]


def test_importance_weights_use_the_real_chance():
    agent = Floor(agents.Exp3(0.3), 0.2)
    state = agent.update(agent.init(2, 9), jb.Pull(0, 1.0, probability=0.25))
    np.testing.assert_allclose(state.log_weight, [0, -0.3 / (2 * 0.25)])


class Stated(agents.PolicyAgent, Always):
    def probabilities(self, state, t):
        return jnp.array([0.98, 0.02, 0])


@pytest.mark.parametrize(
    "agent, expected",
    [
        (Floor(Stated(), 0.1), [0.786, 0.114, 0.1]),
        (agents.FixedControl(Stated(), 0.25), [0.25, 0.75, 0]),
        (agents.FixedControl(Stated(), 0.5, arm=2), [0.49, 0.01, 0.5]),
        (BurnIn(Stated(), 1), [1 / 3] * 3),
    ],
    ids=str,
)
def test_assignment_rules(agent, expected):
    state = agent.init(3, 9)
    np.testing.assert_allclose(agent.probabilities(state, 1), expected, rtol=1e-6)
    assert_share(choices(agent, state, 1)[:, None] == np.arange(3), np.array(expected))


@pytest.mark.slow
def test_a_floor_holds_inside_or_outside_a_batch_and_recording_changes_no_draw():
    designs = [Batched(Floor(BetaThompson(), 0.1), 20), Floor(Batched(BetaThompson(), 20), 0.1)]
    result = jb.simulate(designs, COINS, runs=300, steps=200, keep="probabilities")
    assert 0.1 - 1e-7 <= result.probability.min() < 0.11
    np.testing.assert_allclose(result.probability[0], result.probability[1], atol=1e-5)
    assert np.ptp(result.probability.values[0, 0, 20:40], 0).max() == 0
    np.testing.assert_array_equal(
        jb.simulate(designs[0], COINS, runs=300, steps=200).run_regret, result.run_regret[:1]
    )


def test_glr_explores_as_its_authors_do_and_m_ucb_restarts_every_arm():
    agent = Restarting(agents.KLUCB(), agents.GLR())
    state = fed(agent, 3, [(0, 1), (1, 0), (2, 0)] * 5, horizon=5000)
    for restarts in (0, 3):
        least = agent.probabilities(state._replace(restarts=jnp.int32(restarts)), 16).min()
        assert 3 * least == pytest.approx(np.sqrt((restarts + 1) * 3 * np.log(5000) / 5000))
    state = fed(Restarting(UCB(), agents.WindowTest(2, 0.5)), 2, [(1, 1), (0, 0), (0, 1)])
    assert state.inner.count.tolist() == [0, 0]


def test_a_floor_and_a_fixed_control_both_hold():
    greedy, env = agents.EpsilonGreedy(0), envs.Bernoulli([0.1, 0.2, 0.9])
    for agent in (
        agents.FixedControl(Floor(greedy, 0.1), 0.3),
        Floor(agents.FixedControl(greedy, 0.3), 0.1),
    ):
        state = fed(agent, 3, [(2, 1)])
        np.testing.assert_allclose(agent.probabilities(state, 2), [0.3, 0.1, 0.6], rtol=1e-6)
    with pytest.raises(ValueError, match="cannot keep all its promises"):
        jb.simulate(agents.FixedControl(Floor(greedy, 0.3), 0.5), env, runs=1, steps=1)


@pytest.mark.slow
@pytest.mark.parametrize("inner", [agents.UCB(), agents.LinUCB()], ids=repr)
def test_restarting_at_known_steps_decides_as_a_new_agent_would(inner):
    env = envs.Gaussian(envs.LinearMeans(3, 2))
    run = jb.replay(agents.Restarting(inner, [6, 15]), env, steps=20)
    for t in range(1, 21):
        seen = (run.context.values[t - 1],) if isinstance(inner, agents.LinUCB) else ()
        if t in (1, 7, 16):
            state, since = inner.init(3, 20, *seen), t - 1
        expected = inner.probabilities(state, t - since, *seen)
        np.testing.assert_allclose(run.probabilities[t - 1], expected, atol=1e-6)
        arm, reward = run.arm.values[t - 1], run.reward.values[t - 1]
        state = inner.update(state, jb.Pull(arm, reward, t - since, None, None, *seen))
