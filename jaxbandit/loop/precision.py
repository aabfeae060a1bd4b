"""Whether float32 is enough for an environment, judged from a small float64 sample of it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.environment import Environment
from jaxbandit.core.interaction import Interaction, cast_like
from jaxbandit.loop import faults
from jaxbandit.loop.freshness import TraceCache
from jaxbandit.loop.participants import join_numbers, split_numbers
from jaxbandit.loop.tracing import with_suitable_keys
from jaxbandit.support import Support
from jaxbandit.vectorize import philox

_RUNS = 8
_SAMPLERS: TraceCache[Any] = TraceCache()


class _Roving(Agent):
    def init(self, arms: int, horizon: int) -> Array:
        return jnp.zeros(arms, bool)

    def select(self, key: Array, state: Array, t: Array) -> Array:
        return jax.random.bits(key, (), jnp.uint32) % len(state)

    def update(self, state: Array, pull: Pull) -> Array:
        return state


def _sample(static: Any, wide: bool, adapters: dict[str, Any], numbers: Any, times: Array) -> Any:
    def one_run(key: Array) -> tuple[Array, Array]:
        interaction = Interaction(_Roving(), join_numbers(numbers, static), 1, **adapters)

        def visit(states: Any, t: Array) -> Any:
            after, step, _ = interaction.step(key, states, t.astype(int))
            return cast_like(states, after), (step.means, step.reward - step.means[step.arm])

        with jax.enable_x64(wide):
            return lax.scan(visit, interaction.start(key), times)[1]

    return lax.map(lambda run: one_run(jax.random.key(run, impl=philox.ROUGH)), jnp.arange(_RUNS))


def _sampler(env: Environment, wide: bool, times: np.ndarray) -> tuple[Any, Any]:
    numbers, static = split_numbers(env, wide)

    def lower(adapters: dict[str, Any]) -> Any:
        return jax.jit(functools.partial(_sample, static, wide, adapters)).lower(numbers, times)

    def build(_: Any) -> Any:
        with faults.explained(repr(env)):
            return with_suitable_keys(lower).compile({"xla_backend_optimization_level": 0})

    return _SAMPLERS.get((static, wide), env, build), numbers


def _draw_sample(env: Environment, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Means as (runs, times, arms), and rewards less their means. No seed enters."""
    times = np.linspace(1, steps, 32 if env.arms <= 256 else 4).astype(np.int32)
    with jax.enable_x64(True):
        try:
            sampler, numbers = _sampler(env, True, times)
        except TypeError:  # code that mixes explicit float32 with default types
            sampler, numbers = _sampler(env, False, times)
        means, noise = sampler(numbers, times)
    return np.asarray(means, np.float64), np.asarray(noise, np.float64)


@np.errstate(all="ignore")  # NaN means are reported by the run itself, with their place
def needs_float64(env: Environment, steps: int) -> bool:
    if steps > 2**23:  # counts and running means
        return True
    means, noise = _draw_sample(env, steps)
    support = Support(*env.support)

    # Rates too rare for a 31-bit uniform draw, or too near 1 to be held.
    margin = np.minimum(means - support.low, support.high - means).mean(0)
    if support.whole and np.any((margin > 0) & (margin < 1e-4)):
        return True

    # Gaps that rounding the means would distort.
    gaps = means.max(-1, keepdims=True) - means
    rounded = means.astype(np.float32)
    distortion = np.abs(rounded.max(-1, keepdims=True) - rounded - gaps)
    if np.any(distortion.sum((0, 1)) > 1e-5 * gaps.sum((0, 1))):
        return True

    # A running mean moves by noise / count, which must stay clear of its last bit. Whole-number
    # rewards round the same way again and again, so they need more room.
    spread = np.abs(noise[noise != 0]) if np.any(noise) else gaps[gaps > 0]
    if not spread.size:
        return False
    fine, size = np.sort(spread)[spread.size // 10], max(np.abs(means).max(), spread.max() / 4)
    if size > 1e12 or fine < 1e-12:  # squares would overflow or vanish
        return True
    most_steps = (2**21 if support.whole else 2**26) * fine / size
    return bool(steps > most_steps or size / fine > 2**12)
