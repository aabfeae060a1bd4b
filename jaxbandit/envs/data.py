"""Environments made from data."""

import math
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbandit import sampling
from jaxbandit.core.agent import Scalar
from jaxbandit.core.describe import digest
from jaxbandit.core.environment import Environment
from jaxbandit.envs.frames import as_frame, as_names, as_numbers, logged_columns
from jaxbandit.sampling.choice import position
from jaxbandit.support import Support


def support_of(values: np.ndarray) -> Support:
    return Support(float(values.min()), float(values.max()), bool(np.all(values % 1 == 0)))


@final
class Table(Environment):
    """A steps × arms table of rewards, the same in every run: an array or a DataFrame.

    A step's rewards are its means, so `regret` is against the best arm of each step. The
    `hindsight_regret` is against the best fixed arm. A DataFrame's columns name the arms.
    """

    rewards: np.ndarray
    arm_names: tuple[str | int, ...] | None = eqx.field(static=True)
    support: Support = eqx.field(static=True)

    def __init__(self, rewards: Any, arm_names: Sequence[Any] | None = None) -> None:
        frame = as_frame("Table.rewards", rewards)
        self.rewards = as_numbers("Table.rewards", frame)
        self.arm_names = as_names("Table", frame.columns, arm_names)
        self.support = support_of(self.rewards)

    @property
    def arms(self) -> int:
        return self.rewards.shape[1]

    def arguments(self) -> dict[str, Any]:
        return {"rows": len(self.rewards), "arms": self.arms, "data": digest(self.rewards)[:12]}

    def validate(self, steps: int) -> None:
        if steps > len(self.rewards):
            raise ValueError(
                f"steps must be at most the Table's {len(self.rewards):,} rows, got {steps:,}."
            )

    def listed_rewards(self, steps: int) -> np.ndarray:
        return self.rewards[:steps]

    def extreme_means(self, steps: int) -> np.ndarray:
        return self.rewards[:steps]

    def overall_means(self, steps: int) -> np.ndarray:
        return np.array([math.fsum(column) / steps for column in self.rewards[:steps].T])

    def means(self, state: Any, t: Scalar) -> Array:
        return jnp.asarray(self.rewards, float)[t - 1]

    def reward(self, key: Array, state: Any, arm: Array, t: Scalar) -> Array:
        return self.means(state, t)[arm]


@final
class Empirical(Environment):
    """Pay one of the pulled arm's observed rewards, drawn with replacement.

    Give logged rows as two sequences, `Empirical(arm, reward)`, or as two columns,
    `Empirical("item", "click", data=frame)`. For counts of outcomes use `from_counts`. Arms are
    in sorted order, or in that of a categorical column. `weight` counts repeats of each row.
    """

    outcomes: np.ndarray  # each arm's distinct rewards, one arm after another
    ends: np.ndarray  # the number of observations up to and including each outcome
    edges: np.ndarray  # the number before each arm, then the total
    averages: np.ndarray
    arm_names: tuple[str | int, ...] | None = eqx.field(static=True)
    support: Support = eqx.field(static=True)

    def __init__(
        self, arm: Any, reward: Any, data: pd.DataFrame | None = None, weight: Any = None
    ) -> None:
        given = {"arm": arm, "reward": reward} | ({} if weight is None else {"weight": weight})
        columns = logged_columns("Empirical", given, data)
        arms = pd.Categorical(columns["arm"])
        rewards = as_numbers("Empirical", columns["reward"].to_frame())[:, 0]
        counts = (
            np.ones(len(rewards)) if weight is None else _counts(columns["weight"].to_frame())[:, 0]
        )

        sizes = np.bincount(arms.codes, counts, len(arms.categories))
        if not sizes.all():
            raise ValueError(
                f"Empirical has no observations of arm '{arms.categories[sizes.argmin()]}'."
            )
        if sizes.sum() >= 2**31:
            raise ValueError(
                f"Empirical takes fewer than 2³¹ observations, got {sizes.sum():,.0f}."
            )
        tally = pd.Series(counts).groupby([arms.codes, rewards]).sum().loc[lambda n: n > 0]
        self.outcomes = tally.index.get_level_values(1).to_numpy(float)
        self.ends = tally.to_numpy().cumsum().astype(np.int32)
        self.edges = np.concatenate([[0], sizes.cumsum()]).astype(np.int32)
        # Summed by outcome, so that the order of the rows cannot break a tie between arms.
        self.averages = (
            np.bincount(tally.index.get_level_values(0), tally.to_numpy() * self.outcomes) / sizes
        )
        self.arm_names = as_names("Empirical", arms.categories, None)
        self.support = support_of(self.outcomes)

    @classmethod
    def from_counts(
        cls,
        counts: Any,
        outcomes: Sequence[float] | None = None,
        arm_names: Sequence[Any] | None = None,
    ) -> "Empirical":
        """Make one from an arms × outcomes table. A DataFrame names its own arms and outcomes.

        >>> Empirical.from_counts([[9, 1], [6, 4]], outcomes=[0, 1]).averages
        array([0.1, 0.4])
        """
        frame = as_frame("Empirical's counts", counts)
        table, labels = _counts(frame), frame.columns if outcomes is None else pd.Index(outcomes)
        values = pd.to_numeric(labels, errors="coerce").to_numpy(float)
        if len(values) != table.shape[1] or not np.isfinite(values).all():
            raise ValueError(
                f"outcomes must give the reward for each of the {table.shape[1]} columns, "
                f"got {labels.tolist()}."
            )
        names = as_names("Empirical", frame.index, arm_names) or range(len(table))
        arms = pd.Categorical.from_codes(np.repeat(np.arange(len(table)), len(values)), names)
        return cls(arms, np.tile(values, len(table)), weight=table.ravel())

    @property
    def arms(self) -> int:
        return len(self.averages)

    def arguments(self) -> dict[str, Any]:
        data = digest(np.concatenate([self.outcomes, self.ends, self.edges]))[:12]
        return {"arms": self.arms, "observations": int(self.edges[-1]), "data": data}

    def listed_rewards(self, steps: int) -> np.ndarray:
        return self.outcomes

    def extreme_means(self, steps: int) -> np.ndarray:
        return self.averages

    def with_equal_arms(self, like: int) -> "Empirical":
        own = (self.edges[like] < self.ends) & (self.ends <= self.edges[like + 1])
        counts = np.tile(np.diff(self.ends, prepend=0)[own], (self.arms, 1))
        return Empirical.from_counts(counts, self.outcomes[own].tolist(), self.arm_names)

    def means(self, state: Any, t: Scalar) -> Array:
        return jnp.asarray(self.averages, float)

    def reward(self, key: Array, state: Any, arm: Array, t: Scalar) -> Array:
        edges = jnp.asarray(self.edges)
        drawn = edges[arm] + sampling.uniform_index(key, edges[arm + 1] - edges[arm])
        return jnp.asarray(self.outcomes, float)[position(self.ends, drawn)]


def _counts(frame: pd.DataFrame) -> np.ndarray:
    counts = as_numbers("Empirical's counts", frame)
    if (wrong := (counts < 0) | (counts % 1 != 0)).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"Empirical's counts must be whole and at least 0, got {counts[row, column]:g} in row "
            f"{frame.index[row]}, column '{frame.columns[column]}'."
        )
    return counts
