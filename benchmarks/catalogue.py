"""An instance of every built-in agent and environment. A test keeps the lists complete."""

import numpy as np

from jaxbandit import agents as a
from jaxbandit import envs as e

_KERNEL = np.exp(-((np.arange(10)[:, None] - np.arange(10)) ** 2) / 8)
AGENTS = [
    a.Uniform(),
    a.EpsilonGreedy(),
    a.ExploreThenCommit(),
    a.Softmax(),
    a.GradientBandit(),
    a.UCB(),
    a.UCBTuned(),
    a.UCBV(),
    a.MOSS(),
    a.KLUCB(),
    a.IMED(),
    a.BayesUCB(),
    a.SuccessiveElimination(),
    a.SuccessiveRejects(),
    a.SequentialHalving(),
    a.TrackAndStop(),
    a.LUCB(),
    a.TopTwo(),
    a.TopTwoThompson(),
    a.BetaThompson(),
    a.GaussianThompson(),
    a.NormalGammaThompson(),
    a.PoissonThompson(),
    a.ExponentialThompson(),
    a.Gittins(discount=0.9),
    a.KnowledgeGradient(),
    a.InformationDirected(),
    a.GPUCB(_KERNEL),
    a.GPThompson(_KERNEL),
    a.Exp3(),
    a.Exp3S(),
    a.Exp3IX(),
    a.TsallisINF(),
    a.SlidingWindow(a.UCB(), 20),
    a.Discounted(a.UCB(), 0.95),
    a.Restarting(a.UCB(), a.CUSUM()),
    a.Restarting(a.UCB(), a.WindowTest(40)),
    a.Restarting(a.UCB(), a.GLR()),
    a.Restarting(a.UCB(), [30]),
    a.Batched(a.UCB(), 10),
    a.Delayed(a.UCB(), 10),
    a.Delayed(a.UCB(), a.UniformDelay(0, 10)),
    a.BurnIn(a.UCB(), 10),
    a.Explicit(a.BetaThompson()),
    a.Floor(a.UCB(), 0.02),
    a.FixedControl(a.UCB(), 0.2),
]
CONTEXTUAL_AGENTS = [
    a.LinUCB(a.OFUL()),
    a.LinearThompson(),
    a.LinearGreedy(),
    a.LogisticThompson(),
    a.ContextualGradientBandit(),
    a.PerContext(a.UCB(), 3),
    a.SquareCB(),
    a.NeuralUCB(),
    a.NeuralThompson(),
    a.NeuralLinear(),
]

_MEANS, _RNG = e.UniformMeans(10), np.random.default_rng(0)
_FIXED = np.linspace(0.2, 0.8, 10)
ENVIRONMENTS = {
    "Bernoulli": e.Bernoulli(_MEANS),
    "Gaussian": e.Gaussian(e.NormalMeans(10)),
    "Poisson": e.Poisson(e.UniformMeans(10, 0, 20)),
    "Exponential": e.Exponential(_MEANS),
    "Beta": e.Beta(e.BetaMeans(10, 2, 2)),
    "StudentT": e.StudentT(_MEANS),
    "TruncatedGaussian": e.TruncatedGaussian(_MEANS, 0.3),
    "RandomWalk": e.Gaussian(e.RandomWalk(_MEANS)),
    "ReflectedWalk": e.Bernoulli(e.ReflectedWalk(_MEANS)),
    "Sinusoid": e.Bernoulli(e.Sinusoid(_FIXED, 0.1, 300)),
    "RandomSwitches": e.Bernoulli(e.RandomSwitches(_MEANS, 0.002)),
    "Rotting": e.Bernoulli(e.Rotting(_MEANS)),
    "Piecewise": e.Bernoulli(e.Piecewise([_FIXED, _FIXED[::-1]], [100])),
    "AlternatingPhases": e.Bernoulli(e.AlternatingPhases(10, 0.1)),
    "LinearMeans": e.Gaussian(e.LinearMeans(10, 3, parameters=e.RandomWalk(e.NormalMeans(3)))),
    "LogisticMeans": e.Bernoulli(e.LogisticMeans(10, 3, shared=False)),
    "Cases": e.Bernoulli(e.Cases([_FIXED, _FIXED[::-1]], [1, 3])),
    "Classification": e.Classification(_RNG.random((50, 3)), np.arange(50) % 10),
    "Examples": e.Examples(_RNG.random((50, 3)), _RNG.random((50, 10))),
    "GaussianProcessMeans": e.Gaussian(e.GaussianProcessMeans(_KERNEL)),
    "Table": e.Table(_RNG.random((1000, 10))),
    "Empirical": e.Empirical(np.arange(10_000) % 10, _RNG.random(10_000)),
}

_LADDER = 0.5 + 0.05 * (np.arange(8) - np.arange(8)[:, None])
SEVERAL_ARMS = [
    (a.MultiplePlay(a.UCB(), 2), e.Cascade(e.Bernoulli(_MEANS), 2)),
    (a.MultiplePlay(a.BetaThompson(), 2), e.SemiBandit(e.Bernoulli(_MEANS), 2)),
    (a.RUCB(), e.Duels(_LADDER)),
    (a.DoubleThompson(), e.Duels(_LADDER)),
]
