from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import sampling
from jaxbandit.core.actions import ArmsAction
from jaxbandit.core.agent import Scalar
from jaxbandit.core.environment import Environment
from jaxbandit.core.frozen import frozen
from jaxbandit.envs.families import Bernoulli
from jaxbandit.envs.frames import as_frame, as_names, as_numbers
from jaxbandit.support import BINARY


def _require_complementary(chances: np.ndarray, names: Any) -> None:
    """Two entries may miss 1 by a unit in their last printed digit, from the second on."""
    printed = (n for n in range(2, 6) if np.abs(chances - chances.round(n)).max() < 1e-7)
    slack = 10.0 ** -next(printed, 6) + 2e-7
    wrong = (np.abs(chances + chances.T - 1) > slack) | (np.abs(chances - 0.5) > 0.5)
    for i, j in np.argwhere(wrong)[:1]:
        raise ValueError(
            "Duels.preferences must hold chances with P[i, j] + P[j, i] = 1, but "
            f"P[{names[i]}, {names[j]}] is {chances[i, j]:g} and P[{names[j]}, {names[i]}] is "
            f"{chances[j, i]:g}."
        )


@final
class Duels(Environment):
    """The action is a pair of arms (i, j), which pays 1 with the chance P[i, j] that i wins.

    One arm w must beat all others, and the regret is (P[w, i] + P[w, j] - 1) / 2. An arm's mean
    is its chance against w. The diagonal of `preferences` is ½, or left empty. A DataFrame names
    the arms.
    """

    preferences: np.ndarray
    means_against_winner: np.ndarray
    arm_names: tuple[str | int, ...] | None = eqx.field(static=True)

    support = BINARY

    def __init__(self, preferences: Any) -> None:
        frame = as_frame(what := "Duels.preferences", preferences)
        if frame.shape[0] != frame.shape[1]:
            raise ValueError(f"{what} must be an arms × arms matrix, got the shape {frame.shape}.")
        if frame.index.is_unique and set(frame.index) == set(frame.columns):
            frame = frame.loc[frame.columns]
        is_own = np.eye(len(frame), dtype=bool)
        chances = as_numbers(what, frame.astype(object).mask(is_own & frame.isna(), 0.5))
        _require_complementary(chances, frame.columns)
        self.preferences = frozen(np.where(is_own, 0.5, chances))
        winners = np.flatnonzero(((chances > 0.5) | is_own).all(1))
        if len(winners) != 1:
            raise ValueError(f"{what} must have one arm that beats all others, and has none.")
        self.means_against_winner = frozen(1 - self.preferences[winners[0]])
        self.arm_names = as_names("Duels", frame.columns, None)

    @property
    def arms(self) -> int:
        return len(self.preferences)

    def arguments(self) -> dict[str, Any]:
        return {"preferences": self.preferences}

    def expected_action(self) -> ArmsAction:
        return ArmsAction((2,), "a pair of arms", "Use agents.RUCB or agents.DoubleThompson.")

    def one_arm_problem(self) -> Environment:
        return Bernoulli(self.means_against_winner)

    def means(self, state: Any, t: Scalar) -> Array:
        return jnp.asarray(self.means_against_winner, float)

    def respond(self, key: Array, state: Any, action: Any, t: Scalar) -> tuple[Array, None]:
        chance = jnp.asarray(self.preferences, float)[action[0], action[1]]
        return sampling.bernoulli(key, chance).astype(float), None

    def regret(self, state: Any, action: Any, t: Scalar) -> Array:
        gaps = 0.5 - self.means(state, t)
        return (gaps[action[0]] + gaps[action[1]]) / 2
