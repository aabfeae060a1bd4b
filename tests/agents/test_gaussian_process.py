import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs


def kernel_of(points, length, power=2):
    x = np.linspace(0, 1, points)
    return np.exp(-0.5 * np.abs((x[:, None] - x) / length) ** power)


def textbook_posterior(kernel, noise, arms, rewards):
    weights = np.linalg.solve(kernel[np.ix_(arms, arms)] + noise * np.eye(len(arms)), kernel[arms])
    return rewards @ weights, kernel - kernel[arms].T @ weights


KERNELS = {"smooth": kernel_of(150, 0.2), "rough": kernel_of(150, 0.1, 1)}


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "form"), [("smooth", "Weights"), ("rough", "Factor")])
def test_gp_ucb_holds_the_textbook_posterior_and_pulls_its_highest_bound(name, form):
    kernel, sd = KERNELS[name], 0.2
    agent = agents.GPUCB(kernel, sd, c=1.5)
    assert type(agent.init(150, 90).memory).__name__ == form
    run = jb.replay(agent, envs.Gaussian(envs.GaussianProcessMeans(kernel), sd), steps=90)
    arms, rewards = run.arm.values, run.reward.values
    assert len(set(arms)) < 70  # so that arms are pulled again
    for t in (1, 2, 30, 89):
        mean, covariance = textbook_posterior(kernel, sd**2, arms[:t], rewards[:t])
        np.testing.assert_allclose(run.state_mean[t - 1], mean, atol=2e-5)
        np.testing.assert_allclose(run.state_variance[t - 1], np.diag(covariance), atol=2e-6)
        bounds = mean + 1.5 * np.sqrt(np.diag(covariance))
        assert bounds[arms[t]] > bounds.max() - 1e-4


@pytest.mark.slow
def test_gp_ucb_has_the_regret_of_an_independent_loop():
    kernel, sd = kernel_of(100, 0.2), 0.025**0.5
    env = envs.Gaussian(envs.GaussianProcessMeans(kernel), sd)
    last = jb.simulate(agents.GPUCB(kernel, sd), env, runs=4000, steps=100).isel(step=-1)
    assert abs(last.regret - 5.88) < 4 * np.hypot(last.regret_se, 0.03)


def test_gp_thompson_pulls_as_a_joint_draw_from_the_posterior_would():
    kernel, arms, rewards = kernel_of(6, 0.4), [0, 5, 5, 2], np.array([0.3, 0.5, 0.1, 0.4])
    agent = agents.GPThompson(kernel, 0.5)
    state = agent.init(6, 10)
    for arm, reward in zip(arms, rewards, strict=True):
        state = agent.update(state, jb.Pull(arm, reward))
    keys = jax.random.split(jax.random.key(0), 100_000)
    pulled = jax.jit(jax.vmap(lambda key: agent.select(key, state, 5)))(keys)
    posterior = textbook_posterior(kernel, 0.25, arms, rewards)
    best = np.random.default_rng(0).multivariate_normal(*posterior, 100_000).argmax(1)
    np.testing.assert_allclose(np.bincount(pulled) / 1e5, np.bincount(best) / 1e5, atol=0.008)


def test_the_means_have_the_kernel_as_covariance_at_any_rank_and_scale():
    rows = np.array([[1, 0], [1, 0], [0, 0], [1e-6, 2e-6], [3, -1]])
    process = envs.GaussianProcessMeans(rows @ rows.T)
    draws = jax.vmap(process.init)(jax.random.split(jax.random.key(0), 100_000))
    sd = np.linalg.norm(rows, axis=1)
    assert np.all(np.abs(np.cov(draws.T) - rows @ rows.T) <= 0.02 * np.outer(sd, sd))


def test_a_kernel_made_in_float32_keeps_its_low_rank():
    kernel = jnp.asarray(kernel_of(300, 0.2), jnp.float32)
    assert agents.GPUCB(kernel).kernel.root.shape[1] < 30


@pytest.mark.parametrize("cls", [agents.GPUCB, agents.GPThompson, envs.GaussianProcessMeans])
@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ([[1, 0.5], [0.4, 1]], r"symmetric, but \[0, 1\] is 0.5"),
        ([[1, 2], [2, 1]], "positive semi-definite, but has the eigenvalue -1"),
        ([[1, 0], [0, -1e-9]], "positive semi-definite"),
        ([[1, np.nan], [np.nan, 1]], "finite"),
        ([1, 1], "an arms × arms matrix"),
    ],
)
def test_a_bad_kernel_is_refused_by_name(cls, kernel, words):
    with pytest.raises(ValueError, match=f"{cls.__name__}.kernel must be {words}"):
        cls(kernel)


def test_a_kernel_of_another_size_than_the_arms_is_refused():
    with pytest.raises(ValueError, match=r"GPUCB\.kernel .* each of the 3 arms"):
        jb.simulate(agents.GPUCB(np.eye(2)), envs.Gaussian([0, 1, 2]), runs=1, steps=1)
