"""The rewards that an environment can pay and that an agent can take."""

import math
from typing import NamedTuple

__all__ = ["BINARY", "COUNTS", "NON_NEGATIVE_REAL", "REAL", "UNIT", "Support"]


class Support(NamedTuple):
    """All numbers from `low` to `high`, or only the whole ones."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    def contains(self, other: "Support") -> bool:
        return self.low <= other.low and other.high <= self.high and other.whole >= self.whole

    def __str__(self) -> str:
        if self == BINARY:
            return "0 or 1"
        if math.isinf(self.low) and math.isinf(self.high):
            return "whole numbers" if self.whole else "unbounded"
        span = f"from {self.low:g} " + ("up" if math.isinf(self.high) else f"to {self.high:g}")
        return f"{'whole' if self.whole else 'real'} numbers {span}"


REAL = Support()
UNIT = Support(0, 1)
BINARY = Support(0, 1, whole=True)
COUNTS = Support(0, math.inf, whole=True)
NON_NEGATIVE_REAL = Support(0, math.inf)
