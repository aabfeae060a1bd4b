"""The built-in recorders."""

from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.actions import ListFeedback, require_one_arm
from jaxbandit.core.bookkeeping import is_bookkeeping
from jaxbandit.core.interaction import Step
from jaxbandit.core.recorder import Named, Recorder
from jaxbandit.core.states import arrays_only
from jaxbandit.sampling import random_argmax
from jaxbandit.vectorize.program import is_key

TRACED = "_trace_"  # starts the names of a trace's values, which only its own sink collects


@final
class Totals(Recorder):
    """Reward, optimal pulls and pseudo-regret."""

    def init(self, arms: int, horizon: int) -> Any:
        return jnp.zeros(()), jnp.zeros(()), jnp.float32(0)

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return (
            record[0] + step.reward,
            record[1] + step.regret,
            self.interval_means(state, step)["optimal"],
        )

    def interval_means(self, state: Any, step: Step) -> Named:
        return {"reward": step.reward, "optimal": (step.regret == 0).astype(jnp.float32)}

    def point_values(self, record: Any) -> Named:
        return {"regret": record[1]}

    def final(self, record: Any, state: Any) -> Named:
        return {"run_reward": record[0], "run_regret": record[1], "last_optimal": record[2] > 0}


@final
class Arms(Recorder):
    """Each arm's count and reward sum. Of a list, the arms that were seen count."""

    def init(self, arms: int, horizon: int) -> Any:
        return jnp.zeros(arms, jnp.int32), jnp.zeros(arms)

    def update(self, record: Any, state: Any, step: Step) -> Any:
        if isinstance(step.feedback, ListFeedback):
            rewards, seen = step.feedback
            return record[0].at[step.arm].add(jnp.asarray(seen, jnp.int32)), record[1].at[
                step.arm
            ].add(rewards)
        require_one_arm("keep='arms'", step.arm)
        return record[0].at[step.arm].add(1), record[1].at[step.arm].add(step.reward)

    def final(self, record: Any, state: Any) -> Named:
        return {"pulls": record[0], "payout": record[1]}


@final
class HindsightRegret(Recorder):
    """Regret against the best fixed arm so far, by true means."""

    def init(self, arms: int, horizon: int) -> Any:
        return jnp.zeros(arms)

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return record + (step.means - step.means[step.arm])

    def point_values(self, record: Any) -> Named:
        return {"hindsight_regret": record.max()}

    def final(self, record: Any, state: Any) -> Named:
        return {"run_hindsight_regret": record.max()}


@final
class RealisedRegret(Recorder):
    """The best true mean at each step, less the reward really paid."""

    def init(self, arms: int, horizon: int) -> Any:
        return jnp.zeros(())

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return record + (step.means.max() - step.reward)

    def point_values(self, record: Any) -> Named:
        return {"realised_regret": record}

    def final(self, record: Any, state: Any) -> Named:
        return {"run_realised_regret": record}


@final
class Recommendation(Recorder):
    """The final choice: the agent's `own`, or else the best sample mean.

    It is judged by the `overall` means if there are any, or else by those of the last step.
    """

    own: bool
    overall: np.ndarray | None

    def init(self, arms: int, horizon: int) -> Any:
        return () if self.own else Arms().init(arms, horizon), jnp.zeros(arms, jnp.float32)

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return () if self.own else Arms().update(record[0], state, step), step.means

    def final(self, record: Any, state: Any) -> Named:
        return {}

    def final_values(self, record: Any, state: Any, key: Array, recommend: Any) -> Named:
        if self.own:
            arm = recommend()
        else:
            pulls, payout = record[0]
            arm = random_argmax(key, jnp.where(pulls > 0, payout / pulls, -jnp.inf))
        means = record[1] if self.overall is None else jnp.asarray(self.overall)
        gap = means.max() - means[arm]
        return {"recommended": arm, "simple_regret": gap, "error": gap > 0}


@final
class TrueMeans(Recorder):
    """Each arm's true mean, averaged over the run's steps unless it is `steady`."""

    steady: bool

    def init(self, arms: int, horizon: int) -> Any:
        return jnp.zeros(arms, jnp.float32 if self.steady else float), int(self.steady)

    def update(self, record: Any, state: Any, step: Step) -> Any:
        return (step.means, record[1]) if self.steady else (record[0] + step.means, record[1] + 1)

    def final(self, record: Any, state: Any) -> Named:
        return {"true_mean": record[0] / record[1]}


@final
class Probabilities(Recorder):
    def interval_means(self, state: Any, step: Step) -> Named:
        return {"probability": step.probabilities}

    def final(self, record: Any, state: Any) -> Named:
        return {}


@final
class Trace(Recorder):
    """Each step as it happened. `steady` means are kept once, at the end."""

    with_state: bool
    steady: bool

    def first_record(self, state: Any, step: Step, horizon: int) -> Any:
        return self.update({"regret": 0}, state, step) | {"regret": jnp.zeros(())}

    def update(self, record: Any, state: Any, step: Step) -> Any:
        named: Named = {"regret": record["regret"] + step.regret}
        for name in ("arm", "reward", "means", "probabilities", "context", "feedback"):
            named |= named_leaves(getattr(step, name), name)
        return named | (named_leaves(state) if self.with_state else {})

    def run_snapshots(self, record: Any, state: Any) -> Named:
        return {TRACED + k: x for k, x in record.items() if not (self.steady and k == "means")}

    def final(self, record: Any, state: Any) -> Named:
        return {TRACED + k: x for k, x in record.items() if self.steady and k == "means"}


def named_leaves(state: Any, prefix: str = "state") -> Named:
    """Return a state's arrays, without its bookkeeping, under the names that `replay` uses."""
    named = {}
    for path, leaf in jax.tree.leaves_with_path(arrays_only(state), is_bookkeeping):
        if not (is_key(leaf) or is_bookkeeping(leaf)):
            steps = (jax.tree_util.keystr((step,), simple=True) for step in path)
            named["_".join([prefix, *filter(None, steps)])] = leaf
    return named
