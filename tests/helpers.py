"""What several test files share."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit import envs
from jaxbandit.core.interaction import Interaction
from jaxbandit.core.states import cast_like
from jaxbandit.loop.freshness import CodeVersion
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.precision import precision_for, scale_of
from jaxbandit.vectorize import philox

ROOT = Path(__file__).parents[1]
TESTBED = envs.Gaussian(envs.NormalMeans(10))


class Always(jb.Agent):
    arm: int = 0

    def init(self, arms, horizon):
        return ()

    def select(self, key, state, t):
        return self.arm

    def update(self, state, pull):
        return state


def assert_agrees(value, error, reference, reference_error=0.0):
    """A Monte Carlo figure passes within four combined standard errors."""
    margin = 4 * np.hypot(error, reference_error)
    assert np.all(np.abs(np.asarray(value) - reference) <= margin), (value, reference, margin)


def assert_share(happened, chance):
    happened = np.asarray(happened)
    assert_agrees(happened.mean(0), np.sqrt(chance * (1 - chance) / len(happened)), chance)


def fed(agent, arms, history, horizon=1000):
    """The state after the (arm, reward) pairs, driven by hand."""
    state, update = agent.init(arms, horizon), jax.jit(agent.update)
    for t, (arm, reward) in enumerate(history, 1):
        state = update(state, jb.Pull(jnp.int32(arm), jnp.asarray(reward, float), t))
    return state


def choices(agent, state, t, draws=20_000):
    keys = jax.random.split(jax.random.key(0), draws)
    return np.asarray(jax.jit(jax.vmap(lambda key: agent.select(key, state, t)))(keys))


def python_command(*args, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"} | variables
    return {"args": [sys.executable, *map(str, args)], "env": environment, "encoding": "utf-8"}


def run_script(folder, code, *args, **variables):
    """Run code as a user's script in a fresh process, and return what it printed."""
    (script := folder / "script.py").write_text(textwrap.dedent(code), encoding="utf-8")
    command = python_command(script, *args, **variables)
    done = subprocess.run(**command, cwd=folder, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def compiles():
    """A list that gets an entry for each program that XLA compiles."""
    events = []

    def listener(event, duration, **_):
        if "backend_compile" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)


def assert_as_plain_scan(result, agent, env, runs=8):
    """The study's first runs are those of a plain `lax.scan` of one step, on the same keys."""
    steps, seed = result.steps.item(), philox.halves(np.uint64(result.seed.item()))
    precision = precision_for(agent, None, scale_of(env, steps, CodeVersion()), steps, None)
    numbers, static = Participants(agent, env, ()).split(precision)

    def one_run(numbers, run):
        agent, env, *_ = Participants.joined(numbers, static)
        key, interaction = philox.key(seed, 0, run), Interaction(agent, env, steps, precision)

        def step(states, t):
            after, seen, _ = interaction.step(key, states, t)
            return cast_like(states, after), (seen.reward, seen.regret)

        return jax.lax.scan(step, interaction.start(key)[0], np.arange(1, steps + 1))[1]

    with jax.enable_x64(True):
        lowered = jax.jit(one_run).lower(numbers, np.uint32(0))
        plain = lowered.compile({"xla_backend_optimization_level": 0})
        expected = np.array([plain(numbers, np.uint32(run)) for run in range(runs)], float).sum(2)
    ours = np.c_[result.run_reward.values.ravel(), result.run_regret.values.ravel()][:runs]
    # Rounding may settle a near tie the other way in a rare run.
    assert np.isclose(ours, expected, rtol=1e-4, atol=1e-4).all(1).sum() >= runs - 1
