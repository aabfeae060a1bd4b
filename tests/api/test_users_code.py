"""Agents and environments written the textbook way."""

from __future__ import annotations

from typing import Annotated, Optional

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from scipy import stats

import jaxbandit as jb
from benchmarks.textbook import TEXTBOOK_AGENTS
from jaxbandit import agents, envs
from tests.helpers import Always, assert_agrees

COINS = envs.Bernoulli([0.2, 0.5, 0.7])


@pytest.mark.sweep
@pytest.mark.parametrize("agent", TEXTBOOK_AGENTS, ids=repr)
def test_the_engine_agrees_with_plain_vmap(agent):
    fast, plain = (
        jb.simulate(agent, COINS, runs=70, steps=40, plain_vmap=flag) for flag in (False, True)
    )
    # Rounding may settle a near tie the other way in a rare run.
    assert np.isclose(fast.run_regret, plain.run_regret).mean() > 0.95


class Lazy(jb.Agent):
    """Python numbers, a dict, a key in the state, and an int for a float."""

    rate: float = 1

    def init(self, arms, horizon):
        return {"total": 0, "seen": [0] * arms, "key": jax.random.key(0)}

    def select(self, key, state, t):
        return jax.random.poisson(key, self.rate) > 0

    def update(self, state, pull):
        return {**state, "total": state["total"] + pull.reward / 2, "key": pull.key}


class Visits(jb.Environment):
    arms = 2
    support = jb.support.COUNTS

    def means(self, state, t):
        return jnp.array([1.0, 4.0])

    def reward(self, key, state, arm, t):
        return jax.random.poisson(key, self.means(state, t)[arm])


@pytest.mark.slow
def test_poisson_works_in_an_agent_and_an_environment():
    result = jb.simulate(
        [Lazy(), Lazy(rate=0), Always()], Visits(), runs=2000, steps=10, record_at=1
    )
    pulls_best = 1 - np.exp(-1)
    assert_agrees(
        result.reward.values.ravel(), result.reward_se.values.ravel(), [1 + 3 * pulls_best, 1, 1]
    )
    np.testing.assert_array_equal(result.run_reward[1], result.run_reward[2])  # the same noise


@pytest.mark.slow
def test_a_state_that_starts_as_an_int_can_become_a_float():
    run = jb.replay(Lazy(), COINS, steps=20)
    np.testing.assert_array_equal(run.state_total, run.reward.cumsum() / 2)


class Laplace(envs.Family):
    scale: float = 1.0

    def sample(self, key, mean, arm):
        return mean + self.scale * jax.random.laplace(key)


class Fading(envs.Means):
    arms: int
    rate: float

    def init(self, key):
        return jnp.arange(self.arms, dtype=float), key

    def __call__(self, state, t):
        return state[0]

    def advance(self, key, state, t):
        return state[0] * self.rate, state[1]


def test_a_users_family_and_process_sweep_like_built_in_ones():
    problems = jb.grid(Laplace, means=jb.grid(Fading, arms=2, rate=[0.5, 1]), scale=2)
    result = jb.simulate(Always(), problems, runs=3, steps=3)
    np.testing.assert_allclose(result.regret[0], [[1, 1.5, 1.75], [1, 2, 3]])
    assert result.env_means_rate.values.tolist() == [0.5, 1]
    assert result.env[0] == "Laplace(means=Fading(arms=2, rate=0.5), scale=2)"


@pytest.mark.slow
def test_specs_pass_through_a_users_jit_vmap_and_grad():
    def total(agent, key):
        run = jb.rollout(agent, COINS, key, 30)
        return run.state.preference[2], run.regret.sum()

    keys = jax.random.split(jax.random.key(0), 2000)
    batch = jax.jit(jax.vmap(jax.grad(total, has_aux=True), (None, 0)))
    slope, regrets = batch(agents.GradientBandit(0.2, baseline=False), keys)
    assert slope.step_size.mean() > 0  # a larger step prefers the best arm more
    study = jb.simulate(agents.GradientBandit(0.2, baseline=False), COINS, runs=2000, steps=30)
    assert_agrees(
        regrets.mean(),
        regrets.std() / 2000**0.5,
        study.regret[0, 0, -1].item(),
        study.regret_se[0, 0, -1].item(),
    )


@pytest.mark.parametrize("run", [0, 133])
def test_replay_is_that_run_of_the_study(run):
    agent, env = agents.UCB(), envs.Gaussian(envs.RandomWalk(envs.NormalMeans(4)))
    study = jb.simulate(agent, env, runs=200, steps=300, seed=9, trace=[run]).isel(agent=0, env=0)
    one = jb.replay(agent, env, run=run, steps=300, seed=9)
    arm, means = one.arm.values, one.means.values
    np.testing.assert_allclose(
        np.sum(means.max(1) - means[np.arange(300), arm]), study.run_regret[run], rtol=1e-5
    )
    np.testing.assert_allclose(one.reward.sum(), study.run_reward[run], rtol=1e-5)
    np.testing.assert_array_equal(one.state_count[-1], np.bincount(arm))
    np.testing.assert_array_equal(study.trace_arm[0], arm)
    np.testing.assert_allclose(study.trace_means[0], means)


def test_a_metric_is_read_at_the_recorded_step_unless_averaged():
    metrics = {
        "paid": jb.averaged(lambda state, step: step.reward),
        "miss": lambda state, step: (state.value - step.means) ** 2,
        "chance": jb.averaged(lambda state, step: step.probabilities[step.means.argmax()]),
        "seen": lambda state, step: state.count.sum(),
    }
    result = jb.simulate(
        agents.EpsilonGreedy(), COINS, runs=4000, steps=20, metrics=metrics, record_at=4
    )
    xr.testing.assert_equal(result.paid_se, result.reward_se)
    assert result.miss.dims == ("agent", "env", "step", "arm")
    assert_agrees(result.chance.values, result.optimal_se.values, result.optimal.values)
    assert result.seen.values.ravel().tolist() == [5, 10, 15, 20]
    row = jb.summary(result).iloc[0]
    assert (row.seen, row.seen_se) == (20, 0)
    np.testing.assert_allclose([row.paid, row.paid_se], [row.reward, row.reward_se])


def test_fields_may_be_named_like_optional_methods():
    class Named(Always):
        discount: Annotated[float, "a rate"] = 1
        probabilities: Optional[jax.Array] = None  # noqa: UP045
        inner: NotImportedHere[int] | None = None  # noqa: F821

    agent = Named(probabilities=[0.5, 0.5])
    assert type(agent.discount) is float and isinstance(agent.probabilities, np.ndarray)
    assert jb.simulate(agent, COINS, runs=1, steps=2).regret[0, 0, -1] == pytest.approx(1)
    with pytest.raises(TypeError, match="needs an agent with `discount`"):
        agents.Discounted(agent, 0.9)


def test_a_subclass_of_schedule():
    class Squared(jb.Schedule):
        def __call__(self, t):
            return super().__call__(t) ** 2

    agent = agents.EpsilonGreedy(Squared("constant_schedule", value=0.5))
    state = agents.ActionValues(jnp.array([0.0, 1.0]), jnp.ones(2, int))
    assert agent.probabilities(state, 1).tolist() == [0.125, 0.875]


def test_a_metric_that_needs_probabilities_says_so():
    metrics = {"first": lambda state, step: step.probabilities[0]}
    with pytest.raises(ValueError, match=r"'first' reads step\.probabilities.*agents\.Explicit"):
        jb.simulate(agents.BetaThompson(), COINS, runs=1, steps=1, metrics=metrics)


def test_huge_counts_mean_never():
    agent = agents.Restarting(agents.UCB(), agents.CUSUM(10**12))
    for slow in (agent, agents.ExploreThenCommit(10**12), agents.Delayed(agents.UCB(), 10**12)):
        jax.eval_shape(lambda slow=slow: jb.rollout(slow, COINS, jax.random.key(0), 3))
    with pytest.raises(ValueError, match="longest must be from 0 to 2,000,000,000"):
        agents.UniformDelay(0, 10**12)


class Drawing(jb.Agent):
    """Keeps draws that JAX's gamma sampler would make: plain, in a branch, a loop and a vmap."""

    def init(self, arms, horizon):
        return jnp.zeros(7)

    def select(self, key, state, t):
        return 0

    def update(self, state, pull):
        keys, table = jax.random.split(pull.key, 5), np.float32([0.3, 40, 0])
        weigh = jax.jit(lambda key: jax.random.gamma(key, table))
        looped = jax.lax.fori_loop(0, 2, lambda i, x: jax.random.loggamma(keys[2], 0.01), 0.0)
        draws = [
            jax.random.beta(keys[0], 2.0, 0.5),
            jax.lax.cond(pull.t % 3 == 1, weigh, lambda _: jnp.ones(3), keys[1]),
            looped,
            jax.vmap(jax.random.gamma, (0, None))(keys[3:], 3.0),
        ]
        return jnp.hstack(draws)


class LastState(jb.Recorder):
    def final(self, record, state):
        return {"draws": state}


@pytest.mark.slow
def test_jaxs_gamma_draws_are_exact_and_the_same_with_plain_vmap():
    study = {"envs": envs.Bernoulli([0.5] * 7), "runs": 20_000, "steps": 1, "keep": LastState()}
    draws = jb.simulate(Drawing(), **study).draws.values[0, 0]
    laws = [stats.beta(2, 0.5), stats.gamma(0.3), stats.gamma(40), None, stats.loggamma(0.01)]
    for law, x in zip([*laws, stats.gamma(3), stats.gamma(3)], draws.T, strict=True):
        assert stats.kstest(x, law.cdf).pvalue > 1e-3 if law else not x.any()
    assert abs(np.corrcoef(draws[:, 5:].T)[0, 1]) < 0.03
    plain = jb.simulate(Drawing(), **study, plain_vmap=True).draws.values[0, 0]
    assert np.isclose(plain, draws, rtol=1e-3).mean() > 0.9999


class WithNetwork(jb.Agent):
    def init(self, arms, horizon):
        network = eqx.nn.MLP(1, arms, 4, 1, activation=lambda x: x * x, key=jax.random.key(0))
        return network, optax.adam(0.1).init(eqx.filter(network, eqx.is_array))

    def select(self, key, state, t):
        return jnp.where(t < 100, t % 3, jnp.argmax(state[0](jnp.ones(1))))

    def update(self, state, pull):
        slope = eqx.filter_grad(lambda f: (f(jnp.ones(1))[pull.arm] - pull.reward) ** 2)(state[0])
        change, memory = optax.adam(0.1).update(slope, state[1])
        return eqx.apply_updates(state[0], change), memory


@pytest.mark.slow
def test_an_equinox_network_in_the_state():
    agent = agents.Delayed(agents.Batched(WithNetwork(), 2), agents.UniformDelay(0, 2))
    metrics = {"top": lambda state, step: state.inner.inner[0](jnp.ones(1))[1]}
    result = jb.simulate(agent, envs.Gaussian([0, 1, 0], 0), runs=8, steps=110, metrics=metrics)
    assert result.last_optimal.all() and abs(result.run_top - 1).max() < 0.2


def test_filter_grad_reaches_a_field_given_as_an_array():
    class Leaning(agents.PolicyAgent, agents.AveragingAgent):
        number: float
        array: jax.Array
        anything: object

        def probabilities(self, state, t):
            theta = self.number + self.array + self.anything
            return jnp.array([theta, 1 - theta])

    def chance(agent):
        run = jb.rollout(agent, envs.Bernoulli([0, 1]), jax.random.key(0), 1)
        return jnp.where(run.arm == 0, run.probability, 1 - run.probability).sum()

    slope = eqx.filter_grad(chance)(Leaning(*jnp.full(3, 0.2)))
    assert (slope.number, slope.array, slope.anything) == (1, 1, 1)


def test_a_message_names_the_class_that_was_called():
    with pytest.raises(TypeError, match=r"^LUCB\.delta must be"):
        agents.LUCB(delta="x")
