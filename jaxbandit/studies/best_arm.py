"""Our stopping times beside table 1 of Garivier and Kaufmann (2016)."""

import pandas as pd

from jaxbandit import agents, envs
from jaxbandit.api.simulate import simulate
from jaxbandit.results.tables import summary

_DELTA = 0.1
_THEIRS = {  # Bernoulli means: the mean stopping times of D-tracking and of KL-LUCB
    (0.5, 0.45, 0.43, 0.4): (4052, 8437),
    (0.3, 0.21, 0.2, 0.19, 0.18): (1406, 2716),
}


def best_arm_table(runs: int = 3000) -> pd.DataFrame:
    contenders = [agents.TrackAndStop(_DELTA), agents.LUCB(_DELTA)]
    problems = {", ".join(map(str, means)): envs.Bernoulli(means) for means in _THEIRS}
    result = simulate(contenders, problems, runs=runs, steps=10**6, record_at=1)
    table = summary(result)[["stopped_at", "stopped_at_se", "error", "error_se", "unstopped"]]
    table.insert(2, "published", [row[i] for i in range(2) for row in _THEIRS.values()])
    return table.rename(columns={"stopped_at": "ours", "stopped_at_se": "ours_se"}).reset_index()
