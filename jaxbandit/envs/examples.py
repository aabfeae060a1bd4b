"""Problems whose contexts are the rows of a data set."""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from jaxbandit.core.agent import Scalar
from jaxbandit.core.describe import digest
from jaxbandit.core.environment import Environment
from jaxbandit.core.frozen import frozen
from jaxbandit.envs.features import as_features
from jaxbandit.envs.frames import aligned, as_frame, as_names, as_numbers, require_columns
from jaxbandit.sampling.shuffle import Shuffle
from jaxbandit.support import Support


class Position(NamedTuple):
    order: Shuffle
    row: Array


class FromRows(Environment):
    """Each run takes the rows in a random order of its own, and shuffles again after the last."""

    features: eqx.AbstractVar[np.ndarray]

    def _described(self, answers: np.ndarray) -> dict[str, Any]:
        data = digest(np.array([digest(self.features), digest(answers)]))[:12]
        rows, dimension = self.features.shape
        return {"rows": rows, "dimension": dimension, "arms": self.arms, "data": data}

    def listed_contexts(self) -> np.ndarray:
        return self.features

    def init(self, key: Array) -> Position:
        order = Shuffle.draw(key, len(self.features))
        return Position(order, order.row_at(jnp.int32(0), len(self.features)))

    def advance(self, key: Array, state: Position, t: Scalar) -> Position:
        rows = len(self.features)
        place = jnp.asarray(t % rows)
        order = lax.cond(place == 0, lambda: Shuffle.draw(key, rows), lambda: state.order)
        return Position(order, order.row_at(place, rows))

    def context(self, state: Position, t: Scalar) -> Array:
        return jnp.asarray(self.features, float)[state.row]

    def reward(self, key: Array, state: Position, arm: Array, t: Scalar) -> Array:
        return self.means(state, t)[arm]


def _support(rewards: np.ndarray) -> Support:
    return Support(float(rewards.min()), float(rewards.max()), not np.any(rewards % 1))


@final
class Examples(FromRows):
    """The context is a row of features, and each arm pays what `rewards` lists for that row.

    `rewards` has a column for each arm, or names those columns of `features`. The other arguments
    and the order of the rows are as for `Classification`. The regret is against each row's
    largest reward.
    """

    features: np.ndarray
    rewards: np.ndarray
    arm_names: tuple[str | int, ...] | None = eqx.field(static=True)
    support: Support = eqx.field(static=True)

    def __init__(
        self,
        features: Any,
        rewards: Any,
        *,
        constant: bool = False,
        standardise: bool = False,
        categories: Sequence[Any] = (),
        drop: Sequence[Any] = (),
    ) -> None:
        frame = as_frame(what := "Examples.features", features)
        if isinstance(rewards, list | tuple | pd.Index) and all(
            isinstance(x, str) for x in rewards
        ):
            rewards = frame[require_columns(what, frame, rewards)]
        paid = as_frame("Examples.rewards", rewards)
        if len(paid) != len(frame):
            raise ValueError(
                f"Examples needs rewards for each of the {len(frame):,} rows of features, got "
                f"the shape {paid.shape}."
            )
        if isinstance(rewards, pd.DataFrame) and isinstance(features, pd.DataFrame):
            paid = aligned("Examples' features and rewards", paid, frame.index)
        # A reward left among the features would give the answer away.
        answers = [
            x for x in paid if isinstance(x, str) and x in frame and frame[x].equals(paid[x])
        ]
        named = require_columns(what, frame, categories)
        frame = frame.drop(columns=[*answers, *require_columns(what, frame, drop)])
        if frame.empty:
            raise ValueError("Examples needs at least one feature beside the rewards.")
        named = [name for name in named if name in frame.columns]
        self.features = as_features(what, frame, named, standardise, constant)
        self.rewards = frozen(as_numbers("Examples.rewards", paid))
        self.arm_names = as_names("Examples", paid.columns, None)
        self.support = _support(self.rewards)

    @property
    def arms(self) -> int:
        return self.rewards.shape[1]

    def arguments(self) -> dict[str, Any]:
        return self._described(self.rewards)

    def listed_rewards(self, steps: int) -> np.ndarray:
        return self.rewards

    def means(self, state: Position, t: Scalar) -> Array:
        return jnp.asarray(self.rewards, float)[state.row]
