"""Sums that do not depend on the order of their terms, each held as a few floats.

Equal means then tie, and a reward that leaves a window leaves nothing behind. Every product
here is exact, so it does not matter whether the compiler fuses it with an addition.
"""

import functools
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.bookkeeping import Bookkeeping, Needs
from jaxbandit.sampling.special import exact_product


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a + b, and what rounding took from it (Knuth)."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


class Sum(Bookkeeping):
    """The sum of its parts, largest first. That one is inf once the sum has been lost."""

    parts: tuple[Array, ...]
    lasting: bool = eqx.field(default=False, static=True)  # kept even where rewards cannot tie

    @classmethod
    def zeros(cls, arms: int, parts: int = 2, lasting: bool = False) -> "Sum":
        return cls((jnp.zeros(arms),) * parts, lasting)

    def trimmed(self, needs: Needs) -> "Sum | None":
        if not (needs.ties or needs.removing or self.lasting):
            return None
        return self if needs.long_sums else self._like(self.parts[:1])

    def _like(self, parts: Iterable[Array]) -> "Sum":
        return Sum(tuple(parts), self.lasting)

    @property
    def is_exact(self) -> Array:
        return jnp.isfinite(self.parts[0])

    def of(self, arm: Any) -> "Sum":
        return self._like(part[arm] for part in self.parts)

    def with_entry(self, arm: Any, new: "Sum") -> "Sum":
        return self._like(a.at[arm].set(b) for a, b in zip(self.parts, new.parts, strict=True))

    def emptied(self, where: Array) -> "Sum":
        return self._like(jnp.where(where, 0, part) for part in self.parts)

    def lost(self, where: Array) -> "Sum":
        return self._like((jnp.where(where, jnp.inf, self.parts[0]), *self.parts[1:]))

    def plus(self, *terms: Array) -> "Sum":
        parts, inner = list(self.parts), range(len(self.parts) - 1)
        for term in terms:
            for i in inner:
                parts[i], term = _two_sum(parts[i], term)
            parts[-1] += term
        for i in [*reversed(inner), *inner[1:]]:
            parts[i], parts[i + 1] = _two_sum(parts[i], parts[i + 1])
        if not inner:
            return self._like(parts)
        overflows = ~jnp.isfinite(parts[0])
        return self._like(parts).emptied(overflows).lost(overflows)

    def plus_product(self, a: Array, b: Array) -> "Sum":
        return self.plus(a * b) if len(self.parts) == 1 else self.plus(*exact_product(a, b))

    def weighed(self, factors: Array, empty: Array) -> "Sum":
        """Weigh each sum by its factor. One stays exact only under the factors 0 and 1."""
        return self.lost(factors != 1).emptied(empty)

    def excess(self, mean: Array, count: Array) -> Array:
        """Return the sum less mean × count, for a mean that is nearly right."""
        high, *rest = self.parts
        return sum(rest, functools.reduce(jnp.subtract, exact_product(mean, count), high))

    def mean(self, count: Array) -> Array:
        """Return the float nearest to the sum over the count, even where division is not exact."""
        rough = self.parts[0] / count
        return rough + self.excess(rough, count) / count


def squared_deviations(total: Sum, squares: Sum, count: Array, mean: Array) -> Array:
    """Return Σ (r - mean)², in which the large terms cancel exactly."""
    rest = squares if len(squares.parts) > 1 else Sum((*squares.parts, jnp.zeros_like(mean)))
    rest = rest.plus(*(term for part in total.parts for term in exact_product(-mean, part)))
    return jnp.maximum(rest.parts[0] - mean * total.excess(mean, count), 0)
