"""Mistakes never become a plausible curve."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import envs
from jaxbandit.core import progress_bar
from tests.helpers import Always, python_command

RNG = np.random.default_rng(0)
NOISE = envs.Gaussian([0, 0, 0])


class Made(jb.Agent):
    choose: Callable = lambda key, state, t: 0
    learn: Callable = lambda state, pull: state

    def init(self, arms, horizon):
        return {"q": jnp.zeros(arms)}

    def select(self, key, state, t):
        return self.choose(key, state["q"], t)

    def update(self, state, pull):
        return {"q": self.learn(state["q"], pull)}


def spoil(pull):
    return jnp.where(pull.t == 37, jnp.nan, 1)


@pytest.mark.parametrize(
    "agent, cause",
    [
        (Made(choose=lambda key, q, t: jnp.where(t == 37, 3, 0)), "arm 3, but the arms are 0 to 2"),
        (Made(choose=lambda key, q, t: jnp.where(t == 37, -1, 0)), "arm -1"),
        (
            Made(learn=lambda q, pull: q.at[pull.arm].add(spoil(pull))),
            r"NaN in the agent's state\['q'\]",
        ),
        (Made(learn=lambda q, pull: q.at[pull.arm].set(spoil(pull))), "NaN in the agent's state"),
        (Made(learn=lambda q, pull: jnp.full(3, spoil(pull))), "NaN in the agent's state"),
    ],
)
def test_a_fault_names_the_agent_run_and_step_even_if_it_passes(agent, cause):
    with pytest.raises(jb.SimulationError, match=f"mine in Gaussian.*, run 0, step 37: .*{cause}"):
        jb.simulate({"mine": agent}, NOISE, runs=10, steps=100)


@pytest.mark.sweep
@pytest.mark.parametrize("arms", [3, 70])
@pytest.mark.parametrize("wrapper, step", [(jb.agents.Batched, 37), (jb.agents.Delayed, 42)])
def test_a_passing_nan_is_caught_inside_a_wrapper(wrapper, step, arms):
    agent = wrapper(Made(learn=lambda q, pull: q.at[pull.arm].set(spoil(pull))), 5)
    with pytest.raises(jb.SimulationError, match=f"step {step}: NaN in the agent's state"):
        jb.simulate(agent, envs.Gaussian([0] * arms), runs=10, steps=100)


class Spiky(envs.Family):
    def sample(self, key, mean, arm):
        draw = jax.random.uniform(key)
        return jnp.where(draw < 2e-5, jnp.nan, draw)


@pytest.mark.slow
def test_a_rare_nan_reward_is_traced_to_its_run_and_step():
    env = Spiky([0.5, 0.5])
    with pytest.raises(jb.SimulationError, match="the reward is NaN") as caught:
        jb.simulate(Always(), env, runs=5000, steps=100)
    run, step = (
        int(str(caught.value).split(word)[1].split()[0].strip(",:")) for word in ("run ", "step ")
    )
    unchecked = jb.simulate(Always(), env, runs=5000, steps=100, checks=False, trace=[run])
    assert np.flatnonzero(unchecked.trace_reward.isnull())[0] == step - 1
    # A block's spare lanes hold later runs, whose faults are none of this study's.
    first = np.flatnonzero(unchecked.run_reward.isnull())[0]
    assert np.isfinite(jb.simulate(Always(), env, runs=first, steps=100).reward_se).all()
    assert np.isfinite(jb.replay(Always(), env, run=first + 1, steps=100).reward).all()


@pytest.mark.parametrize(
    "agent, advice",
    [
        (Made(choose=lambda key, q, t: 1 if t > 3 else 0), r"Python `if`.*line \d+.*jnp.where"),
        (Made(choose=lambda key, q, t: int(np.asarray(q).argmax())), "jax.numpy in place of numpy"),
        (Made(choose=lambda key, q, t: np.random.randint(3)), "Draw with jax.random"),
        (Made(choose=lambda key, q, t: int(RNG.random() < 0.1)), "Draw with jax.random"),
        (Made(choose=lambda key, q, t: q[0]), "must return an integer"),
        (Made(choose=lambda key, q, t: jnp.zeros(1, int)), "must return one number"),
        (
            Made(learn=lambda q, pull: jnp.append(q, 1)),
            r"shape of state\['q'\] from \(3,\) to \(4,\).*full size",
        ),
        (Made(learn=lambda q, pull: (q, q)), "keeps its structure"),
    ],
)
@pytest.mark.usefixtures("thawed")
def test_untraceable_code_gets_advice(agent, advice):
    with pytest.raises(TypeError, match=advice):
        jb.simulate(agent, NOISE, runs=10, steps=10)


def test_a_bar_appears_only_for_long_work(monkeypatch, capsys):
    jb.simulate(Always(), NOISE, runs=10, steps=10)
    jb.simulate(Always(), NOISE, runs=10, steps=10, progress=True)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress_bar, "_PATIENCE", -1)
    jb.simulate(Always(), NOISE, runs=10, steps=10)  # not a terminal
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    jb.simulate(Always(), NOISE, runs=10, steps=10)
    assert "100%" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_work_that_would_take_days():
    code = """
import signal, jaxbandit as jb
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
study = jb.agents.UCB(), jb.envs.Gaussian([0, 1])
jb.simulate(*study, runs=10**4, steps=10**9, progress=True)
"""
    with subprocess.Popen(**python_command("-c", code), stderr=subprocess.PIPE) as child:
        try:
            child.stderr.read(1)  # the bar
            time.sleep(3)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()


def test_ctrl_c_that_jax_reports_as_its_own_error_is_still_ctrl_c():
    def made(env, steps):
        raise ValueError("Cache keys should be comparable.\nTraceback:\nKeyboardInterrupt: ")

    with pytest.raises(KeyboardInterrupt):
        jb.simulate(made, envs.Bernoulli([0.2, 0.5]), runs=1, steps=1)


def test_ctrl_c_during_a_garbage_collection_is_not_lost(request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))

    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def made(env, steps):
        Interrupted()
        return jb.agents.UCB()

    with pytest.raises(KeyboardInterrupt):
        jb.simulate(made, envs.Bernoulli([0.2, 0.5, 0.7]), runs=10**5, steps=10**6)
