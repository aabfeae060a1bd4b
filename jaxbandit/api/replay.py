"""One run of a study, with the agent's state."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from jaxbandit.api import arguments
from jaxbandit.api.preparing import Preparer
from jaxbandit.api.traces import step_dims, steps_of, tracing_cell
from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import whole_number
from jaxbandit.core.environment import Environment
from jaxbandit.core.interaction import Interaction
from jaxbandit.core.pairing import require_runnable, require_suited
from jaxbandit.core.schedule import tabulated
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.interrupts import interruptible
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.settings import engine_settings
from jaxbandit.loop.traced_run import RunOptions
from jaxbandit.recording.recorders import Trace, named_leaves
from jaxbandit.results import labels


def _arm_axes(interaction: Interaction) -> dict[str, list[int]]:
    """Find the axes of the state that run over the arms: those that grow with them."""
    arms = interaction.env.arms

    def first(interaction: Interaction, count: int) -> Any:
        with jax.enable_x64(interaction.precision.env):
            context = interaction.context(interaction.env.init(jax.random.key(0)), jnp.int32(1))
        if getattr(context, "ndim", 0) == 2 and len(context) == arms:  # a row for each arm
            context = jnp.resize(context, (count, context.shape[1]))
        return interaction.agent_state(count, context)

    def shapes(agent: Agent, arms: int) -> dict[str, Any]:
        with engine_settings():
            state = jax.eval_shape(lambda: first(interaction._replace(agent=agent), arms))
        return {name: leaf.shape for name, leaf in named_leaves(state).items()}

    def lengthened(leaf: Any) -> Any:
        return np.resize(leaf, arms + 1) if np.shape(leaf) == (arms,) else leaf

    own, larger = shapes(interaction.agent, arms), {}
    with contextlib.suppress(TypeError, ValueError):  # an agent made for this number of arms
        larger = shapes(jax.tree.map(lengthened, interaction.agent), arms + 1)
    return {
        name: [i for i, n in enumerate(shape) if n == arms and larger.get(name, ())[i:][:1] != (n,)]
        for name, shape in own.items()
    }


@interruptible()
def replay(
    agent: Agent | arguments.Maker,
    env: Environment,
    *,
    run: int = 0,
    steps: int,
    seed: int = 0,
    stop: StopRule | None = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Return one run of the study with the same steps and seed, step by step.

    The Dataset holds `arm`, `reward`, cumulative `regret`, the true `means`, any `context`,
    `feedback` and `probabilities`, and the agent's state after each step, as `state_value` and so
    on. The dimension over arms is called `action`, since `arm` is the choice.
    """
    agents = arguments.labelled_agents([agent])
    envs = arguments.labelled_envs([env])
    run, seed = whole_number("run", run, 0, arguments.MOST_RUNS), arguments.check_seed(seed)
    steps = whole_number("steps", steps, 1, arguments.MOST_RECORDS)
    env = tabulated(env, steps)
    require_runnable(env, steps)
    agent = arguments.agent_for(next(iter(agents)), agent, env, steps)
    agents = {repr(agent): agent}
    require_suited(agent, env, steps)
    parts = Participants(agent, env, (), arguments.stop_for(stop, agent, env, steps))
    preparer = Preparer(seed, dtype)
    precision = preparer.precision(agent, env, parts.stop, steps)
    run_options = RunOptions(steps, precision, checks=True)
    trace = Trace(with_state=True, steady=False)
    cell = tracing_cell(preparer, f"{agent!r} in {env!r}", parts, run_options, 1, trace)

    variables, arm_axes = {}, _arm_axes(Interaction(agent, env, steps, precision))
    for name, values in steps_of(cell, run, progress).items():
        dims = step_dims(name, values.ndim - 1)
        has_rows = name == "context" and values.shape[1:-1] == (env.arms,)
        is_for_each_arm = has_rows or name in ("means", "probabilities")
        if axes := arm_axes.get(name, [0] * is_for_each_arm):
            dims[axes[0]] = "action"
        is_arm = name == "arm" and values.dtype.kind == "i"
        variables[name] = ("step", *dims), values.astype(int) if is_arm else values
    names = env.arm_names
    coordinates = {
        "step": np.arange(1, len(variables["reward"][1]) + 1),
        "action": np.arange(env.arms) if names is None else labels.arm_index(names),
    }
    attributes = labels.provenance(agents, envs, seed=seed, runs=1, steps=steps)
    return xr.Dataset(
        variables, coordinates, attributes | {"agent": repr(agent), "env": repr(env), "run": run}
    )
