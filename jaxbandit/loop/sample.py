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
from jaxbandit.core.interaction import Interaction, Precision
from jaxbandit.core.states import cast_like
from jaxbandit.loop import faults, freshness
from jaxbandit.loop.executables import Attempt, Executable, Traced
from jaxbandit.loop.freshness import CodeVersion
from jaxbandit.loop.participants import fits_32_bits, join_numbers, split_numbers
from jaxbandit.loop.settings import engine_settings, host
from jaxbandit.loop.tracing import with_suitable_keys
from jaxbandit.vectorize import lifting, philox, xla
from jaxbandit.vectorize.lanes import SAME, VARIES
from jaxbandit.vectorize.program import Program, trace
from jaxbandit.vectorize.samplers import with_own_samplers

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


@dataclasses.dataclass(eq=False)
class _Sampler(Traced):
    """Both programs first take the environment's numbers, the `constants` and a key."""

    start: Program  # -> states
    visit: Program  # t, states -> states, what it saw
    float64: bool

    @property
    def programs(self) -> list[Program]:
        return [self.start, self.visit]

    @functools.cached_property
    def has_long_integers(self) -> bool:
        """Whether an array that the code reads from outside its fields needs 64 bits."""
        ops = (*self.start.walk(), *self.visit.walk())
        read = (var.value for op in ops for var in op.inputs if var.shape)
        return any(isinstance(x, np.ndarray) and not fits_32_bits(x) for x in read)

    @functools.cached_property
    def has_steady_means(self) -> bool:
        """Whether the means read neither t nor a part of the state that a step changes."""
        visit, count = self.visit, len(self.start.outputs)
        t, *before = visit.inputs[-count - 1 :]
        changing = {t, *(x for x, new in zip(before, visit.outputs, strict=False) if x is not new)}
        means = Program.computing(visit.inputs, visit.ops, [visit.outputs[count]])
        return changing.isdisjoint(means.used)

    def _sample(self, numbers: list[Array], times: Array) -> Any:
        def one_run(run: Array) -> Any:
            key = jax.random.key(run, impl=philox.ROUGH)

            def visit(states: list[Array], t: Array) -> Any:
                out = self.visit(*numbers, key, t, *states)
                return out[: len(states)], out[len(states) :]

            return lax.scan(visit, self.start(*numbers, key), times)[1]

        return lax.map(one_run, jnp.arange(_RUNS))

    def __call__(self, numbers: list[np.ndarray], times: np.ndarray) -> list[np.ndarray]:
        def lower() -> tuple[Any, None]:
            return jax.jit(self._sample).lower(numbers + self.constants, times), None

        device = host()  # a card would take a kernel for each small operation
        with engine_settings(), jax.default_device(device):
            attempts = [Attempt(lower, xla.QUICK_OPTIONS)]
            executable, constants = self.executable(
                device, len(times), lambda entry: Executable(entry, attempts)
            )
            executable.compile()
            return [
                np.asarray(x, np.float64) for x in executable.function(numbers + constants, times)
            ]


def _trace_sampler(env: Environment, float64: bool, adapters: dict[str, Any]) -> _Sampler:
    numbers, static = split_numbers(env, float64)

    def interaction(numbers: list[Array]) -> Interaction:
        precision = Precision(float64, float64, float64)
        return Interaction(_Roving(), join_numbers(numbers, static), 1, precision, **adapters)

    def visit(numbers: list[Array], key: Array, t: Array, states: Any) -> Any:
        after, step, _ = interaction(numbers).step(key, states, t)
        some = step.means[:: -(-env.arms // _MOST_ARMS)]
        floats = [
            x.ravel()[:_MOST_ARMS]
            for x in jax.tree.leaves(step.context)
            if jnp.issubdtype(x.dtype, jnp.number)
        ]
        seen = jnp.concatenate([jnp.zeros(1), *floats])
        return cast_like(states, after), (some, step.reward, step.means[step.arm], seen)

    key = jax.eval_shape(lambda: jax.random.key(0, impl=philox.ROUGH))
    start, states = trace(lambda numbers, key: interaction(numbers).start(key)[0], numbers, key)
    step = trace(visit, numbers, key, jax.ShapeDtypeStruct((), np.int32), states)[0]
    kinds = [SAME] * len(numbers) + [VARIES, SAME] + [VARIES] * len(start.outputs)
    programs = map(with_own_samplers, (start, step))
    each = [lifting.lifted(p, kinds[: len(p.inputs)], lifting.counts) for p in programs]
    start, step = lifting.sharing_inputs(each, len(numbers))
    return _Sampler(each[0][1] + each[1][1], start, step, float64)


class Sample(NamedTuple):
    means: np.ndarray  # (runs, times, arms)
    rewards: np.ndarray  # (runs, times)
    noise: np.ndarray  # the rewards less their means
    contexts: np.ndarray  # (runs × times, their numbers)
    has_long_integers: bool
    has_steady_means: bool


def draw_sample(env: Environment, steps: int, version: CodeVersion) -> Sample:
    """Play a few steps of a few runs with random arms. The study's seed has no part in it."""
    times = np.linspace(1, steps, 32 if env.arms <= 256 else 4).astype(np.int32)
    numbers, static = split_numbers(env, True)

    def trace_in(float64: bool) -> _Sampler:
        with faults.explained(repr(env)):
            return with_suitable_keys(functools.partial(_trace_sampler, env, float64))

    def traced() -> _Sampler:
        try:
            return trace_in(True)
        except TypeError:  # a branch or a loop that mixes explicit float32 with the default type
            return trace_in(False)

    sampler = freshness.traced(version, repr(env), env, static, traced)
    numbers = numbers if sampler.float64 else split_numbers(env, False)[0]
    means, rewards, expected, contexts = sampler(numbers, times)
    with np.errstate(invalid="ignore"):
        return Sample(
            means,
            rewards,
            rewards - expected,
            contexts.reshape(rewards.size, -1),
            sampler.has_long_integers,
            sampler.has_steady_means,
        )
