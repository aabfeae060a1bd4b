"""How XLA's CPU back end should compile the loop."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import xla_metadata

from jaxbandit.vectorize.primitives import MATRICES
from jaxbandit.vectorize.program import Program

# Never xla_cpu_copy_insertion_use_region_analysis: it lets a loop overwrite its counter before an
# inner loop has read it.
CPU_OPTIONS: dict[str, Any] = {
    # Higher levels unroll the loops over lanes before they vectorise them, and compile slower.
    "xla_backend_optimization_level": 1,
    # XLA prefers 256 bits, and so leaves half of AVX-512 unused.
    "xla_cpu_prefer_vector_width": 512,
    # Library calls cannot be inside one function.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # The engine runs a block on each core, so XLA must not spread one over them. It also hoists
    # for itself: XLA would move out every scalar, each as a kernel that takes 10 ms to compile.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,while-loop-invariant-code-motion",
}
QUICK_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 0}  # for what runs once

_FEW_OPERATIONS = 220
_ONE_FUNCTION = {"xla_cpu_small_call": "true", "inlineable": "false"}


@functools.cache
def _accepts(*options: tuple[str, Any]) -> bool:
    lowered = jax.jit(lambda: ()).lower()
    try:
        lowered.compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def supported(options: dict[str, Any]) -> dict[str, Any]:
    """Return those of the options that this jaxlib knows. They are for speed alone."""
    if _accepts(*options.items()):
        return options
    return {name: value for name, value in options.items() if _accepts((name, value))}


def is_one_function(chunk: Program) -> bool:
    """Say whether XLA compiles a loop over this whole without being told, which is a tenth
    quicker."""
    names = [op.name for op in chunk.walk()]  # each on matrices becomes many
    return len(names) <= _FEW_OPERATIONS and MATRICES.isdisjoint(names)


def as_one_function(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that XLA should compile whole.

    Otherwise the runtime dispatches each small operation of each step on its own, which costs
    more than the arithmetic. XLA's SmallWhileLoopHoistingPass sets the same attribute, but gives
    up on a loop of many operations.
    """
    marked = xla_metadata.xla_metadata_call  # type: ignore[attr-defined]
    return marked(function, **_ONE_FUNCTION)(*args)
