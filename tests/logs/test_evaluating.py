"""Policies and agents judged from logs."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from tests.helpers import Always, assert_agrees

MEANS, LOGGER, TARGET = np.array([[0.2, 0.5, 0.7], [0.6, 0.3, 0.1], [0.1, 0.2, 0.7]])


def drawn(rows, seed=0, logger=LOGGER, means=MEANS):
    rng = np.random.default_rng(seed)
    arm = rng.choice(len(means), rows, p=logger)
    return arm, 1.0 * (rng.random(rows) < np.asarray(means)[arm]), np.asarray(logger)[arm]


@pytest.fixture
def shop():
    """Phones like the hat, and desktops the bag."""
    rng = np.random.default_rng(1)
    device, item = rng.choice(["phone", "desktop"], 3000), rng.choice(["hat", "bag"], 3000)
    click = rng.random(3000) < np.where((device == "phone") == (item == "hat"), 0.8, 0.2)
    frame = {"item": item, "click": click, "p(shown)": 0.5, "device": device}
    return pd.DataFrame(frame | {"age": rng.normal(40, 9, 3000)}, np.arange(3000)[::-1] + 10)


def log_of(frame, context=("device", "age")):
    return jb.Log("item", "click", "p(shown)", list(context), data=frame)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (-5, 1e-6), (1e9, 3)])
def test_each_estimator_is_its_formula(offset, unit):
    arm, r, p = drawn(500)
    rng, r, rows = np.random.default_rng(2), offset + unit * r, np.arange(500)
    policy, q = rng.dirichlet([1, 1, 1], 500), offset + unit * rng.random((500, 3))
    table, w = jb.evaluate(policy, jb.Log(arm, r, p), q), policy[rows, arm] / p
    direct = (policy * (q - offset)).sum(1)
    robust, snips = direct + w * (r - q[rows, arm]), np.average(r - offset, weights=w)
    expected = [np.mean(w * r) - offset, snips, direct.mean(), robust.mean()]
    assert list(table.index) == ["ips", "snips", "dm", "dr"]
    np.testing.assert_allclose(table.value - offset, expected, 1e-6)
    errors = [(w * r).std(ddof=1), (w * (r - offset - snips)).std(ddof=1) / w.mean()]
    errors = np.array([*errors, robust.std(ddof=1)]) / np.sqrt(500)
    np.testing.assert_allclose(table.se.drop("dm"), errors, 1e-6)
    np.testing.assert_allclose(table.effective_rows, w.sum() ** 2 / (w**2).sum())
    assert (table.low < table.value).all() and (table.value < table.high).all()


def test_the_default_model_leaves_each_row_out():
    arm, r, p = drawn(60)
    others = [np.arange(60) != row for row in range(60)]
    q = [[r[rest & (arm == a)].mean() for a in range(3)] for rest in others]
    log = jb.Log(arm, r, p)
    pd.testing.assert_frame_equal(jb.evaluate(TARGET, log), jb.evaluate(TARGET, log, q))


def test_every_form_of_a_policy_gives_the_same(shop):
    log, on_phone = log_of(shop), shop.device == "phone"
    assert log.arm_names == ("bag", "hat")
    table = jb.evaluate(np.c_[~on_phone, on_phone], log)
    assert (table.low < 0.8).all() and (table.high > 0.8).all()
    named = pd.DataFrame({"hat": on_phone, "bag": ~on_phone}).sort_index()
    for policy in (named, lambda row: {"hat" if row["device"] == "phone" else "bag": 1}):
        pd.testing.assert_frame_equal(jb.evaluate(policy, log), table)
    numbers = jb.Log(shop["item"], shop.click, shop["p(shown)"], on_phone.to_numpy()[:, None] * 1.0)
    for policy in (lambda x: jnp.stack([1 - x[0], x[0]]), lambda x: [0, 1] if x[0] else [1, 0]):
        pd.testing.assert_frame_equal(jb.evaluate(policy, numbers), table)
    even = jb.evaluate([0.25, 0.75], log)
    shuffled = jb.Log(shop["item"].sort_index(), "click", "p(shown)", "device", data=shop)
    pd.testing.assert_frame_equal(jb.evaluate(named, shuffled), table)
    pd.testing.assert_frame_equal(jb.evaluate(pd.Series({"hat": 0.75, "bag": 0.25}), log), even)
    spaced = shop.assign(item=shop["item"].where(shop.age < 50, shop["item"] + " "))
    pd.testing.assert_frame_equal(jb.evaluate([0.25, 0.75], log_of(spaced)), even)


@pytest.mark.slow
def test_a_regressor_learns_from_text_and_never_from_the_row_itself(shop):
    from sklearn import linear_model, neighbors

    policy = np.c_[shop.device != "phone", shop.device == "phone"]
    table = jb.evaluate(policy, log_of(shop), linear_model.LinearRegression())
    assert table.value.dm == pytest.approx(0.8, abs=0.04) and table.se.dr < 0.7 * table.se.ips
    by_heart = jb.evaluate(policy, log_of(shop, ["age"]), neighbors.KNeighborsRegressor(1))
    assert by_heart.value.dm == pytest.approx(0.5, abs=0.04)  # 0.65 if it saw the row's own reward
    assert by_heart.low.dm < 0.8 < by_heart.high.dm
    with pytest.raises(TypeError, match="classifier"):
        jb.evaluate(policy, log_of(shop), linear_model.LogisticRegression())


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("p(shown)", 0, r"0 in row 17, column 'p\(shown\)'"),
        ("p(shown)", 50, "50 in row 17.*For 10%"),
        ("p(shown)", np.nan, "missing value in row 17"),
        ("item", None, "missing arm in row 17"),
        ("item", " ", "missing arm in row 17"),
        ("p(shown)", 1, "row 17 the logger had no other choice"),
    ],
)
def test_a_bad_cell_is_refused_with_its_place(shop, column, value, message):
    shop.loc[17, column] = value
    with pytest.raises(ValueError, match=message):
        jb.evaluate([0.5, 0.5], log_of(shop))


def test_a_bad_policy_is_refused_with_its_place(shop):
    rows = np.full((3000, 2), 0.5)
    rows[-1, 0] = 0.4
    unused = shop.assign(item=pd.Categorical(shop["item"], ["bag", "hat", "cap"]))
    for policy, frame, message in [
        (rows, shop, "in row 10 it sums to 0.9"),
        ([1.5, -0.5], shop, "has -0.5"),
        ({"hats": 1}, shop, "'hats', which the log does not have.*'hat'"),
        ([0.2, 0.3, 0.5], shop, "each of the log's 2 arms"),
        ([0.2, 0.3, 0.5], unused, "'cap', which was never logged"),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.evaluate(policy, log_of(frame))


def test_a_log_that_supports_no_interval_says_so():
    arm, r, p = drawn(5000)
    p[0] = 1e-5
    for log, why in (
        (jb.Log(arm, r, p), "effective rows"),
        (jb.Log(*drawn(500, 0, means=[0] * 3)), "equal"),
    ):
        table = jb.evaluate(TARGET, log)
        assert np.isfinite(table.value).all() and table.note.str.contains(why).all()
        assert (table.low == -np.inf).all() and (table.high == np.inf).all()


@pytest.mark.parametrize(
    ("logger", "means", "rows"),
    [
        (LOGGER, MEANS, 1000),
        ([0.5, 0.499, 0.001], MEANS, 500),  # the arm that matters most is mostly missing
        ([0.9, 0.08, 0.02], MEANS, 1500),
        (LOGGER, [0.002, 0.004, 0.01], 1500),
    ],
)
def test_intervals_cover(logger, means, rows):
    covered, named = [], pd.CategoricalDtype(range(3))
    for seed in range(150):
        arm, r, p = drawn(rows, seed, logger, means)
        log = jb.Log(pd.Categorical(arm, dtype=named), r, p)
        log.possible = np.ones((rows, 3), bool)
        table = jb.evaluate(TARGET, log)
        covered.append((table.low <= TARGET @ means) & (TARGET @ means <= table.high))
    assert np.mean(covered, 0).min() > 0.91


COINS = envs.Bernoulli(MEANS)
FORCED = agents.Floor(agents.UCB(), 0.1)


class TakingTurns(agents.PolicyAgent):
    """Two forced rounds, and then fixed chances."""

    def init(self, arms, horizon):
        return ()

    def probabilities(self, state, t):
        return jnp.where(t <= 6, jnp.arange(3) == (t - 1) % 3, LOGGER)

    def update(self, state, pull):
        return state


@pytest.mark.slow
def test_a_simulated_run_gives_what_its_log_gives_after_a_forced_opening():
    keep = [jb.OffPolicy(TARGET), "estimates"]
    result = jb.simulate(TakingTurns(), COINS, runs=2000, steps=400, keep=keep, trace="all")
    own, log = result.isel(agent=0, env=0, run=5), jb.Log.from_trace(result, 5)
    table = jb.evaluate(TARGET, log)
    assert len(log) == 394 and own.policy_value == pytest.approx(TARGET @ MEANS)
    for name in ("ips", "snips"):
        ends = [own[name + end] for end in ("", "_se", "_low", "_high")]
        np.testing.assert_allclose(ends, table.loc[name].iloc[:4].astype(float), 1e-5)
    arm, r = (x.values[0, 0, 5] for x in (result.trace_arm, result.trace_reward))
    earlier = [[r[:t][arm[:t] == a].mean() for a in range(3)] for t in range(6, 400)]
    assert own.dr == pytest.approx(jb.evaluate(TARGET, log, earlier).value.dr, rel=1e-5)
    assert own.ipw_mean[2] == pytest.approx(jb.evaluate([0, 0, 1], log).value.ips, rel=1e-5)

    table = jb.accuracy(result).droplevel(["agent", "env"])
    variance = np.sum(TARGET**2 * MEANS / LOGGER) - (TARGET @ MEANS) ** 2
    assert_agrees(table.rmse.ips, table.rmse_se.ips, np.sqrt(variance / 394))
    assert_agrees(table.bias, table.bias_se, 0)
    assert (table.coverage > 0.93).all() and not table.undefined.any()
    assert "ips_low" not in jb.summary(result) and "dr" in jb.summary(result)


@pytest.mark.slow
@pytest.mark.parametrize("means", [MEANS, [0.01, 0.03, 0.02]])
@pytest.mark.parametrize("policy", [[1 / 3] * 3, [1, 0, 0], [0.05, 0, 0.95]])
def test_intervals_cover_on_the_logs_of_learning_agents(policy, means):
    loggers = [agents.EpsilonGreedy(0.05), agents.Floor(agents.BetaThompson(), 0.002), FORCED]
    loggers += [agents.GradientBandit(0.3), agents.Explicit(agents.BetaThompson())]
    options = {"runs": 1000, "steps": 1000, "keep": jb.OffPolicy(policy)}
    table = jb.accuracy(jb.simulate(loggers, envs.Bernoulli(means), **options))
    given = table.runs - table.no_interval - table.undefined
    misses = ((1 - table.coverage) * given).fillna(0)
    assert (misses < 0.075 * table.runs).all()


@pytest.mark.slow
def test_a_policy_of_the_context_with_stops_horizons_and_joins():
    cases = envs.Bernoulli(envs.Cases([[0.1, 0.2], [0.9, 0.8]]))
    keep = jb.OffPolicy(lambda case: jnp.arange(2) != case)
    options = {"runs": 500, "steps": [100, 400], "keep": keep}
    jobs = [jb.simulate(agents.Uniform(), cases, seed=seed, **options) for seed in (0, 1)]
    table = jb.accuracy(both := jb.combine(jobs))
    assert (
        table.index.names == ["agent", "env", "horizon", "estimator"] and (table.runs == 1000).all()
    )
    assert_agrees(table.bias, table.bias_se, 0)
    assert both.policy_value.mean() == pytest.approx(0.55, abs=0.005)
    options = {"runs": 20, "steps": 500, "keep": jb.OffPolicy(TARGET), "trace": [3]}
    stopped = jb.simulate(FORCED, COINS, stop=jb.PosteriorStop(), **options)
    log = jb.Log.from_trace(stopped)
    assert len(log) == stopped.stopped_at[0, 0, 3] < 500
    assert stopped.ips[0, 0, 3] == pytest.approx(jb.evaluate(TARGET, log).value.ips, rel=1e-5)


@pytest.mark.slow
def test_what_no_log_can_judge_is_refused():
    options = {"runs": 8, "steps": 50}
    with pytest.raises(ValueError, match=r"agents\.Explicit"):
        jb.simulate(agents.BetaThompson(), COINS, keep=jb.OffPolicy(TARGET), **options)
    with pytest.raises(ValueError, match=r"agents\.Floor"):
        jb.accuracy(jb.simulate(agents.UCB(), COINS, keep=jb.OffPolicy(TARGET), **options))
    with pytest.raises(ValueError, match="which the logger could not"):
        jb.evaluate(TARGET, jb.Log.from_trace(jb.replay(agents.UCB(), COINS, steps=50)))
    cases = envs.Bernoulli(envs.Cases([[0.1, 0.2], [0.9, 0.8]]))
    with pytest.raises(jb.SimulationError, match=r"run \d, step \d.*sum to 1"):
        jb.simulate(
            agents.Uniform(), cases, keep=jb.OffPolicy(lambda x: jnp.ones(2) * x), **options
        )


def test_replay_is_that_of_li_and_others():
    arm, _, p = drawn(3000, logger=[1 / 3] * 3)
    r = MEANS[arm] + np.random.default_rng(0).normal(size=3000)

    class Optimist(jb.Agent):
        def init(self, arms, horizon):
            return jnp.zeros(arms), jnp.zeros(arms)

        def select(self, key, state, t):
            return jnp.argmax((state[0] + jnp.sqrt(t)) / (state[1] + 1e-3))

        def update(self, state, pull):
            return state[0].at[pull.arm].add(pull.reward), state[1].at[pull.arm].add(1)

    totals, counts = np.zeros((2, 3))
    for a, reward in zip(arm, r, strict=True):
        if a == np.argmax((totals + np.sqrt(counts.sum() + 1)) / (counts + 1e-3)):
            totals[a], counts[a] = totals[a] + reward, counts[a] + 1
    (row,) = jb.evaluate(Optimist(), jb.Log(arm, r, p)).itertuples()
    assert (row.Index, row.effective_rows) == ("replay", counts.sum())
    assert row.value == pytest.approx(totals.sum() / counts.sum())
    with pytest.raises(ValueError, match=r"biased unless all 3 arms.*row 0"):
        jb.evaluate(Always(), jb.Log(*drawn(50)))


@pytest.mark.slow
@pytest.mark.parametrize("agent", [agents.EpsilonGreedy(0.01), agents.BetaThompson()])
def test_the_replays_interval_covers_the_agents_own_mean_reward(agent):
    truth = jb.summary(jb.simulate(agent, COINS, runs=20_000, steps=300)).reward.item()
    logs = (jb.Log(*drawn(900, seed, [1 / 3] * 3)) for seed in range(100))
    table = pd.concat(jb.evaluate(agent, log) for log in logs)
    assert ((table.low < truth) & (truth < table.high)).mean() > 0.9
    assert_agrees(table.value.mean(), table.value.sem(), truth)


@pytest.mark.slow
def test_a_contextual_agent_replays_a_table_with_text(shop):
    table = jb.evaluate(agents.Batched(agents.LinUCB(), 10), log_of(shop, ["device"]))
    assert 0.75 < table.value.replay < 0.83
