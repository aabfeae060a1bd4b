"""The test of whether any arm differs from the control, and its calibration."""

import math
from statistics import NormalDist

import numpy as np


@np.errstate(invalid="ignore", divide="ignore")
def statistic(contrast: np.ndarray, error: np.ndarray, control: int) -> np.ndarray:
    """Return the largest |z| of an arm against the control, over the last axis.

    A comparison without a positive standard error is left out. With none left, the statistic
    is -inf: the run is counted, and rejects nothing.
    """
    z = np.delete(np.abs(contrast) / error, control, -1)
    return np.where(np.isfinite(z), z, -np.inf).max(-1)


def naive_critical_value(alpha: float, arms: int) -> float:
    """Return the normal quantile, two-sided, with Bonferroni's correction for the comparisons."""
    return NormalDist().inv_cdf(1 - alpha / (2 * (arms - 1)))


def proportion(happened: np.ndarray) -> tuple[float, float]:
    share = float(np.mean(happened))
    return share, math.sqrt(share * (1 - share) / len(happened))


class Calibration:
    """The critical value that a fresh null run exceeds with probability at most alpha."""

    def __init__(self, null: np.ndarray, alpha: float) -> None:
        ordered, runs = np.sort(null), len(null)
        rank = math.ceil((1 - alpha) * (runs + 1) - 1e-9) - 1
        wobble = max(round(math.sqrt(runs * alpha * (1 - alpha))), 1)  # one sd of that rank
        ranks = np.clip([rank, rank - wobble, rank + wobble], 0, runs - 1)
        self.value, self._low, self._high = np.maximum(ordered[ranks], 0).tolist()

    @property
    def error(self) -> float:
        return (self._high - self._low) / 2

    def rejections(self, statistics: np.ndarray) -> tuple[float, float]:
        """Return the share that reject. Its error includes that of the critical value."""
        share, error = proportion(statistics > self.value)
        swing = np.mean(statistics > self._low) - np.mean(statistics > self._high)
        return share, math.hypot(error, swing / 2)
