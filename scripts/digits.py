"""Neural against linear agents on scikit-learn's handwritten digits. Needs scikit-learn."""

import argparse

from sklearn.datasets import load_digits

import jaxbandit as jb
from jaxbandit import agents, envs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", default="digits.png")
parser.add_argument("--runs", type=int, default=20)
options = parser.parse_args()

pixels, digits = load_digits(return_X_y=True)
problem = envs.Classification(pixels / 16, digits, constant=True)
contenders = {
    "NeuralUCB": agents.NeuralUCB(),
    "NeuralThompson": agents.NeuralThompson(),
    "NeuralLinear": agents.NeuralLinear(),
    "LinUCB": agents.LinUCB(alpha=0.25),
    "LinearThompson": agents.LinearThompson(prior_sd=0.1, reward_sd=0.1),
    "SquareCB": agents.SquareCB(),
}
# One pass, so that no agent sees a picture twice.
result = jb.simulate(contenders, problem, runs=options.runs, steps=len(digits))

for name, mistakes in result.run_regret.mean("run").squeeze().to_series().items():
    print(f"Mistakes of {name}: {mistakes:.1f}")
ax = jb.plot.curves(result, "regret")
ax.set(xlabel="Pictures seen", ylabel="Mistakes")
ax.figure.savefig(options.out, dpi=130)
