"""Estimates of each arm's mean from adaptively collected data, accumulated in the loop.

An estimator is a recorder whose `final` gives NAME and NAME_se for each arm. For an experiment
it may add NAME_covariance, with the control arm. p is an arm's chance at a step.
"""

from typing import Any, NamedTuple, final

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.checks import Range
from jaxbandit.core.interaction import Step
from jaxbandit.core.recorder import Named, Recorder
from jaxbandit.recording.opening import Opening, restarted


def _pulled(step: Step) -> Array:
    return jnp.arange(len(step.means)) == step.arm


def _chances(step: Step) -> Array:
    """Return each arm's chance at this step, or NaN for an agent that does not say."""
    given = step.probabilities
    return jnp.full(len(step.means), jnp.nan) if given is None else given.astype(float)


class _Moments(NamedTuple):
    count: Array  # type: ignore[assignment]
    mean: Array
    m2: Array


@final
class SampleMean(Recorder):
    def init(self, arms: int, horizon: int) -> _Moments:
        return _Moments(*[jnp.zeros(arms)] * 3)

    def update(self, record: _Moments, state: Any, step: Step) -> _Moments:
        pulled, surprise = _pulled(step), step.reward - record.mean[step.arm]
        move = surprise / (record.count[step.arm] + 1)
        return _Moments(
            record.count + pulled,
            record.mean + jnp.where(pulled, move, 0),
            record.m2 + jnp.where(pulled, surprise * (surprise - move), 0),
        )

    def final(self, record: _Moments, state: Any) -> Named:
        count, mean, m2 = record
        error = jnp.sqrt(m2 / (count - 1) / count)
        return {"sample_mean": jnp.where(count > 0, mean, jnp.nan), "sample_mean_se": error}


@final
class InversePropensity(Recorder):
    """The mean of 1{pulled} r / p over the steps after any forced opening; NaN if p was then 0."""

    control: int | None = None

    def init(self, arms: int, horizon: int) -> Any:
        return Opening.start(arms), (jnp.zeros(()), jnp.zeros(arms), jnp.zeros(arms))

    def update(self, record: Any, state: Any, step: Step) -> Any:
        p, (opening, sums) = _chances(step), record
        term = jnp.where(_pulled(step), step.reward / p[step.arm], jnp.where(p > 0, 0, jnp.nan))
        opening, forced = opening.after(p, step.arm)
        return opening, restarted((sums[0] + 1, sums[1] + term, sums[2] + term**2), forced)

    def final(self, record: Any, state: Any) -> Named:
        steps, total, squares = record[1]
        mean, square = total / steps, squares / steps
        error = jnp.sqrt(jnp.maximum(square - mean**2, 0) / (steps - 1))
        found = {"ipw_mean": mean, "ipw_mean_se": error}
        if self.control is not None:  # two arms' terms are never both other than 0
            found["ipw_mean_covariance"] = -mean * mean[self.control] / (steps - 1)
        return found


class _Weighing(NamedTuple):
    moments: _Moments
    horizon: Any
    unspent: Any  # of each arm's variance budget of 1
    sums: tuple[Array, ...]


@final
class AdaptivelyWeighted(Recorder):
    """Σ hΓ / Σ h, where Γ = m + 1{pulled} (r - m) / p and m is the sample mean so far.

    Hadad, Hirshberg, Zhan, Wager and Athey (2021). Their two-point allocation spends a share λ of
    what is left of 1 on h² / p. It supposes that an arm's chance either stays near 1 or falls like
    t to the power -`decay`, as under such a floor. None is their constant allocation, h = √p.
    """

    decay: float | None = 0.7
    control: int | None = None

    def __check_init__(self) -> None:
        self.require(decay=Range(lambda x: (x >= 0) & (x < 1), "at least 0 and below 1"))

    def init(self, arms: int, horizon: int) -> _Weighing:
        sums = (jnp.zeros(arms),) * (5 if self.control is None else 9)
        moments = SampleMean().init(arms, horizon)
        if self.decay is None:
            return _Weighing(moments, None, None, sums)
        return _Weighing(moments, jnp.asarray(horizon, float), jnp.ones(arms), sums)

    def update(self, record: _Weighing, state: Any, step: Step) -> _Weighing:
        p, before, spent = _chances(step), record.moments.mean, 1.0
        if self.decay is not None:
            t, horizon, rest = step.t.astype(float), record.horizon, 1 - self.decay
            if_falling = rest / (rest + horizon * (t / horizon) ** self.decay - t)
            spent = record.unspent * jnp.clip((1 - p) * if_falling + p / (horizon - t + 1), 0, 1)
            record = record._replace(unspent=record.unspent - spent)
        h = jnp.sqrt(p * spent)
        weighted = h * (
            before + jnp.where(_pulled(step), (step.reward - before[step.arm]) / p[step.arm], 0)
        )
        terms = [h, weighted, h**2, h * weighted, weighted**2]
        if self.control is not None:
            terms += [a * b[self.control] for a in (h, weighted) for b in (h, weighted)]
        moments = SampleMean().update(record.moments, state, step)
        return record._replace(moments=moments, sums=tuple(map(jnp.add, record.sums, terms)))

    def final(self, record: _Weighing, state: Any) -> Named:
        name = "aw_mean" if self.decay is None else "two_point_mean"
        h, weighted, h_h, h_weighted, square, *with_control = record.sums
        mean = weighted / h
        spread = jnp.maximum(square - 2 * mean * h_weighted + mean**2 * h_h, 0)
        found = {name: mean, f"{name}_se": jnp.sqrt(spread) / h}
        if with_control:
            (h_h, h_other, weighted_h, both), other = with_control, mean[self.control]
            centred = both - other * weighted_h - mean * (h_other - other * h_h)
            found[f"{name}_covariance"] = centred / (h * h[self.control])
        return found


def estimators(control: int | None = None) -> dict[str, Recorder]:
    return {
        "sample_mean": SampleMean(),
        "ipw_mean": InversePropensity(control),
        "aw_mean": AdaptivelyWeighted(None, control),
        "two_point_mean": AdaptivelyWeighted(control=control),
    }


def estimate_in(names: Any) -> str | None:
    """Return the first of these names that has a standard error among them."""
    return next((name for name in names if f"{name}_se" in names), None)


@final
class Contrasts(Recorder):
    """Each arm's estimate less the control's, with its error, at every recorded step."""

    estimator: Recorder
    control: int

    def first_record(self, state: Any, step: Step, horizon: int) -> Any:
        return self.estimator.first_record(state, step, horizon)

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return self.estimator.update(record, state, step)

    def final(self, record: Any, state: Any) -> Named:
        return {}

    def run_snapshots(self, record: Any, state: Any) -> Named:
        found, control = self.estimator.final(record, state), self.control
        if (name := estimate_in(found)) is None or jnp.ndim(found[name]) != 1:
            raise TypeError(
                f"As an estimator, {type(self.estimator).__name__}.final must give a name and that "
                f"name with _se, each with one number for each arm. It gives {', '.join(found)}."
            )
        mean, error = found[name], found[f"{name}_se"]
        variance = error**2 + error[control] ** 2 - 2 * found.get(f"{name}_covariance", 0)
        return {"contrast": mean - mean[control], "contrast_se": jnp.sqrt(jnp.maximum(variance, 0))}
