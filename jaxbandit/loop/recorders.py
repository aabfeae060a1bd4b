"""What is recorded about a run. Each recorder is written for one run, with float64 sums."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.agent import Agent
from jaxbandit.core.interaction import Step
from jaxbandit.core.spec import Spec
from jaxbandit.sampling import random_argmax
from jaxbandit.vectorize.program import is_key

Named = dict[str, Any]


class Recorder(Spec):
    """`own` is the recorder's state, and `state` the agent's after the step."""

    def init(self, arms: int, state: Any) -> Any:
        return ()

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own

    def flows(self, state: Any, step: Step) -> Named:
        """Averaged over runs, and over the steps since the last recorded one."""
        return {}

    def levels(self, own: Any) -> Named:
        """Averaged over runs at each recorded step."""
        return {}

    def snapshots(self, own: Any) -> Named:
        """Kept for each run at each recorded step."""
        return {}

    def totals(self, own: Any, recommend: Callable[[Any], Array] | None, key: Array) -> Named:
        """Kept for each run at its end."""
        return {}


class Totals(Recorder):
    """Reward, optimal pulls and pseudo-regret."""

    def init(self, arms: int, state: Any) -> Any:
        return jnp.zeros(()), jnp.zeros(())

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own[0] + step.reward, own[1] + step.regret

    def flows(self, state: Any, step: Step) -> Named:
        return {"reward": step.reward, "optimal": step.regret == 0}

    def levels(self, own: Any) -> Named:
        return {"regret": own[1]}

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return {"run_reward": own[0], "run_regret": own[1]}


class Arms(Recorder):
    """Each arm's count and reward sum."""

    def init(self, arms: int, state: Any) -> Any:
        return jnp.zeros(arms, jnp.int32), jnp.zeros(arms)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own[0].at[step.arm].add(1), own[1].at[step.arm].add(step.reward)

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return {"pulls": own[0], "payout": own[1]}


class HindsightRegret(Recorder):
    """Regret against the best fixed arm so far, by true means."""

    def init(self, arms: int, state: Any) -> Any:
        return jnp.zeros(arms)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own + (step.means - step.means[step.arm])

    def levels(self, own: Any) -> Named:
        return {"hindsight_regret": own.max()}

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return {"run_hindsight_regret": own.max()}


class RealisedRegret(Recorder):
    """The best true mean at each step, less the reward really paid."""

    def init(self, arms: int, state: Any) -> Any:
        return jnp.zeros(())

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own + (step.means.max() - step.reward)

    def levels(self, own: Any) -> Named:
        return {"realised_regret": own}

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return {"run_realised_regret": own}


class Recommendation(Recorder):
    """The final choice, judged by the true means of the run's last step."""

    def init(self, arms: int, state: Any) -> Any:
        return Arms().init(arms, state), jnp.zeros(arms)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return Arms().update(own[0], state, step), step.means

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        (pulls, payout), means = own
        sample_means = jnp.where(pulls > 0, payout / pulls, -jnp.inf)
        return _judged(random_argmax(key, sample_means), means)


class OwnRecommendation(Recorder):
    """The same for an agent with `recommend`. It copies the state, so that a stop freezes it."""

    def init(self, arms: int, state: Any) -> Any:
        return state, jnp.zeros(arms)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return state, step.means

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return _judged(recommend(own[0]), own[1])


def _judged(arm: Array, means: Array) -> Named:
    gap = means.max() - means[arm]
    return {"recommended": arm, "simple_regret": gap, "error": gap > 0}


def recommendation_for(agent: Agent) -> Recorder:
    return OwnRecommendation() if hasattr(agent, "recommend") else Recommendation()


class Probabilities(Recorder):
    def flows(self, state: Any, step: Step) -> Named:
        return {"probability": step.probabilities}


class Metric(Recorder):
    name: str
    function: Callable[[Any, Step], Any]

    def flows(self, state: Any, step: Step) -> Named:
        value = jnp.asarray(self.function(state, step))
        if value.shape not in ((), step.means.shape):
            raise TypeError(
                f"The metric {self.name!r} must return one number, or one for each arm, "
                f"got shape {value.shape}."
            )
        return {self.name: value}


class Trace(Recorder):
    """Each step as it happened. `chances` says whether the agent has probabilities."""

    chances: bool
    with_state: bool

    def init(self, arms: int, state: Any) -> Any:
        row = jnp.zeros(arms)
        return self._named(row[0], row[0], row, row, state)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return self._named(step.arm, step.reward, step.means, step.probabilities, state)

    def snapshots(self, own: Any) -> Named:
        return own

    def _named(self, arm: Any, reward: Any, means: Any, chances: Any, state: Any) -> Named:
        named = {"arm": arm, "reward": reward, "means": means}
        if self.chances:
            named["probabilities"] = chances
        for path, leaf in jax.tree.leaves_with_path(state) if self.with_state else ():
            if not is_key(leaf):
                name = jax.tree_util.keystr(path, simple=True, separator="_")
                named[f"state_{name}" if name else "state"] = leaf
        return named
