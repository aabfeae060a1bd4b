"""From TOML tables to agents and environments. Names are only looked up, never evaluated."""

import contextlib
import inspect
import re
import tomllib
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optax

from jaxbandit.api.grid import grid
from jaxbandit.core.describe import label
from jaxbandit.core.environment import Environment
from jaxbandit.core.files import user_path
from jaxbandit.core.schedule import Schedule
from jaxbandit.core.spec import Spec
from jaxbandit.core.suggestions import suggestion
from jaxbandit.studies.catalogue import CLASSES
from jaxbandit.studies.csv_files import read_table

# Fields that hold a list even when they have one value, with its depth.
_DEPTHS = {
    **dict.fromkeys(
        ["means", "start", "locations", "Piecewise.changes", "detector", "arm_names"], 1
    ),
    **dict.fromkeys(
        [
            "Empirical.arm",
            "Empirical.reward",
            "Empirical.weight",
            "weights",
            "labels",
            "categories",
            "drop",
        ],
        1,
    ),
    **dict.fromkeys(
        [
            "Piecewise.means",
            "Table.rewards",
            "Cases.means",
            "features",
            "parameters",
            "preferences",
            "kernel",
            "policy",
        ],
        2,
    ),
}
_TABLES = "data", "features", "rewards", "preferences", "kernel"  # may name a CSV file
_FOR_EACH_ARM = """Gaussian.sd BetaThompson.alpha BetaThompson.beta GaussianThompson.prior_mean
    GaussianThompson.prior_sd Floor.minimum""".split()


class Place(NamedTuple):
    """Where in a file a value stands, for messages."""

    file: str
    lines: list[str]
    path: str = ""
    line: int = 0

    def at(self, key: str, number: int | None = None) -> "Place":
        """Return the place under a key, or in the table with that key and number, from 1."""
        pattern = rf"""^[^#]*(?<![\w-]){re.escape(key)}["']?\s*[=\].]"""
        if number is not None:
            pattern = rf"\s*\[\[\s*{re.escape(key)}\s*\]\]"
        hits = [i for i in range(self.line, len(self.lines)) if re.match(pattern, self.lines[i])]
        line = next(iter(hits[(number or 1) - 1 :]), self.line)
        step = key if number is None else f"{key}[{number}]"
        return self._replace(path=f"{self.path}.{step}" if self.path else step, line=line)

    def error(self, message: str) -> ValueError:
        where = f", line {self.line + 1} ({self.path})" if self.path else ""
        return ValueError(f"{self.file}{where}: {message}")

    def require_known(self, table: Iterable[str], valid: Iterable[str]) -> None:
        valid = list(valid)
        for key in table:
            if key not in valid:
                raise self.at(key).error(f"unknown key {key!r}. {suggestion(key, valid)}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise self.error(str(error)) from None


def read(path: Path) -> tuple[dict[str, Any], Place]:
    try:
        text = user_path(path).read_text(encoding="utf-8-sig")
        return tomllib.loads(text), Place(str(path), text.splitlines())
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Use straight quotes, plain spaces, numbers like 0.1 or 2000, and lower-case true."
        raise ValueError(f"{path} is not valid TOML: {error}. {hint}") from None


def type_of(table: Any, place: Place, valid: dict[str, Any]) -> Any:
    if not isinstance(table, dict):
        raise place.error(
            f'expected a table such as {{ type = "{next(iter(valid))}" }}, got {table!r}.'
        )
    if "type" not in table:
        raise place.error(f'the key "type" is missing, as in type = "{next(iter(valid))}".')
    if not isinstance(name := table["type"], str) or name not in valid:
        raise place.at("type").error(f"unknown type {name!r}. {suggestion(name, valid)}")
    return valid[name]


def _depth(value: Any) -> int:
    return (
        1 + _depth(value[0]) if isinstance(value, list) and value else int(isinstance(value, list))
    )


def _optimizer(name: Any, place: Place) -> Any:
    functions = {key: value for key, value in vars(optax).items() if inspect.isfunction(value)}
    valid = {
        k: f
        for k, f in functions.items()
        if list(inspect.signature(f).parameters)[:1] == ["learning_rate"]
    }
    if name not in list(valid):
        raise place.error(f"unknown optimizer {name!r}. {suggestion(name, valid)}")
    return valid[name]


def _alternatives(
    owner: str, key: str, value: Any, place: Place, arms: Container[int]
) -> list[Any]:
    depth = _DEPTHS.get(f"{owner}.{key}", _DEPTHS.get(key, 0))
    several = _depth(value) > depth or (
        isinstance(value, list) and any(isinstance(x, dict) for x in value)
    )
    is_numbers = several and len(value) > 1 and all(isinstance(x, int | float) for x in value)
    if isinstance(value, dict) and list(value) == ["grid"]:
        several, value = isinstance(value["grid"], list), value["grid"]
    elif f"{owner}.{key}" in _FOR_EACH_ARM and is_numbers and len(value) in arms:
        raise place.error(
            f"these {len(value)} values could be one for each arm, or a grid. Write "
            f"{key} = [{value}] for the first, or {key} = {{ grid = {value} }} for the second."
        )
    found = []
    for item in value if several else [value]:
        if isinstance(item, dict):
            found += build(item, place, arms=arms)
        elif isinstance(item, str) and key in _TABLES:
            with place.blamed():
                found.append(read_table(user_path(place.file).parent / user_path(item)))
        else:
            found.append(_optimizer(item, place) if key == "optimizer" else item)
    return found


def build(
    table: Any,
    place: Place,
    kind: type = Spec,
    extra: Iterable[str] = (),
    arms: Container[int] = (),
) -> list[Any]:
    """Return every object that the table describes: a list of values makes a grid.

    `arms` holds the numbers of arms that the study's environments have.
    """
    cls = type_of(
        table, place, {name: cls for name, cls in CLASSES.items() if issubclass(cls, kind)}
    )
    fields = {key: value for key, value in table.items() if key not in ("type", *extra)}
    if cls is not Schedule:
        names = list(inspect.signature(cls).parameters)
        if "data" in fields and names[0] in ("features", "rewards") and names[0] not in fields:
            fields[names[0]] = fields.pop("data")
        place.require_known(fields, [*names, *extra])
    values: dict[str, list[Any]] = {}
    for key in sorted(fields, key=lambda key: key != "means"):
        values[key] = _alternatives(cls.__name__, key, fields[key], place.at(key), arms)
        if key == "means" and issubclass(cls, Environment):
            arms = {x.arms if isinstance(x, Spec) else np.size(x) for x in values[key]}  # type: ignore[attr-defined]
    with place.blamed():
        return grid(cls, **{key: values[key] for key in fields})


def _filled(template: str, spec: Spec) -> str:
    arguments = spec.arguments()

    def value(match: re.Match[str]) -> str:
        return label(arguments[match[1]]) if match[1] in arguments else match[0]

    return re.sub(r"\{(\w+)\}", value, template)


def tables(document: dict[str, Any], key: str, place: Place) -> list[tuple[Any, Place]]:
    """Return the tables under a key, written [[key]] or, for just one, [key]."""
    found = document.get(key, [])
    if not isinstance(found, list):
        return [(found, place.at(key))]
    return [(table, place.at(key, number)) for number, table in enumerate(found, 1)]


def build_all(
    document: dict[str, Any], key: str, place: Place, kind: type, arms: Container[int] = ()
) -> dict[str, Any]:
    """All objects under a key, by label. In a `label`, {field} stands for that field's value."""
    named: dict[str, Any] = {}
    for table, here in tables(document, key, place):
        for spec in build(table, here, kind, ["label"], arms):
            name = _filled(str(table["label"]), spec) if "label" in table else repr(spec)
            if name in named:
                raise here.error(
                    f"{name!r} appears twice. A label tells a grid's members apart with {{field}}."
                )
            named[name] = spec
    if not named:
        raise place.error(f"it needs at least one [[{key}]] table.")
    return named
