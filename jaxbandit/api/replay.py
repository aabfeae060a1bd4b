"""One run of a study, with the agent's state."""

from typing import Any

import numpy as np
import xarray as xr

from jaxbandit.api import arguments
from jaxbandit.api.preparing import is_wide
from jaxbandit.api.traces import steps_of, tracing_cell
from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import whole_number
from jaxbandit.core.environment import Environment
from jaxbandit.core.pairing import require_runnable, require_suited
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.tracing import Setting
from jaxbandit.results import labels


def replay(
    agent: Agent,
    env: Environment,
    *,
    run: int = 0,
    steps: int,
    seed: int = 0,
    stop: StopRule | None = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """That one run of a study with the same steps and seed, step by step.

    The Dataset holds `arm`, `reward`, cumulative `regret`, the true `means`, the agent's
    `probabilities` if it has them, and its state after each step, as `state_value` and so on.
    The dimension over arms is called `action`, since `arm` is the choice.
    """
    agents = arguments.labelled_agents([agent])
    envs = arguments.labelled_envs([env])
    run, seed = whole_number("run", run, 0, arguments.MOST_RUNS), arguments.check_seed(seed)
    steps = whole_number("steps", steps, 1, arguments.MOST_RECORDS)
    require_runnable(env, steps)
    require_suited(agent, env, steps)
    parts = Participants(agent, env, (), stop.watching(agent, env) if stop else None)
    setting = Setting(steps, is_wide(env, steps, dtype), dense=True, checks=True)
    cell = tracing_cell(parts, setting, seed, f"{agent!r} in {env!r}", with_state=True)

    variables = {}
    for name, values in steps_of(cell, run, progress).items():
        sizes = values.shape[1:]
        dims = [f"{name}_{i}" for i in range(len(sizes))]
        if env.arms in sizes:
            dims[sizes.index(env.arms)] = "action"
        dtype = int if name == "arm" else cell.compiled.run.snapshots[name].dtype
        variables[name] = ("step", *dims), values.astype(dtype)
    names = getattr(env, "arm_names", None)
    coordinates = {
        "step": np.arange(1, len(variables["arm"][1]) + 1),
        "action": np.arange(env.arms) if names is None else np.array(list(map(str, names)), object),
    }
    attributes = labels.provenance(agents, envs, seed=seed, runs=1, steps=steps)
    return xr.Dataset(
        variables, coordinates, attributes | {"agent": repr(agent), "env": repr(env), "run": run}
    )
