"""Rounding never changes an algorithm: every decision against exact arithmetic."""

import math
from fractions import Fraction

import jax
import numpy as np
import optax
import pytest
from scipy import special

import jaxbandit as jb
from jaxbandit import agents as A
from jaxbandit import envs
from jaxbandit.core.interaction import Interaction
from jaxbandit.core.schedule import at_step
from jaxbandit.core.states import cast_like
from jaxbandit.loop.freshness import CodeVersion
from jaxbandit.loop.participants import join_numbers, split_numbers
from jaxbandit.loop.precision import precision_for, scale_of
from tests.agents import exact
from tests.helpers import Always, assert_agrees, fed

STEPS, RNG = 400, np.random.default_rng(0)
RARE, EVEN = (RNG.random((STEPS, 3)) < p for p in ([0.003, 0.01, 0.02], [0.3, 0.4, 0.5]))
SPIKY = RNG.random((STEPS, 3))
SPIKY[[41, 207]] *= 1e9
TABLES = {
    "sparse": 1.0 * RARE,
    "nearly always": 1.0 - RARE,
    "coins": 1.0 * EVEN,
    "sparse tenths": 0.1 * RARE + 0.7 * np.roll(RARE, 9, 0),
    "near one": 0.9 + 0.099 * EVEN,
    "constant": np.full((STEPS, 3), 0.1),
    "negative": -1.3 * ~RARE,
    "offset": 100.1 + EVEN,
    "far offset": 1e7 + 0.3 * RARE,
    "tiny": 1e-9 * EVEN,
    "spiky": SPIKY,
}
TABLES = {name: envs.Table(rewards) for name, rewards in TABLES.items()}
GREEDY = A.EpsilonGreedy(0.0625)
CHOOSING = [
    GREEDY,
    A.EpsilonGreedy(0.0625, 0.875),
    A.EpsilonGreedy(0.0625, 0.25, 1),
    A.EpsilonGreedy(0, 2**-30, 5),
    A.UCB(),
    A.UCB(0, 0.875),
    A.UCB(1e-6),
    A.UCBTuned(),
    A.MOSS(),
    A.KLUCB(),
    A.IMED(),
    *(A.SlidingWindow(rule, 30) for rule in (GREEDY, A.UCB(0.1), A.UCBV(), A.MOSS(anytime=True))),
    *(A.Discounted(GREEDY, gamma) for gamma in (0.25, 0.875, 1)),
    *(A.Discounted(rule, 0.875) for rule in (A.UCB(0.5), A.KLUCB(), A.UCBV())),
]
THOMPSONS = [
    A.BetaThompson(1e6, 2e7),
    A.Discounted(A.BetaThompson(), 0.875),
    *(A.SlidingWindow(rule(), 30) for rule in (A.GaussianThompson, A.NormalGammaThompson)),
    A.SlidingWindow(A.PoissonThompson(), 30),
    A.Discounted(A.ExponentialThompson(), 0.875),
]
WEIGHING = [
    A.GradientBandit(),
    A.Exp3(0.9),
    A.Exp3S(0.9, 0),
    A.Exp3S(0.1, 1e-3),
    A.Exp3IX(),
    A.TsallisINF(),
]


@jax.jit(static_argnums=(2, 3))
def _run(agent_numbers, rewards, static, precision):
    class Listed(jb.Environment):
        arms = 3

        def means(self, state, t):
            return rewards[t - 1]

        def reward(self, key, state, arm, t):
            return rewards[t - 1, arm]

    agent, key = join_numbers(agent_numbers, static), jax.random.key(0)
    interaction = Interaction(agent, Listed(), STEPS, precision)

    def step(states, t):
        after, seen, _ = interaction.step(key, states, t)
        return cast_like(states, after), (seen.arm, seen.reward, seen.probabilities, after.agent)

    return jax.lax.scan(step, interaction.start(key)[0], np.arange(1, STEPS + 1))[1]


def runs_of(agent):
    """A run on each table that suits the agent, in the precision that `simulate` would choose."""
    for name, env in TABLES.items():
        if jb.Support(*agent.accepts).contains(env.support):
            precision = precision_for(agent, None, scale_of(env, STEPS, CodeVersion()), STEPS, None)
            numbers, static = split_numbers(agent, precision.agent)
            rewards = env.rewards.astype(float if precision.env else np.float32)
            with jax.enable_x64(True):
                arms, paid, chances, states = jax.device_get(
                    _run(numbers, rewards, static, precision)
                )
            yield name, list(zip(arms.tolist(), paid.tolist(), strict=True)), chances, states


def assert_exact_choices(name, agent, history, chances):
    data, levels = exact.Data(agent, 3), {Fraction(reward) for _, reward in history}
    is_greedy = getattr(data.rule, "c", not isinstance(data.rule, A.EpsilonGreedy)) == 0
    for t, (pull, p) in enumerate(zip(history, chances, strict=True), 1):
        scores, chosen = exact.indices(data, STEPS), np.flatnonzero(p > p.max() / 2)
        top = max(scores)
        assert {a for a in range(3) if scores[a] == scores[chosen[0]]} <= set(chosen), (name, t)
        for score in (scores[arm] for arm in chosen if scores[arm] != top):
            # No float holds a whole history. But a gap counts in proportion to Q's distance from
            # the reward that it is nearing, and an index's in proportion to its bonus.
            near = [data.start, *levels] if is_greedy else data.q
            assert top < math.inf and top - score < 1e-3 * min(abs(top - x) for x in near), (
                name,
                t,
            )
        data.observe(*pull)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("agent", CHOOSING, ids=repr)
def test_choices_and_ties_are_those_of_exact_arithmetic(agent):
    for name, history, chances, _ in runs_of(agent):
        assert_exact_choices(name, agent, history, chances)


@pytest.mark.sweep
@pytest.mark.parametrize("agent", [CHOOSING[1], CHOOSING[11], CHOOSING[13]], ids=repr)
@pytest.mark.parametrize("dtype", [None, "float64"])
def test_the_vectorised_loop_keeps_them(agent, dtype):
    run = jb.replay(agent, TABLES["sparse tenths"], steps=STEPS, dtype=dtype)
    history = list(zip(run.arm.values.tolist(), run.reward.values.tolist(), strict=True))
    assert_exact_choices(dtype, agent, history, run.probabilities.values)


@pytest.mark.slow
@pytest.mark.parametrize("agent", THOMPSONS, ids=repr)
def test_posteriors_are_those_of_exact_arithmetic(agent):
    for name, history, _, states in runs_of(agent):
        data = exact.Data(agent, 3)
        for pull in history:
            data.observe(*pull)
        state = jax.tree.map(lambda x: x[-1], getattr(states, "inner", states))
        with jax.enable_x64(True):
            ours = data.rule.posterior(state)
        tight = 1e-9 if agent is THOMPSONS[0] else 1e-5
        for a, b in zip(ours, exact.posterior(data), strict=False):
            np.testing.assert_allclose(a, b, rtol=tight, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [*WEIGHING, A.Discounted(A.Softmax(0.2), 0.25)], ids=repr)
def test_chances_are_those_of_exact_arithmetic(agent):
    for name, history, chances, _ in runs_of(agent):
        if agent in WEIGHING:
            expected = list(exact.policies(agent, history, chances))
        else:
            data, expected = exact.Data(agent, 3), []
            for pull in history:
                expected.append(special.softmax((data.q - data.q.max()).astype(float) / 0.2))
                data.observe(*pull)
        np.testing.assert_allclose(chances, expected, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("rule", [A.ExploreThenCommit(3), A.SuccessiveElimination()], ids=repr)
def test_equal_means_tie_in_a_recommendation(rule):
    orders = [0.1, 0.7, 0.3], [0.3, 0.1, 0.7], [0.7, 0.3, 0.1]
    state = fed(rule, 3, [(arm, order[i]) for i in range(3) for arm, order in enumerate(orders)])
    assert len(set(state.value.tolist())) == 1


SWAPPED = envs.Bernoulli(envs.Piecewise([[0.1, 0.9], [0.9, 0.1]], [3000]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, env, steps, regret, error",
    [
        (
            A.SlidingWindow(A.EpsilonGreedy(0.01), 100),
            envs.Bernoulli([0.01, 0.02, 0.05]),
            5000,
            18.1,
            0.5,
        ),
        (A.Discounted(A.Softmax(0.2), 0.95), envs.Gaussian([-1, -2, -3, -4], 0.3), 5000, 25.6, 0.5),
        (A.EpsilonGreedy(0.1, 0.9), envs.Bernoulli([0.02, 0.03, 0.05]), 5000, 44.1, 0.5),
        (A.Exp3S(0.1, 0), SWAPPED, 10_000, 2560, 10),
        (A.EpsilonGreedy(0, 1e-7, 5), envs.Gaussian([4, 4.5, 4.8]), 5000, 871, 1),
        (A.BetaThompson(1e6, 2e7), envs.Bernoulli([0.04, 0.05]), 80_000, 355, 1),
    ],
    ids=repr,
)
def test_regrets_that_rounding_would_change(agent, env, steps, regret, error):
    row = jb.summary(jb.simulate(agent, env, runs=5e6 // steps, steps=steps, record_at=1)).iloc[0]
    assert_agrees(row.regret, row.regret_se, regret, error)


@pytest.mark.slow
def test_a_widened_agent_meets_the_same_rewards():
    contenders = [A.UCB(1), A.UCB(1e-9)]
    result = jb.simulate(contenders, envs.Gaussian(envs.NormalMeans(10)), runs=300, steps=50)
    assert result.state_precision.values.ravel().tolist() == ["float32", "float64"]
    best_plus_noise = (result.run_reward + result.run_regret).values[:, 0]
    np.testing.assert_allclose(*best_plus_noise, atol=1e-4)


LONG = np.array([1, 2, 3]) * 10**9


class Billions(jb.Environment):
    sizes: np.ndarray | None
    arms = 3

    def means(self, state, t):
        return jax.numpy.asarray(LONG if self.sizes is None else self.sizes) / 1e9

    def reward(self, key, state, arm, t):
        return self.means(state, t)[arm]


@pytest.mark.parametrize("sizes", [LONG, None])
def test_long_integers_do_not_wrap_around(sizes):
    assert jb.simulate(Always(), Billions(sizes), runs=1, steps=1).regret.item() == pytest.approx(2)
    with pytest.raises(ValueError, match="3,000,000,000 does not fit 32 bits"):
        jb.simulate(Always(), Billions(LONG), runs=1, steps=1, dtype="float32")


@pytest.mark.parametrize("wide", [False, True])
def test_a_schedule_reaches_its_end_exactly(wide):
    for steps in (3, 41, 500):
        numbers = {"init_value": 1.0, "end_value": 0.0, "transition_steps": steps}
        for schedule in (
            jb.Schedule("linear_schedule", **numbers),
            jb.Schedule("polynomial_schedule", power=0.5, **numbers),
        ):
            A.EpsilonGreedy(schedule).validate(3, 1000)
            with jax.enable_x64(wide):
                assert jax.jit(at_step)(schedule, steps + 1) == 0


@pytest.mark.slow
def test_a_noisy_optimiser_has_its_own_noise_in_each_run():
    agent = A.GradientBandit(optimizer=lambda step: optax.noisy_sgd(step, key=0))
    metrics = {"first": lambda state, step: state.preference[0]}
    result = jb.simulate(agent, envs.Gaussian([0, 0], sd=0), runs=8, steps=2, metrics=metrics)
    assert len(np.unique(result.run_first)) == 8
