"""A result comes from the code and values as they are now."""

import random
import types
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.loop import freshness
from jaxbandit.loop.freshness import CodeVersion
from jaxbandit.loop.sample import draw_sample
from tests.helpers import Always, compiles

ARMS = envs.Gaussian([2, 1, 0], sd=0)  # so the regret of one step is the arm
ARM, OPTIMISER, CONFIG = 0, optax.sgd(0.0), types.SimpleNamespace(arm=0)
HELPER = jax.jit(lambda: 0)


@jax.jit
def jitted():
    return ARM


def body(carry, _):
    return carry + ARM, None


class Reads(Always):
    choose: Callable = None
    config: object = None

    def select(self, key, state, t):
        return jnp.asarray(self.choose(self)).astype(int)


BOX = types.SimpleNamespace(arm=0)


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "read, owner, name, edited",
    [
        (lambda _: ARM, None, "ARM", 1),
        (lambda _: jitted(), None, "ARM", 1),
        (lambda _: jax.lax.scan(body, 0, length=1)[0], None, "ARM", 1),
        (lambda _: jax.grad(lambda x: x * jitted())(1.0), None, "ARM", 1),
        (lambda _: HELPER(), None, "HELPER", jax.jit(lambda: 1)),
        (
            lambda _: OPTIMISER.update(-1.0, OPTIMISER.init(0.0))[0],
            None,
            "OPTIMISER",
            optax.sgd(1.0),
        ),
        (lambda _: (lambda config: config.arm)(CONFIG), CONFIG, "arm", 1),
        (lambda agent: agent.config.arm, BOX, "arm", 1),
    ],
)
def test_an_edit_is_noticed(read, owner, name, edited, monkeypatch, tmp_path):
    def arm():
        return jb.simulate(Reads(0, read, BOX), ARMS, runs=1, steps=1, store=tmp_path).regret.item()

    assert arm() == 0
    with compiles() as events:
        assert arm() == 0
    assert not events
    monkeypatch.setitem(globals() if owner is None else vars(owner), name, edited)
    assert arm() == 1


@pytest.mark.slow
def test_an_edit_to_a_built_in_agent_is_noticed(monkeypatch):
    assert jb.simulate(agents.UCB(), ARMS, runs=8, steps=1).regret_se > 0
    monkeypatch.setattr(agents.UCB, "index", lambda self, state, t: jnp.arange(3.0))
    assert jb.simulate(agents.UCB(), ARMS, runs=8, steps=1).regret == 2


class Drawing(envs.Family):
    draw: Callable = None

    def sample(self, key, mean, arm):
        return mean + self.draw()


HIDDEN = {"generator": np.random.default_rng(0).random}


@pytest.mark.parametrize(
    "draw",
    [
        stats.norm.rvs,
        lambda: np.random.default_rng().normal(),
        # These nearly always give the same program twice.
        lambda: np.random.default_rng().random() < 1e-9,
        lambda: np.random.default_rng(1).normal(),
        lambda: np.random.RandomState(1).normal(),
        lambda: stats.bernoulli.rvs(1e-9),
        lambda: HIDDEN["generator"]() < 1e-9,
        lambda: random.random() < 1e-9,
        lambda: random.SystemRandom().random() < 1e-9,
    ],
)
@pytest.mark.usefixtures("thawed")
def test_a_draw_from_outside_jax_is_refused(draw):
    draw_sample(Drawing([0, 1], lambda: 0), 1, CodeVersion())
    with pytest.raises(TypeError, match=r"Draw with jax\.random"):
        jb.simulate(Always(), Drawing([0, 1], draw), runs=1, steps=1)


def test_a_users_own_error_is_traced_once():
    calls = []

    def fail(agent):
        calls.append(1)
        raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        jb.simulate(Reads(0, fail), ARMS, runs=1, steps=1)
    assert len(calls) == 1


def test_a_callback_reaches_the_list_of_its_own_call():
    def logged():
        log = []
        agent = Reads(0, lambda _: jax.debug.callback(log.append, 1) or 0)
        jb.simulate(agent, ARMS, runs=1, steps=1)
        return log

    first = logged()
    count = len(first)
    assert len(logged()) == len(first) == count > 0


def test_unchanged_code_adds_nothing_to_jaxs_caches():
    def study(bonus):
        jb.simulate(Reads(0, lambda _: jitted(), BOX), envs.Gaussian([bonus, 0]), runs=1, steps=1)
        return set(freshness._CACHE_KEYS)

    study(1)
    assert study(2) == study(3) == study(4)


def test_code_that_reads_a_file_is_traced_at_every_call(tmp_path):
    agent = Reads(0, lambda _, path=str(tmp_path / "arm.txt"): np.loadtxt(path))
    for arm in (0, 1):
        (tmp_path / "arm.txt").write_text(str(arm))
        assert jb.simulate(agent, ARMS, runs=1, steps=1).regret == arm
