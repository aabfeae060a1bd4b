"""Estimates of each arm's mean from adaptively collected data, accumulated in the loop."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.interaction import Step
from jaxbandit.loop.recorders import Named, Recorder

ESTIMATORS = ("sample_mean", "ipw_mean", "aw_mean")


class Sums(NamedTuple):
    """One entry for each arm. Γ is the augmented score, and h = √p its weight."""

    steps: Array
    truth: Array
    count: Array  # type: ignore[assignment]
    mean: Array
    m2: Array
    ipw: Array
    ipw2: Array
    h: Array
    h_score: Array
    h2: Array
    h2_score: Array
    h2_score2: Array


class Estimates(Recorder):
    """Sample means, inverse-propensity means and adaptively weighted means.

    With p the chance of an arm at a step and m its sample mean before that step:

    - inverse propensity: the mean over steps of 1{pulled} r / p; undefined if p was ever 0.
    - adaptively weighted: Σ hΓ / Σ h, where Γ = m + 1{pulled} (r - m) / p and h = √p, the
      constant allocation rate of Hadad, Hirshberg, Zhan, Wager and Athey (2021).

    Both are NaN for an agent without probabilities. `running` names one estimator to keep at
    every recorded step, in place of all of them at the end.
    """

    running: str | None = None

    def init(self, arms: int, state: Any) -> Sums:
        return Sums(jnp.zeros(()), *[jnp.zeros(arms)] * (len(Sums._fields) - 1))

    def update(self, own: Sums, state: Any, step: Step) -> Sums:
        pulled = jnp.arange(len(own.mean)) == step.arm
        surprise = step.reward - own.mean[step.arm]
        move = surprise / (own.count[step.arm] + 1)
        after = own._replace(
            steps=own.steps + 1,
            truth=own.truth + step.means,
            count=own.count + pulled,
            mean=own.mean + jnp.where(pulled, move, 0),
            m2=own.m2 + jnp.where(pulled, surprise * (surprise - move), 0),
        )
        if step.probabilities is None or self.running == "sample_mean":
            return after._replace(ipw=own.ipw * jnp.nan)
        p, h = step.probabilities, jnp.sqrt(step.probabilities)
        inverse = 1 / p[step.arm].astype(float)
        weighted = jnp.where(pulled, step.reward * inverse, jnp.where(p > 0, 0, jnp.nan))
        score = own.mean + jnp.where(pulled, surprise * inverse, 0)
        return after._replace(
            ipw=own.ipw + weighted,
            ipw2=own.ipw2 + weighted**2,
            h=own.h + h,
            h_score=own.h_score + h * score,
            h2=own.h2 + p,
            h2_score=own.h2_score + p * score,
            h2_score2=own.h2_score2 + p * score**2,
        )

    def snapshots(self, own: Sums) -> Named:
        if self.running is None:
            return {}
        found = _estimates(own)
        return {"estimate": found[self.running], "estimate_se": found[f"{self.running}_se"]}

    def totals(self, own: Sums, recommend: Any, key: Array) -> Named:
        return {} if self.running else _estimates(own)


def _estimates(own: Sums) -> Named:
    ipw, aw = own.ipw / own.steps, own.h_score / own.h
    aw_spread = own.h2_score2 - 2 * aw * own.h2_score + aw**2 * own.h2
    return {
        "true_mean": own.truth / own.steps,
        "sample_mean": jnp.where(own.count > 0, own.mean, jnp.nan),
        "sample_mean_se": jnp.sqrt(own.m2 / (own.count - 1) / own.count),
        "ipw_mean": ipw,
        "ipw_mean_se": jnp.sqrt(jnp.maximum(own.ipw2 / own.steps - ipw**2, 0) / (own.steps - 1)),
        "aw_mean": aw,
        "aw_mean_se": jnp.sqrt(jnp.maximum(aw_spread, 0)) / own.h,
    }
