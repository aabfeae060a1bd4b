"""What the engine cannot do, or a later JAX drops, costs speed and never the result."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.loop.precision import RewardScale
from jaxbandit.vectorize import xla
from jaxbandit.vectorize.rules.table import RULES
from tests.helpers import assert_as_plain_scan, run_script

COINS = envs.Bernoulli([0.2, 0.5, 0.7])
SCALE = RewardScale(False, 1, 0.2, True, 1, 0, False, 10**5, True)
pytestmark = pytest.mark.usefixtures("nothing_compiled")


def broken(*args):
    raise AttributeError("gone")


def check(agent=agents.GaussianThompson(), runs=8, **options):
    checked = assert_as_plain_scan(agent, COINS, runs, 71)
    if options:
        result = jb.simulate(agent, COINS, runs=runs, steps=71, **options)
        np.testing.assert_array_equal(result.run_regret.squeeze(), checked.run_regret)


@pytest.mark.slow
def test_an_unknown_compiler_option_is_left_out(monkeypatch):
    usual = dict(xla.supported(xla.CPU_OPTIONS))
    monkeypatch.setitem(xla.CPU_OPTIONS, "xla_cpu_dropped_long_ago", True)
    assert xla.supported(xla.CPU_OPTIONS) == usual
    check()


@pytest.mark.slow
def test_a_hint_that_fails_is_left_out(monkeypatch):
    monkeypatch.setattr(xla.xla_metadata, "xla_metadata_call", broken)
    monkeypatch.setattr(xla, "_FEW_OPERATIONS", 0)
    check()


@pytest.mark.slow
def test_a_rule_that_fails_falls_back_to_vmap(monkeypatch):
    monkeypatch.setitem(RULES, "add", broken)
    with pytest.warns(UserWarning, match=r"plain jax\.vmap.*gone"):
        check()


@pytest.mark.slow
@pytest.mark.parametrize("runs, record_at", [(8, 3), (40, None)])
def test_narrow_blocks_are_a_plain_scan(runs, record_at):
    check(
        agents.Delayed(agents.SlidingWindow(agents.EpsilonGreedy(), 9), 2),
        runs,
        record_at=record_at,
    )


class Mutating(agents.IndexAgent, agents.AveragingAgent):
    def index(self, state, t):
        first, second = (jax.new_ref(jax.numpy.zeros(3)) for _ in range(2))
        first[...] += state.value
        second[...] += 1 / (state.count + 0.1)
        return first[...] + 2 * second[...]


@pytest.mark.slow
def test_mutable_arrays_run_with_plain_vmap():
    check(Mutating())


@pytest.mark.slow
def test_users_settings(tmp_path):
    code = """
        import jax, jaxbandit as jb

        agent = jb.agents.BurnIn(jb.agents.BetaThompson(), 2)
        study = agent, jb.envs.Bernoulli([0.2, 0.5, 0.7])
        result = jb.simulate(*study, runs=8, steps=9, keep="estimates")
        print(result.run_reward.sum().item())
    """
    flags = "DISABLE_JIT DEBUG_KEY_REUSE DEBUG_NANS DEBUG_INFS CHECK_TRACER_LEAKS ENABLE_X64 SCAN3"
    settings = {f"JAX_{flag}": "1" for flag in flags.split()}
    settings |= {"JAX_NUMPY_DTYPE_PROMOTION": "strict", "JAX_TRANSFER_GUARD": "disallow"}
    study = agents.BurnIn(agents.BetaThompson(), 2), COINS
    expected = jb.simulate(*study, runs=8, steps=9).run_reward.sum()
    assert float(run_script(tmp_path, code, **settings)) == expected


def test_a_wrapper_is_an_argument_of_jit():
    @jax.jit
    def regret(agent):
        return jb.rollout(agent, COINS, jax.random.key(0), 3).regret.sum()

    with jax.numpy_dtype_promotion("strict"):
        assert np.isfinite(regret(agents.Delayed(agents.UCB(), 3)))


@pytest.mark.slow
def test_two_arms_in_float64_and_few_lanes_do_not_abort_the_compiler(tmp_path):
    code = """
        import jaxbandit as jb

        run = jb.replay(jb.agents.EpsilonGreedy(0.5), jb.envs.Gaussian([1e6, 1e6 + 9]), steps=40)
        print(run.state_value.dtype, *run.probabilities[-1].values)
    """
    assert run_script(tmp_path, code).split() == ["float64", "0.25", "0.75"]


@pytest.mark.slow
def test_plain_vmap_uses_none_of_the_rewrites(monkeypatch):
    for name in "lifting.lifted hoisting.hoist_timed batching.evaluate program._chosen".split():
        monkeypatch.setattr(f"jaxbandit.vectorize.{name}", broken)
    monkeypatch.setattr("jaxbandit.core.bookkeeping.trim", broken)
    monkeypatch.setattr("jaxbandit.loop.faults._alternatives", broken)
    monkeypatch.setattr("jaxbandit.api.preparing.scale_of", lambda *_: SCALE)
    monkeypatch.setitem(xla.CPU_OPTIONS, "xla_backend_optimization_level", broken)
    assert_as_plain_scan(agents.Delayed(agents.EpsilonGreedy(), 2), COINS, plain_vmap=True)
