"""A study file: what to simulate, and what to draw."""

import dataclasses
import inspect
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxbandit.api.arguments import horizons
from jaxbandit.api.power import power_curve
from jaxbandit.api.recording import Recording
from jaxbandit.api.replay import replay
from jaxbandit.api.simulate import simulate
from jaxbandit.core.agent import Agent
from jaxbandit.core.environment import Environment
from jaxbandit.core.recorder import Recorder
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.core.suggestions import suggestion
from jaxbandit.execution.checkpoints import DryRun
from jaxbandit.results.combining import combine
from jaxbandit.results.export import FORMATS, export
from jaxbandit.results.netcdf import save
from jaxbandit.results.tables import summary
from jaxbandit.studies import building
from jaxbandit.studies.drawing import PLOTS, figure_of, write_picture

_OPTIONS = ("runs", "steps", "seed", "record_at", "keep", "quantiles", "trace", "dtype")
# These plots draw a replay or a power curve, and take these further keys for it.
_POWER_KEYS = ("env", "horizons", "alpha", "estimator", "control")
_SOURCE_KEYS = {
    "estimates": ("agent", "env", "run"),
    "power": _POWER_KEYS,
    "power_against_reward": _POWER_KEYS,
}


@dataclasses.dataclass
class Study:
    place: building.Place
    title: str
    agents: dict[str, Agent]
    envs: dict[str, Environment]
    options: dict[str, Any]
    stops: list[StopRule]
    plots: list[dict[str, Any]]
    math: bool

    @classmethod
    def read(cls, path: Path) -> "Study":
        document, place = building.read(path)
        place.require_known(
            document, ("title", "math", *_OPTIONS, "stop", "agents", "envs", "plots")
        )
        envs = building.build_all(document, "envs", place, Environment)
        arms = {env.arms for env in envs.values()}
        agents = building.build_all(document, "agents", place, Agent, arms)
        for key in ("runs", "steps"):
            if key not in document:
                raise place.error(f"it needs a line such as {key} = 1000, above the first table.")
        options = {key: document[key] for key in _OPTIONS if key in document}
        if "keep" in options:
            options["keep"] = _kept(options["keep"], place.at("keep"))
        with place.at("keep").blamed():
            Recording(options.get("keep"), None)
        rules = building.tables(document, "stop", place)
        stops = [
            rule
            for table, here in rules
            for rule in building.build(table, here, StopRule, (), arms)
        ]
        plots = [_checked_plot(*found) for found in building.tables(document, "plots", place)]
        return cls(
            place,
            str(document.get("title", "")),
            agents,
            envs,
            options,
            stops,
            plots,
            document.get("math") is True,
        )

    def simulate(self, **options: Any) -> xr.Dataset:
        """Run the study. With several stop rules, each agent is labelled once for each."""
        options = self.options | options
        with self.place.blamed():
            if len(self.stops) < 2:
                return simulate(
                    self.agents, self.envs, stop=next(iter(self.stops), None), **options
                )
            named = (
                {f"{name}, {x!r}": agent for name, agent in self.agents.items()} for x in self.stops
            )
            pairs = zip(named, self.stops, strict=True)
            return combine([simulate(own, self.envs, stop=stop, **options) for own, stop in pairs])

    def _source(self, table: dict[str, Any], options: dict[str, Any]) -> Any:
        """Compute the replay or the power curve that a plot draws."""

        def chosen(key: str, named: dict[str, Any]) -> Any:
            if (name := table.get(key, next(iter(named)) if len(named) == 1 else "")) not in named:
                raise ValueError(
                    f"this plot needs {key} = one of the labels. {suggestion(name, named)}"
                )
            return named[name]

        if len(self.stops) > 1:
            raise ValueError("this plot takes one stop rule, not a grid.")
        options, env = self.options | options, chosen("env", self.envs)
        given: dict[str, Any] = {key: options[key] for key in ("seed", "dtype") if key in options}
        given["stop"], steps = next(iter(self.stops), None), horizons(options["steps"])
        if table["type"] == "estimates":
            last = 1 if isinstance(options.get("store"), DryRun) else steps[-1]
            return replay(
                chosen("agent", self.agents), env, run=table.get("run", 0), steps=last, **given
            )
        evenly = np.linspace(0, steps[-1], 11)[1:].clip(1).round().tolist()
        given |= {"horizons": steps if len(steps) > 1 else evenly, "store": options.get("store")}
        given |= {key: table[key] for key in _POWER_KEYS[1:] if key in table}
        return power_curve(self.agents, env, runs=self.options["runs"], **given)

    def _figure(
        self, result: xr.Dataset, plots: list[dict[str, Any]], options: dict[str, Any]
    ) -> Any:
        data = {
            i: self._source(x, options) for i, x in enumerate(plots) if x["type"] in _SOURCE_KEYS
        }
        own = [
            {k: v for k, v in x.items() if k not in _SOURCE_KEYS.get(x["type"], ())} for x in plots
        ]
        return figure_of(result, own, self.title, self.math, data)

    def rehearse(self) -> None:
        """Draw the plots from made-up numbers, so that a mistake in one shows before the run."""
        if self.plots:
            traced = [0] if self.options.get("trace", []) != [] else []
            blank = self.simulate(runs=2, trace=traced, store=DryRun())
            for number, options in enumerate(self.plots, 1):
                with self.place.at("plots", number).blamed():
                    self._figure(blank, [options], {"store": DryRun()})

    def write(self, result: xr.Dataset, folder: Path, name: str, **options: Any) -> list[Path]:
        """Write the result, its tables and last its picture, so that a bad plot loses nothing."""
        paths = [folder / f"{name}{suffix}" for suffix in (".nc", *FORMATS, ".png")]
        save(result, paths[0])
        table = summary(result)
        for path in paths[1:-1]:
            export(table, path, math=self.math)
        with self.place.at("plots").blamed():
            write_picture(self._figure(result, self.plots, options), paths[-1])
        return paths


def _kept(keep: Any, place: building.Place) -> Any:
    """Return what to keep, with a recorder in place of each table."""
    if isinstance(keep, dict):
        keep = [keep]
    if not isinstance(keep, list):
        return keep
    made = (building.build(x, place, Recorder) if isinstance(x, dict) else [x] for x in keep)
    return [x for each in made for x in each]


def _checked_plot(table: Any, place: building.Place) -> dict[str, Any]:
    functions = [building.type_of(table, place, PLOTS)]
    if table["type"] == "panels":
        functions.append(building.type_of({"type": table.get("plot", "curves")}, place, PLOTS))
    parameters = {
        p.name: p for f in functions for p in list(inspect.signature(f).parameters.values())[1:]
    }
    keys = [name for name in parameters if name not in ("ax", "figure", "math", "options")]
    place.require_known(table, ["type", *keys, *_SOURCE_KEYS.get(table["type"], ["horizon"])])
    for name in keys:
        if parameters[name].default is inspect.Parameter.empty and name not in table:
            raise place.error(f"this plot needs the key {name!r}.")
    return table
