"""How time and memory grow with a study's size."""

import functools
import importlib.util
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure

import jaxbandit as jb
from benchmarks.measuring import RUNS, SIX, once, problem, python, rate, warm
from jaxbandit import agents, envs
from jaxbandit.execution import machine
from jaxbandit.execution.compiling import CompiledLoop
from jaxbandit.loop import precision
from jaxbandit.loop.plan import Accelerators

_CURVES = ("epsilon_greedy", "ucb", "gradient", "beta_thompson")


def _nanoseconds(sizes):
    """The wall time of one step of one run, for each label's (arms, runs, steps)."""
    return pd.DataFrame(
        {
            name: {
                label: 1000 / rate(SIX[name][0], problem(SIX[name][2], arms), runs, steps)
                for label, (arms, runs, steps) in sizes.items()
            }
            for name in _CURVES
        }
    )


def by_arms():
    """Nanoseconds per step of a run, by the number of arms"""
    counts = (2, 10, 32, 33, 101, 300, 1000, 10_000)
    return _nanoseconds(
        {
            arms: (arms, max(RUNS * 4 // arms // 256, 1) * 256, 1000 if arms < 1000 else 200)
            for arms in counts
        }
    )


def by_runs():
    """Nanoseconds per step of a run, by the number of runs (10 arms)"""
    counts = (1, 16, 17, 65, 300, 1000, 10**4, 10**6)
    return _nanoseconds(
        {
            runs: (10, runs, 10_000 if runs <= 1000 else 1000 if runs <= 10**4 else 100)
            for runs in counts
        }
    )


_PEAK = """
import time, numpy as np, jaxbandit as jb
from benchmarks.measuring import peak_bytes
grid = jb.grid(jb.agents.UCB, c=np.linspace(0.1, 4, {0}))
env = jb.envs.Gaussian(jb.envs.NormalMeans(10))
if {2} <= 1000:
    jb.simulate(grid[0], env, runs={1}, steps={2})
started = time.perf_counter()
jb.simulate(grid, env, runs={1}, steps={2})
print(time.perf_counter() - started, peak_bytes())
"""


def large_studies():
    """UCB on the testbed, each in a fresh process"""
    rows, single = {}, rate(agents.UCB(), problem(False), 1000, 1000)
    for size in ((1, 2000, 10**6), (1000, 1000, 1000), (10_000, 1000, 1000)):
        seconds, peak = map(float, python("-c", _PEAK.format(*size)).split())
        speed = np.prod(size) / seconds / 1e6
        rows["{:,} × {:,} runs × {:,} steps".format(*size)] = {
            "seconds": seconds,
            "M steps/s": speed,
            "× one agent, 1,000 runs": speed / single,
            "peak GB": peak / 1e9,
        }
    return pd.DataFrame(rows).T


def _tools(side, folder):
    sizes, env = {"runs": 1000, "steps": 1000, "progress": False}, problem(False)
    fields = {"epsilon": np.linspace(0, 0.5, side), "initial_value": np.linspace(0, 5, side)}
    grid, results = jb.grid(agents.EpsilonGreedy, **fields), []
    jb.simulate(grid[0], env, **sizes)
    timer = warm if side < 10 else once
    seconds = {"simulate": timer(lambda: results.append(jb.simulate(grid, env, **sizes)))}
    result, path = results[0], folder / "result.nc"

    def draw(plot, *args):
        plot(result, *args, ax=(figure := Figure(layout="constrained")).subplots())
        figure.savefig(folder / "plot.png")

    def panels():
        jb.plot.panels(result).savefig(folder / "plot.png")
        pyplot.close()

    other = result.assign_coords(seed=result.seed + 1)  # stands for a second job
    return seconds | {
        "simulate with a new store": once(jb.simulate, grid, env, store=folder / "store", **sizes),
        "simulate from a full store": once(jb.simulate, grid, env, store=folder / "store", **sizes),
        "tune": timer(jb.tune, grid, env, **sizes),
        "grid": warm(jb.grid, agents.EpsilonGreedy, **fields),
        "save": warm(jb.save, result, path),
        "load": warm(jb.load, path),
        "summary": warm(jb.summary, result),
        "compare": warm(jb.compare, result, grid[0]),
        "export": warm(jb.export, result, folder / "table.md"),
        "combine, two jobs": warm(jb.combine, [result, other]),
        "table": warm(jb.table, result),
        "export a table": warm(jb.export, jb.table(result), folder / "table.tex"),
        "plot.panels": warm(panels),
        "plot.curves": warm(draw, jb.plot.curves),
        "plot.parameter_study": warm(draw, jb.plot.parameter_study),
        "plot.heatmap": warm(draw, jb.plot.heatmap, "epsilon", "initial_value"),
    }


def tools():
    """Seconds for each tool, on ε-greedy grids of 1,000 runs × 1,000 steps"""
    table = {}
    for side in (3, 32, 100):
        with tempfile.TemporaryDirectory() as folder:
            table[f"{side**2:,} configurations"] = _tools(side, Path(folder))
    return pd.DataFrame(table)


def start_up():
    """The command line's start"""
    commands = ("--help", "list")
    return pd.DataFrame(
        {
            "seconds": {
                f"jaxbandit {word}": warm(python, "-m", "jaxbandit", word) for word in commands
            }
        }
    )


def gpu_census():
    """Compiled for an H100 and counted, not timed: 10 arms, 1,000 steps, by default 2¹⁸ runs"""
    if importlib.util.find_spec("jax_plugins") is None:
        sys.exit('gpu_census needs a CUDA compiler: pip install ".[census]"')
    rows = python("-m", "benchmarks.gpu_census", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    return pd.DataFrame(json.loads(rows)).T


def host_work():
    """The host's seconds for 10⁹ steps in an H100's layout, with a loop that does nothing"""
    values, testbed = np.linspace(0.01, 1, 1000), problem(False)
    studies = {
        "one agent": (agents.EpsilonGreedy(), testbed, 10**6),
        "1,000 agents": (jb.grid(agents.EpsilonGreedy, epsilon=values), testbed, 1000),
        "1,000 environments": (
            agents.EpsilonGreedy(),
            jb.grid(envs.Gaussian, means=testbed.means, sd=values),
            1000,
        ),
    }

    def fresh(contenders, problems, runs):
        precision._SCALES.clear()  # as in a first call
        jb.simulate(contenders, problems, runs=runs, steps=1000)

    def idle(loop):
        loop.function = lambda numbers, record_at, asked, state: state._replace(block=1)
        loop.empty_state = functools.cache(loop.empty_state)

    with (
        mock.patch.dict(os.environ, JAXBANDIT_CACHE="off"),
        mock.patch.object(machine, "cards", lambda: Accelerators(1, 60 * 10**9)),
        mock.patch.object(CompiledLoop, "compile", lambda loop: loop.function or idle(loop)),
    ):
        seconds = pd.Series({name: warm(fresh, *study) for name, study in studies.items()})
    return pd.DataFrame({"seconds": seconds, "time / one agent's": seconds / seconds.iloc[0]})
