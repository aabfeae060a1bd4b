"""From what a user asks to keep to the engine's recorders."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import PROBABILITY, require
from jaxbandit.core.environment import Environment
from jaxbandit.core.suggestions import suggestion
from jaxbandit.loop import recorders
from jaxbandit.loop.estimates import Estimates
from jaxbandit.loop.metrics import Average, Reading, averaged
from jaxbandit.loop.recorders import Recorder
from jaxbandit.results.collect import RESERVED


def _probabilities(agent: Agent, env: Environment, steps: int) -> Recorder:
    if not agent.offers("probabilities"):
        raise ValueError(
            f"keep='probabilities' needs an agent with probabilities, and {agent!r} has none. "
            "For Thompson sampling, wrap it in agents.Explicit."
        )
    return _PROBABILITIES


def _recommendation(agent: Agent, env: Environment, steps: int) -> Recorder:
    return recorders.Recommendation(agent.offers("recommend"), env.overall_means(steps))


def _always(recorder: Recorder) -> Callable[..., Recorder]:
    return lambda *_: recorder


_TOTALS, _PROBABILITIES = recorders.Totals(), recorders.Probabilities()
KEEPS: dict[str, Callable[[Agent, Environment, int], Recorder]] = {
    "arms": _always(recorders.Arms()),
    "estimates": _always(Estimates()),
    "hindsight_regret": _always(recorders.HindsightRegret()),
    "probabilities": _probabilities,
    "realised_regret": _always(recorders.RealisedRegret()),
    "recommendation": _recommendation,
}


class Recording:
    """What a study keeps."""

    def __init__(self, keep: Any, metrics: Any) -> None:
        names = [keep] if isinstance(keep, str | Recorder) else list(keep or ())
        for name in names:
            if not isinstance(name, Recorder) and name not in KEEPS:
                raise ValueError(f"keep has no option {name!r}. {suggestion(name, KEEPS)}")
        self._makers = [make for name, make in KEEPS.items() if name in names]
        self._makers += [_always(name) for name in names if isinstance(name, Recorder)]
        self._by_env: dict[Any, tuple[Recorder, ...]] = {}
        self.metrics = _checked(metrics)
        self.averaged = [name for name, f in self.metrics.items() if isinstance(f, averaged)]

    def kept(self, agent: Agent, env: Environment, steps: int) -> tuple[Recorder, ...]:
        case = id(env), steps, agent.offers("recommend"), agent.offers("probabilities")
        if case not in self._by_env:  # a Table's means take a pass over it
            self._by_env[case] = (_TOTALS, *(make(agent, env, steps) for make in self._makers))
        return self._by_env[case]

    def measured(self, wide: bool) -> tuple[Recorder, ...]:
        return tuple(
            (Average if name in self.averaged else Reading)(name, function, wide)
            for name, function in self.metrics.items()
        )


def _checked(metrics: Any) -> dict[str, Callable[..., Any]]:
    if not isinstance(metrics, Mapping | None):
        raise TypeError(f"metrics must be a dict from name to function, got {metrics!r}.")
    for name, function in (metrics or {}).items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"A metric's name must be letters, digits and _, got {name!r}.")
        if (
            name in RESERVED
            or name.endswith("_se")
            or name.startswith(("_", "agent_", "env_", "trace_", "run_"))
        ):
            raise ValueError(f"The result uses the name {name!r} itself. Rename that metric.")
        if not callable(function):
            raise TypeError(
                f"The metric {name!r} must be a function (state, step), got {function!r}."
            )
    return dict(metrics or {})


def quantile_levels(quantiles: Any) -> np.ndarray:
    levels = np.unique(np.asarray(() if quantiles is None else quantiles, float))
    require("quantiles", levels, PROBABILITY)
    return levels
