"""Timing, and the problems that are timed."""

import importlib.util
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import jax

import jaxbandit as jb
from jaxbandit import agents, envs

ON_CPU = jax.default_backend() == "cpu"
HAS_NUMBA = importlib.util.find_spec("numba") is not None
RUNS = 20_000 if ON_CPU else 2**20  # enough to fill the device
_LONG = 20  # seconds; work that takes longer is timed once, compiling included

# By the Numba baseline's names: our agent, its parameter there, and whether rewards are 0 or 1.
SIX = {
    "epsilon_greedy": (agents.EpsilonGreedy(0.1), 0.1, False),
    "ucb": (agents.UCB(2), 2, False),
    "gradient": (agents.GradientBandit(0.1), 0.1, False),
    "gaussian_thompson": (agents.GaussianThompson(), 0, False),
    "beta_thompson": (agents.BetaThompson(), 0, True),
    "kl_ucb": (agents.KLUCB(), 0, True),
}


def problem(bernoulli, arms=10):
    return (
        envs.Bernoulli(envs.UniformMeans(arms))
        if bernoulli
        else envs.Gaussian(envs.NormalMeans(arms))
    )


def figure_agents():
    """The 25 configurations of Sutton & Barto's figure 2.6."""
    return [
        *jb.grid(agents.EpsilonGreedy, epsilon=[2.0**i for i in range(-7, -1)]),
        *jb.grid(agents.GradientBandit, step_size=[2.0**i for i in range(-5, 2)]),
        *jb.grid(agents.UCB, c=[2.0**i for i in range(-4, 3)]),
        *jb.grid(
            agents.EpsilonGreedy, epsilon=0, step_size=0.1, initial_value=[0.25, 0.5, 1, 2, 4]
        ),
    ]


def once(function, *args, **options):
    started = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - started


def cold_and_warm(function, *args, **options):
    """Seconds for the first call, and for the best of the calls in the next second or so."""
    cold, later = once(function, *args, **options), []
    while cold < _LONG and sum(later) < 1 and len(later) < 20:
        later.append(once(function, *args, **options))
    return cold, min([cold, *later])


def warm(function, *args, **options):
    return cold_and_warm(function, *args, **options)[1]


def rate(agent, env, runs, steps, **options):
    """Million steps a second through `jb.simulate`, warm."""
    return (
        runs
        * steps
        / 1e6
        / warm(jb.simulate, agent, env, runs=runs, steps=steps, progress=False, **options)
    )


def numba_seconds(name, parameter, arms, runs, steps):
    if not HAS_NUMBA:
        return float("nan")
    from benchmarks import numba_baseline

    numba_baseline.simulate(name, parameter, 2, 2, 2)
    return warm(numba_baseline.simulate, name, parameter, arms, runs, steps)


def peak_bytes():
    """This process's most memory. On Linux, `getrusage` would count its parent's too."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def python(*args, **variables):
    """Run a fresh interpreter in the repository, and return what it printed."""
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # a GPU with this process
    done = subprocess.run(
        [sys.executable, *args],
        env=os.environ | sharing | variables,
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"A measurement failed:\n{done.stderr}")
    return done.stdout
