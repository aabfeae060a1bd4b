"""Best-arm identification against published values, SciPy and the rules written out."""

import functools

import jax
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.agents.bayes.posteriors import LogitBeta
from jaxbandit.agents.bayes.quadrature import log_chances_of_rivals

FIRST, SECOND = [0.5, 0.45, 0.43, 0.4], [0.3, 0.21, 0.2, 0.19, 0.18]
KL = {
    "bernoulli": lambda p, q: special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q),
    "gaussian": lambda p, q: (p - q) ** 2 / 2,
    "poisson": special.kl_div,
    "exponential": lambda p, q: p / q - 1 - np.log(p / q),
}


def weights_by_bisection(kl, means):
    """Garivier and Kaufmann's theorem 5, for means with the best first."""
    best, *others = means

    def parts(mean, x):
        middle = (best + x * mean) / (1 + x)
        return kl(best, middle), kl(mean, middle)

    def ratio_of_pulls(mean, y):
        return optimize.brentq(lambda x: np.dot(parts(mean, x), [1, x]) - y, 1e-13, 21, xtol=1e-15)

    def excess(y):
        return sum(np.divide(*parts(mean, ratio_of_pulls(mean, y))) for mean in others) - 1

    top = min(np.dot(parts(mean, 20), [1, 20]) for mean in others)
    y = optimize.brentq(excess, top / 1000, top, xtol=top * 1e-12)
    ratios = np.array([1, *(ratio_of_pulls(mean, y) for mean in others)])
    return ratios / ratios.sum()


@pytest.mark.parametrize("family", KL)
def test_optimal_weights_against_bisection(family):
    rng, weights = np.random.default_rng(0), jax.jit(agents.optimal_weights, static_argnums=0)
    cases = [
        *rng.uniform(0.01, 0.99, (8, 5)),
        [0.5, 0.4999, 0.45, 0.3, 0.1],
        [0.02, 0.01, 2e-3, 1e-3, 1e-3],
    ]
    cases += [[1, 0.9, 0.5, 0, 0], [0.01, 0, 0, 0, 0]] if family != "exponential" else []
    for means in cases:
        means = np.sort(np.float32(means))[::-1]
        exact = weights_by_bisection(KL[family], means.astype(float))
        np.testing.assert_allclose(weights(family, means[::-1])[::-1], exact, atol=2e-5)
    assert weights(family, np.float32([0.5, 0.2, 0.5, 0.1, 0.1])).tolist() == [0.5, 0, 0.5, 0, 0]


def test_published_weights():
    found = agents.optimal_weights("bernoulli", SECOND)
    np.testing.assert_allclose(found, [0.336, 0.251, 0.177, 0.132, 0.104], atol=1e-3)
    assert envs.Gaussian([1, 0], sd=2).characteristic_time() == pytest.approx(8 * 2**2)


@pytest.mark.parametrize("family", KL)
def test_the_statistic_against_its_formula(family):
    means, counts = np.array([0.3, 0.75, 0.7499, 0.75, 0.01]), np.array([5, 4e6, 3e6, 9, 1])
    means = np.float32(means).astype(float)
    middle = (counts * means + counts[1] * means[1]) / (counts + counts[1])
    exact = counts[1] * KL[family](means[1], middle) + counts * KL[family](means, middle)
    exact[1] = np.inf
    found = jax.jit(agents.likelihood_ratios, static_argnums=0)(family, means, counts)
    np.testing.assert_allclose(found, exact, rtol=1e-4, atol=1e-9)


@functools.cache
def reference_study(index):
    options = {"runs": 1000, "steps": 10**7, "record_at": 1}
    env, stop = envs.Bernoulli([FIRST, SECOND][index]), jb.ChernoffStop(0.1)
    own = jb.simulate([agents.TrackAndStop(0.1), agents.LUCB(0.1)], env, **options)
    return own, jb.simulate([agents.TopTwo(), agents.Uniform()], env, stop=stop, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "times", "errors"),
    [
        (0, [3995, 8206, 4256, 6859], [90, 91, 33, 59]),
        (1, [1398, 2700, 1520, 2343], [33, 59, 9, 17]),
    ],
)
def test_reference_stopping_times(index, times, errors):
    result = jb.combine(reference_study(index))
    table = jb.summary(result)
    assert np.all(np.abs(table.stopped_at - times) < 3.5 * np.hypot(table.stopped_at_se, errors))
    assert np.all(table.error < 0.03) and not table.unstopped.any()
    assert np.all(table.stopped_at > result.env_characteristic_time.item() * 0.8 * np.log(9))
    assert set(result.state_precision.values.ravel()) == {"float32"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("means", "budget", "errors"),
    [([0.5] + [0.45] * 9, 6400, [0.0758, 0.1828]), ([0.5] + [0.4] * 19, 2000, [0.1875, 0.3406])],
)
def test_reference_error_rates(means, budget, errors):
    contenders = [agents.SuccessiveRejects(), agents.SequentialHalving()]
    result = jb.simulate(contenders, envs.Bernoulli(means), runs=8000, steps=budget, record_at=1)
    table = jb.summary(result)
    assert np.all(np.abs(table.error - errors) < 3.5 * table.error_se)


@pytest.mark.slow
def test_knock_outs_spend_their_budget_as_the_papers_say():
    contenders = [agents.SuccessiveRejects(), agents.SequentialHalving()]
    ladder = envs.Table(np.tile(-np.arange(5.0) - 1, (100, 1)))
    pulls = jb.simulate(contenders, ladder, runs=1, steps=100, keep="arms").pulls.values[:, 0, 0]
    assert pulls.tolist() == [[30, 27, 18, 14, 11], [38, 33, 17, 6, 6]]
    for agent, least in zip(contenders, (6, 15), strict=True):
        with pytest.raises(ValueError, match=f"at least {least} steps for 5 arms"):
            jb.simulate(agent, ladder, runs=1, steps=least - 1)


@pytest.mark.slow
def test_gaussian_rewards_with_an_offset_and_a_proven_threshold():
    kind = {"delta": 0.2, "family": "gaussian", "sd": 3.0}
    contenders = [
        agents.TrackAndStop(**kind),
        agents.TrackAndStop(**kind, threshold="proven"),
        agents.LUCB(**kind),
    ]
    env = envs.Gaussian([-100, -101, -102], sd=3)
    table = jb.summary(jb.simulate(contenders, env, runs=500, steps=10**5, record_at=1))
    assert np.all(table.error <= 0.2) and not table.unstopped.any()
    assert table.stopped_at.iloc[1] > 4 * table.stopped_at.iloc[0] and table.error.iloc[1] == 0


@pytest.mark.slow
def test_one_arm_is_named_at_once():
    contenders = [agents.TrackAndStop(), agents.LUCB(), agents.SequentialHalving()]
    result = jb.simulate(contenders, envs.Bernoulli([0.5]), runs=4, steps=9)
    assert np.all(result.stopped_at[:2] == 1) and not result.error.any()


@pytest.mark.slow
def test_tied_best_arms_are_not_passed_off_as_stopped():
    contenders = [agents.TrackAndStop(), agents.LUCB()]
    result = jb.simulate(contenders, envs.Bernoulli([0.5, 0.5, 0.1]), runs=200, steps=2000)
    table, own = jb.summary(result).iloc[0], result.isel(agent=0, env=0)
    assert np.isinf(own.env_characteristic_time) and 100 < table.unstopped < 200
    assert table.stopped_at == pytest.approx(own.stopped_at[own.stopped].mean().item())
    assert table.error == 0 and set(own.recommended.values) == {0, 1}
    for ranking in (jb.table, lambda r, v: jb.compare(r, contenders[0], variable=v)):
        with pytest.raises(ValueError, match="reached the horizon without stopping"):
            ranking(result, "stopped_at")
    ax = jb.plot.stopping_times(result)
    assert f"({table.unstopped:.0f} did not stop)" in ax.get_yticklabels()[0].get_text()
    assert max(line.get_xdata().max(initial=0) for line in ax.lines) < 2000


@pytest.mark.slow
def test_the_plots_show_the_bound_and_delta():
    own, _ = reference_study(0)
    (bounds,) = jb.plot.stopping_times(own).collections
    assert bounds.get_segments()[0][0, 0] == pytest.approx(989.8 * 0.8 * np.log(9), rel=1e-3)
    sweep = jb.grid(agents.LUCB, delta=[0.1, 0.5])
    result = jb.simulate(sweep, envs.Bernoulli(FIRST), runs=1000, steps=10**7, record_at=1)
    line = jb.plot.error_rate(result).lines[0]
    np.testing.assert_allclose(line.get_xydata(), np.c_[[0.1, 0.5], jb.summary(result).error])


@pytest.mark.parametrize(
    "counts",
    [
        [(3, 2), (1, 1), (2, 6)],
        [(600, 400), (450, 550), (2, 30)],
        [(9000, 1000), (40, 40), (8, 20)],
    ],
)
def test_the_rival_of_top_two_thompson_has_the_law_of_drawing_again(counts):
    arms = [stats.beta(*pair) for pair in counts]

    def log_chance(i):
        x = np.linspace(0, 1, 20001)[1:-1]
        with np.errstate(divide="ignore"):
            terms = arms[i].logpdf(x) + sum(a.logcdf(x) for a in arms if a is not arms[i])
        return terms.max() + np.log(integrate.trapezoid(np.exp(terms - terms.max()), x))

    exact = np.array(list(map(log_chance, range(3))))
    found = np.asarray(jax.jit(log_chances_of_rivals)(LogitBeta(*np.float32(counts).T)))
    for rivals in ([1, 2], [0, 1]):
        np.testing.assert_allclose(
            special.softmax(found[rivals]), special.softmax(exact[rivals]), atol=2e-3
        )


@pytest.mark.slow
def test_top_two_thompson_gives_the_best_arm_its_share():
    agent, env = agents.TopTwoThompson(beta=0.7), envs.Bernoulli([0.8, 0.3, 0.3])
    shares = jb.simulate(agent, env, runs=64, steps=1000, keep="arms").pulls.mean("run") / 1000
    np.testing.assert_allclose(shares[0, 0], [0.7, 0.15, 0.15], atol=0.02)


@pytest.mark.slow
def test_the_rule_sees_rewards_when_the_agent_does():
    env = envs.Bernoulli([1, 0])
    late = jb.simulate(
        agents.Batched(agents.Uniform(), 40), env, runs=8, steps=99, stop=jb.ChernoffStop()
    )
    assert np.all(late.stopped_at == 40)
    with pytest.raises(ValueError, match="family='gaussian'"):
        jb.simulate(
            agents.Uniform(),
            envs.Gaussian([1, 0]),
            runs=1,
            steps=9,
            stop=jb.ChernoffStop(family="bernoulli"),
        )


@pytest.mark.slow
def test_a_job_without_recommendations_joins_one_with_them():
    own, _ = reference_study(0)
    other = own.isel(agent=[0]).drop_vars(["env_characteristic_time", "stopped", "stopped_at"])
    joined = jb.combine([own, other.assign_coords(agent=["other"])])
    assert joined.env_characteristic_time.item() == own.env_characteristic_time.item()
