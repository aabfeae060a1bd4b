"""Rules that promise a confidence, and so must know how the rewards scatter."""

import copy
from typing import Any, Self

import jax

from jaxbandit.core.environment import Environment, RewardModel
from jaxbandit.core.spec import Spec


class _Fields:
    """These are not fields here, so that each rule can place its own."""

    family: str | None
    sd: float | None


class AssumesNoise(Spec, _Fields):
    """A rule with the fields `family` and `sd`. It takes from the environment those left None."""

    @property
    def assumed(self) -> RewardModel:
        """The family and sd to use. By hand, with no environment, they are Bernoulli's and 1."""
        return RewardModel(self.family or "bernoulli", 1.0 if self.sd is None else self.sd)

    def fitted_fields(self, env: Environment, steps: int) -> dict[str, Any]:
        """Return the values that the fields left open have in this environment."""
        known, family, sd = env.reward_model(steps), self.family, self.sd
        if family is None:
            family = known.family if sd is None or known.family == "bernoulli" else "gaussian"
        if sd is None:
            sd = known.sd if family in ("gaussian", None) else 1.0
        if family is None or sd is None:
            given = "sd=..." if self.family else "family='gaussian', sd=..."
            raise ValueError(
                f"{self!r} promises a confidence, but the spread of {type(env).__name__} rewards "
                f"is not known. Give {given}, with the sd that it should assume."
            )
        fields = {"family": family, "sd": sd}
        return {name: value for name, value in fields.items() if getattr(self, name) is None}

    def fitted_to(self, env: Environment, steps: int) -> Self:
        fields, fitted = self.fitted_fields(env, steps), copy.copy(self)
        vars(fitted).update(fields)  # a subclass may have an __init__ of its own
        return fitted if fields else self


def _assumes(part: Any) -> bool:
    return isinstance(part, AssumesNoise)


def fitted[Tree](tree: Tree, env: Environment, steps: int) -> Tree:
    """Fit each such rule in an agent or stop rule to the environment, however it is nested."""
    if not any(map(_assumes, jax.tree.leaves(tree, _assumes))):
        return tree
    return jax.tree.map(
        lambda part: part.fitted_to(env, steps) if _assumes(part) else part, tree, is_leaf=_assumes
    )
