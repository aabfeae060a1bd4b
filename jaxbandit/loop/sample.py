"""A small float64 sample of an environment, from which its precision is judged."""

import dataclasses
import functools
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.agent import Agent, Pull
from jaxbandit.core.environment import Environment
from jaxbandit.core.interaction import Interaction, Precision, cast_like
from jaxbandit.loop import faults
from jaxbandit.loop.freshness import Moment, Traces
from jaxbandit.loop.participants import fits_32_bits, join_numbers, split_numbers
from jaxbandit.loop.settings import engine_settings
from jaxbandit.loop.tracing import with_suitable_keys
from jaxbandit.vectorize import philox, xla
from jaxbandit.vectorize.program import Program, fingerprint, trace

_RUNS = 8
_MOST_ARMS = 4096


@final
class _Roving(Agent):
    def init(self, arms: int, horizon: int) -> Array:
        return jnp.zeros(arms, bool)

    def select(self, key: Array, state: Array, t: Array) -> Array:
        return jax.random.bits(key, (), jnp.uint32) % len(state)

    def update(self, state: Array, pull: Pull) -> Array:
        return state


def _sample(static: Any, wide: bool, adapters: dict[str, Any], numbers: Any, times: Array) -> Any:
    env = join_numbers(numbers, static)
    interaction = Interaction(_Roving(), env, 1, Precision(wide, wide, wide), **adapters)

    def one_run(run: Array) -> Any:
        key = jax.random.key(run, impl=philox.ROUGH)

        def visit(states: Any, t: Array) -> Any:
            after, step, _ = interaction.step(key, states, t)
            some = step.means[:: -(-env.arms // _MOST_ARMS)]
            floats = [
                x.ravel()[:_MOST_ARMS]
                for x in jax.tree.leaves(step.context)
                if jnp.issubdtype(x.dtype, jnp.number)
            ]
            seen = jnp.concatenate([jnp.zeros(1), *floats])
            return cast_like(states, after), (some, step.reward, step.means[step.arm], seen)

        return lax.scan(visit, interaction.start(key)[0], times)[1]

    return lax.map(one_run, jnp.arange(_RUNS))


@dataclasses.dataclass
class _Sampler:
    program: Program
    wide: bool
    compiled: Any = None

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint([self.program])

    @functools.cached_property
    def has_long_integers(self) -> bool:
        """Among the arrays that the code reads from outside its fields."""
        read = (var.value for op in self.program.walk() for var in op.inputs if var.shape)
        return any(isinstance(x, np.ndarray) and not fits_32_bits(x) for x in read)

    def __call__(self, *args: Any) -> list[np.ndarray]:
        with engine_settings():
            if self.compiled is None:
                lowered = jax.jit(self.program.__call__).lower(*args)
                self.compiled = lowered.compile(xla.supported(xla.QUICK_OPTIONS))
            return [np.asarray(x, np.float64) for x in self.compiled(*args)]


_SAMPLERS: Traces[_Sampler] = Traces()


class Sample(NamedTuple):
    means: np.ndarray  # (runs, times, arms)
    rewards: np.ndarray  # (runs, times)
    noise: np.ndarray  # the rewards less their means
    contexts: np.ndarray  # (runs × times, their numbers)
    has_long_integers: bool


def draw_sample(env: Environment, steps: int, moment: Moment) -> Sample:
    """No seed enters."""
    times = np.linspace(1, steps, 32 if env.arms <= 256 else 4).astype(np.int32)
    numbers, static = split_numbers(env, True)

    def trace_in(wide: bool) -> _Sampler:
        numbers, static = split_numbers(env, wide)

        def attempt(adapters: dict[str, Any]) -> Program:
            return trace(functools.partial(_sample, static, wide, adapters), numbers, times)[0]

        with faults.explained(repr(env)):
            return _Sampler(with_suitable_keys(attempt), wide)

    def traced() -> _Sampler:
        try:
            return trace_in(True)
        except TypeError:  # a branch or a loop that mixes explicit float32 with the default type
            return trace_in(False)

    sampler = _SAMPLERS.get(moment, repr(env), env, static, traced)
    numbers = numbers if sampler.wide else split_numbers(env, False)[0]
    means, rewards, expected, contexts = sampler(*numbers, times)
    with np.errstate(invalid="ignore"):
        return Sample(
            means,
            rewards,
            rewards - expected,
            contexts.reshape(rewards.size, -1),
            sampler.has_long_integers,
        )
