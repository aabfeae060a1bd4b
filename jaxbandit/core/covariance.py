"""A Gaussian process's kernel, checked and factored once."""

from typing import Any, final

import numpy as np

from jaxbandit.core.checks import number_array
from jaxbandit.core.describe import digest
from jaxbandit.core.frozen import frozen
from jaxbandit.core.spec import Spec

_ROUNDING = 1e-6  # the most that float32 does to a kernel, as a share of its size
_latest: dict[str, "Covariance"] = {}  # a grid and its environment share one kernel


@final
class Covariance(Spec):
    """A matrix, and its square root with as few columns as its rank: matrix = root rootᵀ."""

    matrix: np.ndarray
    root: np.ndarray

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return np.asarray(self.matrix, *args, **kwargs)

    def require_arms(self, who: Any, arms: int) -> None:
        if len(self.matrix) != arms:
            raise ValueError(
                f"{type(who).__name__}.kernel must have a row and a column for each of the {arms} "
                f"arms, got the shape {self.matrix.shape}."
            )


def as_covariance(who: str, kernel: Any) -> Covariance:
    """Check that a kernel is symmetric and positive semi-definite, but for rounding."""
    if isinstance(kernel, Covariance):
        return kernel
    matrix = number_array(what := f"{who}.kernel", kernel, float)
    if matrix.ndim != 2 or not matrix.size or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"{what} must be an arms × arms matrix, got the shape {matrix.shape}. In jb.grid, one "
            "kernel is written kernel=[matrix]."
        )
    if found := _latest.get(name := digest(matrix)):
        return found
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(f"{what} must be finite, but [{i}, {j}] is {matrix[i, j]}.")
    if (skew := np.abs(matrix - matrix.T)).max() > _ROUNDING * np.abs(matrix).max():
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise ValueError(
            f"{what} must be symmetric, but [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is "
            f"{matrix[j, i]:g}."
        )
    found = Covariance(matrix, _root(what, matrix))
    _latest.clear()
    _latest[name] = found
    return found


def _root(what: str, matrix: np.ndarray) -> np.ndarray:
    # As correlations, so that arms on a small scale are not taken for rounding.
    sd = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    if values[0] < -_ROUNDING * values[-1]:
        raise ValueError(
            f"{what} must be positive semi-definite, but has the eigenvalue "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}."
        )
    # What is no larger than a negative eigenvalue is rounding too.
    kept = values > max(-2 * values[0], len(values) * np.finfo(float).eps * values[-1])
    kept[-1] = True
    vectors *= np.sign(np.cos(np.arange(len(sd))) @ vectors)  # each LAPACK has signs of its own
    return frozen(sd[:, None] * vectors[:, kept] * np.sqrt(values[kept].clip(0)))
