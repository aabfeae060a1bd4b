"""The neural agents' default rules as a NumPy loop in float32, for a `Classification`."""

import numpy as np

from jaxbandit import agents

HIDDEN = 100


class Network:
    def __init__(self, rng, dimension, arms):
        self.weights = [
            np.float32(rng.standard_normal((dimension, HIDDEN)) / dimension**0.5),
            np.zeros(HIDDEN, "f"),
            np.float32(rng.uniform(-0.1, 0.1, (HIDDEN, arms))),
            np.float32(rng.uniform(-0.1, 0.1, arms)),
        ]
        self.moments, self.steps = [[0 * w, 0 * w] for w in self.weights], 0

    def hidden(self, x):
        return np.maximum(x @ self.weights[0] + self.weights[1], 0)

    def adam_step(self, x, arms, targets, step_size):
        hidden, (_, _, last, bias), rows = self.hidden(x), self.weights, np.arange(len(x))
        errors = np.zeros((len(x), len(bias)), "f")
        errors[rows, arms] = 2 * ((hidden @ last + bias)[rows, arms] - targets) / len(x)
        back, self.steps = errors @ last.T * (hidden > 0), self.steps + 1
        gradients = x.T @ back, back.sum(0), hidden.T @ errors, errors.sum(0)
        rate = step_size * (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        for w, g, (first, second) in zip(self.weights, gradients, self.moments, strict=True):
            first += 0.1 * (g - first)
            second += 0.001 * (g * g - second)
            w -= rate * first / (np.sqrt(second) + 1e-8)


class ByGradients:
    def __init__(self, agent, network):
        self.agent, self.network = agent, network
        self.design = [np.full_like(w, agent.ridge) for w in network.weights]

    def choose(self, rng, x):
        z, (_, _, last, bias), hidden = self.design, self.network.weights, self.network.hidden(x)
        back = last**2 * (hidden > 0)[:, None]
        squares = (x**2 @ (1 / z[0]) + 1 / z[1]) @ back + hidden**2 @ (1 / z[2]) + 1 / z[3]
        noise = 1 if isinstance(self.agent, agents.NeuralUCB) else rng.standard_normal(len(bias))
        arm = np.argmax(hidden @ last + bias + self.agent.exploration * noise * squares**0.5)
        z[0] += np.outer(x**2, back[:, arm])
        z[1] += back[:, arm]
        z[2][:, arm] += hidden**2
        z[3][arm] += 1
        return arm

    def observe(self, arm, target): ...

    def refit(self, x, arms, targets): ...


class ByRegression:
    def __init__(self, agent, network):
        self.agent, self.network = agent, network
        self.refit(np.zeros((0, len(network.weights[0])), "f"), np.zeros(0), np.zeros(0, "f"))

    def choose(self, rng, x):
        self.features = f = np.append(self.network.hidden(x), np.float32(1))
        self.gains = self.inverses @ f
        noise = (self.agent.noise_scale + self.squares / 2) / rng.gamma(
            self.agent.noise_shape + self.pulls / 2
        )
        return np.argmax(
            self.theta @ f + np.sqrt(noise * (self.gains @ f)) * rng.standard_normal(len(noise))
        )

    def observe(self, arm, target):
        gain, error = self.gains[arm], target - self.theta[arm] @ self.features
        share = 1 / (1 + gain @ self.features)
        self.inverses[arm] -= np.outer(share * gain, gain)
        self.theta[arm] += share * error * gain
        self.squares[arm] += share * error**2
        self.pulls[arm] += 1

    def refit(self, x, arms, targets):
        features, fits = np.c_[self.network.hidden(x), np.ones(len(x), "f")], []
        for arm in range(len(self.network.weights[3])):
            f, r = features[arms == arm], targets[arms == arm]
            inverse = np.linalg.inv(f.T @ f + self.agent.ridge * np.eye(HIDDEN + 1, dtype="f"))
            theta = inverse @ (r @ f)
            fits.append((inverse, theta, r @ r - r @ f @ theta, len(r)))
        self.inverses, self.theta, self.squares, self.pulls = map(np.array, zip(*fits, strict=True))


def _standardiser(rows, limit):
    mean, sd = rows.mean(0), rows.std(0) + 1e-9
    return lambda x: ((x - mean) / sd).clip(-limit, limit)


def numpy_neural(agent, env, runs, steps):
    """Return each run's mistakes. NumPy's products use all cores."""
    rng, mistakes = np.random.default_rng(0), []
    for _ in range(runs):
        order = rng.permutation(len(env.labels))[:steps]
        x, labels = np.float32(env.features[order]), env.labels[order]
        network = Network(rng, x.shape[1], env.arms)
        rule = (ByRegression if isinstance(agent, agents.NeuralLinear) else ByGradients)(
            agent, network
        )
        arms, rewards, inputs, target = np.zeros(steps, int), np.zeros(steps, "f"), np.sign, np.sign
        for t in range(1, steps + 1):
            arms[t - 1] = arm = rule.choose(rng, inputs(x[t - 1]))
            rewards[t - 1] = arm == labels[t - 1]
            if t & (t - 1) if t < agent.train_every else t % agent.train_every:
                rule.observe(arm, target(rewards[t - 1]))
                continue
            inputs, target = _standardiser(x[:t], 5), _standardiser(rewards[:t], 100)
            for rows in rng.integers(t, size=(agent.train_steps, agent.batch)):
                network.adam_step(
                    inputs(x[rows]), arms[rows], target(rewards[rows]), agent.step_size
                )
            if isinstance(rule, ByRegression):
                rule.refit(inputs(x[:t]), arms[:t], target(rewards[:t]))
        mistakes.append(steps - rewards.sum())
    return np.array(mistakes)
