"""Contextual agents against plain solves, and under every tool."""

import concurrent.futures

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from jax.flatten_util import ravel_pytree
from scipy import optimize, special, stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit import agents as A
from tests.helpers import Always, assert_agrees, assert_share

SHARED, SEPARATE = (envs.Gaussian(envs.LinearMeans(3, 2, shared=flag)) for flag in (True, False))
CASES = envs.Bernoulli(envs.Cases([[0.1, 0.2], [0.9, 0.8]]))


def solved(run, weights, ridge=1.0):
    """θ and A for each model, from a replayed run in which the pulls have these weights."""
    x, arm, models = run.context.values.astype(float), run.arm.values, []
    shared = x.ndim == 3
    x = x[np.arange(len(arm)), arm] if shared else x
    for own in [weights] if shared else [weights * (arm == a) for a in range(run.action.size)]:
        gram = ridge * np.eye(x.shape[1]) + (x.T * own) @ x
        models.append((np.linalg.solve(gram, (own * run.reward.values) @ x), gram))
    return map(np.array, zip(*models, strict=True))


@pytest.mark.sweep
@pytest.mark.parametrize("env", [SHARED, SEPARATE], ids=["shared", "separate"])
@pytest.mark.parametrize(
    "wrap, weights",
    [
        (lambda a: A.Batched(A.Delayed(A.BurnIn(a, 3), 2), 5), np.arange(60) < 58),
        (lambda a: A.SlidingWindow(a, 20), np.arange(60) >= 40),
        (lambda a: A.Discounted(a, 0.9), 0.9 ** np.arange(60)[::-1]),
    ],
    ids=["late", "window", "discount"],
)
def test_the_model_is_the_ridge_solution_of_what_it_knows(env, wrap, weights):
    run = jb.replay(wrap(A.LinUCB(ridge=2)), env, steps=60)
    theta, gram = solved(run, weights, ridge=2)
    ours, root, information = (
        next(x for name, x in run.items() if name.endswith(f"inner_{field}")).values[-1]
        for field in ("theta", "root", "information")
    )
    np.testing.assert_allclose(ours, theta.squeeze(), atol=1e-5)
    np.testing.assert_allclose(root @ root.mT, np.linalg.inv(gram).squeeze(), atol=1e-5)
    np.testing.assert_allclose(information, np.linalg.slogdet(gram / 2)[1].squeeze(), atol=1e-4)


def fed(agent, contexts, arms, rewards, count=2):
    state, update = agent.init(count, 99, jnp.asarray(contexts[0])), jax.jit(agent.update)
    for x, arm, reward in zip(contexts, arms, rewards, strict=True):
        state = update(state, jb.Pull(arm, float(reward), context=jnp.asarray(x)))
    return state


def test_one_hot_features_give_the_sum_over_one_more_than_the_count():
    state = fed(A.LinearGreedy(), [np.eye(2)] * 3, [0, 0, 1], [1, 2, 5])
    np.testing.assert_allclose(state.theta, [1, 2.5], rtol=1e-6)
    np.testing.assert_allclose(A.LinearGreedy().probabilities(state, 4, jnp.eye(2)), [0.05, 0.95])
    radius = 2 * np.sqrt(np.log(6) + 2 * np.log(10)) + 3
    index = A.LinUCB(A.OFUL(0.1, 2, 3)).index(state, 4, jnp.eye(2))
    np.testing.assert_allclose(index, [1, 2.5] + radius / np.sqrt([3, 2]), rtol=1e-6)


def test_linear_thompson_draws_from_the_posterior():
    rng, agent = np.random.default_rng(0), A.LinearThompson(prior_sd=3, reward_sd=2)
    x, rewards, now = rng.normal(size=(4, 2, 3)) + 1, rng.normal(size=4), rng.normal(size=(2, 3))
    covariance = np.linalg.inv(np.eye(3) / 9 + x[:, 0].T @ x[:, 0] / 4)
    lead = now[1] - now[0]
    chance = stats.norm.cdf(
        lead @ covariance @ (rewards @ x[:, 0]) / 4 / np.sqrt(lead @ covariance @ lead)
    )
    state, keys = fed(agent, x, [0] * 4, rewards), jax.random.split(jax.random.key(0), 40_000)
    assert_share(jax.vmap(lambda key: agent.select(key, state, 5, now))(keys), chance)


@pytest.mark.parametrize("scale", [1, 300])
def test_the_laplace_step_finds_the_mode(scale):
    x, rewards = scale * np.random.default_rng(0).normal(size=(6, 3)), [1, 0, 0, 1, 1, 0]
    m, q = np.zeros(3), np.ones(3)
    for row, reward in zip(x, rewards, strict=True):

        def off(p, m=m, q=q, row=row, reward=reward):
            return p - special.expit(row @ (m + (reward - p) * row / q))

        p = optimize.brentq(off, 0, 1, xtol=1e-300)
        m, q = m + (reward - p) * row / q, q + row**2 * p * (1 - p)
    with jax.enable_x64(True):
        state = fed(A.LogisticThompson(), x, [1] * 6, rewards)
    np.testing.assert_allclose(np.array(state)[:, 1], [m, q], rtol=1e-6)


@pytest.mark.parametrize("network", [None, eqx.nn.MLP(2, 3, 4, 1, jnp.tanh, key=jax.random.key(0))])
def test_the_expected_update_is_the_gradient(network):
    agent, x = A.ContextualGradientBandit(0.3, False, network=network), jnp.array([0.5, -1.0])
    means = jnp.array([1.0, -2.0, 0.5])
    with jax.numpy_rank_promotion("allow"):
        state = agent.update(agent.init(3, 9, x), jb.Pull(0, 2.0, context=x))
        expected = jax.grad(lambda w: jax.nn.softmax(agent.preferences(w, x)) @ means)(
            state.preference
        )
        after = [agent.update(state, jb.Pull(a, means[a], context=x)).preference for a in range(3)]
        chances = agent.probabilities(state, 2, x)
    flat = [ravel_pytree(tree)[0] for tree in (expected, state.preference, *after)]
    np.testing.assert_allclose(chances @ jnp.stack(flat[2:]) - flat[1], 0.3 * flat[0], atol=1e-6)


@pytest.mark.slow
def test_a_network_starts_anew_in_each_run_and_learns():
    agent = A.ContextualGradientBandit(
        0.03, optimizer=optax.adam, network=lambda key: eqx.nn.Linear(2, 3, key=key)
    )
    metrics = {"weight": lambda state, step: state.preference.bias[0]}
    result = jb.simulate(agent, SEPARATE, runs=100, steps=600, record_at=[1, 300], metrics=metrics)
    assert result.weight_se[0, 0, 0] > 0.02 and result.optimal[0, 0, -1] > 0.7


def test_each_context_has_its_own_copy_and_t():
    agent = A.PerContext(A.UCB(), 3)
    state = fed(agent, [0, 2, 2, 2], [0, 0, 1, 1], [5, 0, 1, 0])
    assert state.inner.count.tolist() == [[1, 0], [0, 0], [1, 2]]
    assert agent.view(state, 1, 2)[1] == 4
    assert agent.probabilities(state, 9, 0).tolist() == [0, 1]


class Awake(jb.ContextualAgent, Always):
    def init(self, arms, horizon, context):
        return ()

    def select(self, key, state, t, context):
        return jnp.argmax(context["means"]) + 0 * context["more"][0]

    def update(self, state, pull):
        return state


class Telling(envs.Means):
    arms = 3
    spoilt: float = 1.0

    def init(self, key):
        return jax.random.normal(key, (3,))

    def advance(self, key, state, t):
        return self.init(key)

    def context(self, state, t):
        return {"means": state * jnp.where(t == 7, self.spoilt / self.spoilt, 1), "more": (t,)}


@pytest.mark.slow
def test_a_context_is_any_pytree_and_a_nan_in_it_is_a_fault():
    agent = A.Delayed(Awake(), A.UniformDelay(0, 3))
    assert not jb.simulate(agent, envs.Gaussian(Telling()), runs=8, steps=9).regret.any()
    with pytest.raises(jb.SimulationError, match="step 7: the context is NaN"):
        jb.simulate(agent, envs.Gaussian(Telling(0)), runs=8, steps=9)


@pytest.mark.parametrize(
    "agent, env, options, message",
    [
        (A.LinUCB(), envs.Gaussian([0, 1]), {}, "LinUCB needs contexts"),
        (A.Floor(A.LinearThompson(), 0.1), SHARED, {}, "share one model"),
        (A.LinUCB(), CASES, {}, "use PerContext"),
        (A.PerContext(A.UCB(), 2), SHARED, {}, "one whole number"),
        (A.PerContext(A.UCB(), 1), CASES, {}, "context_out_of_range"),
        (A.UCB(), SHARED, {"keep": "recommendation"}, "depends on the context"),
    ],
)
def test_a_pairing_without_meaning_is_refused(agent, env, options, message):
    with pytest.raises((ValueError, jb.SimulationError), match=message):
        jb.simulate(agent, env, runs=8, steps=9, **options)


def test_bad_fields():
    with pytest.raises(ValueError, match="ridge must be positive"):
        A.LinUCB(ridge=0)
    with pytest.raises(TypeError, match="moves with the context"):
        A.Restarting(A.LinUCB(), A.GLR())


@pytest.mark.slow
def test_the_tools_take_them(tmp_path):
    designs = [A.Floor(A.Batched(A.LinearThompson(), 5), 0.1), A.UCB()]
    options = {"runs": 100, "steps": 30}
    result = jb.simulate(designs, SEPARATE, store=tmp_path, **options)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        xr.testing.assert_identical(
            result, jb.simulate(designs, SEPARATE, executor=pool, **options)
        )
    best_plus_noise = (result.run_reward + result.run_regret).values[:, 0]
    np.testing.assert_allclose(*best_plus_noise, atol=1e-4)  # the same contexts and noise
    keys = jax.random.split(jax.random.key(0), 400)
    regrets = jax.vmap(lambda key: jb.rollout(designs[0], SEPARATE, key, 30).regret.sum())(keys)
    row = jb.summary(result).iloc[0]
    assert_agrees(row.regret, row.regret_se, regrets.mean(), stats.sem(regrets))
    assert jb.tune(jb.grid(A.LinUCB, alpha=[1, 100]), SEPARATE, runs=100, steps=30).best.alpha == 1


class Sums(jb.Recorder):
    """The normal equations, in float64, beside the agent's answer."""

    dimension: int

    def init(self, arms, horizon):
        return jnp.eye(self.dimension), jnp.zeros(self.dimension), jnp.zeros((arms, self.dimension))

    def update(self, record, state, step):
        x = step.context[step.arm].astype(float)
        return record[0] + jnp.outer(x, x), record[1] + step.reward * x, step.context

    def final(self, record, state):
        gram, moment, x = record
        exact = jnp.linalg.solve(gram, x.T)
        width = jnp.sqrt(jnp.sum(x.T * exact, 0))
        return {
            "miss": jnp.abs(x @ state.theta - moment @ exact) / width,
            "stretch": jnp.abs(jnp.linalg.norm(x @ state.root, axis=1) / width - 1),
        }


class Awkward(envs.Means):
    """Features that are collinear, constant, off centre and of different scales."""

    dimension: int
    scale: float
    arms = 2

    def init(self, key):
        x = (
            jb.sampling.normal(key, (2, self.dimension))
            * jnp.geomspace(0.01, 1, self.dimension)[None]
        )
        return self.scale * (x + 0.5).at[:, 0].set(1).at[:, 1].set(x[:, -1] + 0.5)

    def advance(self, key, state, t):
        return self.init(key)

    def context(self, state, t):
        return state

    def __call__(self, state, t):
        return state[:, -2:].sum(1) / self.scale


@pytest.mark.slow
@pytest.mark.parametrize(
    "dimension, scale, steps", [(4, 0.4, 8000), (4, 1, 10**6), (64, 100, 3000)]
)
def test_the_answers_stay_those_of_float64_solves(dimension, scale, steps):
    env = envs.Gaussian(Awkward(dimension, scale))
    result = jb.simulate(A.LinUCB(), env, runs=8, steps=steps, record_at=1, keep=Sums(dimension))
    assert result.miss.max() < 0.01 and result.stretch.max() < 1e-3  # of a standard deviation


@pytest.mark.parametrize(
    "sizes, message", [((4, 3), "but fails on it"), ((2, 5), r"gives the shape \(5,\)")]
)
def test_a_network_of_the_wrong_size_is_refused(sizes, message):
    agent = agents.ContextualGradientBandit(network=lambda key: eqx.nn.Linear(*sizes, key=key))
    with pytest.raises(ValueError, match=rf"network must map a context of shape \(2,\).*{message}"):
        jb.simulate(agent, envs.Gaussian(envs.LinearMeans(3, 2, shared=False)), runs=1, steps=1)
