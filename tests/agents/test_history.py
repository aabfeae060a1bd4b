import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import agents, envs, sampling
from tests.helpers import assert_as_plain_scan


def test_a_history_keeps_the_latest_pulls_and_masks_the_rest():
    history = agents.History.empty(4, {"x": jnp.zeros(2)})
    for t in range(1, 7):
        history = history.add(jb.Pull(t % 3, 10.0 * t, t, context={"x": jnp.full(2, t)}))
        kept = list(range(max(t - 3, 1), t + 1))
        pulls = jax.tree.map(lambda x, mask=history.mask: x[mask], history.pulls)
        assert sorted(pulls.t.tolist()) == kept
        np.testing.assert_array_equal(pulls.reward, 10 * pulls.context["x"][:, 1])


def test_a_batch_is_drawn_evenly_from_the_pulls_so_far():
    history = agents.History.empty(100)
    for t in range(1, 8):
        history = history.add(jb.Pull(0, t, t))
    drawn = np.asarray(history.batch(jax.random.key(0), 7000).reward, int)
    assert set(drawn) == set(range(1, 8))
    assert stats.chisquare(np.bincount(drawn)[1:]).pvalue > 1e-3


class Remembering(jb.Agent):
    """Greedy on sums over its whole history, which has `room` places."""

    room: int

    def init(self, arms, horizon):
        return agents.History.empty(self.room), jnp.arange(arms)

    def select(self, key, state, t):
        history, arms = state
        own = (history.pulls.arm[None, :64] == arms[:, None]) & history.mask[None, :64]
        total = jnp.sum(own * history.pulls.reward[None, :64], 1)
        return sampling.random_argmax(key, (total + 1) / (own.sum(1) + 1))

    def update(self, state, pull):
        return state[0].add(pull), state[1]


@pytest.mark.slow
def test_a_large_state_in_batches_learns_as_a_small_one_does():
    small, large = (agents.Batched(Remembering(room), 7) for room in (64, 5000))
    assert small.init(3, 60).queue is None and large.init(3, 60).learning is None
    coins = envs.Bernoulli([0.2, 0.5, 0.7])
    result = jb.simulate([small, large], coins, runs=12, steps=60)
    np.testing.assert_array_equal(*result.run_regret.values)
    assert_as_plain_scan(large, coins, 5, 30)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: agents.Delayed(a, 2)], ids=["", "Delayed"])
def test_a_nan_written_to_a_large_history_is_found_at_its_step(wrap):
    class Spoiling(Remembering):
        def update(self, state, pull):
            return super().update(state, pull._replace(reward=jnp.where(pull.t == 70, jnp.nan, 1)))

    agent = wrap(Spoiling(5000))
    with pytest.raises(jb.SimulationError, match=r"step 7[02]\b.*NaN in the agent's state"):
        jb.simulate(agent, envs.Bernoulli([0.2, 0.7]), runs=3, steps=200)
