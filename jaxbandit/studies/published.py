"""Our regrets beside published ones."""

import math
from typing import Any

import pandas as pd

from jaxbandit.api.simulate import simulate
from jaxbandit.core.agent import Agent
from jaxbandit.core.environment import Environment
from jaxbandit.results.tables import summary
from jaxbandit.studies import FOLDER, building


def published_table(**overrides: Any) -> pd.DataFrame:
    document, place = building.read(FOLDER / "data" / "published.toml")
    rows = []
    for problem, here in building.tables(document, "problems", place):
        (env,) = building.build(problem["env"], here, Environment)
        cases = {case["label"]: case for case in problem["cases"]}
        agents = {
            name: building.build(case["agent"], here, Agent)[0] for name, case in cases.items()
        }
        sizes = {"runs": problem["runs"], "steps": problem["steps"]} | overrides
        ours = summary(simulate(agents, env, record_at=1, **sizes))
        for (name, case), regret, error in zip(
            cases.items(), ours.regret, ours.regret_se, strict=True
        ):
            theirs = (
                float(case["regret"]),
                case.get("se", math.nan),
                problem["source"],
                case.get("note", ""),
            )
            rows.append((problem["name"], name, regret, error, *theirs))
    columns = ["problem", "agent", "ours", "ours_se", "published", "published_se", "source", "note"]
    return pd.DataFrame(rows, columns=columns)
