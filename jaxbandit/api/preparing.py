"""Prepares a study's cells for the engine."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbandit.core.environment import Environment
from jaxbandit.execution.cell import Cell, Job
from jaxbandit.execution.compiling import compiled_for
from jaxbandit.execution.workers import local_devices
from jaxbandit.loop.participants import Participants, split_numbers
from jaxbandit.loop.plan import make_plan
from jaxbandit.loop.precision import needs_float64
from jaxbandit.loop.tracing import Setting


def is_wide(env: Environment, steps: int, dtype: Any) -> bool:
    if dtype is None:
        return needs_float64(env, steps)
    with contextlib.suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype) == np.float64
    raise ValueError(f"dtype must be 'float32', 'float64' or None, got {dtype!r}.")


def cell_maker(
    runs: int, record_at: np.ndarray, seed: int, rewrite: bool = True, retrace: bool = False
) -> Callable[[str, Participants, Setting], Cell]:
    """A function that makes cells, tracing and planning once for each structure."""
    on_cpu = local_devices()[0].platform == "cpu"
    known: dict[Any, Any] = {}
    arrays: dict[Any, Any] = {}

    def make(name: str, parts: Participants, setting: Setting) -> Cell:
        numbers, static = split_numbers(parts, setting.wide, arrays)
        if (found := known.get((static, setting))) is None:
            compiled = compiled_for(parts, static, setting, retrace)
            plan = make_plan(compiled.run, parts.env.arms, runs, record_at, on_cpu, rewrite)
            found = known[static, setting] = compiled, plan
        return Cell(Job(name, parts, setting, found[1], record_at, seed), found[0], numbers)

    return make
