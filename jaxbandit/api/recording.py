"""From what a user asks to keep to the engine's recorders."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import PROBABILITY, require
from jaxbandit.core.suggestions import suggestion
from jaxbandit.loop import recorders
from jaxbandit.loop.estimates import Estimates
from jaxbandit.loop.recorders import Recorder
from jaxbandit.results.collect import RESERVED


def _probabilities(agent: Agent) -> Recorder:
    if not hasattr(agent, "probabilities"):
        raise ValueError(
            f"keep='probabilities' needs an agent with probabilities, and {agent!r} has none. "
            "For Thompson sampling, wrap it in agents.Explicit."
        )
    return _PROBABILITIES


def _always(recorder: Recorder) -> Callable[[Agent], Recorder]:
    return lambda _: recorder


_TOTALS, _PROBABILITIES = recorders.Totals(), recorders.Probabilities()
KEEPS: dict[str, Callable[[Agent], Recorder]] = {
    "arms": _always(recorders.Arms()),
    "estimates": _always(Estimates()),
    "hindsight_regret": _always(recorders.HindsightRegret()),
    "probabilities": _probabilities,
    "realised_regret": _always(recorders.RealisedRegret()),
    "recommendation": recorders.recommendation_for,
}


def recorders_from(keep: Any, metrics: Any) -> Callable[[Agent], tuple[Recorder, ...]]:
    names = [keep] if isinstance(keep, str | Recorder) else list(keep or ())
    for name in names:
        if not isinstance(name, Recorder) and name not in KEEPS:
            raise ValueError(f"keep has no option {name!r}. {suggestion(name, KEEPS)}")
    makers = [make for name, make in KEEPS.items() if name in names]
    extra = [name for name in names if isinstance(name, Recorder)]

    if not isinstance(metrics, Mapping | None):
        raise TypeError(f"metrics must be a dict from name to function, got {metrics!r}.")
    for name, function in (metrics or {}).items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"A metric's name must be letters, digits and _, got {name!r}.")
        if (
            name in RESERVED
            or name.endswith("_se")
            or name.startswith(("_", "agent_", "env_", "trace_"))
        ):
            raise ValueError(f"The result uses the name {name!r} itself. Rename that metric.")
        if not callable(function):
            raise TypeError(
                f"The metric {name!r} must be a function (state, step), got {function!r}."
            )
        extra.append(recorders.Metric(name, function))
    return lambda agent: (_TOTALS, *(make(agent) for make in makers), *extra)


def quantile_levels(quantiles: Any) -> np.ndarray:
    levels = np.unique(np.asarray(() if quantiles is None else quantiles, float))
    require("quantiles", levels, PROBABILITY)
    return levels
