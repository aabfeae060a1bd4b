import jax
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs, studies
from jaxbandit.studies.study import Study
from tests.helpers import Always, assert_share


def history(means, steps=3):
    state, rows = means.init(jax.random.key(0)), []
    for t in range(1, steps + 1):
        rows.append((np.asarray(means.context(state, t)), np.asarray(means(state, t))))
        state = means.advance(jax.random.key(t), state, t)
    return map(np.array, zip(*rows, strict=True))


def test_features_are_given_or_drawn_for_each_run_or_step():
    theta, given = np.array([1.0, -2.0]), np.array([[0.5, 0], [0.5, 0.25], [1, 0.25]])
    for features, redraw, changes in [
        (given, True, 1),
        (envs.UniformMeans(2), False, 1),
        (None, True, 3),
    ]:
        x, means = history(envs.LinearMeans(3, None, features, theta, redraw=redraw))
        np.testing.assert_allclose(means, x @ theta, atol=1e-6)
        assert len(np.unique(x, axis=0)) == changes and len(np.unique(x[0], axis=0)) == 3
    assert envs.Bernoulli(envs.LinearMeans(3, features=given, parameters=theta)).means.bounds == (
        0,
        0.5,
    )


def test_parameters_for_each_arm_and_drifting():
    x, means = history(envs.LogisticMeans(2, parameters=np.eye(2)))
    np.testing.assert_allclose(means, 1 / (1 + np.exp(-x)), rtol=1e-6)
    _, means = history(
        envs.LinearMeans(2, features=np.eye(2), parameters=envs.RandomWalk([0, 1], 0.01))
    )
    assert means[0].tolist() == [0, 1] and 0 < np.abs(means[2] - means[0]).max() < 0.1


FRAME = pd.DataFrame({"a": [0.0, 1, 2], "b": [5, 6, 7], "kind": ["cat", "dog", "cat"]})


@pytest.mark.slow
def test_each_run_takes_every_row_once_in_a_fair_order():
    env = envs.Classification(FRAME, "kind")
    rows = {f"row{i}": lambda state, step, i=i: step.context[0] == i for i in range(3)}
    result = jb.simulate(Always(1), env, runs=6000, steps=6, keep="arms", metrics=rows)
    assert (result.run_regret == 4).all() and (result.pulls.sel(arm="dog") == 6).all()
    assert np.abs(result[list(rows)].to_dataarray() - 1 / 3).max() < 4 * (2 / 9 / 6000) ** 0.5
    assert_share(result.run_row0.values.ravel(), 1 / 3)
    shuffled = envs.Classification(FRAME[["a", "b"]], FRAME.kind.sort_values())
    assert repr(shuffled) == repr(env)


@pytest.mark.parametrize(
    "make, message",
    [
        (
            lambda: envs.Classification(FRAME.assign(b=["?", "1", "2"]), "kind"),
            r"'\?', which is not a finite number, in row 0, column 'b'",
        ),
        (
            lambda: envs.Classification(FRAME.assign(b=[1, None, 2]), "kind"),
            "missing value in row 1, column 'b'",
        ),
        (lambda: envs.Classification(np.eye(2), ["x", None]), "missing label in row 1"),
        (lambda: envs.Classification(FRAME, "kin"), "Did you mean 'kind'"),
        (lambda: envs.Classification(np.eye(2), [0]), "one label for each of their 2 rows"),
        (lambda: envs.LinearMeans(3), "needs a dimension"),
        (lambda: envs.LinearMeans(3, features=np.eye(2)), r"features must have the shape \(3, 2\)"),
        (lambda: envs.LinearMeans(2, features=[[0, np.nan], [0, 1]]), "features must be finite"),
        (lambda: envs.Bernoulli(envs.LinearMeans(2, 2)), "can reach -inf"),
        (lambda: envs.Cases([[0, 1]], [1, 2]), "each of the 1 cases"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.slow
def test_the_cue_is_worth_a_twentieth():
    result = Study.read(studies.path_of("associative-search")).simulate(runs=100)
    np.testing.assert_allclose(jb.summary(result).reward, [0.5, 0.55], atol=0.003)


def test_a_study_file_names_them(tmp_path):
    (path := tmp_path / "s.toml").write_text("""
        runs = 1
        steps = 1
        agents = [{ type = "LinUCB", alpha = [0.5, { type = "OFUL" }] }]
        [[envs]]
        type = "Gaussian"
        means = { type = "LinearMeans", arms = 2, dimension = [2, 3] }
        [[envs]]
        type = "Classification"
        features = [[0, 1], [1, 0]]
        labels = ["x", "y"]
    """)
    study = Study.read(path)
    assert agents.LinUCB(agents.OFUL()) in study.agents.values() and len(study.envs) == 3


@pytest.mark.slow
@pytest.mark.parametrize("redraw", [True, False])
def test_features_and_parameters_may_be_functions_of_a_key(redraw):
    def on_sphere(key):
        x = jax.random.normal(key, (4, 3))
        return x / jax.numpy.linalg.norm(x, axis=1, keepdims=True)

    def one_axis(key):
        return jax.random.permutation(key, jax.numpy.array([2.0, 0, 0]))

    means = envs.LinearMeans(4, features=on_sphere, parameters=one_axis, redraw=redraw)
    assert "features=on_sphere, parameters=one_axis" in repr(means)
    run = jb.replay(agents.LinUCB(), envs.Gaussian(means), steps=5)
    x = run.context.values
    np.testing.assert_allclose(np.linalg.norm(x, axis=2), 1, rtol=1e-5)
    assert sum(np.allclose(run.means, 2 * x[..., axis]) for axis in range(3)) == 1
    assert (x[0] != x[1]).any() == redraw
    with pytest.raises(ValueError, match=r"features must have the shape \(5, 3\)"):
        envs.LinearMeans(5, features=on_sphere)
