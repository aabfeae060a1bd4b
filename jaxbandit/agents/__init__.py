"""The built-in agents, the wrappers that compose with them, and the bases for your own."""

from jaxbandit.agents.action_values import ActionMoments, ActionValues, AveragingAgent
from jaxbandit.agents.adversarial import Exp3, Exp3IX, Exp3S, TsallisINF
from jaxbandit.agents.bayes.bayes_ucb import BayesUCB
from jaxbandit.agents.bayes.thompson import (
    BetaThompson,
    ExponentialThompson,
    GaussianThompson,
    NormalGammaThompson,
    PoissonThompson,
    ThompsonAgent,
)
from jaxbandit.agents.divergences import divergence, kl_upper_bound
from jaxbandit.agents.elimination import SuccessiveElimination
from jaxbandit.agents.epsilon_greedy import EpsilonGreedy
from jaxbandit.agents.gradient import GradientBandit
from jaxbandit.agents.kl import IMED, KLUCB
from jaxbandit.agents.moss import MOSS
from jaxbandit.agents.simple import ExploreThenCommit, Softmax, Uniform
from jaxbandit.agents.ucb import UCB
from jaxbandit.agents.variance_ucb import UCBV, UCBTuned
from jaxbandit.agents.wrappers.assignment import BurnIn, Explicit, FixedControl, Floor
from jaxbandit.agents.wrappers.base import Wrapper
from jaxbandit.agents.wrappers.detectors import CUSUM, GLR, Detector, WindowTest
from jaxbandit.agents.wrappers.forgetting import Discounted, SlidingWindow
from jaxbandit.agents.wrappers.restarting import Restarting
from jaxbandit.agents.wrappers.timing import Batched, Delay, Delayed, GeometricDelay, UniformDelay
from jaxbandit.core.agent import Agent, IndexAgent, PolicyAgent, Pull

__all__ = [
    "CUSUM",
    "GLR",
    "IMED",
    "KLUCB",
    "MOSS",
    "UCB",
    "UCBV",
    "ActionMoments",
    "ActionValues",
    "Agent",
    "AveragingAgent",
    "Batched",
    "BayesUCB",
    "BetaThompson",
    "BurnIn",
    "Delay",
    "Delayed",
    "Detector",
    "Discounted",
    "EpsilonGreedy",
    "Exp3",
    "Exp3IX",
    "Exp3S",
    "Explicit",
    "ExploreThenCommit",
    "ExponentialThompson",
    "FixedControl",
    "Floor",
    "GaussianThompson",
    "GeometricDelay",
    "GradientBandit",
    "IndexAgent",
    "NormalGammaThompson",
    "PoissonThompson",
    "PolicyAgent",
    "Pull",
    "Restarting",
    "SlidingWindow",
    "Softmax",
    "SuccessiveElimination",
    "ThompsonAgent",
    "TsallisINF",
    "UCBTuned",
    "Uniform",
    "UniformDelay",
    "WindowTest",
    "Wrapper",
    "divergence",
    "kl_upper_bound",
]
