"""How far each agent is from the best possible play on two coins with uniform chances.

Nothing is simulated: each value comes from dynamic programming over all counts of heads and tails.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxbandit import agents
from jaxbandit.agents.bayes.planning import Outlook
from jaxbandit.agents.bayes.posteriors import LogitBeta
from jaxbandit.agents.estimates import ActionValues

_STEPS = 60


def _counts(steps: int) -> np.ndarray:
    """Return each coin's heads and tails before the last step, as rows of (2, 2)."""
    every = np.indices((steps,) * 4, np.int8).reshape(4, -1)
    return every[:, every.sum(0) < steps].T.reshape(-1, 2, 2).astype(np.int32)


def expected_reward(steps: int, chances: Callable[[np.ndarray], Any] | None = None) -> float:
    """Return what these chances of each coin earn, or with none the most that any agent can."""
    counts = _counts(steps)
    given = None if chances is None else np.asarray(chances(counts), float)
    tosses, later = counts.sum((1, 2)), np.zeros((steps + 1,) * 3)  # the last count is implied
    for n in reversed(range(steps)):
        own = counts[tosses == n]
        heads, (a, b, c) = (own[..., 0] + 1) / (own.sum(2) + 2), own.reshape(-1, 4).T[:3]
        if_heads = np.c_[later[a + 1, b, c], later[a, b, c + 1]]
        worth = heads * (1 + if_heads) + (1 - heads) * np.c_[later[a, b + 1, c], later[a, b, c]]
        later[a, b, c] = worth.max(1) if given is None else (worth * given[tosses == n]).sum(1)
    return later[0, 0, 0]


def chances_of(agent: Any, steps: int) -> Callable[[np.ndarray], Any]:
    """Return an agent's chances after any counts. Its state is a Beta belief or sample means."""
    start = agent.init(2, steps)

    def after(counts: Any) -> Any:
        state: Any = LogitBeta(*(counts.T + 1.0))
        if isinstance(start, ActionValues):
            state = ActionValues(counts[:, 0] / counts.sum(1).clip(1), counts.sum(1))
        elif isinstance(start, Outlook):
            state = start._replace(model=state)
        return agent.probabilities(state, counts.sum() + 1)

    return lambda counts: jax.lax.map(after, counts, batch_size=1024)


def two_coins_table(**unused: Any) -> pd.DataFrame:
    contenders = [
        agents.Gittins(),
        agents.KnowledgeGradient(),
        agents.InformationDirected(),
        agents.Explicit(agents.BetaThompson()),
        agents.UCB(c=0.5),
        agents.EpsilonGreedy(),
    ]
    rewards = {"the optimum": expected_reward(_STEPS)}
    rewards |= {repr(x): expected_reward(_STEPS, chances_of(x, _STEPS)) for x in contenders}
    table = pd.Series(rewards, name="reward").rename_axis("agent").reset_index()
    return table.assign(shortfall=(table.reward[0] - table.reward).round(4), steps=_STEPS)
