import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jaxbandit as jb
from jaxbandit import agents, envs, sampling
from jaxbandit.agents import MultiplePlay
from tests.helpers import assert_agrees

FIVE = envs.Bernoulli([0.7, 0.6, 0.5, 0.4, 0.3])
SET, LIST = envs.SemiBandit(FIVE, 2), envs.Cascade(FIVE, 2)
ITEMS = envs.Cascade(envs.Bernoulli([0.2] * 4 + [0.05] * 12), 4)
DUELS = envs.Duels(0.5 + 0.05 * (np.arange(8) - np.arange(8)[:, None]))
UCB, THOMPSON = agents.UCB(1.5**0.5), agents.BetaThompson()
TWO = MultiplePlay(UCB, 2)


class Fixed(jb.Agent):
    """Chooses `usual`, but `odd` at step 7 of about a tenth of the runs."""

    usual: jax.Array
    odd: jax.Array

    def init(self, arms, horizon):
        return ()

    def select(self, key, state, t):
        return jnp.where((t == 7) & sampling.bernoulli(key, 0.1), self.odd, self.usual)

    def update(self, state, pull):
        return state


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("agent", "env", "regret", "error"),
    [
        (TWO, SET, 157.6, 0.6),
        (agents.RUCB(), DUELS, 281.3, 1.2),
        (agents.DoubleThompson(), DUELS, 83.7, 0.7),
        (MultiplePlay(THOMPSON, 2), SET, 44.0, 0.7),
        (MultiplePlay(UCB, 4), ITEMS, 557.3, 0.5),
        (MultiplePlay(THOMPSON, 4), ITEMS, 86.25, 0.31),
    ],
)
def test_the_regret_is_that_of_an_independent_loop(agent, env, regret, error):
    last = jb.simulate(agent, env, runs=1000, steps=10_000).isel(step=-1)
    assert_agrees(last.regret, last.regret_se, regret, error)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("arms", "size"), [(70, 6), (5, 3), (33, 33), (1000, 10)])
def test_random_top_gives_the_highest_scores_in_order(arms, size):
    rng = np.random.default_rng(0)
    scores = rng.choice([-np.inf, -1, 0, 0.5, 2, np.inf], (300, arms), p=[0.8, *[0.04] * 5])
    scores[0, -1] = np.nan
    keys = jax.random.split(jax.random.key(0), 300)
    top = np.asarray(jax.vmap(lambda key, x: sampling.random_top(key, x, size))(keys, scores))
    assert (top[0] == -1).all() and jax.vmap(sampling.random_argmax)(keys, scores)[0] == -1
    np.testing.assert_array_equal(
        np.take_along_axis(scores, top, 1)[1:], -np.sort(-scores)[1:, :size]
    )
    assert all(len(set(row)) == size for row in top[1:])


def test_random_top_puts_ties_in_every_order_equally_often():
    scores = jnp.zeros(70).at[jnp.array([0, 1, 30, 69])].set(1).at[40].set(2)
    keys = jax.random.split(jax.random.key(0), 24_000)
    top = jax.vmap(lambda key: sampling.random_top(key, scores, 3))(keys)
    found, counts = np.unique(top, axis=0, return_counts=True)
    assert found.tolist() == [[40, *x] for x in itertools.permutations([0, 1, 30, 69], 2)]
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("arms", [6, 40])
@pytest.mark.parametrize("cls", [envs.SemiBandit, envs.Cascade])
def test_the_regret_of_a_list_is_its_formula_and_zero_for_the_best_in_any_order(cls, arms):
    means = np.random.default_rng(1).random(arms)
    env, best = cls(envs.Bernoulli(means), 3), np.argsort(-means)[:4]
    lists = np.array(list(itertools.permutations(best, 3)))
    regret = np.asarray(jax.jit(jax.vmap(lambda action: env.regret((), action, 1)))(lists))
    value = means[lists].sum(1) if cls is envs.SemiBandit else 1 - (1 - means[lists]).prod(1)
    np.testing.assert_allclose(regret, value.max() - value, atol=1e-6)
    np.testing.assert_array_equal(regret == 0, (lists != best[3]).all(1))


@pytest.mark.slow
def test_a_cascade_is_seen_down_to_its_first_click_and_teaches_only_that():
    run = jb.replay(TWO, LIST, steps=200)
    paid, seen = run.feedback_rewards.values, run.feedback_seen.values
    np.testing.assert_array_equal(seen, np.c_[np.ones(200), 1 - paid[:, 0]])
    np.testing.assert_array_equal(run.reward, paid.sum(1))
    count, total = (np.bincount(run.arm.values[seen], x[seen]) for x in (seen, paid))
    np.testing.assert_array_equal(run.state_count[-1], count)
    np.testing.assert_allclose(run.state_value[-1], total / count, rtol=1e-6)
    result = jb.simulate(TWO, LIST, runs=1, steps=200, keep="arms", trace=0).squeeze()
    np.testing.assert_array_equal(result.pulls, count)
    np.testing.assert_array_equal(result.payout, total)
    np.testing.assert_array_equal(result.trace_arm, run.arm)


@pytest.mark.slow
def test_a_late_or_forgotten_list_counts_each_of_its_arms():
    agent = agents.Delayed(agents.Batched(agents.SlidingWindow(TWO, 6), 4), 3)
    run = jb.replay(agent, LIST, steps=30)
    for t in range(1, 31):
        known = max(t - 3, 0) // 4 * 4
        rounds = slice(max(known - 6, 0), known)
        arms = run.arm.values[rounds][run.feedback_seen.values[rounds]]
        counts = run.state_inner_inner_inner_count[t - 1]
        np.testing.assert_array_equal(counts, np.bincount(arms, minlength=5))


class Optimistic(agents.IndexAgent, agents.AveragingAgent):
    def index(self, state, t):
        return (state.value * state.count + 5) / (state.count + 5)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (
            MultiplePlay(agents.LinUCB(), 2),
            envs.Cascade(envs.Bernoulli(envs.LogisticMeans(9, 2)), 2),
        ),
        (
            MultiplePlay(agents.LinearThompson(), 6),
            envs.SemiBandit(envs.Gaussian(envs.LinearMeans(40, 2)), 6),
        ),
        (MultiplePlay(Optimistic(), 2), SET),
        (MultiplePlay(agents.KLUCB(), 2), LIST),
        (MultiplePlay(agents.BayesUCB(), 2), LIST),
        (MultiplePlay(agents.SlidingWindow(THOMPSON, 500), 2), SET),
        (
            MultiplePlay(agents.GaussianThompson(1000, 100), 2),
            envs.SemiBandit(envs.Gaussian([997, 998, 999, 1000]), 2),
        ),
        (agents.Discounted(MultiplePlay(THOMPSON, 2), 0.999), SET),
        (agents.Restarting(agents.Delayed(MultiplePlay(THOMPSON, 2), 2), [20]), SET),
        (
            agents.Delayed(agents.RUCB(), agents.UniformDelay(0, 3)),
            envs.Duels([[0.5, 0.8], [0.2, 0.5]]),
        ),
        (agents.SlidingWindow(agents.DoubleThompson(), 1500), DUELS),
        (agents.Discounted(agents.RUCB(), 0.9999), envs.Duels([[0.5, 0.8], [0.2, 0.5]])),
    ],
    ids=lambda x: repr(x)[:50],
)
def test_it_learns(agent, env):
    regret = jb.simulate(
        agent, env, runs=32, steps=2000, record_at=[50, 1500, 2000]
    ).regret.squeeze()
    assert 0 <= (regret[2] - regret[1]) / 500 < 0.4 * regret[0] / 50


def test_the_tools_take_lists(tmp_path):
    sizes = {"runs": 1000, "steps": 300}
    grid = [MultiplePlay(agent, 2) for agent in jb.grid(agents.UCB, c=[0.3, 3])]
    whole = jb.simulate(grid, SET, store=tmp_path, **sizes)
    joined = jb.combine([jb.simulate(agent, SET, **sizes) for agent in grid])
    xr.testing.assert_equal(joined.run_regret, whole.run_regret)
    assert jb.compare(whole, repr(grid[0])).difference.item() > 0
    assert len(jb.table(whole)) and len(jb.plot.curves(whole, "regret").lines) >= 2
    played = jb.rollout(agents.RUCB(), DUELS, jax.random.key(0), 20)
    np.testing.assert_allclose(played.regret, 0.025 * played.arm.sum(1), atol=1e-6)


@pytest.mark.slow
def test_tuning_stopping_and_drawing_lists():
    grid = [MultiplePlay(agent, 2) for agent in jb.grid(agents.UCB, c=[0.3, 3])]
    assert "c=0.3" in repr(jb.tune(grid, SET, runs=200, steps=300))
    clear = envs.SemiBandit(envs.Bernoulli([0.9, 0.1, 0.1]), 2)
    result = jb.simulate(TWO, clear, runs=50, steps=300, stop=jb.PosteriorStop(), trace=0)
    assert result.stopped.all() and 2 < result.stopped_at.mean() < 12
    assert jb.plot.rewards(jb.simulate(TWO, LIST, runs=1, steps=300, trace=0)).collections


@pytest.mark.parametrize(
    ("agent", "env", "options", "words"),
    [
        (UCB, SET, {}, r"list of 2 different arms.*MultiplePlay\(agent, 2\)"),
        (MultiplePlay(UCB, 3), SET, {}, r"got shape \(3,\)"),
        (TWO, FIVE, {}, "one number.*SemiBandit"),
        (UCB, DUELS, {}, "a pair of arms.*RUCB"),
        (TWO, DUELS, {}, "MultiplePlay needs a reward for each arm"),
        (agents.RUCB(), LIST, {}, r"RUCB needs envs\.Duels"),
        (MultiplePlay(UCB, 6), SET, {}, "at most the 5 arms"),
        (agents.BurnIn(TWO, 5), SET, {}, "BurnIn has a meaning only"),
        (agents.Restarting(TWO, agents.GLR()), SET, {}, "Restarting with a detector"),
        (TWO, SET, {"keep": "hindsight_regret"}, "'hindsight_regret' has no meaning"),
        (agents.RUCB(), DUELS, {"keep": "arms"}, "keep='arms' has a meaning only"),
        (TWO, SET, {"stop": jb.ChernoffStop()}, "ChernoffStop has a meaning only"),
    ],
    ids=lambda x: x[:20] if isinstance(x, str) else "",
)
def test_what_has_no_meaning_is_refused_by_name(agent, env, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        jb.simulate(agent, env, runs=1, steps=10**9, **options)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: agents.Floor(TWO, 0.1), "Floor needs the chances with which one arm"),
        (lambda: MultiplePlay(agents.Exp3(), 2), "`index` or a `posterior`"),
        (lambda: MultiplePlay(agents.TopTwoThompson(), 2), "`index` or a `posterior`"),
        (lambda: envs.Cascade(envs.Gaussian([0, 1]), 1), "must pay 0 or 1"),
        (lambda: envs.SemiBandit(SET, 1), "one arm at a time"),
        (lambda: envs.Duels([[0.5, 0.7], [0.4, 0.5]]), r"P\[0, 1\] is 0.7 and P\[1, 0\] is 0.4"),
        (lambda: envs.Duels([[0.5, 0.667], [0.33, 0.5]]), r"P\[0, 1\] is 0.667"),
        (lambda: envs.Duels([[0.5, 0.6, 0.4], [0.4, 0.5, 0.6], [0.6, 0.4, 0.5]]), "beats all"),
    ],
)
def test_bad_parts_are_refused(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_a_printed_matrix_of_preferences_is_taken_with_its_names():
    table = pd.DataFrame([[0.67, None], [None, 0.34]], ["b", "a"], ["a", "b"])
    env = envs.Duels(table)
    assert env.arm_names == ("a", "b") and env.regret((), (1, 1), 1) == 0
    np.testing.assert_array_equal(env.preferences, [[0.5, 0.34], [0.67, 0.5]])


@pytest.mark.parametrize(
    ("odd", "words"),
    [([3, 3], "an arm twice"), ([0, 5], "chose arm 5"), ([-1, -1], "chose arm -1")],
)
def test_a_bad_list_names_its_run_and_step(odd, words):
    with pytest.raises(jb.SimulationError, match=rf"run \d+.*step 7\b.*{words}"):
        jb.simulate(Fixed([0, 1], odd), SET, runs=50, steps=20)


class Auction(jb.Environment):
    """The action is a dict, and the feedback the rival's bid. It has no means."""

    arms = 1

    def respond(self, key, state, action, t):
        rival = jax.random.uniform(key)
        return (1 - action["bid"]) * (action["bid"] > rival), {"rival": rival}

    def regret(self, state, action, t):
        return (action["bid"] - 0.5) ** 2


class Matching(jb.Agent):
    def init(self, arms, horizon):
        return 0.0

    def select(self, key, state, t):
        return {"bid": state}

    def update(self, state, pull):
        return pull.feedback["rival"]


class Outbid(jb.StopRule):
    def init(self, arms, horizon):
        return False

    def update(self, state, pull):
        return pull.feedback["rival"] > 0.9

    def done(self, state, t):
        return state


@pytest.mark.slow
def test_a_users_own_action_and_feedback_reach_wrappers_metrics_and_stops():
    metrics = {"rival": lambda state, step: step.feedback["rival"]}
    result = jb.simulate(
        agents.Delayed(Matching(), 2),
        Auction(),
        runs=500,
        steps=200,
        stop=Outbid(),
        metrics=metrics,
        trace=range(8),
    ).squeeze()
    assert (result.run_rival > 0.9).all()
    assert_agrees(result.stopped_at.mean(), 9.5 / 500**0.5, 10)
    bids, rivals = result.trace_arm_bid.values, result.trace_feedback_rival.values
    np.testing.assert_array_equal(
        bids[:, 3:], np.where(np.isnan(bids[:, 3:]), np.nan, rivals[:, :-3])
    )
    np.testing.assert_allclose(result.run_regret[:8], np.nansum((bids - 0.5) ** 2, 1))


@pytest.mark.slow
def test_the_checks_find_an_unfair_list_and_a_negative_regret():
    class Generous(Auction):
        def regret(self, state, action, t):
            return action["bid"] - 0.5

    with pytest.raises(AssertionError, match="favours arm 0"):
        jb.testing.check_agent(Fixed([0, 1], [0, 1]))
    jb.testing.check_agent(Matching(), env=Auction(), runs=8)
    with pytest.raises(AssertionError, match="negative regret"):
        jb.testing.check_environment(Generous(), agent=Matching(), runs=8)


def test_an_agent_that_identifies_is_not_judged_unasked_where_no_arm_is_best():
    class Naming(Matching):
        identifies = True

    assert "error" not in jb.simulate(Naming(), Auction(), runs=8, steps=5)
