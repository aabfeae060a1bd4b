"""Environments: a reward family around a process for the means, or data."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxbandit.core.environment import Environment, Family, Means
from jaxbandit.envs.changing import (
    AlternatingPhases,
    Piecewise,
    RandomSwitches,
    RandomWalk,
    ReflectedWalk,
    Sinusoid,
)
from jaxbandit.envs.families import (
    Bernoulli,
    Beta,
    Exponential,
    Gaussian,
    Poisson,
    StudentT,
    TruncatedGaussian,
)
from jaxbandit.envs.means import BetaMeans, NormalMeans, UniformMeans

if TYPE_CHECKING:
    from jaxbandit.envs.data import Empirical, Table

__all__ = [
    "AlternatingPhases",
    "Bernoulli",
    "Beta",
    "BetaMeans",
    "Empirical",
    "Environment",
    "Exponential",
    "Family",
    "Gaussian",
    "Means",
    "NormalMeans",
    "Piecewise",
    "Poisson",
    "RandomSwitches",
    "RandomWalk",
    "ReflectedWalk",
    "Sinusoid",
    "StudentT",
    "Table",
    "TruncatedGaussian",
    "UniformMeans",
]


def __getattr__(name: str) -> Any:
    if name in ("Empirical", "Table"):  # they need pandas, which is slow to load
        return getattr(importlib.import_module("jaxbandit.envs.data"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
