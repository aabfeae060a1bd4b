"""From a new algorithm to a paper's figure and table: python scripts/paper_example.py --out DIR"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxbandit as jb
from jaxbandit import agents, envs, sampling


class Perturbed(agents.AveragingAgent):
    """Add noise of size c / √N to each estimate, but only upwards."""

    c: float = 0.5

    def select(self, key, state, t):
        noise_key, tie_key = jax.random.split(key)
        noise = jnp.abs(sampling.normal(noise_key, state.value.shape))
        scores = state.value + self.c * noise / jnp.sqrt(state.count)
        return sampling.random_argmax(tie_key, jnp.where(state.count == 0, jnp.inf, scores))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("results"))
parser.add_argument("--runs", type=int, default=1000, help="in each of the two jobs")
options = parser.parse_args()

contenders = {
    "Perturbed (ours)": Perturbed(),
    r"$\varepsilon_t$-greedy": agents.EpsilonGreedy(lambda t: jnp.minimum(1, 100 / t)),
    "UCB1": agents.UCB(),
    "kl-UCB": agents.KLUCB(),
    "Thompson sampling": agents.BetaThompson(),
}
problems = {
    r"Large gaps, $\Delta = 0.2$": envs.Bernoulli([0.7] + [0.5] * 4),
    r"Small gaps, $\Delta = 0.05$": envs.Bernoulli([0.55] + [0.5] * 4),
    "Rare rewards": envs.Bernoulli([0.06, 0.04, 0.02, 0.02, 0.01]),
}

# Each job could run on a machine of its own, and be saved with jb.save.
jobs = [
    jb.simulate(contenders, problems, runs=options.runs, steps=10_000, record_at=200, seed=seed)
    for seed in (0, 1)
]
result = jb.combine(jobs)

table = jb.table(result, "regret")
print(table)
jb.export(table, options.out / "table.tex", math=True)
jb.plot.panels(result, "regret", math=True).savefig(options.out / "figure.pdf")
