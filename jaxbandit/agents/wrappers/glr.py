"""The generalised likelihood ratio test for a change."""

import math
from typing import Any, NamedTuple, final

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.agents.wrappers.detectors import Detector
from jaxbandit.core.agent import Pull
from jaxbandit.core.checks import (
    OPEN_FRACTION,
    POSITIVE,
    Range,
)
from jaxbandit.core.confidence import AssumesNoise
from jaxbandit.core.divergences import FAMILIES, FAMILY_NAMES, divergence
from jaxbandit.core.environment import Environment
from jaxbandit.support import Support

_AT_ONCE = 8  # corners
_USUAL_CORNERS, _MOST_UNASKED = 48, 4096


class Hulls(NamedTuple):
    """The corners of the lower and upper convex hulls of each arm's (count, reward sum) path."""

    count: Array  # type: ignore[assignment]
    total: Array
    corners: Array  # (arms, hulls, count and sum, capacity)
    sizes: Array  # (arms, 2)
    log_delta: Array


def _without_flattest(corners: Array, sizes: Array) -> tuple[Array, Array]:
    """From each of an arm's hulls that is full, drop the corner that adds the least area."""
    dx, dy = jnp.diff(corners[:, 0]), jnp.diff(corners[:, 1])
    flattest = 1 + jnp.abs(dx[:, :-1] * dy[:, 1:] - dy[:, :-1] * dx[:, 1:]).argmin(1)
    places, full = jnp.arange(corners.shape[-1]), sizes >= corners.shape[-1]
    moves = full[:, None] & (places[None] >= flattest[:, None])
    return jnp.where(moves[:, None], jnp.roll(corners, -1, -1), corners), sizes - full


@final
class GLR(AssumesNoise, Detector):
    """Fire when splitting an arm's n rewards in two gains ln(n^1.5 / δ) in log-likelihood.

    The generalised likelihood ratio test of Besson, Kaufmann, Maillard and Seznec (2022), at
    every step and over every split. The tuning is that of the authors' code: δ = 1 / √T, and
    an exploration of √(Υ k ln T / T), where Υ is `changes` or else one more than the restarts so
    far. The families are those of `KLUCB`, and None is the environment's.

    The gain is convex in a split's (count, reward sum), so the best split is a corner of that
    path's convex hull. Noisy rewards give each side about ln n corners. There is space for
    `corners`: by default 48, and for a `Table` one for each step up to 4,096. A hull that
    outgrows it drops its flattest corner.
    """

    delta: float | None = None
    family: str | None = None
    sd: float | None = None
    changes: float | None = None
    corners: int | None = None

    float32_steps = 2**14  # it takes differences of long sums

    def __check_init__(self) -> None:
        self.require(delta=OPEN_FRACTION, family=FAMILY_NAMES, sd=POSITIVE, changes=POSITIVE)
        self.require(corners=Range(lambda x: (x >= 2) & (x <= 10**6), "from 2 to 1,000,000"))

    @property
    def accepts(self) -> Support:
        return FAMILIES[self.assumed.family].support

    def fitted_fields(self, env: Environment, steps: int) -> dict[str, Any]:
        fields = super().fitted_fields(env, steps)
        if self.corners is None:  # without noise, every point of a ramp is a corner
            is_table = env.overall_means(steps) is not None
            fields["corners"] = min(steps + 2, _MOST_UNASKED) if is_table else _USUAL_CORNERS
        return fields

    def exploration(self, arms: int, horizon: int) -> Array:
        changes = 1.0 if self.changes is None else self.changes
        return jnp.sqrt(changes * arms * math.log(horizon) / horizon)

    def growth(self, restarts: Array) -> Any:
        return jnp.sqrt(restarts.astype(float) + 1) if self.changes is None else 1.0

    @property
    def _rounds(self) -> int:
        return math.ceil(((self.corners or _USUAL_CORNERS) - 1) / _AT_ONCE)

    def init(self, arms: int, horizon: int) -> Hulls:
        log_delta = jnp.log(horizon**-0.5 if self.delta is None else self.delta)
        count, corners = (
            jnp.zeros(arms, jnp.int32),
            jnp.zeros((arms, 2, 2, 1 + _AT_ONCE * self._rounds)),
        )
        sizes = jnp.ones((arms, 2), jnp.int32)
        return Hulls(count, jnp.zeros(arms), corners, sizes, log_delta)

    def observe(self, state: Hulls, pull: Pull) -> tuple[Hulls, Array]:
        arm, fresh = pull.arm, state.count[pull.arm] == 0
        n, (family, sd) = (state.count[arm] + 1).astype(float), self.assumed
        total = jnp.where(fresh, 0, state.total[arm]) + pull.reward

        def look(first: Array, kept: Array, gain: Array) -> tuple[Array, Array]:
            """Test the splits at the next few corners after `first`. Corner 0 is always (0, 0)."""
            some = lax.dynamic_slice_in_dim(state.corners, first, _AT_ONCE + 1, 3)[arm]
            x, y = some[:, 0], some[:, 1]
            dx, dy, x, y = jnp.diff(x), jnp.diff(y), x[:, 1:], y[:, 1:]
            place = first + 1 + jnp.arange(_AT_ONCE, dtype=jnp.int32)[None]
            # The new point hides every corner from the first that no longer turns the right way.
            hidden = (dx * (total - y) - dy * (n - x)) * jnp.array([[1.0], [-1.0]]) <= 0
            kept = jnp.where(hidden, jnp.minimum(place, kept[:, None]), kept[:, None]).min(1)
            before = x * divergence(family, y / x, total / n, sd)
            after = (n - x) * divergence(family, (total - y) / (n - x), total / n, sd)
            gains = jnp.where(place < kept[:, None], before + after, 0)
            return kept, jnp.maximum(gain, gains.max())

        def some_corners(found: tuple[Array, Array], first: Array) -> Any:
            has_more = found[0].max() > first + 1  # most of the space is empty, and is skipped
            return lax.cond(has_more, lambda: look(first, *found), lambda: found), None

        def thinned(hulls: Hulls) -> Hulls:
            corners, sizes = _without_flattest(hulls.corners[arm], hulls.sizes[arm])
            return hulls._replace(
                corners=hulls.corners.at[arm].set(corners), sizes=hulls.sizes.at[arm].set(sizes)
            )

        capacity = state.corners.shape[-1]
        start = jnp.where(fresh, 1, state.sizes[arm]), jnp.zeros_like(n)
        firsts = _AT_ONCE * jnp.arange(self._rounds, dtype=jnp.int32)
        (kept, gain), _ = lax.scan(some_corners, start, firsts)
        new = jnp.stack([n, total])
        hulls = state._replace(
            count=state.count.at[arm].add(1),
            total=state.total.at[arm].set(total),
            corners=state.corners.at[arm, 0, :, kept[0]].set(new).at[arm, 1, :, kept[1]].set(new),
            sizes=state.sizes.at[arm].set(kept + 1),
        )
        hulls = lax.while_loop(lambda h: h.sizes[arm].max() >= capacity, thinned, hulls)
        return hulls, (n > 1) & (gain >= 1.5 * jnp.log(n) - state.log_delta)
