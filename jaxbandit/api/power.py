"""Sizing an adaptive experiment by simulation."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import equinox as eqx
import numpy as np
import pandas as pd
import xarray as xr

from jaxbandit.api import arguments
from jaxbandit.api.arguments import Agents
from jaxbandit.api.simulate import simulate
from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import MOST_STEPS, OPEN_FRACTION, one_of, require, whole_number
from jaxbandit.core.context import reads_context
from jaxbandit.core.environment import Environment
from jaxbandit.core.interaction import has_contexts
from jaxbandit.core.pairing import require_runnable, require_suited
from jaxbandit.core.recorder import Recorder
from jaxbandit.core.suggestions import suggestion
from jaxbandit.loop.settings import engine_settings
from jaxbandit.recording.estimates import Contrasts, estimators
from jaxbandit.results.calibration import (
    Calibration,
    naive_critical_value,
    proportion,
    statistic,
)
from jaxbandit.results.reading import mean_and_error

Figure = tuple[float, float]  # a value and its Monte Carlo error


class _Trial:
    """The test, and the three sets of runs that judge it: calibration, fresh null and real."""

    def __init__(
        self,
        agents: Agents,
        env: Environment,
        null: Environment | None,
        runs: int,
        seed: int,
        alpha: float,
        estimator: str | Recorder,
        control: int | str,
    ) -> None:
        self.designs = arguments.labelled_agents(agents)
        if not isinstance(env, Environment) or env.arms < 2:
            raise ValueError(
                f"An experiment needs one environment with at least two arms, got {env!r}."
            )
        require("alpha", alpha, OPEN_FRACTION)
        if not isinstance(estimator, Recorder):
            require("estimator", estimator, one_of(*estimators()))
        self.runs = whole_number(
            f"To calibrate at alpha={alpha:g}, runs", runs, math.ceil(1 / alpha)
        )
        self.control, self.alpha = _position(env, control), alpha
        self.estimator = estimator
        chosen = estimators(self.control)[estimator] if isinstance(estimator, str) else estimator
        self.contrasts = Contrasts(chosen, self.control)
        self.naive = naive_critical_value(alpha, env.arms)
        null = _null_of(env, self.control) if null is None else null
        if not isinstance(null, Environment) or null.arms != env.arms:
            raise ValueError(f"null must be an environment with {env.arms} arms, got {null!r}.")
        seed = arguments.check_seed(seed)
        self.worlds = [
            (null, arguments.derived_seed(seed, 0)),
            (null, arguments.derived_seed(seed, 1)),
            (env, seed),
        ]

    def designs_for(self, steps: int) -> dict[str, Agent]:
        """Make each design for the real problem. The same designs then run under the null."""
        real, designs = self.worlds[-1][0], {}
        for env, _ in self.worlds:
            require_runnable(env, steps)
        for label, given in self.designs.items():
            designs[label] = design = arguments.agent_for(label, given, real, steps)
            for env, _ in self.worlds:
                require_suited(design, env, steps)
            weighs = isinstance(self.estimator, str) and self.estimator != "sample_mean"
            if weighs and not design.offers("probabilities"):
                raise ValueError(
                    f"{self.estimator} needs probabilities, and {label} has none. "
                    "Wrap it in agents.Explicit."
                )
        return designs

    def simulate(self, design: Agent, world: int, **options: Any) -> xr.Dataset:
        env, seed = self.worlds[world]
        return simulate(design, env, runs=self.runs, seed=seed, **options).isel(agent=0, env=0)

    def statistics(
        self,
        found: xr.Dataset,
    ) -> np.ndarray:
        """Return the test statistic of each run at each recorded step."""
        return statistic(found.contrast.values, found.contrast_se.values, self.control)

    def rates(
        self, calibrating: np.ndarray, null: np.ndarray, real: np.ndarray
    ) -> dict[str, Figure]:
        test = Calibration(calibrating, self.alpha)
        return {
            "power": test.rejections(real),
            "false_positive_rate": test.rejections(null),
            "critical_value": (test.value, test.error),
            "naive_power": proportion(real > self.naive),
            "naive_false_positive_rate": proportion(null > self.naive),
            "undefined": proportion(np.isinf(real)),
            "undefined_under_null": proportion(np.isinf(null)),
        }


def _position(env: Environment, control: Any) -> int:
    """Find the control arm, which text gives by name and a number by position."""
    if isinstance(control, str):
        texts = list(map(str, env.arm_names or range(env.arms)))
        if control not in texts:
            raise ValueError(
                f"control must name an arm, got {control!r}. {suggestion(control, texts)}"
            )
        return texts.index(control)
    return whole_number("control", control, 0, env.arms - 1)


def _null_of(env: Environment, control: int) -> Environment:
    if (null := env.with_equal_arms(control)) is None:
        raise ValueError(f"The null of {env!r} is not evident. Pass null=, with equal means.")
    return null


def _mean(values: Any) -> Figure:
    mean, error = mean_and_error(np.asarray(values, float))
    return float(mean), float(error)


def _per_arm(found: xr.Dataset, names: Sequence[str], alpha: float) -> dict[str, Figure]:
    z, figures = NormalDist().inv_cdf(1 - alpha / 2), {}
    for name in names:
        miss, error = (found[name] - found.true_mean).values, found[f"{name}_se"].values
        for i, arm in enumerate(found.arm.values):
            defined = np.isfinite(miss[:, i])
            figures[f"{name}_bias[{arm}]"] = _mean(miss[defined, i])
            figures[f"{name}_coverage[{arm}]"] = proportion(np.abs(miss[:, i]) <= z * error[:, i])
            figures[f"{name}_undefined[{arm}]"] = proportion(~defined)
    return figures


def operating_characteristics(
    agents: Agents,
    env: Environment,
    *,
    runs: int,
    steps: int,
    seed: int = 0,
    alpha: float = 0.05,
    estimator: str | Recorder = "sample_mean",
    control: int | str = 0,
    null: Environment | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Return each design's power, errors, biases and cost: rows (agent, measure), columns value
    and se.

    The test rejects when some arm's two-sided z against the `control` arm, from `estimator`,
    passes a critical value calibrated on separate runs of the same design under `null`. By
    default that gives every arm the control's mean. `options`, such as `stop`, go to `simulate`.
    An estimator of your own is a recorder whose `final` gives NAME and NAME_se for each arm.
    """
    trial = _Trial(agents, env, null, runs, seed, alpha, estimator, control)
    designs = trial.designs_for(whole_number("steps", steps, 1, MOST_STEPS))
    options |= {"steps": steps, "record_at": 1}
    rows: dict[tuple[str, str], Figure] = {}
    own = [estimator] if isinstance(estimator, Recorder) else []
    judged = [] if has_contexts(env) else ["recommendation"]
    for label, design in designs.items():
        nulls = [
            trial.statistics(trial.simulate(design, world, keep=trial.contrasts, **options))[:, 0]
            for world in (0, 1)
        ]
        real = trial.simulate(
            design, 2, keep=["estimates", *judged, trial.contrasts, *own], **options
        )
        figures = trial.rates(*nulls, trial.statistics(real)[:, 0])  # type: ignore[call-arg]
        if judged:
            figures["best_arm_chosen"] = proportion(~real.error.values)
        figures["reward"] = _mean(real.run_reward)
        figures["reward_given_up"] = _mean(real.run_regret)
        if "stopped_at" in real:
            figures |= {
                "stopped": proportion(real.stopped.values),
                "stopped_at": _mean(real.stopped_at.values[real.stopped.values]),
                "steps_used": _mean(real.stopped_at),
            }
        names = [
            str(name)
            for name in real.data_vars
            if f"{name}_se" in real and real[name].dims == ("run", "arm")
        ]
        unweighted = () if design.offers("probabilities") else list(estimators())[1:]
        figures |= _per_arm(real, [name for name in names if name not in unweighted], alpha)
        rows |= {(label, measure): figure for measure, figure in figures.items()}
    index = pd.MultiIndex.from_tuples(rows, names=["agent", "measure"])
    return pd.DataFrame(list(rows.values()), index, ["value", "se"])


def _ignores_horizon(part: Any, arms: int, horizons: Sequence[int]) -> bool:
    """Say whether a shorter run is the start of a longer one. Only `init` is told the horizon."""
    with engine_settings():
        longest = part.init(arms, horizons[-1])
        return all(eqx.tree_equal(part.init(arms, horizon), longest) for horizon in horizons[:-1])


def power_curve(
    agents: Agents,
    env: Environment,
    *,
    runs: int,
    horizons: Sequence[int],
    seed: int = 0,
    alpha: float = 0.05,
    estimator: str | Recorder = "sample_mean",
    control: int | str = 0,
    null: Environment | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Power and cost if the experiment ended at each horizon: rows (agent, horizon).

    The test is that of `operating_characteristics`, calibrated anew for each horizon. A design
    that does not read the horizon needs only one simulation for all of them.
    """
    trial = _Trial(agents, env, null, runs, seed, alpha, estimator, control)
    if np.ndim(horizons) != 1 or not len(horizons):
        raise ValueError(f"horizons must list at least one number of steps, got {horizons!r}.")
    ends = sorted({whole_number("Each horizon", end, 1, MOST_STEPS) for end in horizons})
    designs, rows = trial.designs_for(ends[-1]), {}
    for label, design in designs.items():
        parts = (
            design,
            trial.contrasts.estimator,
            *filter(None, [arguments.stop_for(options.get("stop"), design, env, ends[-1])]),
        )
        is_fixed = isinstance(trial.designs[label], Agent) and not reads_context(design)
        at_once = is_fixed and all(_ignores_horizon(part, env.arms, ends) for part in parts)
        for group in [ends] if at_once else [[end] for end in ends]:
            design = arguments.agent_for(label, trial.designs[label], env, group[-1])
            found = []
            for world in range(3):
                last = trial.simulate(
                    design,
                    world,
                    steps=group[-1],
                    record_at=group,
                    keep=trial.contrasts,
                    **options,
                )
                found.append(trial.statistics(last))
            for i, end in enumerate(group):
                figures = trial.rates(*(statistics[:, i] for statistics in found))
                figures["reward_given_up"] = last.regret.values[i], last.regret_se.values[i]
                rows[label, end] = {
                    name + suffix: number
                    for name, figure in figures.items()
                    for suffix, number in zip(("", "_se"), figure, strict=True)
                }
    return pd.DataFrame(
        list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["agent", "horizon"])
    )


def smallest_horizon(curve: pd.DataFrame, power: float = 0.8) -> pd.DataFrame:
    """Return each design's first row of a `power_curve` that reaches the power; NaN where none
    does."""
    require("power", power, OPEN_FRACTION)
    rows = curve.reset_index()
    reached = rows[rows.power >= power].sort_values("horizon").drop_duplicates("agent")
    return reached.set_index("agent").reindex(pd.Index(rows.agent.unique(), name="agent"))
