"""Estimates of each arm's mean from adaptively collected data, accumulated in the loop."""

from typing import Any, NamedTuple, final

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


def _weight_and_score(own: Sums, step: Step) -> tuple[Array, Array]:
    p: Any = step.probabilities
    pulled, surprise = jnp.arange(len(own.mean)) == step.arm, step.reward - own.mean[step.arm]
    score = own.mean + jnp.where(pulled, surprise / p[step.arm].astype(float), 0)
    return jnp.sqrt(p).astype(float), score


@final
class Estimates(Recorder):
    """Sample means, inverse-propensity means and adaptively weighted means.

    With p the chance of an arm at a step and m its sample mean before that step:

    - inverse propensity: the mean over steps of 1{pulled} r / p; undefined if p was ever 0.
    - adaptively weighted: Σ hΓ / Σ h, where Γ = m + 1{pulled} (r - m) / p and h = √p, the
      constant allocation rate of Hadad, Hirshberg, Zhan, Wager and Athey (2021).

    Both are NaN for an agent without probabilities.
    """

    def init(self, state: Any, step: Step) -> Sums:
        return Sums(jnp.zeros(()), *[jnp.zeros(step.means.shape)] * (len(Sums._fields) - 1))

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
        if step.probabilities is None:
            return after._replace(ipw=own.ipw * jnp.nan)
        p, (h, score) = step.probabilities, _weight_and_score(own, step)
        inverse = 1 / p[step.arm].astype(float)
        weighted = jnp.where(pulled, step.reward * inverse, jnp.where(p > 0, 0, jnp.nan))
        return after._replace(
            ipw=own.ipw + weighted,
            ipw2=own.ipw2 + weighted**2,
            h=own.h + h,
            h_score=own.h_score + h * score,
            h2=own.h2 + h**2,
            h2_score=own.h2_score + h**2 * score,
            h2_score2=own.h2_score2 + (h * score) ** 2,
        )

    def totals(self, own: Sums, recommend: Any, key: Array) -> Named:
        return _estimates(own)


@final
class Contrasts(Recorder):
    """Each arm's estimate less the control's, with its error, at every recorded step.

    Weighted estimates of two arms are correlated, since a step that pulls one skips the other.
    """

    estimator: str
    control: int

    def init(self, state: Any, step: Step) -> Any:
        products = (jnp.zeros(step.means.shape),) * 4 if self.estimator == "aw_mean" else ()
        return Estimates().init(state, step), products

    def update(self, own: Any, state: Any, step: Step) -> Any:
        sums, products = own
        if self.estimator == "sample_mean":
            step = step._replace(probabilities=None)  # which spares the other sums
        if products:
            h, score = _weight_and_score(sums, step)
            both, controls = h * h[self.control], score[self.control]
            terms = both, both * score, both * controls, both * score * controls
            products = tuple(map(jnp.add, products, terms))
        return Estimates().update(sums, state, step), products

    def snapshots(self, own: Any) -> Named:
        (sums, products), control = own, self.control
        found = _estimates(sums)
        mean, error = found[self.estimator], found[f"{self.estimator}_se"]
        covariance = jnp.zeros_like(mean)
        if self.estimator == "ipw_mean":  # the two arms' terms are never both above 0
            covariance = -mean * mean[control] / (sums.steps - 1)
        if products:
            both, own_scores, controls, joint = products
            centred = joint - mean[control] * own_scores - mean * (controls - mean[control] * both)
            covariance = centred / (sums.h * sums.h[control])
        variance = error**2 + error[control] ** 2 - 2 * covariance
        return {"contrast": mean - mean[control], "contrast_se": jnp.sqrt(jnp.maximum(variance, 0))}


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
