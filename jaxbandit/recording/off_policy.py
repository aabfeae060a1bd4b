"""Estimates a policy's value from each simulated run, beside its true value."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.actions import require_one_arm
from jaxbandit.core.interaction import Step
from jaxbandit.core.recorder import Named, Recorder
from jaxbandit.recording.opening import Opening, restarted
from jaxbandit.recording.policy_values import Extremes, Sums, effective_rows, estimates

ESTIMATORS = ("ips", "snips", "dr")
TOLERANCE = 1e-4  # by which a policy's chances may miss a sum of 1


def checked_chances(chances: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Return rows that sum to 1, or refuse one that is far from it. `place` says where it is."""
    sums = chances.sum(1)
    for row in np.flatnonzero(~((abs(sums - 1) <= TOLERANCE) & (chances.min(1) >= 0)))[:1].tolist():
        found = (
            f"has {chances[row].min():g}"
            if not chances[row].min() >= 0
            else f"sums to {sums[row]:g}"
        )
        raise ValueError(
            f"A policy's chances must be at least 0 and sum to 1, but{place(row)} it {found}."
        )
    return chances / sums[:, None]


def _as_policy(policy: Any) -> Any:
    if callable(policy):
        return policy
    if hasattr(policy, "keys") or np.ndim(policy) not in (1, 2):
        raise TypeError(
            "OffPolicy takes a list of each arm's chance, one such row for each step, or a "
            f"function of the context, got {policy!r:.60}."
        )
    rows, rank = np.atleast_2d(np.array(policy, float)), np.ndim(policy)
    return checked_chances(rows, lambda row: f" in row {row}" * (rank == 2)).reshape(
        np.shape(policy)
    )


class _Record(NamedTuple):
    opening: Opening
    count: Array  # type: ignore[assignment]
    origin: Array  # the first reward
    q: Array  # each arm's mean reward so far, less the origin
    expected_q: Array  # its mean under a policy that never changes
    is_opening: Array
    sums: Sums
    true_total: Array  # NaN once the policy has chosen what the agent could not
    extremes: Extremes
    bad_policy: Array


@final
class OffPolicy(Recorder):
    """Estimate a policy's value from each run, as `jb.evaluate` would from its log. Use as `keep=`.

    It gives `ips`, `snips` and `dr`, each with `_se`, `_low` and `_high`, the `effective_rows`,
    and the true `policy_value`. `jb.accuracy` judges them. The policy is a chance for each arm,
    one such row for each step, or a JAX function of the context that returns such a row.
    """

    policy: Any = eqx.field(converter=_as_policy)

    def _chances(self, step: Step) -> Array:
        if callable(self.policy):
            if step.context is None:
                raise ValueError("OffPolicy has a function of the context, but there is none here.")
            chances = jnp.asarray(self.policy(step.context))
        else:
            chances = self.policy if self.policy.ndim == 1 else self.policy[step.t - 1]
        if chances.shape != (step.arms,):
            raise ValueError(
                f"OffPolicy needs a chance for each of {step.arms} arms, got shape {chances.shape}."
            )
        return chances.astype(jnp.result_type(step.reward, step.probabilities))

    def first_record(self, state: Any, step: Step, horizon: int) -> _Record:
        require_one_arm("OffPolicy", step.arm)
        if step.probabilities is None or step.means is None:
            raise ValueError(
                f"OffPolicy needs true means, and the chances of {type(step.agent).__name__}'s "
                "arms. Wrap Thompson sampling in agents.Explicit."
            )
        if np.ndim(self.policy) == 2 and len(self.policy) < horizon:
            raise ValueError(f"OffPolicy has {len(self.policy):,} rows for {horizon:,} steps.")
        none, for_arms = jnp.zeros(()), jnp.zeros(step.arms, step.reward.dtype)
        extremes = Extremes(*jnp.array([0, jnp.inf, -jnp.inf], self._chances(step).dtype))
        sums = Sums(*[none] * len(Sums._fields))
        return _Record(
            Opening.start(step.arms),
            for_arms,
            for_arms[0],
            for_arms,
            none,
            jnp.asarray(True),
            sums,
            none,
            extremes,
            jnp.int32(0),
        )

    def update(self, record: _Record, state: Any, step: Step) -> _Record:
        chances, arm, reward, is_first = self._chances(step), step.arm, step.reward, step.t == 1
        origin, q = jnp.where(is_first, reward, record.origin), record.q[arm]
        w, move = (
            chances[arm] / step.probabilities[arm],
            (reward - origin - q) / (record.count[arm] + 1),
        )
        is_fixed = np.ndim(self.policy) == 1
        expected_q = record.expected_q if is_fixed else jnp.sum(chances * record.q)
        row: Any = (w, reward.astype(float) - origin, q, expected_q, ~is_first)
        terms = Sums.terms(*(x.astype(float) for x in row))
        is_blind = jnp.any((chances > 0) & (step.probabilities == 0))
        true_total = record.true_total + jnp.where(is_blind, jnp.nan, jnp.sum(chances * step.means))

        def in_opening() -> tuple[Opening, Array, Array]:
            opening, forced = record.opening.after(step.probabilities, arm)
            return opening, forced, opening.due.any()

        opening, forced, is_opening = lax.cond(
            record.is_opening,
            in_opening,
            lambda: (record.opening, record.is_opening, record.is_opening),
        )
        weight, least, most = record.extremes
        sums, true_total, weight = restarted(
            (jax.tree.map(jnp.add, record.sums, terms), true_total, jnp.maximum(weight, w)), forced
        )
        is_good = (abs(chances.sum() - 1) <= TOLERANCE) & (chances.min() >= 0)
        return _Record(
            opening,
            record.count.at[arm].add(1),
            origin,
            record.q.at[arm].add(move),
            record.expected_q + is_fixed * chances[arm] * move,
            is_opening,
            sums,
            true_total,
            Extremes(weight, jnp.minimum(least, reward), jnp.maximum(most, reward)),
            record.bad_policy | ~is_good,
        )

    def final(self, record: _Record, state: Any) -> Named:
        found = estimates(record.sums, record.extremes, record.origin.astype(float), jnp)
        values = {"effective_rows": effective_rows(record.sums, jnp)}
        for name in ESTIMATORS:
            names = (name, f"{name}_se", f"{name}_low", f"{name}_high")
            values |= dict(zip(names, found[name], strict=True))
        truth = record.true_total / record.sums.rows
        values = {name: jnp.where(jnp.isnan(truth), jnp.nan, x) for name, x in values.items()}
        return values | {"policy_value": truth, "_bad_policy": record.bad_policy}
