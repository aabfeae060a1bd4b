"""What a wrapper passes on, and what the engine may drop from a state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from tests.helpers import Always, assert_agrees, fed

COINS = envs.Bernoulli([0.2, 0.5, 0.7])


class Binarised(agents.Wrapper):
    def update(self, state, pull):
        return self.agent.update(state, pull._replace(reward=(pull.reward > 0).astype(float)))


@pytest.mark.slow
def test_a_wrapper_that_makes_ties_keeps_them():
    means = jax.scipy.special.ndtri(np.array([0.01, 0.02, 0.03, 0.05]))
    agent = Binarised(agents.EpsilonGreedy(0.1, 0.9))
    result = jb.simulate(agent, envs.Gaussian(means), runs=4000, steps=2000, record_at=1)
    assert_agrees(result.optimal.item(), result.optimal_se.item(), 0.543, 0.005)


class Undoes(agents.Wrapper):
    def update(self, state, pull):
        twice = self.agent.update(self.agent.update(state, pull), pull)
        return self.agent.discount(self.agent.remove(twice, pull), jnp.ones(3))


@pytest.mark.slow
@pytest.mark.parametrize("agent", [agents.GaussianThompson(), agents.LinUCB()], ids=repr)
def test_a_users_wrapper_may_call_any_documented_method(agent):
    env = envs.Gaussian(envs.LinearMeans(3, 2))
    result = jb.simulate([agent, Undoes(agent)], env, runs=8, steps=20)
    np.testing.assert_allclose(*result.run_regret.values, atol=1e-4)


class Odd(NamedTuple):
    x: jax.Array

    def trimmed(self, *_):
        raise AssertionError

    with_room = with_spare_capacity = trimmed


def test_no_method_is_looked_up_on_a_state():
    class Holder(Always):
        def init(self, arms, horizon):
            return Odd(jnp.zeros(()))

    assert jb.simulate(Holder(2), COINS, runs=1, steps=3).run_regret == 0


def test_a_window_undoes_what_the_wrapper_within_it_did():
    history = [(0, 5.0), (1, -2.0), (0, -1.0), (1, 7.0), (0, 3.0)]
    state = fed(agents.SlidingWindow(Binarised(agents.UCB()), 3), 2, history).inner
    assert state.value.tolist() == [0.5, 1] and state.count.tolist() == [2, 1]

    class Random(agents.Wrapper):
        def update(self, state, pull):
            return self.agent.update(state, pull._replace(reward=jax.random.uniform(pull.key)))

    with pytest.raises(TypeError, match=r"Random\.update cannot be undone"):
        jb.simulate(agents.SlidingWindow(Random(agents.UCB()), 3), COINS, runs=1, steps=5)


def test_a_plain_wrapper_offers_just_what_its_agent_does():
    methods = "probabilities posterior discount remove prepare recommend done".split()
    for agent in (agents.BetaThompson(), agents.TrackAndStop(), agents.Exp3(), Always()):
        assert [Binarised(agent).offers(x) for x in methods] == list(map(agent.offers, methods))
    assert not agents.Batched(agents.UCB(), 2).offers("remove")


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, own", [(agents.EpsilonGreedy(0.1, 0.5), []), (agents.MOSS(), ["state_horizon"])]
)
def test_replay_shows_no_bookkeeping(agent, own):
    names = [name for name in jb.replay(agent, COINS, steps=5) if name.startswith("state")]
    assert sorted(names) == sorted(["state_count", "state_value", *own])
