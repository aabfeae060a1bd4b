"""The same studies through `simulate`, a study file and `rollout`."""

import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from benchmarks.measuring import cold_and_warm, warm
from jaxbandit import rollout
from jaxbandit.studies.study import Study

_COINS = 'type = "Bernoulli", means = { type = "UniformMeans", arms = 7 }'
_LINEAR = 'type = "Gaussian", means = { type = "LinearMeans", arms = 6, dimension = 12 }'
_POINTS = np.linspace(0, 1, 60)
_KERNEL = np.exp(-np.abs(_POINTS[:, None] - _POINTS) / 0.3).tolist()
_SMOOTH = f'type = "Gaussian", means = {{ type = "GaussianProcessMeans", kernel = {_KERNEL} }}'
_DUELS = (0.5 + np.subtract.outer(np.arange(6), np.arange(6)) / 15).tolist()
_LISTS = f'type = "Cascade", size = 3, env = {{ {_COINS} }}'

# An agent, an environment, further options, and the runs of the large size
_FEATURES = {
    "UCB": ('type = "UCB"', _COINS, "", 30_000),
    "a trace": ('type = "BetaThompson"', _COINS, 'trace = "all"', 3000),
    "Gittins": ('type = "Gittins", discount = 0.9', _COINS, "", 3000),
    "InformationDirected": ('type = "InformationDirected"', _COINS, "", 300),
    "a cascade": ('type = "MultiplePlay", size = 3, agent = { type = "UCB" }', _LISTS, "", 3000),
    "duels": ('type = "RUCB"', f'type = "Duels", preferences = {_DUELS}', "", 3000),
    "GPUCB": (f'type = "GPUCB", kernel = {_KERNEL}', _SMOOTH, "", 300),
    "SquareCB": ('type = "SquareCB"', _LINEAR, "", 300),
    "NeuralUCB": ('type = "NeuralUCB"', _LINEAR, "", 30),
}


def _timed(path):
    study = Study.read(path)
    (agent,), (env,) = study.agents.values(), study.envs.values()
    keys = jax.random.split(jax.random.key(0), study.options["runs"])

    def as_a_file():
        again = Study.read(path)
        again.rehearse()
        again.write(again.simulate(), path.parent, "result")

    @jax.jit
    @jax.vmap
    def regrets(key):
        return rollout(agent, env, key, study.options["steps"]).regret.sum()

    cold, seconds = cold_and_warm(study.simulate)
    rolled = cold_and_warm(lambda: regrets(keys).block_until_ready())
    return {
        "simulate, first call, s": cold,
        "simulate, s": seconds,
        "a study file adds, s": warm(as_a_file) - seconds,
        "rollout, first call, s": rolled[0],
        "rollout's time / simulate's": rolled[1] / seconds,
    }


def interfaces():
    """Each feature by (runs, steps). A study file also writes its result, tables and plot"""
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.toml")
        for name, (agent, env, options, many) in _FEATURES.items():
            for runs, steps in (12, 170), (many, 730):
                tables = f"agents = {{ {agent} }}\nenvs = {{ {env} }}"
                path.write_text(f"runs = {runs}\nsteps = {steps}\n{options}\n{tables}")
                rows[f"{name} {runs, steps}"] = _timed(path)
    return pd.DataFrame(rows).T
