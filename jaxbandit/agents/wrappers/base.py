"""What wrappers share."""

import dataclasses
from typing import Any, final

from jaxbandit.core.agent import Agent, Pull, State
from jaxbandit.core.forwarding import Forwarding

# A wrapper with its own of the second method cannot just pass on the first.
_SPOILT_BY = {"discount": "view", "remove": "view", "posterior": "select", "draw_scores": "select"}


class Wrapper(Forwarding[State]):
    """An agent that decides through another, `agent`.

    By default the state is that agent's, and everything is passed on. A wrapper with a state of
    its own overrides `init`, `update` and `view`, and can forget only by a `discount` and a
    `remove` of its own. One that changes which arm is drawn overrides both `select` and
    `probabilities`.
    """

    agent: Agent

    def __check_init__(self) -> None:
        self.require_kind("agent", Agent, "an agent")

    @property
    def delegate(self) -> Agent:
        return self.agent

    def around(self, agent: Agent) -> "Wrapper":
        """Return the same wrapper around another agent."""
        return dataclasses.replace(self, agent=agent)

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Wrapper, method)

    def passes_on(self, method: str) -> bool:
        spoilt_by = _SPOILT_BY.get(method)
        return not spoilt_by or self._overrides(method) or not self._overrides(spoilt_by)

    def remove(self, state: State, pull: Pull) -> State:
        """Undo a pull as the inner agent saw it, after whatever `update` did to it."""
        if not self._overrides("update"):
            return super().remove(state, pull)
        try:
            return self.around(_Undoing(self.agent)).update(state, pull._replace(key=None))
        except TypeError as error:
            raise TypeError(
                f"{type(self).__name__}.update cannot be undone if it draws from pull.key. Put "
                "this wrapper outside the SlidingWindow, or give it a `remove`."
            ) from error

    def with_spare_capacity(self, state: State) -> State:
        # A wrapper with a state of its own may copy the inner state at every step.
        return state if self._overrides("view") else self.agent.with_spare_capacity(state)


@final
class _Undoing(Wrapper):
    def update(self, state: Any, pull: Pull) -> Any:
        return self.agent.remove(state, pull)
