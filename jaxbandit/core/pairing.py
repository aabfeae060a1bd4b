"""Checks that an environment can be run, and that an agent suits it."""

from jaxbandit.core.agent import Agent
from jaxbandit.core.checks import whole_number
from jaxbandit.core.environment import Environment
from jaxbandit.support import Support

MOST_STEPS = 2 * 10**9
MOST_ARMS = 10**7


def require_runnable(env: Environment, steps: int) -> None:
    name = type(env).__name__
    if not hasattr(env, "arms") or not callable(getattr(env, "means", None)):
        raise TypeError(f"{name} must have `arms`, a whole number, and a method means(state, t).")
    whole_number(f"{name}.arms", env.arms, 1, MOST_ARMS)
    env.validate(steps)


def require_suited(agent: Agent, env: Environment, steps: int) -> None:
    accepts, support = Support(*agent.accepts), Support(*env.support)
    if not accepts.contains(support):
        raise ValueError(
            f"{agent!r} needs rewards that are {accepts}, but {type(env).__name__} rewards are "
            f"{support}. Try {agent.instead}."
        )
    agent.validate(env.arms, steps)
