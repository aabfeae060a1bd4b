"""What is recorded about a run. Each recorder is written for one run, with float64 sums."""

from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.interaction import Step
from jaxbandit.core.spec import Spec
from jaxbandit.sampling import random_argmax
from jaxbandit.vectorize.program import is_key

Named = dict[str, Any]


class Recorder(Spec):
    """`own` is the recorder's state, and `state` the agent's after the step.

    `init` gets the agent's first state and a step of zeros, for their shapes.
    """

    def init(self, state: Any, step: Step) -> Any:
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


@final
class Totals(Recorder):
    """Reward, optimal pulls and pseudo-regret."""

    def init(self, state: Any, step: Step) -> Any:
        return jnp.zeros(()), jnp.zeros(()), jnp.float32(0)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own[0] + step.reward, own[1] + step.regret, self.flows(state, step)["optimal"]

    def flows(self, state: Any, step: Step) -> Named:
        return {"reward": step.reward, "optimal": (step.regret == 0).astype(jnp.float32)}

    def levels(self, own: Any) -> Named:
        return {"regret": own[1]}

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return {"run_reward": own[0], "run_regret": own[1], "last_optimal": own[2]}


@final
class Arms(Recorder):
    """Each arm's count and reward sum."""

    def init(self, state: Any, step: Step) -> Any:
        return jnp.zeros(step.means.shape, jnp.int32), jnp.zeros(step.means.shape)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own[0].at[step.arm].add(1), own[1].at[step.arm].add(step.reward)

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return {"pulls": own[0], "payout": own[1]}


@final
class HindsightRegret(Recorder):
    """Regret against the best fixed arm so far, by true means."""

    def init(self, state: Any, step: Step) -> Any:
        return jnp.zeros(step.means.shape)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own + (step.means - step.means[step.arm])

    def levels(self, own: Any) -> Named:
        return {"hindsight_regret": own.max()}

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return {"run_hindsight_regret": own.max()}


@final
class RealisedRegret(Recorder):
    """The best true mean at each step, less the reward really paid."""

    def init(self, state: Any, step: Step) -> Any:
        return jnp.zeros(())

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return own + (step.means.max() - step.reward)

    def levels(self, own: Any) -> Named:
        return {"realised_regret": own}

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        return {"run_realised_regret": own}


@final
class Recommendation(Recorder):
    """The final choice: the agent's `own`, or else the best sample mean.

    It is judged by the `overall` means if there are any, or else by those of the last step.
    """

    own: bool
    overall: np.ndarray | None

    def init(self, state: Any, step: Step) -> Any:
        # A copy of the state, so that a stop freezes it.
        return state if self.own else Arms().init(state, step), step.means

    def update(self, own: Any, state: Any, step: Step) -> Any:
        return state if self.own else Arms().update(own[0], state, step), step.means

    def totals(self, own: Any, recommend: Any, key: Array) -> Named:
        if self.own:
            arm = recommend(own[0])
        else:
            pulls, payout = own[0]
            arm = random_argmax(key, jnp.where(pulls > 0, payout / pulls, -jnp.inf))
        means = own[1] if self.overall is None else jnp.asarray(self.overall)
        gap = means.max() - means[arm]
        return {"recommended": arm, "simple_regret": gap, "error": gap > 0}


@final
class Probabilities(Recorder):
    def flows(self, state: Any, step: Step) -> Named:
        return {"probability": step.probabilities}


@final
class Trace(Recorder):
    """Each step as it happened."""

    with_state: bool

    def init(self, state: Any, step: Step) -> Any:
        return self.update((), state, step)

    def update(self, own: Any, state: Any, step: Step) -> Any:
        named = {"arm": step.arm, "reward": step.reward, "means": step.means}
        if step.probabilities is not None:
            named["probabilities"] = step.probabilities
        return named | (named_leaves(state) if self.with_state else {})

    def snapshots(self, own: Any) -> Named:
        return own


def named_leaves(state: Any) -> Named:
    """A state's arrays, under the names that `replay` gives them."""
    leaves = (item for item in jax.tree.leaves_with_path(state) if not is_key(item[1]))
    named = ((jax.tree_util.keystr(path, simple=True, separator="_"), x) for path, x in leaves)
    return {f"state_{name}" if name else "state": leaf for name, leaf in named}
