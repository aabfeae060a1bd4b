"""Each agent against a plain NumPy version of its rule, on fixed histories."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.agents.bayes.posteriors import LogGamma, LogitBeta, Normal, ScaledT
from jaxbandit.agents.bayes.quadrature import chance_of_being_best
from jaxbandit.agents.bayes.quantiles import upper_quantile
from tests.helpers import assert_share, choices, fed

RNG = np.random.default_rng(0)
ARMS = RNG.choice(3, 60, p=[0.6, 0.3, 0.1])
REWARDS = RNG.beta(1 + ARMS, 2)
HISTORY = list(zip(ARMS, REWARDS, strict=True))
BINARY = [(arm, float(reward > 0.5)) for arm, reward in HISTORY]
N = np.bincount(ARMS)
Q, V = (np.array([f(REWARDS[a == ARMS]) for a in range(3)]) for f in (np.mean, np.var))
T, HORIZON = 61, 1000
L = np.log(T) / N

KL = {
    "bernoulli": lambda p, q: special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q),
    "gaussian": lambda p, q: (p - q) ** 2 / 2,
    "poisson": special.kl_div,
    "exponential": lambda p, q: p / q - 1 - np.log(p / q),
}


def bound(family, mean, budget):
    low = np.asarray(mean, float) + 0 * budget
    high = np.full_like(low, 1 if family == "bernoulli" else 1e15)
    for _ in range(120):
        middle = (low + high) / 2
        inside = KL[family](mean, middle) <= budget
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return low


INDICES = [
    (agents.UCB(c=2), Q + 2 * np.sqrt(L)),
    (agents.UCBTuned(), Q + np.sqrt(L * np.minimum(0.25, V + np.sqrt(2 * L)))),
    (agents.UCBTuned(cap=9), Q + np.sqrt(L * (V + np.sqrt(2 * L)))),
    (agents.UCBV(bound=2), Q + np.sqrt(2.4 * V * L) + 7.2 * L),
    (agents.MOSS(), Q + np.sqrt(np.log(HORIZON / (3 * N)) / N)),
    (agents.MOSS(anytime=True), Q + np.sqrt(np.log(np.maximum(T / (3 * N), 1)) / N)),
    (agents.KLUCB(c=3), bound("bernoulli", Q, L + 3 * np.log(np.log(T)) / N)),
    (agents.KLUCB("gaussian", sd=3), Q + 3 * np.sqrt(2 * L)),
    *[(agents.KLUCB(family), bound(family, Q, L)) for family in KL],
    *[(agents.IMED(family), -(N * KL[family](Q, Q.max()) + np.log(N))) for family in KL],
    (
        agents.BayesUCB(c=1, model=agents.GaussianThompson(prior_sd=np.inf)),
        stats.norm.isf(1 / (T * np.log(HORIZON)), Q, N**-0.5),
    ),
]


@pytest.mark.sweep(3)
@pytest.mark.parametrize("agent, expected", INDICES, ids=[repr(agent) for agent, _ in INDICES])
def test_indices(agent, expected):
    np.testing.assert_allclose(agent.index(fed(agent, 3, HISTORY), T), expected, rtol=2e-5)
    assert agent.probabilities(fed(agent, 3, [(1, 1)]), 2).tolist() == [0.5, 0, 0.5]


def test_bayes_ucb_is_a_beta_quantile():
    wins = np.bincount(ARMS, REWARDS > 0.5)
    index = agents.BayesUCB().index(fed(agents.BayesUCB(), 3, BINARY), T)
    np.testing.assert_allclose(
        special.expit(index), stats.beta.isf(1 / T, 1 + wins, 1 + N - wins), atol=1e-5
    )


def test_published_kl_bounds():
    found = agents.kl_upper_bound("bernoulli", [0.1, 0.5, 0.9, 0.1], [0.2, 0.2, 0.2, 0.9])
    np.testing.assert_allclose(found, [0.378391, 0.787088, 0.994489, 0.734714], atol=1e-6)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "exponential"])
@pytest.mark.parametrize("wide", [False, True])
def test_kl_bounds_everywhere(family, wide):
    edge = np.geomspace(1e-7, 0.5, 60)
    means = (
        np.concatenate([[0, 1], edge, 1 - edge])
        if family == "bernoulli"
        else np.geomspace(1e-6, 1e4, 100)
    )
    mean, budget = np.meshgrid(np.float32(means).astype(float), [0, *np.geomspace(1e-7, 20, 100)])
    with jax.enable_x64(wide):
        found = jax.jit(lambda p, b: agents.kl_upper_bound(family, p, b))(mean, budget)
    expected = np.where(budget > 0, bound(family, mean, budget), mean)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-12 if wide else 2e-6)


def exp3(share):
    gamma = np.sqrt(
        3 * (2 * np.log(3 * HORIZON) + np.e if share else np.log(3)) / ((np.e - 1) * HORIZON)
    )
    w = np.ones(3)
    for arm, reward in HISTORY:
        p, total = (1 - gamma) * w / w.sum() + gamma / 3, w.sum()
        w[arm] *= np.exp(gamma * reward / p[arm] / 3)
        w += np.e * share / 3 * total
    return (1 - gamma) * w / w.sum() + gamma / 3


def exp3_ix():
    eta, loss = np.sqrt(2 * np.log(3) / (3 * HORIZON)), np.zeros(3)
    for arm, reward in HISTORY:
        loss[arm] += (1 - reward) / (special.softmax(-eta * loss)[arm] + eta / 2)
    return special.softmax(-eta * loss)


def tsallis_weights(loss, eta):
    top = loss.min() - 2 / eta
    x = optimize.brentq(lambda x: np.sum(4 / (eta * (loss - x)) ** 2) - 1, top - 1e6, top)
    return 4 / (eta * (loss - x)) ** 2


def tsallis(c, reduced):
    loss = np.zeros(3)
    for t, (arm, reward) in enumerate(HISTORY, 1):
        w = tsallis_weights(loss, c / t**0.5)
        base = 0.5 * (w >= c**2 / t) * reduced
        loss += base + (np.arange(3) == arm) * (1 - reward - base) / w
    return tsallis_weights(loss, c / T**0.5)


POLICIES = [
    (agents.Uniform(), np.full(3, 1 / 3)),
    (agents.EpsilonGreedy(0.3), 0.1 + 0.7 * (Q.max() == Q)),
    (agents.Softmax(0.2), special.softmax(Q / 0.2)),
    (agents.Exp3(), exp3(0)),
    (agents.Exp3S(segments=2), exp3(1 / HORIZON)),
    (agents.Exp3IX(), exp3_ix()),
    (agents.TsallisINF(c=0.2), tsallis(0.2, False)),
    (agents.TsallisINF(c=0.5, reduced_variance=True), tsallis(0.5, True)),
]


@pytest.mark.parametrize("agent, expected", POLICIES, ids=[repr(agent) for agent, _ in POLICIES])
def test_policies(agent, expected):
    np.testing.assert_allclose(agent.probabilities(fed(agent, 3, HISTORY), T), expected, rtol=1e-3)


@pytest.mark.parametrize("arms", [2, 32, 5000])
def test_tsallis_weights_converge(arms):
    for lag in (
        np.zeros(arms),
        np.geomspace(0.01, 1e5, arms),
        np.full(arms, 10 * arms**0.5),
        np.full(arms, 5 * arms**0.5),
    ):
        loss = np.append(0, lag[1:])
        agent = agents.TsallisINF()
        state = agent.init(arms, 1)._replace(loss=jnp.asarray(loss))
        np.testing.assert_allclose(
            agent.probabilities(state, 100), tsallis_weights(loss, 0.2), rtol=2e-5
        )


def test_exp3_mixes_with_the_uniform():
    state = agents.Exp3(0.3).init(3, 1)._replace(log_weight=jnp.log(jnp.array([1, 1, 2])))
    np.testing.assert_allclose(
        agents.Exp3(0.3).probabilities(state, 1), [0.275, 0.275, 0.45], rtol=1e-6
    )


@pytest.mark.slow
def test_adversarial_agents_stay_finite_and_learn_over_a_million_steps():
    contenders = [agents.Exp3(0.3), agents.Exp3S(), agents.Exp3IX(), agents.TsallisINF()]
    result = jb.simulate(
        contenders, envs.Bernoulli([0.1, 0.9]), runs=2, steps=10**6, dtype="float32"
    )
    assert (result.optimal[..., -1] > 0.8).all()


def test_explore_then_commit():
    agent = agents.ExploreThenCommit(pulls=2)
    assert agent.probabilities(fed(agent, 3, [(0, 1), (1, 1), (2, 0), (0, 1)]), 5).tolist() == [
        0,
        0.5,
        0.5,
    ]
    explored = [(0, 1), (1, 1), (2, 0)] * 2
    assert agent.probabilities(fed(agent, 3, explored), 7).tolist() == [0.5, 0.5, 0]
    assert agent.probabilities(fed(agent, 3, explored + [(1, -9)] * 5), 12).tolist() == [0, 1, 0]
    assert agents.ExploreThenCommit().init(3, 3000).pulls == 100


def test_successive_elimination_drops_an_arm_when_the_bounds_part():
    rounds = np.arange(1, 1000)
    last = rounds[2 * np.sqrt(np.log(5 * 3 * rounds**2 / 0.05) / rounds) <= 0.75][0]
    env = envs.Table(np.tile([0.125, 0.875, 0.875], (last + 400, 1)))
    result = jb.simulate(
        agents.SuccessiveElimination(),
        env,
        runs=20,
        steps=last + 400,
        keep=["arms", "recommendation"],
    )
    assert (result.pulls[0, 0] == np.array([last, 200, 200])).all()
    assert set(result.recommended.values.ravel()) == {1, 2}


def best_by_scipy(posteriors):
    def integrand(level, i):
        x = posteriors[i].ppf(level)
        return np.prod([other.cdf(x) for j, other in enumerate(posteriors) if j != i], 0)

    levels = (np.arange(20_000) + 0.5) / 20_000
    return np.array([integrand(levels, i).mean() for i in range(len(posteriors))])


WINS, SUMS = np.bincount(ARMS, REWARDS > 0.5), N * Q
SPREAD = (1 + N * V / 2 + N * Q**2 / (2 * (1 + N))) / ((1 + N / 2) * (1 + N))
THOMPSONS = [
    (agents.BetaThompson(2, 3), BINARY, stats.beta, (2 + WINS, 3 + N - WINS)),
    (agents.GaussianThompson(), HISTORY, stats.norm, (SUMS / (1 + N), (1 + N) ** -0.5)),
    (agents.NormalGammaThompson(), HISTORY, stats.t, (2 + N, SUMS / (1 + N), SPREAD**0.5)),
    (agents.PoissonThompson(), BINARY, stats.gamma, (1 + WINS, 0 * N, 1 / (1 + N))),
    (agents.ExponentialThompson(), HISTORY, stats.invgamma, (1 + N, 0 * N, 1 + SUMS)),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, history, family, parameters", THOMPSONS, ids=[repr(t[0]) for t in THOMPSONS]
)
def test_thompson_draws_quadrature_and_quantiles(agent, history, family, parameters):
    expected = best_by_scipy([family(*row) for row in zip(*parameters, strict=True)])
    state = fed(agent, 3, history)
    assert_share(choices(agent, state, T)[:, None] == np.arange(3), expected)
    np.testing.assert_allclose(agents.Explicit(agent).probabilities(state, T), expected, atol=1e-3)
    posterior = agent.posterior(state)
    for tail in (0.5, 1e-5):
        np.testing.assert_allclose(
            posterior.to_mean(upper_quantile(posterior, tail)),
            family.isf(tail, *parameters),
            rtol=2e-4,
        )


@pytest.mark.slow
def test_quadrature_over_random_posteriors():
    rng, solve = np.random.default_rng(0), jax.jit(chance_of_being_best)
    for arms in [2] * 15 + [5] * 10:
        size = np.exp(rng.uniform(0, 16, arms))
        rate = np.clip(rng.uniform(0.02, 0.98) + 0.3 * rng.normal(size=arms) / size**0.5, 0, 1)
        a, b = 0.5 + size * rate, 0.5 + size * (1 - rate)
        expected = best_by_scipy(list(map(stats.beta, a, b)))
        np.testing.assert_allclose(
            solve(LogitBeta(jnp.asarray(a), jnp.asarray(b))), expected, atol=1e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "posterior",
    [
        LogitBeta(np.array([0.001, 0.002, 1.0]), np.array([0.001, 0.001, 3.0])),
        LogitBeta(np.array([0.001, 0.01]), np.array([1000.0, 1.0])),
        LogitBeta(np.linspace(1, 3, 200), np.ones(200)),
        LogGamma(np.array([0.01, 0.1, 1.0]), np.array([1.0, 1.0, 100.0]), 1),
        LogGamma(np.array([0.05, 0.1, 50.0]), np.ones(3), -1),
        ScaledT(np.array([1.0, 2.0, 500.0]), np.array([0.0, 1.0, 2.0]), np.array([1.0, 3.0, 0.01])),
        Normal(np.array([0.0, 9.0, 0.0]), np.array([0.0, 1.0, 0.0])),
    ],
)
def test_quadrature_over_awkward_posteriors(posterior):
    posterior = type(posterior)(*(x if isinstance(x, int) else jnp.asarray(x) for x in posterior))
    arms = len(posterior[0])
    draws = 2_000_000 // arms
    keys = jax.random.split(jax.random.key(0), (draws, 2))
    picks = jax.jit(jax.vmap(lambda k: jb.sampling.random_argmax(k[0], posterior.sample(k[1]))))(
        keys
    )
    shares = np.bincount(picks, minlength=arms) / draws
    assert np.all(
        np.abs(chance_of_being_best(posterior) - shares)
        <= 5e-4 + 4 * np.sqrt(shares * (1 - shares) / draws)
    )


@pytest.mark.slow
def test_beta_quantiles_from_small_to_large_shapes():
    a, b = (x.ravel() for x in np.meshgrid(*[[0.5, 1, 2, 30, 5000, 1e6]] * 2))
    for tail in (0.5, 0.1, 1e-3, 1e-7):
        found = special.expit(
            np.asarray(upper_quantile(LogitBeta(jnp.asarray(a), jnp.asarray(b)), tail), float)
        )
        np.testing.assert_allclose(found, stats.beta.isf(tail, a, b), rtol=1e-3)
        np.testing.assert_allclose(found, stats.beta.isf(tail, a, b), atol=2e-5)


@pytest.mark.slow
def test_far_quantiles_of_heavy_and_lopsided_posteriors():
    df, shape = np.array([1.0, 2, 3, 30]), np.array([0.5, 1, 10, 1000])
    solve, one = jax.jit(upper_quantile), jnp.ones(4)
    for tail in (0.3, 1e-2, 1e-4, 1e-7):
        found = solve(ScaledT(jnp.asarray(df), 0 * one, one), tail)
        np.testing.assert_allclose(found, stats.t.isf(tail, df), rtol=2e-4)
        found = -upper_quantile(LogGamma(jnp.asarray(shape), one, -1), tail)
        np.testing.assert_allclose(found, np.log(stats.gamma.ppf(tail, shape)), atol=2e-4)
