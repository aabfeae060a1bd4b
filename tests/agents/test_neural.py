import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs

RNG = np.random.default_rng(0)
AGE, INCOME = RNG.uniform(20, 80, 2000), RNG.normal(50_000, 9000, 2000)
TABLE = pd.DataFrame({"age": AGE, "income": INCOME, "town": RNG.choice(["a", "b"], 2000)})
IS_ODD = (AGE > 50) ^ (INCOME > 50_000)
SMALL = envs.Gaussian(envs.LinearMeans(3, 2, shared=False))


def mlp(key):
    return eqx.nn.MLP(2, 3, 5, 1, key=key)


def layers(run, t):
    """Return the weights of `mlp` after step t + 1."""
    name = "state_training_model_weights_layers_{}_{}"
    return [
        run[name.format(i, x)].values[t].astype(float) for i in (0, 1) for x in ("weight", "bias")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("cls", [agents.NeuralUCB, agents.NeuralThompson, agents.NeuralLinear])
def test_the_defaults_beat_linucb_on_a_raw_table_that_is_not_linear(cls):
    in_dollars = pd.DataFrame({"yes": 1000 + 50.0 * IS_ODD, "no": 1050 - 50.0 * IS_ODD})
    neural = jb.simulate(cls(), envs.Examples(TABLE, in_dollars), runs=4, steps=1000)
    tidy = envs.Classification(TABLE, IS_ODD, standardise=True, constant=True)
    linear = jb.simulate(agents.LinUCB(), tidy, runs=4, steps=1000)
    assert neural.run_regret.max() / 50 < 0.6 * linear.run_regret.min()


@pytest.mark.slow
def test_neural_ucb_follows_its_rule_in_numpy():
    agent = agents.NeuralUCB(mlp, optax.sgd, 0.05, 4, 1, 100_000, exploration=0.7, ridge=2)
    run = jb.replay(agent, SMALL, steps=13)
    x, arms, rewards = run.context.values, run.arm.values, run.reward.values

    def forward(weights, x, arm):
        w, b, v, c = weights
        hidden, own = np.maximum(w @ x + b, 0), np.arange(3) == arm
        back = v[arm] * (hidden > 0)
        return (v @ hidden + c)[arm], np.r_[
            np.outer(back, x).ravel(), back, np.outer(own, hidden).ravel(), own
        ]

    names = [f"state_design_layers_{i}_{x}" for i in (0, 1) for x in ("weight", "bias")]
    for t in range(1, 13):
        before, after = layers(run, t - 1), layers(run, t)
        design, next_design = (
            np.concatenate([run[n].values[s].ravel() for n in names]) for s in (t - 1, t)
        )
        means, gradients = map(
            np.array, zip(*(forward(before, x[t], a) for a in range(3)), strict=True)
        )
        assert arms[t] == np.argmax(means + 0.7 * np.sqrt((gradients**2 / design).sum(1)))
        np.testing.assert_allclose(next_design, design + gradients[arms[t]] ** 2, rtol=1e-5)
        fits = [forward(before, x[s], arms[s]) for s in range(t + 1)]
        slope = np.mean([2 * (f - r) * g for (f, g), r in zip(fits, rewards, strict=False)], 0)
        moved = np.concatenate([(a - b).ravel() for a, b in zip(after, before, strict=True)])
        np.testing.assert_allclose(moved, -0.05 * slope * (t + 1 in (2, 4, 8, 12)), atol=2e-3)


@pytest.mark.slow
def test_neural_thompson_draws_with_neural_ucbs_bonus_as_its_sd():
    x, thompson, ucb = (
        jnp.array([0.3, -1.0]),
        agents.NeuralThompson(mlp),
        agents.NeuralUCB(mlp, exploration=0.1),
    )
    state = thompson.init(3, 10, x)
    belief = thompson.posterior(state, x)
    np.testing.assert_allclose(belief.mean, mlp(jax.random.key(0))(x), rtol=1e-5)
    np.testing.assert_allclose(
        belief.mean + belief.precision**-0.5, ucb.index(state, 1, x), rtol=1e-5
    )


@pytest.mark.slow
def test_neural_linear_regresses_on_the_latest_features_of_all_pulls():
    run = jb.replay(
        agents.NeuralLinear(mlp, train_every=8, train_steps=3, ridge=2), SMALL, steps=30
    )
    for t in (15, 29):  # just trained, and some pulls later
        w, b, *_ = layers(run, t)
        features = np.c_[np.maximum(run.context.values @ w.T + b, 0), np.ones(30)]
        for arm in range(3):
            own = np.flatnonzero(run.arm.values[: t + 1] == arm)
            x, r = features[own], run.reward.values[own]
            theta = np.linalg.solve(x.T @ x + 2 * np.eye(6), x.T @ r)
            np.testing.assert_allclose(run.state_regression_ridge_theta[t, arm], theta, atol=1e-4)
            squares = run.state_regression_squares[t, arm]
            np.testing.assert_allclose(squares, r @ r - r @ x @ theta, atol=1e-3)


def test_square_cb_weighs_each_arm_by_its_inverse_gap():
    x, agent = jnp.ones(1), agents.SquareCB(gamma=20)
    state = agent.init(4, 10, x)
    np.testing.assert_allclose(agent.probabilities(state, 1, x), 0.25)
    for arm, reward in enumerate([1.0, 0.6, 1.0, -1.0]):  # which the ridge halves
        state = agent.update(state, jb.Pull(arm, reward, context=x))
    rest = (1 - 1 / 8 - 1 / 24) / 2
    np.testing.assert_allclose(agent.probabilities(state, 5, x), [rest, 1 / 8, rest, 1 / 24], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (agents.SquareCB(mlp, step_size=0.01), SMALL),
        *(
            (cls(), envs.Gaussian(envs.LinearMeans(3, 2)))
            for cls in (agents.NeuralUCB, agents.NeuralLinear)
        ),
    ],
    ids=["SquareCB with a network", "NeuralUCB with rows", "NeuralLinear with rows"],
)
def test_it_learns(agent, env):
    regret = jb.simulate([agent, agents.Uniform()], env, runs=8, steps=600).run_regret.mean("run")
    assert regret[0] < 0.4 * regret[1]


@pytest.mark.parametrize("cls", [agents.NeuralUCB, agents.NeuralLinear, agents.SquareCB])
def test_a_network_of_the_wrong_shape_is_refused_by_name(cls):
    with pytest.raises(ValueError, match=f"{cls.__name__}.network must map .* to 4 numbers"):
        jb.simulate(cls(mlp), envs.Gaussian(envs.LinearMeans(4, 2, shared=False)), runs=1, steps=1)
