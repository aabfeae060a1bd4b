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
from jaxbandit.core.suggestions import suggestion
from jaxbandit.envs.frames import aligned, as_frame, as_names, as_numbers
from jaxbandit.support import BINARY


@final
class Classification(Environment):
    """The context is a row of features, the arms are the classes, and the right class pays 1.

    `features` is a 2-D array or a DataFrame. `labels` has each row's class, or names that column of
    the DataFrame. Each run takes the rows in a random order of its own, and shuffles again when it
    has seen all. The regret counts the mistakes.
    """

    features: np.ndarray
    labels: np.ndarray
    arms: int
    arm_names: tuple[str | int, ...] | None = eqx.field(static=True)

    support = BINARY

    def __init__(self, features: Any, labels: Any) -> None:
        frame = as_frame("Classification.features", features)
        if np.ndim(labels) == 0:
            if labels not in frame.columns:
                hint = suggestion(labels, map(str, frame.columns))
                raise ValueError(f"Classification.features has no column {labels!r}. {hint}")
            frame, labels = frame.drop(columns=labels), frame[labels]
        if np.ndim(labels) != 1 or len(labels) != len(frame) or frame.empty:
            raise ValueError(
                f"Classification needs features, and one label for each of their {len(frame):,} "
                f"rows, got the shapes {frame.shape} and {np.shape(labels)}."
            )
        if isinstance(labels, pd.Series) and isinstance(features, pd.DataFrame):
            labels = aligned("Classification's features and labels", labels, frame.index)
        classes = pd.Categorical(np.asarray(labels) if isinstance(labels, Array) else labels)
        if (missing := classes.codes < 0).any():
            raise ValueError(
                f"Classification has a missing label in row {frame.index[missing.argmax()]}."
            )
        self.features = as_numbers("Classification.features", frame)
        self.labels = classes.codes.astype(np.int32)
        self.arms = len(classes.categories)
        self.arm_names = as_names("Classification", classes.categories, None)

    def arguments(self) -> dict[str, Any]:
        data = digest(np.array([digest(self.features), digest(self.labels)]))[:12]
        rows, dimension = self.features.shape
        return {"rows": rows, "dimension": dimension, "arms": self.arms, "data": data}

    def listed_contexts(self) -> np.ndarray:
        return self.features

    def init(self, key: Array) -> tuple[Array, Array]:
        return self.advance(key, (jnp.arange(len(self.labels), dtype=jnp.int32), None), 0)

    def advance(self, key: Array, state: Any, t: Scalar) -> tuple[Array, Array]:
        """Return one step of Fisher and Yates's shuffle.

        The state is the order and the present row.
        """
        order, i = state[0], jnp.asarray(t % len(self.labels), jnp.int32)
        j = i + sampling.uniform_index(key, len(self.labels) - i)
        return order.at[j].set(order[i]).at[i].set(order[j]), order[j]

    def context(self, state: Any, t: Scalar) -> Array:
        return jnp.asarray(self.features, float)[state[1]]

    def means(self, state: Any, t: Scalar) -> Array:
        return (jnp.arange(self.arms) == jnp.asarray(self.labels)[state[1]]).astype(float)

    def reward(self, key: Array, state: Any, arm: Array, t: Scalar) -> Array:
        return self.means(state, t)[arm]
