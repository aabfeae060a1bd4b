"""Traces a cell's run, and compiles its loop."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxbandit.loop import freshness
from jaxbandit.loop.disk_cache import Entry
from jaxbandit.loop.executables import Attempt, Executable
from jaxbandit.loop.freshness import CodeVersion
from jaxbandit.loop.kernel import Kernel, LoopState, empty_state
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.plan import KernelShape
from jaxbandit.loop.traced_run import RunOptions, TracedRun
from jaxbandit.loop.tracing import trace_run
from jaxbandit.vectorize import xla
from jaxbandit.vectorize.lanes import Kind
from jaxbandit.vectorize.program import rewriting

_FELL_BACK = (
    "This study runs with plain jax.vmap, which gives the same results more slowly, since the "
    "vectoriser failed on it"
)


class CompiledLoop(Executable):
    """A kernel for one device. It tries XLA's hints, then none, and last plain `jax.vmap`."""

    def __init__(
        self, run: TracedRun, kernel_shape: KernelShape, device: Any, entry: Entry
    ) -> None:
        self.chunks_per_call = 1  # follows the measured pace, and affects no result
        self._run, self._kernel_shape, self._there = (
            run,
            kernel_shape,
            jax.device_put(0, device).sharding,
        )
        options, plain = (
            xla.CPU_OPTIONS if device.platform == "cpu" else {},
            kernel_shape._replace(rewrite=False),
        )
        attempts = [
            Attempt(functools.partial(self._lower, kernel_shape, True), options),
            Attempt(functools.partial(self._lower, kernel_shape, False), options),
            Attempt(functools.partial(self._lower, plain, False), {}, _FELL_BACK),
        ]
        super().__init__(entry, attempts if kernel_shape.rewrite else attempts[-1:])

    def _lower(self, kernel_shape: KernelShape, hinted: bool) -> tuple[Any, Any]:
        with rewriting(kernel_shape.rewrite):
            kernel = Kernel(self._run, kernel_shape, hinted)
            *inputs, loop = kernel.arguments()
            there = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._there), loop
            )
            return jax.jit(kernel.advance).lower(*inputs, there), (
                kernel.kinds,
                kernel.chunk.length,
            )

    @property
    def kinds(self) -> list[Kind]:
        """Whether each array of the carry differs between runs."""
        return self.notes[0]

    @property
    def chunk_length(self) -> int:
        return self.notes[1]

    @functools.cached_property
    def _zeros(self) -> Any:
        zeros = empty_state(self._run, self._kernel_shape, self.kinds)
        if self._kernel_shape.on_cpu:
            held = jax.device_put(zeros, self._there)
            return lambda: held
        # Held for every program, they would fill a card.
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), zeros)
        return jax.jit(lambda: jax.tree.map(jnp.zeros_like, shapes), out_shardings=self._there)

    def empty_state(self) -> LoopState:
        """Return the loop's state before its first call, on the device."""
        return self._zeros()


def loop_for(
    run: TracedRun, kernel_shape: KernelShape, device: Any
) -> tuple[CompiledLoop, list[Any]]:
    """Return the loop, lowered but perhaps not yet compiled, and the run's constants."""
    return run.executable(
        device, kernel_shape, functools.partial(CompiledLoop, run, kernel_shape, device)
    )


def traced_run(
    version: CodeVersion, who: str, parts: Participants, static: Any, options: RunOptions
) -> TracedRun:
    return freshness.traced(
        version, who, parts, (static, options), lambda: trace_run(who, parts, options)
    )
