"""What several test files share."""

import contextlib
import functools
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
from jaxbandit.core.confidence import fitted
from jaxbandit.core.context import reads_context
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


class EveryStep(jb.Recorder):
    """Keeps each run's arm and reward at every step."""

    def first_record(self, state, step, horizon):
        return step.arm, step.reward

    def update(self, record, state, step):
        return step.arm, step.reward

    def run_snapshots(self, record, state):
        return {"pulled": record[0], "paid": record[1]}

    def final(self, record, state):
        return {}


def assert_as_plain_scan(agent, env, runs=8, steps=60, **options):
    """Every step of every run of a study is that of a plain `lax.scan` on the same keys.

    The scan calls only documented methods, on the full state. It follows the study's pulls, so
    that a near tie which rounding settles the other way counts once.
    """
    result = jb.simulate(agent, env, runs=runs, steps=steps, keep=EveryStep(), **options).squeeze(
        ("agent", "env")
    )
    env_float64, float64 = (
        x.item() == "float64" for x in (result.precision, result.state_precision)
    )
    agent, seed = fitted(agent, env, steps), philox.halves(np.uint64(result.seed.item()))

    def cast(tree):
        return jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, tree)

    def one_step(key, states, row):
        (state, world), (t, arm) = states, row
        keys = jax.random.split(jax.random.fold_in(key, t), 4)
        with jax.enable_x64(env_float64):
            context, means = env.context(world, t), env.means(world, t)
            reward = env.reward(keys[1], world, arm, t).astype(float)
            felt = jb.Pull(arm, reward, t, jax.random.fold_in(keys[3], 2**32 - 1), None, context)
            world = env.advance(keys[3], env.update(world, felt), t)
        with jax.enable_x64(float64):
            seen = cast(context) if reads_context(agent) else None
            deciding = jb.in_context(agent, seen)
            choice, offers = deciding.select(keys[0], state, t), deciding.offers("probabilities")
            chance = deciding.probabilities(state, t)[arm] if offers else None
            state = deciding.update(state, jb.Pull(arm, cast(reward), t, keys[2], chance, seen))
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), (state, world), states)
        return after, (choice, reward, means.max() - means[arm])

    def one_run(run, arms):
        key = philox.key(seed, 0, run)
        with jax.enable_x64(env_float64):
            world = env.init(jax.random.fold_in(key, 0))
            context = env.context(world, jnp.int32(1))
        with jax.enable_x64(float64):
            deciding = jb.in_context(agent, cast(context))
            state = deciding.init(env.arms, steps)
            if deciding.offers("prepare"):
                state = deciding.prepare(jax.random.fold_in(key, 2**32 - 2), state)
            start = jax.tree.map(jnp.asarray, (state, world))
        rows = np.arange(1, steps + 1, dtype=np.int32), arms
        return jax.lax.scan(functools.partial(one_step, key), start, rows)[1]

    pulled = result.pulled.values.astype(np.int32)
    with jax.enable_x64(True):
        lowered = jax.jit(one_run).lower(np.uint32(0), pulled[0])
        plain = lowered.compile({"xla_backend_optimization_level": 0})
        found = np.array([plain(np.uint32(run), pulled[run]) for run in range(runs)], float)
    ends = result.stopped_at.values[:, None] if "stopped_at" in result else steps
    going = np.broadcast_to(np.arange(steps) < ends, pulled.shape)
    assert (found[:, 0] != pulled)[going].mean() < 0.002
    np.testing.assert_allclose(result.paid.values[going], found[:, 1][going], rtol=1e-4, atol=1e-4)
    regret = (found[:, 2] * going).cumsum(1)
    np.testing.assert_allclose(result.run_regret, regret[:, -1], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(result.regret, regret.mean(0), rtol=1e-4, atol=1e-4)
    return result
