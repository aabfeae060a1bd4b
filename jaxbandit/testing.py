"""Conformance checks for your own agents and environments. Each failure is an AssertionError."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, final

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from jaxbandit import agents, envs, sampling
from jaxbandit.agents.contextual.ridge import Ridge
from jaxbandit.agents.duelling import Duelling
from jaxbandit.api.simulate import simulate
from jaxbandit.core.actions import ONE_ARM, ArmsAction, ListFeedback
from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.confidence import fitted
from jaxbandit.core.context import in_context, reads_context
from jaxbandit.core.environment import Environment, RewardModel, has_own
from jaxbandit.core.interaction import Step
from jaxbandit.core.schedule import tabulated
from jaxbandit.core.spec import Spec, specs_in
from jaxbandit.loop.faults import SimulationError, explained
from jaxbandit.loop.freshness import is_built_in
from jaxbandit.results.tables import compare
from jaxbandit.support import Support

__all__ = ["check_agent", "check_environment"]
_Z = 5.5  # standard errors; a correct agent fails about one call in 100,000


def _expect(holds: Any, subject: Any, message: str) -> None:
    if not holds:
        raise AssertionError(f"{subject!r} {message}")


@contextlib.contextmanager
def _as_failure(subject: Any) -> Iterator[None]:
    try:
        yield
    except (TypeError, SimulationError) as error:
        raise AssertionError(f"{subject!r} breaks the contract: {error}") from error


@final
class _TwoRewards(envs.Family):
    """Pays `low` or `high`, so that ties are common."""

    low: float
    high: float
    within: Support = eqx.field(static=True)

    @property
    def support(self) -> Support:
        return self.within

    def reward_model(self, steps: int) -> RewardModel:
        return super().reward_model(steps)._replace(sd=(self.high - self.low) / 2)

    def sample(self, key: Array, mean: Array, arm: Array) -> Array:
        return jnp.where(
            sampling.bernoulli(key, (mean - self.low) / (self.high - self.low)), self.high, self.low
        )


@final
class _WithContext(envs.Means):
    """Fixed means, and a context that says nothing about them."""

    values: np.ndarray
    draw: Callable[[Array], Any] | None

    @property
    def arms(self) -> int:
        return len(self.values)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.values.min(), self.values.max()

    def init(self, key: Array) -> Any:
        return self.draw and self.draw(key)

    def advance(self, key: Array, state: Any, t: Array) -> Any:
        return self.init(key)

    def context(self, state: Any, t: Array) -> Any:
        return state

    def __call__(self, state: Any, t: Array) -> Array:
        return jnp.asarray(self.values)


def _usual_context(agent: Agent) -> Callable[[Array], Any] | None:
    for part in specs_in(agent):
        if isinstance(part, agents.PerContext):
            return functools.partial(sampling.uniform_index, size=part.contexts)
    return functools.partial(sampling.uniform, shape=(3,)) if reads_context(agent) else None


def _problem(agent: Agent, chances: np.ndarray, context: Any, shift: float = 0) -> _TwoRewards:
    accepts = Support(*agent.accepts)
    low = max(accepts.low, min(accepts.high, 1) - 2)
    high = min(accepts.high, low + 2)
    means = _WithContext(shift + low + (high - low) * chances, context)
    return _TwoRewards(means, shift + low, shift + high, accepts)


def _check_fields(subject: Spec) -> None:
    for field in dataclasses.fields(subject):
        is_fixed = field.metadata.get("static") and isinstance(getattr(subject, field.name), float)
        message = f"would retrace for each value of {field.name}. Annotate it `float`."
        _expect(not is_fixed, subject, message)


def _pooled(result: xr.Dataset, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean over steps, and its error, of a metric whose steps are uncorrelated."""
    mean, error = result[name].isel(agent=0), result[f"{name}_se"].isel(agent=0)
    return mean.mean("step").values, np.sqrt((error**2).mean("step").values / result.step.size)


def _chosen(state: Any, step: Step) -> Array:
    """Return how often each arm is in the action."""
    arms = jnp.arange(len(step.means))
    return (arms[:, None] == jnp.reshape(step.arm, (1, -1))).mean(1, dtype=float)


def _surplus(state: Any, step: Step) -> Array:
    return _chosen(state, step) - step.probabilities  # type: ignore[operator]


def _weighted_surplus(state: Any, step: Step) -> Array:
    return jnp.sum(_surplus(state, step) * step.probabilities)  # type: ignore[operator]


def _improper(state: Any, step: Step) -> Array:
    p: Any = step.probabilities
    return ~((p.min() >= 0) & (jnp.abs(p.sum() - 1) < 1e-4) & (p[step.arm] > 0))


_OF_PROBABILITIES = {
    "surplus": _surplus,
    "weighted_surplus": _weighted_surplus,
    "improper": _improper,
}


def _comparable(state: Any) -> list[Any]:
    """Return a state's arrays. A linear model gives its matrix, which has many square roots."""
    parts = jax.tree.leaves(state, lambda part: isinstance(part, Ridge))
    return jax.tree.leaves(
        [x._replace(root=x.root @ x.root.mT) if isinstance(x, Ridge) else x for x in parts]
    )


def _check_forgetting(agent: Agent, env: _TwoRewards, steps: int) -> None:
    def require_same(a: Any, b: Any, message: str) -> None:
        try:
            chex.assert_trees_all_close(*map(_comparable, (a, b)), rtol=1e-4, atol=1e-5)
        except AssertionError as error:
            raise AssertionError(f"{agent!r} {message}") from error

    def pull(arm: int, reward: float, t: int) -> Pull:
        key = jax.random.key(t)
        return Pull(
            jnp.asarray(arm),
            jnp.asarray(reward),
            jnp.asarray(t),
            key,
            None,
            env.context(env.init(key), t),
        )

    last = pull(0, env.low, 3)
    start = in_context(agent, last.context).init(env.arms, steps)
    state = agent.update(agent.update(start, pull(0, env.high, 1)), pull(env.arms - 1, env.high, 2))
    if agent.offers("remove"):
        undone = agent.remove(agent.update(state, last), last)
        require_same(undone, state, "has a remove that does not undo update.")
    if agent.offers("discount"):
        kept, reset = (agent.discount(state, jnp.full(env.arms, x)) for x in (1.0, 0.0))
        require_same(kept, state, "changes under a discount by 1.")
        require_same(reset, start, "is not reset to its prior by a discount by 0.")


@final
class _InFloat64(agents.Wrapper):
    float32_steps = 0


@final
class _Endless(agents.Wrapper):
    """A stopped run would repeat its last step in the checks' metrics."""

    def done(self, state: Any, t: Any) -> Array:
        return jnp.logical_and(self.agent.done(state, t), False)


def _check_precision(agent: Agent, arms: int, seed: int, context: Any) -> None:
    """Run it as `simulate` would and in float64, on the same rewards, where rounding tells."""
    accepts, rare = Support(*agent.accepts), np.linspace(0.01, 0.05, arms)
    usual, problems = _problem(agent, rare, context), {}
    for name, chances, shift in (
        ("rarely high", rare, 0),
        ("rarely low", 1 - rare, 0),
        ("mostly 0", rare, -usual.low),
        ("mostly 0 and at times negative", 1 - rare, -usual.high),
        ("far from 0", np.linspace(0.3, 0.7, arms), 100),
    ):
        low, high = usual.low + shift, usual.high + shift
        if accepts.low <= low and high <= accepts.high:
            problems[name] = _problem(agent, chances, context, shift)
    both = {"as it is": agent, "in float64": _InFloat64(agent)}
    result = simulate(both, problems, runs=1000, steps=2000, seed=seed, record_at=1, progress=False)
    for (_, name), row in compare(result, "as it is").iterrows():
        narrow, wide = result.regret.sel(env=name).values.ravel()
        _expect(
            abs(row.difference) <= _Z * row.se + 1e-3 * abs(wide),
            agent,
            f"depends on float32: with rewards that are {name}, its regret after 2,000 steps is "
            f"{narrow:.4g}, but {wide:.4g} in float64. Use a sounder formula, such as "
            "agents.ActionValues or weights as logarithms, or give the class `float32_steps = 0`.",
        )


def _with_several_arms(agent: Agent, env: _TwoRewards, steps: int) -> Environment | None:
    """Return a problem on identical arms for an agent that chooses several, and else None."""
    if any(isinstance(part, Duelling) for part in specs_in(agent)):
        places = np.arange(env.arms)
        return envs.Duels(0.5 + 1e-9 * (places - places[:, None]))  # there must be a winner

    def first_action(key: Array) -> Any:
        deciding = in_context(
            fitted(tabulated(agent, steps), env, steps), env.context(env.init(key), 1)
        )
        return deciding.select(key, deciding.init(env.arms, steps), jnp.asarray(1))

    agent.validate(env.arms, steps)
    with explained(repr(agent)):
        action = jax.eval_shape(first_action, jax.random.key(0))
    return (
        envs.SemiBandit(env, len(action))
        if getattr(action, "ndim", 0) == 1 and len(action) > 0 and action.dtype.kind == "i"
        else None
    )


def _require_fair(agent: Agent, shares: np.ndarray, runs: int) -> None:
    (step, arm), arms = np.unravel_index(shares.argmax(), shares.shape), shares.shape[1]
    _expect(
        not agent.symmetric or shares.max() - 1 / arms <= _Z * np.sqrt((arms - 1) / arms**2 / runs),
        agent,
        f"favours arm {arm} by its position: at step {step + 1}, among {arms} identical arms, it "
        f"pulled that one in {shares.max():.0%} of runs. Break ties with sampling.random_argmax.",
    )


def _check_any_action(
    agent: Agent, env: Environment, steps: int, runs: int, seed: int, fair_steps: int
) -> None:
    metrics = (
        {"chosen": _chosen}
        if env.expected_action() and not (fair_steps == 1 and reads_context(agent))
        else {}
    )
    with _as_failure(agent):
        result = simulate(agent, env, runs=runs, steps=steps, seed=seed, metrics=metrics)
    if metrics:
        _require_fair(agent, result.chosen.values[0, 0, :fair_steps], runs)


def check_agent(
    agent: Agent,
    *,
    arms: int = 3,
    steps: int = 60,
    runs: int = 4000,
    seed: int = 0,
    context: Callable[[Array], Any] | None = None,
    env: Environment | None = None,
) -> None:
    """Check the contract, tracing, arms, fairness, `probabilities`, forgetting and precision.

    Fairness means that on identical arms, each is equally likely at every step. An agent that
    treats them differently on purpose sets `symmetric = False`. For a contextual agent,
    `context(key)` draws one; by default it is three features.

    An agent that returns a list is checked in a `SemiBandit`, and a built-in duelling agent in
    `Duels`. For any other action give the `env`: then the contract is
    checked there, and the fairness of the first step.
    """
    _expect(isinstance(agent, Agent), agent, "is not an instance of a subclass of jb.Agent.")
    context = context or _usual_context(agent)
    problems = {
        "identical arms": _problem(agent, np.full(arms, 0.5), context),
        "different arms": _problem(agent, np.linspace(0.2, 0.8, arms), context),
    }
    _check_fields(agent)
    with _as_failure(agent):
        alike = None if env else _with_several_arms(agent, problems["identical arms"], steps)
    if other := env or alike:
        return _check_any_action(agent, other, steps, runs, seed, steps if alike else 1)
    metrics = {"chosen": _chosen} | (_OF_PROBABILITIES if agent.offers("probabilities") else {})
    with _as_failure(agent):
        result = simulate(
            _Endless(agent) if agent.offers("done") else agent,
            problems,
            runs=runs,
            steps=steps,
            seed=seed,
            metrics=metrics,
            keep=() if context else "recommendation",
        )
        if agent.offers("remove") or agent.offers("discount"):
            _check_forgetting(agent, problems["different arms"], steps)
    _expect(
        np.isin(result.get("recommended", 0), range(arms)).all(),
        agent,
        "recommends an arm out of range.",
    )

    _require_fair(agent, result.chosen.values[0, 0], runs)
    if "improper" in metrics:
        _expect(
            not result.improper.any(),
            agent,
            "has probabilities that are negative, do not sum to 1, or are 0 for the arm chosen.",
        )
        for name in ("surplus", "weighted_surplus"):
            mean, error = _pooled(result, name)
            _expect(
                np.all(np.abs(mean) <= _Z * error + 1e-4),
                agent,
                "has probabilities that disagree with select.",
            )
    if not is_built_in(agent):  # for those, `simulate` knows when to widen
        _check_precision(agent, arms, seed, context)


def _residual(state: Any, step: Step) -> Array:
    if not isinstance(step.feedback, ListFeedback):
        return _chosen(state, step) * (step.reward - step.means)
    errors = step.feedback.seen * (step.feedback.rewards - step.means[step.arm])
    return jnp.zeros_like(step.means).at[step.arm].add(errors / len(errors))


def _leaning(state: Any, step: Step) -> Array:
    """Measure errors that cancel over runs, such as means drawn for each run in a wrong order."""
    return jnp.sum(_residual(state, step) * jnp.sign(step.means - step.means.mean()))


def _support_metric(env: Environment) -> Any:
    low, high, whole = Support(*env.support)

    def outside(state: Any, step: Step) -> Array:
        paid = step.reward
        if isinstance(listed := step.feedback, ListFeedback):
            paid = jnp.where(listed.seen, listed.rewards, listed.rewards[0])
        values = jnp.append(paid if step.means is None else step.means, paid)
        slack = 1e-6 * jnp.abs(values)
        return ((values < low - slack) | (values > high + slack)).any() | (
            whole & jnp.any(paid % 1 != 0)
        )

    return outside


@final
class _AnyArms(Agent):
    """Chooses an action of this shape at random."""

    expected: ArmsAction = eqx.field(static=True)

    def init(self, arms: int, horizon: int) -> Array:
        return jnp.zeros(arms)

    def select(self, key: Array, state: Array, t: Any) -> Array:
        if self.expected.distinct:
            return sampling.random_top(key, state, self.expected.shape[0])
        return jax.random.randint(key, self.expected.shape, 0, len(state))

    def update(self, state: Array, pull: Pull) -> Array:
        return state


def check_environment(
    env: Environment,
    *,
    steps: int = 200,
    runs: int = 4000,
    seed: int = 0,
    agent: Agent | None = None,
) -> None:
    """Check the contract and tracing, and that the rewards agree with `means` and `support`.

    Arms are chosen at random. For an action of your own kind, give an `agent` that tries many.
    An environment's own `regret` must never be negative.
    """
    _expect(
        isinstance(env, Environment), env, "is not an instance of a subclass of jb.Environment."
    )
    if isinstance(ordinary := env.one_arm_problem(), envs.Table):
        steps = min(steps, len(ordinary.rewards))
    expected = env.expected_action() or ONE_ARM
    agent = agent or (_AnyArms(expected) if expected.shape else agents.Uniform())
    metrics = {"outside": _support_metric(env), "gain": lambda state, step: step.regret < 0}
    pays_means = expected.distinct or not has_own(env, "regret")
    metrics |= {"residual": _residual, "leaning": _leaning} if pays_means else {}
    _check_fields(env)
    with _as_failure(env):
        result = simulate(agent, env, runs=runs, steps=steps, seed=seed, metrics=metrics)
    _expect(
        not result.outside.any(),
        env,
        f"has a reward or a mean outside its support, {Support(*env.support)}.",
    )
    _expect(not result.gain.any(), env, "has a negative regret.")
    # Rounding, and rewards too rare to have been seen.
    rounding = np.finfo(result.attrs["precision"]).eps * 8 * float(np.abs(result.reward).max())
    slack = rounding + Support(*env.support).whole * 15 / (runs * steps)
    for name in ("residual", "leaning") if pays_means else ():
        mean, error = (np.ravel(x) for x in _pooled(result, name))
        arm = np.argmax(np.abs(mean) - _Z * error)
        where = (
            f": those of arm {arm} are off by {mean[arm] * env.arms:+.3g} on average"
            if name == "residual"
            else ""
        )
        _expect(
            abs(mean[arm]) <= _Z * error[arm] + slack,
            env,
            f"pays rewards that disagree with its means{where}.",
        )
