"""The built-in classes by name, grouped as the docs group them."""

import inspect

import jaxbandit
from jaxbandit import agents, envs
from jaxbandit.core.describe import label

_GROUPS = {
    "Chapter 2 of Sutton & Barto": "EpsilonGreedy UCB GradientBandit Schedule",
    "Thompson sampling": """BetaThompson GaussianThompson NormalGammaThompson PoissonThompson
        ExponentialThompson""",
    "Bayesian play": "Gittins KnowledgeGradient InformationDirected",
    "Other stochastic baselines": """Uniform ExploreThenCommit Softmax UCBTuned UCBV MOSS KLUCB IMED
        BayesUCB SuccessiveElimination""",
    "Adversarial": "Exp3 Exp3S Exp3IX TsallisINF",
    "Changing means": "SlidingWindow Discounted Restarting CUSUM WindowTest GLR",
    "Designs": "Batched Delayed UniformDelay GeometricDelay BurnIn Floor FixedControl Explicit",
    "Stopping early": "PosteriorStop",
    "Fixed budget": "SuccessiveRejects SequentialHalving",
    "Fixed confidence": "TrackAndStop LUCB TopTwo TopTwoThompson ChernoffStop",
    "Contextual agents": """LinUCB OFUL LinearThompson LinearGreedy LogisticThompson
        ContextualGradientBandit PerContext""",
    "Neural agents": "NeuralUCB NeuralThompson NeuralLinear SquareCB",
    "Gaussian processes": "GaussianProcessMeans GPUCB GPThompson",
    "Sets and lists": "SemiBandit Cascade MultiplePlay",
    "Duels": "Duels RUCB DoubleThompson",
    "Reward families": "Gaussian Bernoulli Poisson Exponential Beta StudentT TruncatedGaussian",
    "Means": """NormalMeans UniformMeans BetaMeans Piecewise RandomWalk ReflectedWalk Sinusoid
        RandomSwitches Rotting AlternatingPhases""",
    "From data": "Table Empirical",
    "Contextual environments": "LinearMeans LogisticMeans Cases Classification Examples",
    "Which estimator to trust": "OffPolicy",
}


def _named(name: str) -> type:
    return next(getattr(home, name) for home in (agents, envs, jaxbandit) if name in home.__all__)


CLASSES = {name: _named(name) for names in _GROUPS.values() for name in names.split()}


def described() -> str:
    """Return each class with its parameters and the opening of its docstring."""
    lines = []
    for heading, names in _GROUPS.items():
        lines.append(heading)
        for name in names.split():
            fields = inspect.signature(CLASSES[name]).parameters.values()
            shown = (
                p.name if p.default is p.empty else f"{p.name}={label(p.default)}" for p in fields
            )
            opening = " ".join((CLASSES[name].__doc__ or "").split("\n\n")[0].split())
            lines.append(f"  {name}({', '.join(shown)})\n      {opening}")
    return "\n".join(lines)
