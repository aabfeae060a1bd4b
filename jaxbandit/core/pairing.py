"""Checks that an environment can be run, and that an agent suits it."""

from typing import Any

import jax

from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import Labelled, whole_number
from jaxbandit.core.describe import label
from jaxbandit.core.environment import Environment, Process, has_means, has_own
from jaxbandit.core.spec import specs_in
from jaxbandit.support import Support

MOST_ARMS = 10**7


def require_runnable(env: Environment, steps: int) -> None:
    name = type(env).__name__
    if not (hasattr(env, "arms") and (has_means(env) or has_own(env, "regret"))):
        raise TypeError(
            f"{name} must have `arms`, a whole number, and a method means(state, t). If its "
            "actions are not arms, give it `arms = 1` and a method regret(state, action, t)."
        )
    whole_number(f"{name}.arms", env.arms, 1, MOST_ARMS)
    for part in specs_in(env):  # a process within it may have a schedule too
        if isinstance(part, Process):
            part.validate(steps)
    _require_one_order(env, env)


def require_suited(agent: Agent, env: Environment, steps: int) -> None:
    accepts, support = Support(*agent.accepts), Support(*env.support)
    if not accepts.contains(support):
        raise ValueError(
            f"{agent!r} needs rewards that are {accepts}, but {type(env).__name__} rewards are "
            f"{support}. Try {agent.instead}."
        )
    agent.validate(env.arms, steps)
    _require_one_order(agent, env)


def _require_one_order(owner: Any, env: Environment) -> None:
    """Refuse a Series whose index has the arms in another order, since it is read by position."""

    def indexes(tree: Any) -> list[tuple[str, ...]]:
        found = (x.labels for x in jax.tree.leaves(tree) if isinstance(x, Labelled))
        return [labels for labels in found if len(labels) == env.arms]

    for labels in indexes(owner):
        named = [env.arm_names] if env.arm_names is not None else indexes(env)
        arms = tuple(map(str, named[0] if named else range(env.arms)))
        if labels != arms and set(labels) == set(arms):
            raise ValueError(
                f"{type(owner).__name__} has a Series in the order {label(labels)}, but the arms "
                f"are {label(arms)}. Put it in their order with .reindex."
            )
