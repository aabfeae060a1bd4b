"""A study file: what to simulate, and what to draw."""

import dataclasses
import inspect
from pathlib import Path
from typing import Any

import xarray as xr

from jaxbandit.api.simulate import simulate
from jaxbandit.core.agent import Agent
from jaxbandit.core.environment import Environment
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.execution.checkpoints import DryRun
from jaxbandit.results.export import FORMATS, export
from jaxbandit.results.netcdf import save
from jaxbandit.results.tables import summary
from jaxbandit.studies import building
from jaxbandit.studies.drawing import PLOTS, draw, figure_of

_OPTIONS = ("runs", "steps", "seed", "record_at", "keep", "quantiles", "trace", "dtype")


@dataclasses.dataclass
class Study:
    place: building.Place
    title: str
    agents: dict[str, Agent]
    envs: dict[str, Environment]
    options: dict[str, Any]
    plots: list[dict[str, Any]]
    math: bool

    @classmethod
    def read(cls, path: Path) -> "Study":
        document, place = building.read(path)
        place.require_known(
            document, ("title", "math", *_OPTIONS, "stop", "agents", "envs", "plots")
        )
        agents = building.build_all(document, "agents", place, Agent)
        envs = building.build_all(document, "envs", place, Environment)
        for key in ("runs", "steps"):
            if key not in document:
                raise place.error(f"it needs a line such as {key} = 1000, above the first table.")
        options = {key: document[key] for key in _OPTIONS if key in document}
        if "stop" in document:
            rules = building.build(document["stop"], place.at("stop"), StopRule)
            if len(rules) > 1:
                raise place.at("stop").error("a study takes one stopping rule, not a grid.")
            options["stop"] = rules[0]
        plots = [_checked_plot(*found) for found in building.tables(document, "plots", place)]
        return cls(
            place,
            str(document.get("title", "")),
            agents,
            envs,
            options,
            plots,
            document.get("math") is True,
        )

    def simulate(self, **options: Any) -> xr.Dataset:
        with self.place.blamed():
            return simulate(self.agents, self.envs, **self.options | options)

    def rehearse(self) -> None:
        """Draw the plots from made-up numbers, so that a mistake in one shows before the run."""
        if self.plots:
            traced = [0] if self.options.get("trace", []) != [] else []
            blank = self.simulate(runs=2, trace=traced, store=DryRun())
            for number, options in enumerate(self.plots, 1):
                with self.place.at("plots", number).blamed():
                    figure_of(blank, [options])

    def write(self, result: xr.Dataset, folder: Path, name: str) -> list[Path]:
        """Write the result, its tables and last its picture, so that a bad plot loses nothing."""
        paths = [folder / f"{name}{suffix}" for suffix in (".nc", *FORMATS, ".png")]
        save(result, paths[0])
        table = summary(result)
        for path in paths[1:-1]:
            export(table, path, math=self.math)
        with self.place.at("plots").blamed():
            draw(result, paths[-1], self.plots, self.title, self.math)
        return paths


def _checked_plot(table: Any, place: building.Place) -> dict[str, Any]:
    parameters = dict(inspect.signature(building.type_of(table, place, PLOTS)).parameters)
    del parameters["result"], parameters["ax"], parameters["math"]
    place.require_known(table, ["type", "horizon", *parameters])
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in table:
            raise place.error(f"this plot needs the key {name!r}.")
    return table
