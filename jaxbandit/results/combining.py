"""`combine`: one result from several jobs."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxbandit.execution.machine import require_memory
from jaxbandit.results import likeness
from jaxbandit.results.collect import INTERVAL_MEANS
from jaxbandit.results.labels import FROM_ENV, MADE_BY, as_column, is_missing, narrowest
from jaxbandit.results.reading import Reader, by_horizon, is_one_number

_CELL = ("agent", "env", "horizon")
_REBUILT = {
    *_CELL,
    "step",
    "quantile",
    "trace_run",
    "trace_step",
    "run",
    "run_in_job",
    "arm",
    "arm_name",
    "line_style",
}
_REBUILT |= {"steps", "runs", "seed", "span", *likeness.TEXTS}


def final_values(result: xr.Dataset) -> xr.Dataset:
    """Return the result at its horizon, without its curves."""
    reader = Reader(result)
    result, horizon = reader.result, reader.common(reader.horizon, "horizons")
    if "step" not in result.dims:
        return result.assign_coords(horizon=horizon)
    if not reader.totals_apply("reward")[reader.exists].all() or reader.steps[-1] < horizon:
        raise ValueError("A result that has been cut to some of its steps has no final values.")
    last = result.sel(step=horizon).drop_dims(["trace_run", "trace_step"], errors="ignore")
    if reader.steps.size > 1:
        last = last.drop_vars("reward_quantile", errors="ignore")
    for name in map(str, result.data_vars):
        if name in INTERVAL_MEANS or reader.is_mean_over_steps(name):
            if is_one_number(result[name]):
                mean, error = reader.final(name)
            elif reader.steps.size > 1:
                mean = result[name].weighted(result.span.fillna(0)).mean("step").values
                error = mean * np.nan
            else:
                continue
            last[name], last[f"{name}_se"] = last[name].copy(data=mean), last[name].copy(data=error)
    return last.assign_coords(horizon=horizon, span=last.steps.variable)


class _Part(NamedTuple):
    """Those agents and environments of a job that have the same runs."""

    reader: Reader
    chosen: np.ndarray  # (agent, env)
    cells: np.ndarray  # their places among all agents, environments and horizons
    seeds: np.ndarray  # of each run

    def values(self, name: str, *dims: str) -> np.ndarray:
        result = self.reader.result
        sizes = {dim: result.sizes.get(dim, 1) for dim in ("agent", "env", *dims)}
        return result.variables[name].set_dims(sizes).values[self.chosen]


def _union(jobs: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(label for labels in jobs for label in labels))


class _Combination:
    def __init__(self, readers: list[Reader], with_horizons: bool) -> None:
        results, self.with_horizons = [reader.result for reader in readers], with_horizons
        self.labels = {dim: _union(r[dim].values for r in results) for dim in ("agent", "env")}
        horizons = {int(r.horizon) for r in results} if with_horizons else {0}
        self.labels["horizon"] = sorted(horizons)
        self.shape = tuple(map(len, self.labels.values()))
        self.parts = [part for reader in readers for part in self._split(reader)]
        self.indices: dict[str, Any] = {
            dim: np.unique(np.concatenate([r[dim].values for r in results if dim in r.dims]))
            for dim in _union(r.dims for r in results)
            if dim not in (*_CELL, "run", "arm")
        }
        if arms := [r.arm.values for r in results if "arm" in r.dims]:
            same = all(np.array_equal(own, arms[0]) for own in arms)
            self.indices["arm"] = arms[0] if same else np.arange(max(map(len, arms)))
        cells = np.concatenate([part.cells for part in self.parts])
        self.jobs = np.bincount(cells, minlength=math.prod(self.shape))  # that each cell is from
        self._lay_out_runs()

    def _split(self, reader: Reader) -> Iterator[_Part]:
        result, places = reader.result, []
        for dim in ("agent", "env"):
            known = {label: i for i, label in enumerate(self.labels[dim])}
            places.append(np.array([known[label] for label in result[dim].values]))
            if len(set(places[-1])) < len(places[-1]):
                raise ValueError(f"A result has one label for two of its {dim}s.")
        horizon = self.labels["horizon"].index(int(result.horizon)) if self.with_horizons else 0
        cells = np.ravel_multi_index((places[0][:, None], places[1], horizon), self.shape)
        for seed in np.unique(reader.seeds[..., 0][reader.exists]):
            chosen = reader.exists & (reader.seeds[..., 0] == seed)
            seeds = reader.seeds[tuple(np.argwhere(chosen)[0])].astype(np.uint64)
            yield _Part(reader, chosen, cells[chosen], seeds)

    def named(self, cell: int) -> str:
        agent, env, horizon = (
            self.labels[dim][i]
            for dim, i in zip(_CELL, np.unravel_index(cell, self.shape), strict=True)
        )
        return f"{agent} in {env}" + (f" at {horizon:,} steps" if horizon else "")

    def _lay_out_runs(self) -> None:
        """Give each seed's runs their own places if any are pooled, so that runs stay paired."""
        self.pools = self.jobs.max() > 1 or any(len(set(part.seeds)) > 1 for part in self.parts)
        order = {seed: i for i, seed in enumerate(_union(np.unique(p.seeds) for p in self.parts))}
        keys = [
            np.array([order[seed] for seed in part.seeds]) * self.pools * 2**32
            + part.reader.run_numbers
            for part in self.parts
        ]
        places = np.unique(np.concatenate(keys))
        self.run_places = [np.searchsorted(places, own) for own in keys]
        self.run_seeds, self.run_numbers = (
            np.array(list(order), np.uint64)[places >> 32],
            places % 2**32,
        )
        self.indices["run"] = np.arange(len(places)) if self.pools else places
        self.has_run = self._blank(("run",), bool)
        for i, part in enumerate(self.parts):
            where, own = self._where(i, ("run",)), part.reader.has_run[part.chosen]
            if (twice := np.argwhere(self.has_run[where] & own)).size:
                raise ValueError(
                    f"Two results hold the same runs of {self.named(part.cells[twice[0, 0]])}, "
                    f"with seed {part.seeds[twice[0, 1]]}. Give each job a seed of its own."
                )
            self.has_run[where] |= own

    def _blank(self, dims: tuple[str, ...], kind: type = float) -> np.ndarray:
        shape = math.prod(self.shape), *(len(self.indices[dim]) for dim in dims)
        require_memory(4 * 8 * math.prod(shape), "The combined result", "Combine fewer jobs.")
        return np.full(shape, np.nan if kind is float else "" if kind is object else 0, kind)

    def _where(self, i: int, dims: tuple[str, ...]) -> tuple[np.ndarray, ...]:
        result = self.parts[i].reader.result

        def places(dim: str) -> np.ndarray:
            if dim == "run":
                return self.run_places[i]
            if dim == "arm":
                return np.arange(result.sizes["arm"])
            return np.searchsorted(self.indices[dim], result[dim].values)

        return np.ix_(self.parts[i].cells, *map(places, dims))

    def _variable(self, dims: tuple[str, ...], flat: np.ndarray, attrs: Any = None) -> xr.Variable:
        variable = xr.Variable((*_CELL, *dims), flat.reshape(*self.shape, *flat.shape[1:]), attrs)
        return variable if self.with_horizons else variable.isel(horizon=0)

    def agreed(self, name: str, dims: tuple[str, ...], what: str) -> np.ndarray:
        """Merge a coordinate, which all jobs of a cell must have alike."""
        having = [
            part.reader.result[name] for part in self.parts if name in part.reader.result.coords
        ]
        is_text = any(array.dtype.kind in "OU" for array in having)
        merged, seen = (
            self._blank(dims, object if is_text else float),
            np.zeros(len(self.jobs), bool),
        )
        for i, part in enumerate(self.parts):
            own = np.full_like(merged[part.cells], "" if is_text else np.nan)
            if name in part.reader.result.coords:
                values = part.values(name, *dims)
                if is_text:
                    values = as_column(["", *values.ravel().tolist()])[1:].reshape(values.shape)
                own[np.ix_(np.arange(len(own)), *map(np.ravel, self._where(i, dims)[1:]))] = values
            own = np.nan_to_num(own) if name == "span" else own
            old = merged[part.cells]
            differs = (
                ((old != own) & ~(is_missing(old) & is_missing(own))).reshape(len(own), -1).any(1)
            )
            for cell in part.cells[differs & seen[part.cells]][:1]:
                raise ValueError(f"The runs of {self.named(cell)} cannot be pooled: {what}.")
            merged[part.cells], seen[part.cells] = own, True
        return merged

    def _parameter(self, name: str, made: np.ndarray) -> Any:
        own = "agent" if name.startswith("agent_") else "env"
        values = self.agreed(name, (), f"{name} differs, so one label stands for two things")
        values, exists = values.reshape(self.shape), self.jobs.reshape(self.shape) > 0
        if name == "env_characteristic_time":  # a job computes it only if it recommends arms
            values = np.broadcast_to(np.fmax.reduce(values, (0, 2), keepdims=True), self.shape)
        # Only an agent that is made for each problem may vary, and the precision by horizon.
        fixed = exists & ~made if own == "agent" else exists
        varying = set(narrowest(values, fixed, _CELL, own)[0]) - {own}
        if varying - ({"horizon"} if name == "precision" else set()):
            for i, label in enumerate(self.labels[own]):
                axis = _CELL.index(own)
                found = {str(x) for x in values.take(i, axis)[fixed.take(i, axis)]}
                if len(found) > 1:
                    raise ValueError(
                        f"The label {label!r} stands for two things: {name} is "
                        f"{' and '.join(sorted(found))}. Give each a label of its own."
                    )
        return narrowest(values, exists, _CELL, own)

    def coordinates(self) -> dict[str, Any]:
        results = [part.reader.result for part in self.parts]
        names = [
            name
            for name in map(str, _union(r.coords for r in results))
            if name not in _REBUILT | self.indices.keys()
        ]
        found: dict[str, Any] = {
            dim: np.array(self.labels[dim], object) for dim in ("agent", "env")
        }
        for name, dims in likeness.TEXTS.items():
            if texts := likeness.merged_texts(results, name):
                rows = [
                    texts.get(key, "")
                    for key in itertools.product(*(self.labels[dim] for dim in dims))
                ]
                found[name] = (
                    dims,
                    np.array(rows, object).reshape([len(self.labels[x]) for x in dims]),
                )
        fitted = found.get(FROM_ENV, ((), [""] * self.shape[0]))[1]
        made = ~is_missing(self.agreed(MADE_BY, (), "only one job made its agent for the problem"))
        for name in sorted(names, key=lambda name: name != "stop_rule"):  # the plainest cause first
            if name.startswith(("agent_", "env_")) or name == "precision":
                varies = np.array([name in x.split() for x in fitted])[:, None, None]
                found[name] = self._parameter(name, made.reshape(self.shape) | varies)
            else:
                found[name] = self._variable((), self.agreed(name, (), f"their {name} differs"))
        if any("arm_name" in result.coords for result in results):
            arm_names = self.agreed("arm_name", ("arm",), "their arms differ").reshape(
                *self.shape, -1
            )
            found["arm_name"] = ("env", "arm"), arm_names.max((0, 2))
        steps = np.nan_to_num(self.agreed("steps", (), "their horizons differ")).astype(np.int64)
        recorded = ("step",) * ("step" in self.indices)
        spans = self.agreed("span", recorded, "they recorded different steps")
        seeds = np.zeros(len(self.jobs), np.uint64)
        for part in self.parts:
            seeds[part.cells] = part.seeds[0]
        found |= {
            **self.indices,
            "line_style": ("agent", np.arange(self.shape[0])),
            "steps": self._variable((), steps),
            "runs": self._variable((), self.has_run.sum(1)),
            "seed": ("run", self.run_seeds) if self.pools else self._variable((), seeds),
            "span": self._variable(recorded, np.nan_to_num(spans).astype(np.int32)),
        }
        if self.pools:
            found["run_in_job"] = "run", self.run_numbers
        if self.with_horizons:
            found |= dict.fromkeys(("horizon", "step"), ("horizon", self.labels["horizon"]))
        return found

    @np.errstate(invalid="ignore", divide="ignore")
    def _pooled(self, name: str, dims: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return a mean over runs and its standard error, by Chan's update."""
        mean, error = self._blank(dims), self._blank(dims)
        runs = np.zeros(len(mean))
        for i, part in self._having(name):
            where, shape = self._where(i, dims), (-1, *[1] * len(dims))
            m, n = runs[part.cells].reshape(shape), part.reader.runs[part.chosen].reshape(shape)
            new, new_error = part.values(name, *dims), part.values(f"{name}_se", *dims)
            if m.any():
                apart = new - mean[where]
                squares = sum(
                    np.where(k > 1, se**2 * k * (k - 1.0), 0)
                    for k, se in ((m, error[where]), (n, new_error))
                )
                squares = squares + apart**2 * m * n / (m + n)
                new = np.where(m > 0, mean[where] + apart * n / (m + n), new)
                new_error = np.where(m > 0, np.sqrt(squares / (m + n) / (m + n - 1)), new_error)
            mean[where], error[where] = new, new_error
            runs[part.cells] += n.ravel()
        return mean, error

    def _having(self, name: str) -> list[tuple[int, _Part]]:
        """Return the parts that have a variable, or none if only some added it unasked."""
        having = [(i, part) for i, part in enumerate(self.parts) if name in part.reader.result]
        jobs = np.bincount(
            np.concatenate([part.cells for _, part in having]), minlength=len(self.jobs)
        )
        for cell in np.flatnonzero((jobs > 0) & (jobs < self.jobs))[:1].tolist():
            if all(
                "unasked" in part.reader.result[name.removesuffix("_se")].attrs
                for _, part in having
            ):
                return []
            raise ValueError(
                f"The runs of {self.named(cell)} cannot be pooled: only some jobs kept {name}. "
                f"Drop it with result.drop_vars."
            )
        return having

    def variables(self) -> dict[str, xr.Variable]:
        found: dict[str, xr.Variable] = {}
        for name in map(str, _union(part.reader.result.data_vars for part in self.parts)):
            if name in found or not (having := self._having(name)):
                continue
            result = having[0][1].reader.result
            like, dims = result[name].copy(deep=False), tuple(map(str, result[name].dims[2:]))
            likeness.require_same_axes(name, [part.reader.result for _, part in having])
            like.attrs = {
                k: x for _, part in having for k, x in part.reader.result[name].attrs.items()
            }
            if "run" not in dims and f"{name}_se" in result:
                mean, error = self._pooled(name, dims)
                found[name], found[f"{name}_se"] = (
                    self._variable(dims, mean, like.attrs),
                    self._variable(dims, error),
                )
                continue
            merged = self._blank(dims)
            for i, part in having:
                for cell in part.cells[self.jobs[part.cells] > 1][: "run" not in dims]:
                    raise ValueError(
                        f"{name} of {self.named(cell)} cannot be pooled from several jobs. "
                        "Drop it with result.drop_vars."
                    )
                where, values = self._where(i, dims), part.values(name, *dims)
                merged[where] = np.where(np.isnan(values), merged[where], values)
            whole = like.dtype.kind != "f" and not np.isnan(merged).any()
            found[name] = self._variable(
                dims, merged.astype(like.dtype) if whole else merged, like.attrs
            )
        return found


def _provenance(results: list[xr.Dataset]) -> dict[str, Any]:
    """Return every job's attributes, and those that all share."""
    jobs: list[dict[str, Any]] = []
    for attrs in (result.attrs for result in results):
        plain = {name: x.item() if isinstance(x, np.generic) else x for name, x in attrs.items()}
        jobs += json.loads(plain["jobs"]) if "jobs" in plain else [plain]
    shared = {name: x for name, x in jobs[0].items() if all(job.get(name) == x for job in jobs)}
    return shared | {"jobs": json.dumps(jobs, ensure_ascii=False, default=str)}


def combine(results: Iterable[xr.Dataset]) -> xr.Dataset:
    """Join the agents, environments and horizons of several jobs, and pool runs of other seeds.

    Curves and standard errors are those of one job with all the runs. Jobs of different horizons
    give a `horizon` dimension with final values. The attribute `jobs` keeps each one's provenance.
    """
    if isinstance(results, xr.Dataset) or not (results := list(results)):
        raise TypeError("combine takes a list of at least one result.")
    readers = [Reader(part) for result in results for part in by_horizon(result)]
    for reader in readers:
        if not (reader.run_numbers.size and reader.has_all_runs[reader.exists].all()):
            raise ValueError("A result that has been cut to some of its runs cannot be combined.")
    horizons = np.unique(np.concatenate([reader.horizon[reader.exists] for reader in readers]))
    if with_horizons := len(horizons) > 1 or any("horizon" in r.coords for r in results):
        readers = [Reader(final_values(reader.result)) for reader in readers]
    likeness.require_same_definitions(results)
    likeness.require_same_selections([reader.result for reader in readers])
    combination = _Combination(readers, with_horizons)
    coordinates = combination.coordinates()
    return xr.Dataset(combination.variables(), coordinates, _provenance(results))
