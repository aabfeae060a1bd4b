"""From what a user asks to keep to the engine's recorders."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import PROBABILITY, require
from jaxbandit.core.code_digest import code_digest
from jaxbandit.core.environment import Environment, has_means, has_own
from jaxbandit.core.interaction import has_contexts
from jaxbandit.core.recorder import Recorder
from jaxbandit.core.spec import specs_in
from jaxbandit.core.stop_rule import StopRule
from jaxbandit.core.suggestions import suggestion
from jaxbandit.execution.cell import Cell
from jaxbandit.recording import recorders
from jaxbandit.recording.estimates import estimators
from jaxbandit.recording.metrics import Metric, metric
from jaxbandit.recording.names import require_free
from jaxbandit.results.collect import AVERAGED, BEST_ARM

Steady = Callable[[], bool]  # says whether each run keeps its means, which takes a moment


def _probabilities(agent: Agent, env: Environment, steps: int, steady: Steady) -> list[Recorder]:
    if not agent.offers("probabilities"):
        raise ValueError(
            f"keep='probabilities' needs an agent with probabilities, and {agent!r} has none. "
            "For Thompson sampling, wrap it in agents.Explicit."
        )
    return [recorders.Probabilities()]


def _recommendation(agent: Agent, env: Environment, steps: int, steady: Steady) -> list[Recorder]:
    if has_contexts(env):
        raise ValueError(
            f"keep='recommendation' judges one arm, but in {env!r} the best arm depends on the "
            "context."
        )
    return [recorders.Recommendation(agent.offers("recommend"), env.overall_means(steps))]


def _always(*given: Recorder) -> Callable[..., Sequence[Recorder]]:
    return lambda *_: given


KEEPS: dict[str, Callable[[Agent, Environment, int, Steady], Sequence[Recorder]]] = {
    "arms": _always(recorders.Arms()),
    "estimates": _always(*estimators().values()),
    "hindsight_regret": _always(recorders.HindsightRegret()),
    "means": lambda *problem: [recorders.TrueMeans(problem[-1]())],
    "probabilities": _probabilities,
    "realised_regret": _always(recorders.RealisedRegret()),
    "recommendation": _recommendation,
}


def _require_meaning(names: set[str], env: Environment) -> None:
    """Refuse what compares single arms' means, where the regret is not made of those."""
    possible = {"arms", "probabilities", *["means"] * has_means(env)}
    if has_own(env, "regret") and (meaningless := sorted(names - possible)):
        raise ValueError(
            f"keep={meaningless[0]!r} has no meaning in {type(env).__name__}, whose regret is not "
            "the best arm's mean less the pulled arm's."
        )


def listed(keep: Any) -> list[Any]:
    is_list = isinstance(keep, Iterable | None) and not isinstance(keep, str | Recorder | type)
    return list(keep or ()) if is_list else [keep]


def _identifies(parts: Any) -> bool:
    """Say whether an agent or a stop rule aims to name the best arm."""
    if isinstance(parts, Agent) and parts.offers("done") and parts.offers("recommend"):
        return True
    return any(x.identifies for x in specs_in(parts) if isinstance(x, Agent | StopRule))


class Recording:
    """What a study keeps."""

    def __init__(self, keep: Any, metrics: Any) -> None:
        names = listed(keep)
        for name in names:
            if isinstance(name, type):
                raise TypeError(f"keep holds the class {name.__name__}. Write {name.__name__}().")
            if not isinstance(name, Recorder) and name not in list(KEEPS):
                raise ValueError(f"keep has no option {name!r}. {suggestion(name, KEEPS)}")
        texts = {name for name in names if isinstance(name, str)}
        texts |= {"means"} if "estimates" in texts else set()
        self._asked, self._own = texts, [x for x in names if isinstance(x, Recorder)]
        self._made: dict[Any, tuple[Recorder, ...]] = {}
        self._unasked: set[str] = set()
        self._identifies = False
        self.metrics = _checked(metrics)

    def add_unasked(self, parts: Iterable[Any], envs: Iterable[Environment], steps: int) -> None:
        """Record what a reader of this kind of study expects, for all its agents alike."""
        if any(map(_identifies, parts)):
            self._identifies, self._unasked = True, self._unasked | {"recommendation"}
        if any(env.overall_means(steps) is not None for env in envs):
            self._unasked |= {"hindsight_regret"}

    def kept(
        self, agent: Agent, env: Environment, steps: int, steady: Steady
    ) -> tuple[Recorder, ...]:
        case = id(env), steps, agent.offers("recommend"), agent.offers("probabilities")
        if case not in self._made:  # some take a pass over the environment
            unasked = set() if has_own(env, "regret") else self._unasked
            no_best_arm = "recommendation" in unasked and has_contexts(env)
            names = self._asked | (unasked - ({"recommendation"} if no_best_arm else set()))
            _require_meaning(names, env)
            problem = agent, env, steps, steady
            made = (x for name in KEEPS if name in names for x in KEEPS[name](*problem))
            self._made[case] = recorders.Totals(), *made, *self._own
        return self._made[case]

    def attributes(self, cells: Iterable[Cell]) -> dict[str, dict[str, Any]]:
        """Return, for each variable, what it averages and what measured it."""
        found: dict[str, dict[str, Any]] = {}
        for cell in {cell.run: cell for cell in cells}.values():
            for name, place in cell.run.sources.items():
                if name not in found:
                    found[name] = self._definition(cell.job.parts.recorders[place])
                    found[name] |= AVERAGED if name in cell.run.interval_means else {}
                    found[name] |= BEST_ARM if name == "error" and self._identifies else {}
        return found

    def _definition(self, recorder: Recorder) -> dict[str, Any]:
        kinds = {
            recorders.Recommendation: "recommendation",
            recorders.HindsightRegret: "hindsight_regret",
        }
        if type(recorder).__module__ == recorders.__name__:
            return (
                {"unasked": 1} if kinds.get(type(recorder)) in self._unasked - self._asked else {}
            )
        is_metric = isinstance(recorder, Metric)
        name = type(recorder).__name__ if is_metric else repr(recorder)
        return {"recorded_by": name, "code": str(code_digest(recorder))}

    def measured(self, float64: bool) -> tuple[Recorder, ...]:
        return tuple(metric(name, function, float64) for name, function in self.metrics.items())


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
