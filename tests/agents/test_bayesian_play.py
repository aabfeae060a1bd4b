"""Gittins indices, the knowledge gradient and information-directed sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, signal, stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.agents import BetaThompson, GaussianThompson, Gittins
from jaxbandit.agents.bayes.information_directed import least_ratio_mixture
from jaxbandit.agents.bayes.posteriors import LogitBeta, Normal
from jaxbandit.agents.bayes.quadrature import regrets_and_gains
from jaxbandit.sampling.special import normal_excess
from jaxbandit.studies.two_coins import chances_of, expected_reward
from tests.helpers import TESTBED, assert_agrees, fed

COINS, NORMAL = envs.Bernoulli(envs.UniformMeans(10)), GaussianThompson()


def beta_index(alpha, beta, steps, discount=1.0):
    def going_on(pay):
        worth = np.zeros(steps + 1)
        for n in reversed(range(steps)):
            p = (alpha + np.arange(n + 1)) / (alpha + beta + n)
            going = p - pay + discount * (p * worth[1:] + (1 - p) * worth[:-1])
            worth = np.maximum(going, 0)
        return going[0]

    return optimize.brentq(going_on, 0, 1, xtol=1e-6)


def normal_bonus(pulls, steps, discount=1.0):
    lead = np.linspace(-7, 7, 7001) / np.sqrt(pulls)
    worth = 0 * lead
    for n in pulls + np.arange(steps)[::-1]:
        sd = (n * (n + 1)) ** -0.5 / (lead[1] - lead[0])
        kernel = stats.norm.pdf(np.arange(-(reach := int(7 * sd) + 1), reach + 1) / sd)
        padded = np.pad(worth, reach, "reflect", reflect_type="odd")
        going = lead + discount * signal.fftconvolve(padded, kernel / kernel.sum(), "valid")
        worth = np.maximum(going, 0)
    return -np.interp(0, going, lead)


@pytest.mark.parametrize(
    ("agent", "rewards", "index"),
    [
        (Gittins(discount=0.9), [], 0.702889),
        (Gittins(discount=0.9), [1], 0.800056),
        (Gittins(discount=0.9), [0], 0.500129),
        (Gittins(discount=0.99), [], 0.869860),
        (Gittins(BetaThompson(2, 2), 0.8), [1], 0.67146),
        (Gittins(NORMAL, 0.9), [], 0.7466),
        (Gittins(GaussianThompson(-50, 10, 10), 0.9), [], -50 + 7.466),
    ],
)
def test_published_gittins_indices(agent, rewards, index):
    found = agent.index(fed(agent, 2, [(0, reward) for reward in rewards]), 1)[0]
    assert found == pytest.approx(index, abs=1e-4, rel=1e-4)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("horizon", "discount"),
    [(60, None), (5000, 0.9), (300, None), (400, None), (5000, 0.99), (2000, 0.999)],
)
def test_beta_indices_are_those_of_a_plain_calibration(horizon, discount):
    rng, alphas, betas = np.random.default_rng(0), [1, 0.5], [1, 30]
    agent = Gittins(BetaThompson(alphas, betas), discount).tabulated(horizon)
    for pulls in np.geomspace(1, horizon, 3 if discount == 0.999 else 8).astype(int) - 1:
        wins, t = rng.integers(pulls + 1, size=2), rng.integers(pulls + 1, horizon + 1)
        belief = np.add(alphas, wins), np.add(betas, pulls - wins)
        state = agent.init(2, horizon)._replace(model=LogitBeta(*np.float32(belief)))
        steps = int(8 / (1 - discount)) if discount else horizon - t + 1
        exact = [beta_index(*own, steps, discount or 1) for own in zip(*belief, strict=True)]
        np.testing.assert_allclose(agent.index(state, t), exact, atol=1e-3)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("horizon", "discount"), [(100, None), (3000, 0.9), (1000, None), (3000, 0.99)]
)
def test_normal_indices_are_those_of_a_plain_calibration(horizon, discount):
    sds = np.array([0.2, 2, 20, np.inf])
    agent = Gittins(GaussianThompson(3, sds, 2), discount).tabulated(horizon)
    start = agent.init(4, horizon)
    for pulls in (0, 1, horizon // 2):
        precision = start.model.precision + pulls / 4
        found = agent.index(
            start._replace(model=start.model._replace(precision=precision)), pulls + 1
        )
        steps = int(8 / (1 - discount)) if discount else horizon - pulls
        weights = 4 / sds**2 + pulls
        exact = [3 + 2 * normal_bonus(n, steps, discount or 1) if n else np.inf for n in weights]
        np.testing.assert_allclose(found, exact, atol=1e-3, rtol=1e-4)


def test_what_they_cannot_take_is_refused():
    with pytest.raises(ValueError, match=r"at most 400 steps.*Give a discount"):
        jb.simulate(agents.Batched(Gittins(), 5), COINS, runs=1, steps=1000)
    for kind in (Gittins, agents.KnowledgeGradient, agents.InformationDirected):
        with pytest.raises(ValueError, match=r"model=GaussianThompson\(\)"):
            jb.simulate(kind(), TESTBED, runs=1, steps=5)
        with pytest.raises(TypeError, match="BetaThompson or GaussianThompson"):
            kind(agents.PoissonThompson())
    with pytest.raises((TypeError, ValueError), match="discount"):
        agents.Discounted(Gittins(), 0.9)


def test_the_knowledge_gradient_is_its_definition():
    history = [(0, 1), (0, 0), (0, 1), (1, 1), (1, 0), (2, 0), (2, 0)]
    agent = agents.KnowledgeGradient()
    state = fed(agent, 4, history, 20)
    alpha, beta = np.float64(state.model)
    mean = alpha / (alpha + beta)
    after = [
        [max(*np.delete(mean, i), (alpha[i] + r) / (alpha[i] + beta[i] + 1)) for r in (1, 0)]
        for i in range(4)
    ]
    rise = np.sum(np.c_[mean, 1 - mean] * after, 1) - mean.max()
    np.testing.assert_allclose(agent.index(state, 8), mean + 12 * rise, 1e-6)

    agent = agents.KnowledgeGradient(GaussianThompson(0, 3, 2))
    state = fed(agent, 4, history, 20)
    mean, variance = np.float64(state.model.mean), 1 / np.float64(state.model.precision)
    moves = stats.norm(mean, variance / np.sqrt(variance + 4)).ppf(
        np.linspace(0, 1, 400_001)[1::2, None]
    )
    rise = np.maximum(moves, [np.delete(mean, i).max() for i in range(4)]).mean(0) - mean.max()
    np.testing.assert_allclose(agent.index(state, 8), mean + 12 * rise, 1e-4)
    z = np.linspace(0, 9, 200)
    np.testing.assert_allclose(
        normal_excess(jnp.asarray(z)), stats.norm.pdf(z) - z * stats.norm.sf(z), 2e-5
    )


@pytest.mark.parametrize("is_beta", [True, False])
def test_regrets_and_gains_are_those_of_drawn_means(is_beta):
    rng, a, b = np.random.default_rng(0), np.array([1, 30, 8, 2.0]), np.array([1, 20, 9, 5.0])
    draws = rng.beta(a, b, (10**6, 4)) if is_beta else rng.normal(a / 40, b**-0.5, (10**6, 4))
    belief = LogitBeta(*jnp.array([a, b])) if is_beta else Normal(*jnp.array([a / 40, b]))
    best = draws.argmax(1)
    given = np.array([draws[best == j].mean(0) for j in range(4)]) - draws.mean(0)
    regret, gain = jax.jit(regrets_and_gains)(belief)
    np.testing.assert_allclose(regret, draws.max(1).mean() - draws.mean(0), 5e-3)
    np.testing.assert_allclose(gain, np.bincount(best) @ given**2 / len(best), 2e-2)


def test_no_mixture_has_a_lower_ratio():
    rng, solve = np.random.default_rng(0), jax.jit(least_ratio_mixture)
    for regret, gain in rng.random((30, 2, 5)) ** 2:
        found, others = np.asarray(solve(regret, gain)), rng.dirichlet([0.1] * 5, 5000)
        assert found.sum() == pytest.approx(1) and np.count_nonzero(found) <= 2
        least = np.min((others @ regret) ** 2 / (others @ gain))
        assert (found @ regret) ** 2 / (found @ gain) <= least * (1 + 1e-5)


def test_the_exact_optimum_on_two_coins():
    assert expected_reward(2) == pytest.approx(13 / 12)
    assert expected_reward(60) == pytest.approx(38.562343, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [Gittins(), agents.InformationDirected(), agents.EpsilonGreedy()])
def test_a_simulation_earns_what_dynamic_programming_says(agent):
    result = jb.simulate(agent, envs.Bernoulli(envs.UniformMeans(2)), runs=200_000, steps=30)
    exact = expected_reward(30, chances_of(agent, 30))
    assert_agrees(result.regret[0, 0, -1], result.regret_se[0, 0, -1], 20 - exact)
    assert exact < expected_reward(30)


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("agent", "env", "steps", "regret", "error"),
    [
        (Gittins(), COINS, 100, 7.14, 0.02),
        (agents.KnowledgeGradient(), COINS, 1000, 49.6, 0.7),
        (agents.KnowledgeGradient(NORMAL), TESTBED, 1000, 61.2, 1.2),
        (agents.InformationDirected(), COINS, 1000, 18.27, 0.24),
        (agents.InformationDirected(NORMAL), TESTBED, 1000, 59.6, 1.0),
    ],
)
def test_independent_regrets(agent, env, steps, regret, error):
    (row,) = jb.summary(jb.simulate(agent, env, runs=4_000_000 // steps, steps=steps)).itertuples()
    assert_agrees(row.regret, row.regret_se, regret, error)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Gittins, agents.KnowledgeGradient, agents.InformationDirected])
def test_flat_priors_other_units_batches_delays_and_rollouts(kind):
    flat = kind(GaussianThompson(prior_sd=np.inf))
    timed = [kind(NORMAL), agents.Batched(flat, 5), agents.Delayed(flat, 3)]
    result = jb.simulate([flat, *timed], TESTBED, runs=500, steps=100, trace=[0, 1])
    assert (np.sort(result.trace_arm[0, 0, :, :10]) == np.arange(10)).all()
    assert (result.run_regret.mean("run") < 45).all()  # uniform play has 154
    large = envs.Gaussian(envs.NormalMeans(10, 1e6, 100), sd=100)
    other = jb.simulate(kind(GaussianThompson(1e6, 100, 100)), large, runs=500, steps=100)
    assert_agrees(
        other.regret[0, 0, -1] / 100, result.regret_se[1, 0, -1] * 1.5, result.regret[1, 0, -1]
    )
    play = jax.jit(lambda key: jb.rollout(kind(), envs.Bernoulli([0.0, 1.0]), key, 20).arm)
    assert play(jax.random.key(0))[-1] == 1
    jb.testing.check_agent(kind(NORMAL), runs=2000)
    assert jb.simulate(kind(), envs.Bernoulli([0.5]), runs=2, steps=3).run_regret.sum() == 0
