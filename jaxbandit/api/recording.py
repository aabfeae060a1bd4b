"""From what a user asks to keep to the engine's recorders."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import PROBABILITY, require
from jaxbandit.core.environment import Environment
from jaxbandit.core.interaction import has_contexts, has_steady_means
from jaxbandit.core.recorder import Recorder
from jaxbandit.core.spec import specs_in
from jaxbandit.core.suggestions import suggestion
from jaxbandit.loop import faults
from jaxbandit.loop.settings import engine_settings
from jaxbandit.recording import recorders
from jaxbandit.recording.estimates import estimators
from jaxbandit.recording.metrics import Average, Reading, averaged
from jaxbandit.recording.names import require_free


def _probabilities(agent: Agent, env: Environment, steps: int) -> list[Recorder]:
    if not agent.offers("probabilities"):
        raise ValueError(
            f"keep='probabilities' needs an agent with probabilities, and {agent!r} has none. "
            "For Thompson sampling, wrap it in agents.Explicit."
        )
    return [recorders.Probabilities()]


def _recommendation(agent: Agent, env: Environment, steps: int) -> list[Recorder]:
    if has_contexts(env):
        raise ValueError(
            f"keep='recommendation' judges one arm, but in {env!r} the best arm depends on the "
            "context."
        )
    return [recorders.Recommendation(agent.offers("recommend"), env.overall_means(steps))]


def _means(agent: Agent, env: Environment, steps: int) -> list[Recorder]:
    with engine_settings(), jax.enable_x64(False), faults.explained(repr(env)):
        return [recorders.TrueMeans(has_steady_means(env))]


def _always(*given: Recorder) -> Callable[..., Sequence[Recorder]]:
    return lambda *_: given


KEEPS: dict[str, Callable[[Agent, Environment, int], Sequence[Recorder]]] = {
    "arms": _always(recorders.Arms()),
    "estimates": _always(*estimators().values()),
    "hindsight_regret": _always(recorders.HindsightRegret()),
    "means": _means,
    "probabilities": _probabilities,
    "realised_regret": _always(recorders.RealisedRegret()),
    "recommendation": _recommendation,
}


def listed(keep: Any) -> list[Any]:
    return [keep] if isinstance(keep, str | Recorder | type) else list(keep or ())


class Recording:
    """What a study keeps."""

    def __init__(self, keep: Any, metrics: Any) -> None:
        names = listed(keep)
        for name in names:
            if isinstance(name, type):
                raise TypeError(f"keep holds the class {name.__name__}. Write {name.__name__}().")
            if not isinstance(name, Recorder) and name not in KEEPS:
                raise ValueError(f"keep has no option {name!r}. {suggestion(name, KEEPS)}")
        texts = {name for name in names if isinstance(name, str)}
        texts |= {"means"} if "estimates" in texts else set()
        self._judges = "recommendation" in texts
        self._makers = [
            _always(recorders.Totals()),
            *(KEEPS[name] for name in KEEPS if name in texts),
        ]
        self._makers.append(_always(*(name for name in names if isinstance(name, Recorder))))
        self._made: dict[Any, tuple[Recorder, ...]] = {}
        self.metrics = _checked(metrics)
        self.averaged = [name for name, f in self.metrics.items() if isinstance(f, averaged)]

    def kept(self, agent: Agent, env: Environment, steps: int, stop: Any) -> tuple[Recorder, ...]:
        identifies = agent.offers("done") or any(
            getattr(part, "identifies", False) for part in specs_in((agent, stop))
        )
        case = id(env), steps, agent.offers("recommend"), agent.offers("probabilities"), identifies
        if case not in self._made:  # some take a pass over the environment
            unasked = identifies and not self._judges and not has_contexts(env)
            makers = self._makers + [_recommendation] * unasked
            self._made[case] = tuple(x for make in makers for x in make(agent, env, steps))
        return self._made[case]

    def measured(self, float64: bool) -> tuple[Recorder, ...]:
        return tuple(
            (Average if name in self.averaged else Reading)(name, function, float64)
            for name, function in self.metrics.items()
        )


def _checked(metrics: Any) -> dict[str, Callable[..., Any]]:
    if not isinstance(metrics, Mapping | None):
        raise TypeError(f"metrics must be a dict from name to function, got {metrics!r}.")
    for name, function in (metrics or {}).items():
        require_free(name, "that metric")
        if name.endswith("_se"):
            raise ValueError(f"Names like {name!r} are for standard errors. Rename that metric.")
        if not callable(function):
            raise TypeError(
                f"The metric {name!r} must be a function (state, step), got {function!r}."
            )
    return dict(metrics or {})


def quantile_levels(quantiles: Any) -> tuple[float, ...]:
    levels = np.unique(np.asarray(() if quantiles is None else quantiles, float))
    require("quantiles", levels, PROBABILITY)
    return tuple(levels.tolist())
