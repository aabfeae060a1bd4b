"""`evaluate`: what a policy or an agent would have earned on a log."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.agent import Agent
from jaxbandit.logs.log import Log
from jaxbandit.logs.policies import chances_by_rows
from jaxbandit.logs.replaying import replayed
from jaxbandit.logs.reward_models import of_logged_arms, reward_model
from jaxbandit.recording import policy_values
from jaxbandit.recording.off_policy import TOLERANCE
from jaxbandit.recording.policy_values import Estimate, Extremes, Sums

_STUDENT = 2.3646  # the 97.5% quantile, for the replay's eight runs


def _require_overlap(log: Log, rows: slice, chances: np.ndarray, is_logged: np.ndarray) -> None:
    """Refuse a policy that chooses what the logger could not, as far as the log shows."""
    if log.possible is not None:
        for row, arm in np.argwhere((chances > 0) & ~log.possible[rows])[:1]:
            raise ValueError(
                f"In row {log.index[rows][row]} the policy may choose the arm "
                f"{log.arm_names[arm]!r}, which the logger could not. No log can judge that."
            )
        return
    for arm in np.flatnonzero(chances[:, ~is_logged].any(0))[:1]:
        name = log.arm_names[np.flatnonzero(~is_logged)[arm]]
        raise ValueError(f"The policy may choose the arm {name!r}, which was never logged.")
    differs = of_logged_arms(chances, log.arm[rows]) < 1 - TOLERANCE
    for row in np.flatnonzero((log.probability[rows] == 1) & differs)[:1]:
        raise ValueError(
            f"In row {log.index[rows][row]} the logger had no other choice, and the policy may "
            "choose another arm. No log can judge that. If a few such rows were forced, or their "
            "chance was rounded to 1, leave them out or correct them."
        )


def _weighed(policy: Any, log: Log, model: Any) -> tuple[Sums, Extremes]:
    is_logged, heaviest = np.bincount(log.arm, None, log.arms) > 0, 0.0
    if hasattr(model, "fit"):  # fitting takes long, so the policy is checked first
        _weighed(policy, log, None)
    predict, sums = reward_model(model, log), np.zeros(len(Sums._fields))
    for rows, chances in chances_by_rows(policy, log):
        _require_overlap(log, rows, chances, is_logged)
        w = of_logged_arms(chances, log.arm[rows]) / log.probability[rows]
        rewards = log.reward[rows], *predict(rows, chances)
        terms = Sums.terms(w, *(x - log.reward[0] for x in rewards))
        sums += [np.broadcast_to(term, w.shape).sum() for term in terms]
        heaviest = max(heaviest, w.max())
    return Sums(*sums), Extremes(heaviest, log.reward.min(), log.reward.max())


def _note(effective: float, extremes: Extremes) -> str:
    if not effective >= policy_values.LEAST_EFFECTIVE_ROWS:
        return f"no interval: under {policy_values.LEAST_EFFECTIVE_ROWS} effective rows"
    return "no interval: all rewards are equal" * bool(
        extremes.least_reward == extremes.most_reward
    )


@np.errstate(invalid="ignore", divide="ignore")
def evaluate(policy: Any, log: Log, model: Any = None, *, seed: int = 0) -> pd.DataFrame:
    """Estimate the mean reward of a policy, or of a learning agent, from a log.

    A policy is a chance for each arm, as a list or a dict by name; one such row for each logged
    row; or a function from a row's context to those chances. It gets the rows `ips`, `snips`, `dm`
    and `dr`. `model` is q, for each arm or each row and arm, or a scikit-learn regressor. By
    default it is each arm's mean. An agent gets the row `replay`, and draws from `seed`.

    `low` and `high` are a 95% interval. Where the log supports none they are infinite, and `note`
    says why.

    >>> log = Log(["a", "b"] * 50, [1, 0, 0, 0] * 25, [0.5] * 100)
    >>> evaluate({"a": 1}, log).value.round(2).to_dict()
    {'ips': 0.5, 'snips': 0.5, 'dm': 0.5, 'dr': 0.5}
    """
    if not isinstance(log, Log):
        raise TypeError(f"evaluate takes a policy and then a jb.Log, got {type(log).__name__}.")
    if isinstance(policy, type):
        raise TypeError(f"The policy is the class {policy.__name__}. Write {policy.__name__}().")
    if isinstance(policy, Agent):
        if model is not None:
            raise ValueError("The replay of an agent takes no model.")
        sums, extremes, luck = replayed(policy, log, seed)
        value, se, low, high = policy_values.estimates(sums, extremes, log.reward[0], np)["snips"]
        margins = np.hypot([value - low, high - value], _STUDENT * luck)
        low, high = np.where(np.isinf(se), [low, high], value + [-1, 1] * margins)
        found = {"replay": Estimate(value, np.hypot(se, luck), low, high)}
    else:
        sums, extremes = _weighed(policy, log, model)
        found = policy_values.estimates(sums, extremes, log.reward[0], np)
    table = pd.DataFrame(np.array(list(found.values())), list(found), Estimate._fields)
    effective = float(policy_values.effective_rows(sums, np))
    return table.assign(effective_rows=effective, note=_note(effective, extremes)).rename_axis(
        "estimator"
    )
