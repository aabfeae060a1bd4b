"""A fast, exact research simulator for k-armed bandits on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxbandit.version import __version__

if TYPE_CHECKING:
    from jaxbandit import agents, envs, plot, sampling, support, testing
    from jaxbandit.agents import Agent, Pull
    from jaxbandit.agents.schedule import Schedule
    from jaxbandit.agents.stopping import PosteriorStop, StopRule
    from jaxbandit.api.grid import grid
    from jaxbandit.api.power import operating_characteristics, power_curve, smallest_horizon
    from jaxbandit.api.replay import replay
    from jaxbandit.api.simulate import simulate
    from jaxbandit.api.tune import tune
    from jaxbandit.core.interaction import Step
    from jaxbandit.core.rollout import rollout
    from jaxbandit.envs import Environment
    from jaxbandit.loop.faults import SimulationError
    from jaxbandit.results.export import export
    from jaxbandit.results.netcdf import load, save
    from jaxbandit.results.tables import compare, summary
    from jaxbandit.support import Support

# Names load on first use, so that the command line starts at once and only plots need Matplotlib.
_MODULES = ("agents", "envs", "plot", "sampling", "support", "testing")
_HOMES = {
    "Agent": "agents",
    "Environment": "envs",
    "PosteriorStop": "agents.stopping",
    "Pull": "agents",
    "Schedule": "agents.schedule",
    "SimulationError": "loop.faults",
    "Step": "core.interaction",
    "StopRule": "agents.stopping",
    "Support": "support",
    "compare": "results.tables",
    "export": "results.export",
    "grid": "api.grid",
    "load": "results.netcdf",
    "operating_characteristics": "api.power",
    "power_curve": "api.power",
    "replay": "api.replay",
    "rollout": "core.rollout",
    "save": "results.netcdf",
    "simulate": "api.simulate",
    "smallest_horizon": "api.power",
    "summary": "results.tables",
    "tune": "api.tune",
}
__all__ = ["__version__", *_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"jaxbandit.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxbandit.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxbandit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
