"""The agents' rules in plain Python, with exact fractions for the estimates."""

import collections
import math
from fractions import Fraction

import numpy as np
from scipy import optimize, special

from jaxbandit import agents


class Data:
    """What the innermost agent knows: each arm's weight, sum and sum of squares."""

    def __init__(self, agent, arms):
        self.window = agent.window if isinstance(agent, agents.SlidingWindow) else math.inf
        self.gamma = Fraction(agent.gamma) if isinstance(agent, agents.Discounted) else 1
        self.rule = agent.agent if isinstance(agent, agents.Wrapper) else agent
        self.start = Fraction(getattr(self.rule, "initial_value", 0))
        self.n, self.sums, self.squares = (np.full(arms, Fraction(0)) for _ in range(3))
        self.stepped, self.pulls, self.steps = np.full(arms, self.start), collections.deque(), 0

    def _add(self, arm, reward, sign):
        self.n[arm] += sign
        self.sums[arm] += sign * reward
        self.squares[arm] += sign * reward**2

    def observe(self, arm, reward):
        reward, self.steps = Fraction(reward), self.steps + 1
        if self.gamma != 1:
            self.n, self.sums, self.squares = (
                x * self.gamma for x in (self.n, self.sums, self.squares)
            )
        self._add(arm, reward, 1)
        self.pulls.append((arm, reward))
        if len(self.pulls) > self.window:
            self._add(*self.pulls.popleft(), -1)
        if step := getattr(self.rule, "step_size", None):
            self.stepped[arm] += Fraction(step) * (reward - self.stepped[arm])

    @property
    def t(self):
        return min(self.steps + 1, self.window) if self.gamma == 1 else max(float(self.n.sum()), 1)

    @property
    def q(self):
        if getattr(self.rule, "step_size", None):
            return self.stepped
        return np.array(
            [s / n if n else self.start for s, n in zip(self.sums, self.n, strict=True)]
        )

    @property
    def m2(self):
        return np.array([float(x) for x in self.squares - self.q * self.sums])


def _kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def _kl_depth(p, budget):
    """-ln(1 - q) for the bound q, which keeps apart bounds that are next to 1."""
    if p == 1:
        return 1e300

    def excess(y):
        return special.rel_entr(p, -math.expm1(-y)) + (1 - p) * (math.log1p(-p) + y) - budget

    low = -math.log1p(-p)
    return (
        low if excess(low) >= 0 else optimize.brentq(excess, low, low + 2 * (budget + 1) / (1 - p))
    )


def indices(data, horizon):
    """Each arm's index, as a fraction so that a small bonus is not lost beside a large Q."""
    rule, q, t = data.rule, data.q, data.t
    if isinstance(rule, agents.EpsilonGreedy):
        return q
    n = np.maximum(data.n.astype(float), 1e-300)
    level, mean, variance = math.log(t) / n, q.astype(float), data.m2 / n
    match rule:
        case agents.UCB():
            bonus = rule.c * np.sqrt(level)
        case agents.UCBTuned():
            bonus = np.sqrt(level * np.minimum(0.25, variance + np.sqrt(2 * level)))
        case agents.UCBV():
            bonus = np.sqrt(2.4 * variance * level) + 3.6 * level
        case agents.MOSS():
            share = (t if rule.anytime else horizon) / len(n)
            bonus = np.sqrt(np.log(np.maximum(share / n, 1)) / n)
        case agents.KLUCB():
            q, bonus = 0 * q, list(map(_kl_depth, mean, np.minimum(level, 1e200)))
        case agents.IMED():
            best = mean[data.n > 0].max(initial=0)
            q, bonus = 0 * q, -np.minimum(n * _kl(mean, best) + np.log(n), 1e300)
    return [
        x + Fraction(b) if seen else math.inf for x, b, seen in zip(q, bonus, data.n, strict=True)
    ]


def posterior(data):
    rule, n, sums = data.rule, data.n.astype(float), data.sums.astype(float)
    match rule:
        case agents.BetaThompson():
            return rule.alpha + sums, rule.beta + n - sums
        case agents.GaussianThompson():
            precision = rule.prior_sd**-2 + n / rule.reward_sd**2
            return sums / rule.reward_sd**2 / precision, precision
        case agents.NormalGammaThompson():
            rate = 1 + (data.m2 + n / (n + 1) * data.q.astype(float) ** 2) / 2
            return 2 + n, sums / (n + 1), np.sqrt(rate / (1 + n / 2) / (n + 1))
        case agents.PoissonThompson():
            return 1 + sums, 1 + n
        case agents.ExponentialThompson():
            return 1 + n, 1 + sums


def policies(rule, history, drawn):
    """The chances before each pull, for the agents that keep weights or preferences.

    Each pull is weighted by the chance with which it was really `drawn`.
    """
    (horizon, arms), total = drawn.shape, 0.0
    score = np.zeros(arms)
    for t, (arm, reward) in enumerate(history, 1):
        p, pulled = special.softmax(score), np.arange(arms) == arm
        chance = float(drawn[t - 1, arm])
        match rule:
            case agents.GradientBandit():
                total += reward
                score = score + rule.step_size * (reward - total / t) * (pulled - p)
            case agents.Exp3() | agents.Exp3S():
                p = (1 - rule.gamma) * p + rule.gamma / arms
                score = special.log_softmax(score) + pulled * rule.gamma * reward / (arms * chance)
                if share := getattr(rule, "alpha", 0):
                    score = np.logaddexp(score, math.log(math.e * share / arms))
            case agents.Exp3IX():
                eta = math.sqrt(2 * math.log(arms) / (arms * horizon))
                score = score - pulled * eta * (1 - reward) / (chance + eta / 2)
            case agents.TsallisINF():
                lag = (score - score.min()) / math.sqrt(t)
                shift = optimize.brentq(lambda x, lag=lag: np.sum((lag + x) ** -2.0) - 1, 1, arms)
                p = (lag + shift) ** -2.0
                score = score + pulled * (1 - reward) / chance
        yield p
