"""Prepares a study's cells for the engine."""

import contextlib
from concurrent.futures import Executor
from typing import Any

import numpy as np

from jaxbandit.core.agent import Agent
from jaxbandit.core.environment import Environment
from jaxbandit.core.interaction import Precision
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.execution import machine, remote
from jaxbandit.execution.cell import Cell, Job
from jaxbandit.execution.compiling import traced_run
from jaxbandit.loop.freshness import CodeVersion
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.plan import make_plan
from jaxbandit.loop.precision import RewardScale, precision_for, scale_of
from jaxbandit.loop.traced_run import RunOptions


def _forced(dtype: Any) -> bool | None:
    if dtype is None:
        return None
    with contextlib.suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype) == np.float64
    raise ValueError(f"dtype must be 'float32', 'float64' or None, got {dtype!r}.")


class Preparer:
    """Makes the cells of one call, sampling each environment and tracing each structure once."""

    def __init__(
        self, seed: int, dtype: Any = None, rewrite: bool = True, executor: Executor | None = None
    ) -> None:
        self.seed, self.forced, self.rewrite = seed, _forced(dtype), rewrite
        self.version = CodeVersion()
        self.cards = remote.workers_cards(executor) if executor else machine.cards()
        self._scales: dict[tuple[int, int], tuple[RewardScale, Environment]] = {}
        self._known: dict[Any, Any] = {}
        self._arrays: dict[Any, Any] = {}

    def scale(self, env: Environment, steps: int) -> RewardScale:
        if (id(env), steps) not in self._scales:  # the environment is held, to keep its id
            self._scales[id(env), steps] = scale_of(env, steps, self.version), env
        return self._scales[id(env), steps][0]

    def precision(
        self, agent: Agent, env: Environment, stop: StopRule | None, steps: int
    ) -> Precision:
        precision = precision_for(agent, stop, self.scale(env, steps), steps, self.forced)
        return precision if self.rewrite else precision._replace(needs=None)

    def cell(
        self,
        name: str,
        parts: Participants,
        options: RunOptions,
        runs: int,
        record_at: np.ndarray,
        levels: tuple[float, ...] = (),
    ) -> Cell:
        options = options._replace(rewrite=self.rewrite)
        numbers, static = parts.split(options.precision, self._arrays)
        if (found := self._known.get((static, options, runs))) is None:
            run = traced_run(self.version, name, parts, static, options)
            plan = make_plan(run, parts.env.arms, runs, len(record_at), self.cards)
            # A block's state is held three times: blank, before a call and after it.
            size = 3 * (plan.kernel_shape.width * run.carry_bytes + run.shared_bytes)
            advice = "Use fewer arms, or a shorter window."
            machine.require_memory(size, f"The state of {name}", advice, self.cards)
            found = self._known[static, options, runs] = run, plan
        return Cell(
            Job(name, parts, options, found[1], record_at, self.seed, levels), found[0], numbers
        )
