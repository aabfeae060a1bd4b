"""Running estimates of the arms' means, with all the care that rounding takes.

An agent needs only `value`, `count`, `observe` and `ranking` of `ActionValues`.
"""

from jaxbandit.agents.estimates.action_values import ActionValues, WithValues, unpulled_first
from jaxbandit.agents.estimates.bases import AveragingAgent, BonusAgent, SteppingAgent
from jaxbandit.agents.estimates.moments import ActionMoments

__all__ = [
    "ActionMoments",
    "ActionValues",
    "AveragingAgent",
    "BonusAgent",
    "SteppingAgent",
    "WithValues",
    "unpulled_first",
]
