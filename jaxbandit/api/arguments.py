"""Checks what a study is asked to do, before any of it is done."""

import collections
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import Format

from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import MOST_STEPS, one_of, require, whole_number
from jaxbandit.core.confidence import fitted
from jaxbandit.core.describe import label
from jaxbandit.core.environment import Environment
from jaxbandit.core.schedule import tabulated
from jaxbandit.core.spec import Spec
from jaxbandit.core.stop_rule import StopRule

MOST_RUNS = 2 * 10**9
_ALL_STEPS_UP_TO, _DEFAULT_RECORDS = 10_000, 1000
MOST_RECORDS = 10**7
_PER_DECADE = 40


Maker = Callable[[Any, int], Agent]  # makes an agent for an environment and a horizon
# mypy calls a list of agents with different states a list of objects.
Agents = Agent | Maker | Sequence[object] | Mapping[str, object]
Environments = Environment | Sequence[Environment] | Mapping[str, Environment]


def labelled_agents(given: Any) -> dict[str, Agent | Maker]:
    return _labelled("agents", given, Agent)


def agent_for(name: str, given: Agent | Maker, env: Environment, steps: int) -> Agent:
    agent = given if isinstance(given, Agent) else given(env, steps)
    if not isinstance(agent, Agent):
        raise TypeError(f"The function {name!r} must return an agent, got {agent!r}.")
    return fitted(tabulated(agent, steps), env, steps)


def _is_maker(item: Any) -> bool:
    try:
        inspect.signature(item, annotation_format=Format.STRING).bind("env", "steps")
    except (TypeError, ValueError):
        return False
    return not isinstance(item, Spec | type)


def horizons(steps: Any) -> list[int]:
    if np.ndim(steps) == 0:
        return [whole_number("steps", steps, 1, MOST_STEPS)]
    given = np.asarray(steps)
    if given.ndim != 1 or not given.size or given.dtype.kind not in "iuf":
        raise ValueError(f"steps must be a number or a list of numbers, got {steps!r}.")
    return sorted({whole_number("Each of steps", n, 1, MOST_STEPS) for n in given.round().tolist()})


def labelled_envs(given: Any) -> dict[str, Environment]:
    return _labelled("envs", given, Environment)


def _labelled(what: str, given: Any, kind: type) -> dict[str, Any]:
    """Return one object, a list or a dict, as a dict from label to object."""
    if isinstance(given, Mapping):
        items = [(str(name), item) for name, item in given.items()]
    else:
        several = isinstance(given, Iterable) and not isinstance(given, str)
        items = [(label(item), item) for item in (given if several else [given])]
    if not items:
        raise ValueError(f"{what} is empty.")
    for _, item in items:
        if isinstance(item, type) and issubclass(item, kind):
            raise TypeError(f"{what} holds the class {item.__name__}. Write {item.__name__}(...).")
        if not (isinstance(item, kind) or (kind is Agent and _is_maker(item))):
            hint = " Join grids with +." if isinstance(item, list) else ""
            hint += " A function must take (env, steps)." if inspect.isfunction(item) else ""
            raise TypeError(f"{what} must be instances of jb.{kind.__name__}, got {item!r}.{hint}")
    for name, count in collections.Counter(name for name, _ in items).items():
        if count > 1:
            raise ValueError(
                f"{what} holds {name} {count} times. Remove one, or name each in a dict."
            )
    return dict(items)


def check_seed(seed: Any) -> int:
    return whole_number("seed", seed, 0, 2**64 - 1)


def derived_seed(seed: int, purpose: int) -> int:
    """Return a seed whose runs are independent of those of `seed`."""
    return int(np.random.SeedSequence(seed, spawn_key=[purpose]).generate_state(1, np.uint64)[0])


def recorded_steps(record_at: Any, steps: int) -> np.ndarray:
    """Return the steps to record, in order, ending with the last."""
    if record_at is None:
        record_at = steps if steps <= _ALL_STEPS_UP_TO else _DEFAULT_RECORDS
    if isinstance(record_at, str):
        require("As text, record_at", record_at, one_of("log"))
        record_at = np.geomspace(1, steps, 1 + math.ceil(_PER_DECADE * math.log10(steps)))
        record_at = np.append(record_at, 10 ** np.arange(len(str(steps))))
    if np.ndim(record_at) == 0:
        count = min(whole_number("record_at", record_at, 1), steps)
        if count > MOST_RECORDS:
            raise ValueError(
                f"Recording {count:,} steps takes {48 * count / 1e9:,.1f} GB for each agent; the "
                f"most is {MOST_RECORDS:,} steps. Record less with record_at=1000."
            )
        return -(-np.arange(1, count + 1) * steps // count)
    chosen = np.asarray(record_at)
    if chosen.ndim != 1 or chosen.dtype.kind not in "iuf":
        raise TypeError(f"record_at must be a count, 'log' or a list of steps, got {record_at!r}.")
    chosen = chosen.round()
    for wrong in chosen[~((chosen >= 1) & (chosen <= steps))][:1]:
        whole_number("Each step in record_at", wrong.item(), 1, steps)
    return np.union1d(chosen, [steps]).astype(np.int64)


def stop_for(stop: Any, agent: Agent, env: Environment, steps: int) -> StopRule | None:
    """Return the stop rule as it applies to this agent in this environment."""
    if not isinstance(stop, StopRule | None):
        raise TypeError(f"stop must be a rule such as jb.PosteriorStop(), got {stop!r}.")
    return stop and fitted(tabulated(stop, steps), env, steps).watching(agent, env)
