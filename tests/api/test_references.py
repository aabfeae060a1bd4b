"""Published and independently computed figures, within four combined standard errors."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import jaxbandit as jb
from benchmarks.references import PROBLEMS, misses
from jaxbandit import studies
from jaxbandit.studies.study import Study
from tests.helpers import assert_agrees

# Sutton & Barto's figure 2.6, read from the page, in the bundled study's order.
FIGURE = [
    *[1.144, 1.238, 1.289, 1.315, 1.264, 1.101],
    *[1.081, 1.267, 1.359, 1.381, 1.356, 1.258, 1.114],
    *[1.395, 1.414, 1.433, 1.466, 1.464, 1.374, 1.151],
    *[1.313, 1.385, 1.435, 1.395, 1.310],
]


@pytest.mark.sweep
@pytest.mark.parametrize("name", PROBLEMS)
def test_independent_values(name):
    assert misses(PROBLEMS[name]) == []


def test_a_wrong_value_would_be_noticed():
    env, runs, steps, cases = PROBLEMS["testbed"]
    agent, (regret, error), optimal = cases[2]
    assert len(misses((env, runs, steps, [(agent, (regret * 1.04, error), optimal)]))) == 1


def test_figure_2_6():
    result = Study.read(studies.path_of("figure-2.6")).simulate()
    np.testing.assert_allclose(jb.summary(result).reward[:25], FIGURE, atol=0.04)


@pytest.mark.slow
def test_linucb_on_the_digits():
    digits = load_digits()
    env = jb.envs.Classification(digits.data / 16, digits.target)
    row = jb.summary(jb.simulate(jb.agents.LinUCB(0.25), env, runs=64, steps=1797)).iloc[0]
    assert_agrees(row.regret, row.regret_se, 252.4, 2.1)
