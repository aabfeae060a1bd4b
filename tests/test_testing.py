"""Every built-in passes the conformance checks, and each check catches a planted fault."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from benchmarks.catalogue import AGENTS, CONTEXTUAL_AGENTS, ENVIRONMENTS, SEVERAL_ARMS
from jaxbandit import agents, envs
from jaxbandit.core.context import reads_context
from jaxbandit.studies.catalogue import CLASSES
from jaxbandit.testing import check_agent, check_environment
from tests.helpers import Always, assert_as_plain_scan


def test_the_catalogue_is_complete():
    listed = repr([*AGENTS, *CONTEXTUAL_AGENTS, *ENVIRONMENTS.values(), *SEVERAL_ARMS])
    parts = {
        name
        for name, cls in CLASSES.items()
        if issubclass(cls, jb.Agent | jb.Environment | envs.Means | agents.Detector)
    }
    assert {name for name in parts if f"{name}(" not in listed} == set()


NESTED = [
    agents.Delayed(
        agents.Batched(agents.BurnIn(agents.Floor(agents.GradientBandit(), 0.1), 5), 5), 2
    ),
    agents.Floor(agents.Restarting(agents.GaussianThompson(), agents.CUSUM(5), "global"), 0.1),
]


CONTEXTS = {
    False: envs.Bernoulli([0.2, 0.5, 0.8]),
    True: envs.Bernoulli(envs.LogisticMeans(3, 3, shared=False)),
    "PerContext": envs.Bernoulli(envs.Cases([[0.2, 0.5, 0.8], [0.8, 0.5, 0.2]])),
}


@pytest.mark.sweep
@pytest.mark.parametrize("agent", [NESTED[0], *AGENTS, *CONTEXTUAL_AGENTS, NESTED[1]], ids=repr)
def test_built_in_agents(agent):
    if hasattr(agent, "kernel"):  # for three arms
        agent = type(agent)(np.asarray(agent.kernel)[:3, :3])
    check_agent(agent, runs=2000)
    assert_as_plain_scan(
        agent, CONTEXTS.get(type(agent).__name__, CONTEXTS[reads_context(agent)]), 132
    )


@pytest.mark.sweep
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_built_in_environments(name):
    check_environment(ENVIRONMENTS[name], runs=1000)
    assert_as_plain_scan(agents.Uniform(), ENVIRONMENTS[name], 132)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "env"), SEVERAL_ARMS, ids=lambda x: repr(x)[:24])
def test_built_in_lists_and_duels(agent, env):
    check_agent(agent, runs=2000)
    check_environment(env, runs=1000)


COUNTER = itertools.count()


class PlainArgmax(agents.UCB):
    def select(self, key, state, t):
        return jnp.argmax(self.index(state, t))


class OffByOne(agents.UCB):
    def select(self, key, state, t):
        return super().select(key, state, t) + 1


class Misstated(agents.EpsilonGreedy):
    def probabilities(self, state, t):
        return agents.EpsilonGreedy(0.12).probabilities(state, t)


class Unnormalised(agents.Softmax):
    def probabilities(self, state, t):
        return jnp.exp(state.value)


class Impure(Always):
    def select(self, key, state, t):
        return (t + next(COUNTER)) % 2


class FixedFloat(Always):
    rate: float = eqx.field(static=True, default=0.5)


class ForgetsToReturn(Always):
    def update(self, state, pull):
        pass


class FadesThePrior(agents.GaussianThompson):
    def discount(self, state, factors):
        return state._replace(precision=state.precision * factors)


class Underflowing(jb.Agent):
    def init(self, arms, horizon):
        return jnp.zeros(arms)

    def select(self, key, state, t):
        explore_key, tie_key = jax.random.split(key)
        return jb.sampling.random_argmax(tie_key, state, jb.sampling.bernoulli(explore_key, 0.1))

    def update(self, state, pull):
        return state.at[pull.arm].set(0.1 * state[pull.arm] + 0.9 * pull.reward)


class KeepsTheCount(agents.UCB):
    def remove(self, state, pull):
        return state.remove(pull)._replace(count=state.count)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "agent, message",
    [
        (PlainArgmax(), "favours arm 0 by its position: at step 1"),
        (OffByOne(), "chose arm 3"),
        (Misstated(), "disagree with select"),
        (Unnormalised(), "do not sum to 1"),
        (Impure(), "retraced"),
        (FixedFloat(), "retrace for each value of rate"),
        (ForgetsToReturn(), "returned None"),
        (FadesThePrior(), "not reset to its prior"),
        (Underflowing(), "depends on float32.*float32_steps = 0"),
        (KeepsTheCount(), "does not undo update"),
    ],
    ids=repr,
)
def test_planted_faults_in_agents(agent, message):
    with pytest.raises(AssertionError, match=message):
        check_agent(agent)


class Clipped(envs.Family):
    def sample(self, key, mean, arm):
        return jnp.clip(mean + jax.random.normal(key), 0, 1)


class Reversed(envs.Gaussian):
    def reward(self, key, state, arm, t):
        return super().reward(key, state[::-1], arm, t)


class NotBinary(envs.Bernoulli):
    def sample(self, key, mean, arm):
        return mean


@pytest.mark.sweep
@pytest.mark.parametrize(
    "env, message",
    [
        (Clipped([0.5, 0.9]), "arm 1 are off by -0.2"),
        (Reversed(envs.NormalMeans(3)), "disagree with its means"),
        (NotBinary([0.5, 0.9]), "outside its support"),
    ],
    ids=repr,
)
def test_planted_faults_in_environments(env, message):
    with pytest.raises(AssertionError, match=message):
        check_environment(env)
