"""Only like things are joined."""

import numpy as np
import optax
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.core.code_digest import code_digest, same_code
from tests.helpers import ROOT, Always, run_script

COINS = envs.Bernoulli([0.2, 0.5, 0.7])
SOURCE = """
import functools
import jax, jax.numpy as jnp, numpy as np, optax
import jaxbandit as jb

LEVELS = {"low": np.arange(3), "high": 2.5}

@jax.jit
def bonus(count, *, power=0.5):
    return LEVELS["high"] / (count + 1) ** power

class Mine(jb.agents.IndexAgent, jb.agents.AveragingAgent):
    '''A docstring.'''
    rate: float = 1.0

    def init(self, arms, horizon):
        return super().init(arms, horizon)

    def index(self, state, t):
        parts = [-x for x in (state.value, t) if x is not None]
        return jnp.where(t < 3, 0, bonus(state.count, power=0.5) - parts[0][:])
"""


def job(agent=Always(), env=COINS, seed=0, **options):
    return jb.simulate({"a": agent}, {"e": env}, runs=8, steps=5, seed=seed, **options)


def mine(old="", new=""):
    exec(SOURCE.replace(old, new), space := {"__name__": "mine"})
    return space["Mine"]()


@pytest.mark.parametrize(
    "old, new",
    [
        ("t < 3", "t <= 3"),
        ("2.5", "2.6"),
        ("+ 1", "- 1"),
        ("arange(3)", "arange(4)"),
        ("state.value, t", "t, state.value"),
        ("power=0.5)", "power=1)"),
        ("[:]", "[:2]"),
    ],
)
def test_an_edit_changes_the_digest(old, new):
    assert not same_code(str(code_digest(mine())), str(code_digest(mine(old, new))))


@pytest.mark.slow
def test_the_digest_is_the_same_in_any_process_and_python(tmp_path):
    code = SOURCE + "from jaxbandit.core.code_digest import code_digest\nprint(code_digest(Mine()))"
    assert run_script(tmp_path, code).strip() == str(code_digest(mine("A docstring", "Another")))
    assert same_code(str(code_digest(mine())), "f612b2a26ad0 (Python 3.0: 0)")


@pytest.mark.slow
def test_edited_code_is_refused_by_name(tmp_path):
    jb.save(first := job(mine()), tmp_path / "first.nc")
    assert jb.combine([jb.load(tmp_path / "first.nc"), job(mine(), seed=1)]).runs == 16
    with pytest.raises(ValueError, match="The code of 'a' differs"):
        jb.combine([first, job(mine("2.5", "9"), seed=1)])
    optimizers = (lambda x: optax.sgd(x), lambda x: optax.sgd(2 * x))
    with pytest.raises(ValueError, match="The code of 'a' differs"):
        jb.combine(
            [job(agents.GradientBandit(optimizer=x), seed=i) for i, x in enumerate(optimizers)]
        )


class Over(jb.Recorder):
    level: float

    def final(self, record, state):
        return {"over": self.level}


@pytest.mark.slow
def test_recorders_and_metrics_must_be_the_same():
    assert jb.combine([job(keep=Over(0.5)), job(keep=Over(0.5), seed=1)]).over.size == 16
    with pytest.raises(ValueError, match=r"over was recorded by Over\(level=0.5\) in one"):
        jb.combine([job(keep=Over(0.5)), job(keep=Over(5), seed=1)])
    metrics = (lambda state, step: step.t, lambda state, step: step.arm)
    with pytest.raises(ValueError, match="x was recorded by different code"):
        jb.combine([job(metrics={"x": f}, seed=i) for i, f in enumerate(metrics)])


@pytest.mark.parametrize("one, other", [([1], [2]), (1, 2), ([0, 1, 2], [2, 1, 0])])
def test_different_arms_are_not_pooled(one, other):
    x, y = job(keep="arms"), job(keep="arms", seed=1)
    assert jb.combine([x.sel(arm=one), y.sel(arm=one)]).runs == 16
    with pytest.raises(ValueError, match="different parts of arm"):
        jb.combine([x.sel(arm=one), y.sel(arm=other)])


@pytest.mark.slow
def test_results_of_the_release_still_join():
    old = jb.load(ROOT / "tests" / "data" / "format-2-best-arm.nc").sel(agent=["LUCB(delta=0.1)"])
    envs_ = [envs.Bernoulli([0.02, 0.05, 0.5, 0.5]), envs.Gaussian([0, 0, 0, 1], 2)]
    joined = jb.combine([old, jb.simulate(agents.LUCB(0.1), envs_, runs=8, steps=50)])
    assert joined.runs.values.tolist() == [[28, 8]] and joined.agent_sd.values.tolist() == [[1, 2]]
    old = jb.load(ROOT / "tests" / "data" / "format-2-table.nc")
    assert (
        jb.combine([old, jb.simulate(agents.UCB(), envs.Table(np.eye(3)), runs=8, steps=3)]).runs
        == 28
    )
