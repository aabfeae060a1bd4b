"""Rules on the chances with which arms are assigned."""

import abc
import functools
import math
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.agents.bayes.quadrature import chance_of_being_best
from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.core.actions import require_one_arm
from jaxbandit.core.agent import Agent, Scalar
from jaxbandit.core.checks import NON_NEGATIVE, OPEN_FRACTION, PROBABILITY
from jaxbandit.core.fields import Numbers
from jaxbandit.core.schedule import Scheduled, at_step, require_schedules, values_of
from jaxbandit.sampling import categorical, uniform_index


class Opening(NamedTuple):
    inner: Any
    even: Array  # the uniform distribution


@final
class BurnIn(Wrapper[Opening]):
    """Assign the first `pulls` steps uniformly at random. The agent learns from them too."""

    pulls: int

    float32_steps = math.inf

    def __check_init__(self) -> None:
        self.require(pulls=NON_NEGATIVE)

    def init(self, arms: int, horizon: int) -> Opening:
        return Opening(self.agent.init(arms, horizon), jnp.full(arms, 1 / arms, float))

    def view(self, state: Opening, t: Any) -> tuple[Any, Any]:
        return state.inner, t

    def _opening(self, t: Scalar) -> Array:
        return t <= min(self.pulls, 2**31 - 1)

    def select(self, key: Array, state: Opening, t: Scalar) -> Array:
        require_one_arm("BurnIn", chosen := super().select(key, state, t))
        arm_key = jax.random.fold_in(key, 2**31 + 1)
        return lax.cond(
            self._opening(t),
            lambda: uniform_index(arm_key, len(state.even)),
            lambda: jnp.asarray(chosen, jnp.int32),
        )

    def probabilities(self, state: Opening, t: Scalar) -> Array:
        return jnp.where(self._opening(t), state.even, super().probabilities(state, t))

    def with_spare_capacity(self, state: Opening) -> Opening:
        return state._replace(inner=self.agent.with_spare_capacity(state.inner))


def _can_give_chances(agent: Agent) -> bool:
    if any(map(agent.offers, ("probabilities", "posterior"))):
        return True
    return (
        isinstance(agent, Wrapper)
        and agent.passes_on("probabilities")
        and _can_give_chances(agent.agent)
    )


class _Reassigning(Wrapper):
    """Draws from a function of the inner agent's probabilities. It has no state of its own."""

    float32_steps = math.inf

    def __check_init__(self) -> None:
        if isinstance(self.agent, Agent) and not _can_give_chances(self.agent):
            raise TypeError(
                f"{self.agent!r} has neither `probabilities` nor a `posterior` that gives them. "
                f"{type(self).__name__} needs the chances with which one arm is drawn."
            )

    @property
    def delegate(self) -> Agent:
        """The agent, with Explicit placed innermost, so that a batch needs only one quadrature."""
        if isinstance(self.agent, Wrapper) and not self.agent.offers("probabilities"):
            return self.agent.around(Explicit(self.agent.agent))
        return self.agent

    def offers(self, method: str) -> bool:
        return method == "probabilities" or super().offers(method)

    @abc.abstractmethod
    def reassign(self, probabilities: Array, t: Scalar) -> Array:
        """Return the chances that keep this wrapper's promise."""

    def _promises(self) -> list["_Reassigning"]:
        """Return this wrapper and those within it that promise some arm a chance."""
        found: list[Any] = []
        agent: Agent = self
        while isinstance(agent, Wrapper):
            found, agent = found + [agent] * isinstance(agent, Floor | FixedControl), agent.agent
        return found

    def validate(self, arms: int, horizon: int) -> None:
        super().validate(arms, horizon)
        controls = [x for x in self._promises() if isinstance(x, FixedControl)]
        floors = [
            values_of(x.minimum, horizon).max(0) for x in self._promises() if isinstance(x, Floor)
        ]
        if len(floors) + len(controls) < 2 or any(np.shape(x) not in ((), (arms,)) for x in floors):
            return
        least = functools.reduce(np.maximum, floors, np.zeros(arms))
        for control in controls:
            is_met, least[control.arm % arms] = (
                least[control.arm % arms] <= control.share,
                control.share,
            )
            if (
                not is_met
                or least.sum() > 1 + 1e-7
                or len({x.arm for x in controls}) < len(controls)
            ):
                raise ValueError(
                    f"{self!r} cannot keep all its promises: a control's share must be at least "
                    "its floor, and all shares and floors must add up to at most 1."
                )

    def _keeping_all(self, probabilities: Array, t: Scalar) -> Array:
        """Give each arm what any promise says, and share the rest as the innermost agent would."""
        arms = jnp.arange(len(probabilities))

        def promised(wrappers: list[Any]) -> tuple[Array, Array]:
            least, fixed = jnp.zeros_like(probabilities), arms < 0
            for x in wrappers:
                if isinstance(x, Floor):
                    least = jnp.maximum(least, jnp.asarray(at_step(x.minimum, t)))
                else:
                    least, fixed = (
                        jnp.maximum(least, (arms == x.arm) * x.share),
                        fixed | (arms == x.arm),
                    )
            return least, fixed

        least, fixed = promised(self._promises())
        spare = jnp.where(
            fixed, 0, jnp.maximum(probabilities - promised(self._promises()[1:])[0], 0)
        )
        spare = jnp.where(spare.sum() < 1e-6, ~fixed, spare)
        return least + jnp.maximum(1 - least.sum(), 0) * spare / jnp.maximum(spare.sum(), 1e-30)

    def select(self, key: Array, state: Any, t: Scalar) -> Array:
        return categorical(key, self.probabilities(state, t))

    def probabilities(self, state: Any, t: Scalar) -> Array:
        if len(self._promises()) > 1 and not isinstance(self, Explicit):
            return self._keeping_all(self.delegate.probabilities(state, t), t)
        if (agent := self.delegate).offers("probabilities"):
            return self.reassign(agent.probabilities(state, t), t)
        return self.reassign(chance_of_being_best(agent.posterior(state)), t)


@final
class Explicit(_Reassigning):
    """Give Thompson sampling its probabilities, by quadrature, and draw from exactly those.

    They are within 0.001 of the chance that each arm's posterior draw is the highest.
    """

    def reassign(self, probabilities: Array, t: Scalar) -> Array:
        return probabilities


@final
class Floor(_Reassigning):
    """Draw from minimum + (1 - Σ minimum) p, so that each arm keeps at least its `minimum`.

    That is one number, one for each arm, or a schedule or function of t that gives either.
    """

    minimum: Scheduled | Numbers

    def __check_init__(self) -> None:
        self.require(minimum=PROBABILITY)

    @property
    def symmetric(self) -> bool:
        return self.agent.symmetric and values_of(self.minimum, 1).ndim == 1

    def validate(self, arms: int, horizon: int) -> None:
        super().validate(arms, horizon)
        self.require_per_arm(arms)
        require_schedules(self, horizon, arms, minimum=PROBABILITY)
        floors = values_of(self.minimum, horizon)
        if (total := np.max(floors.sum(1) if floors.ndim > 1 else floors * arms)) > 1 + 1e-7:
            raise ValueError(
                f"Floor.minimum must be at most 1/{arms} with {arms} arms, or add up to at most 1, "
                f"but adds up to {total:g}."
            )

    def reassign(self, probabilities: Array, t: Scalar) -> Array:
        floors = jnp.broadcast_to(jnp.asarray(at_step(self.minimum, t)), probabilities.shape)
        return floors + jnp.maximum(1 - floors.sum(), 0) * probabilities


@final
class FixedControl(_Reassigning):
    """Give the control `arm` exactly `share`, and split the rest as the agent would.

    The rest is split evenly while the agent would give the other arms nothing.
    """

    share: float
    arm: int = 0

    def __check_init__(self) -> None:
        self.require(share=OPEN_FRACTION, arm=NON_NEGATIVE)

    @property
    def symmetric(self) -> bool:
        return False

    def validate(self, arms: int, horizon: int) -> None:
        super().validate(arms, horizon)
        if self.arm >= arms or arms < 2:
            raise ValueError(
                f"FixedControl.arm must be one of at least two arms, got {self.arm} of {arms}."
            )

    def reassign(self, probabilities: Array, t: Scalar) -> Array:
        control = jnp.arange(len(probabilities)) == self.arm
        others = jnp.where(control, 0, probabilities)
        others = jnp.where(others.sum() < 1e-30, ~control, others)
        return jnp.where(control, self.share, (1 - self.share) * others / others.sum())
