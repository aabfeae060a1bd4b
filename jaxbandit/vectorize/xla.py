"""How XLA's CPU back end should compile the loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import xla_metadata

from jaxbandit.vectorize.primitives import ELEMENTWISE, REDUCTIONS
from jaxbandit.vectorize.program import Program, trace

CPU_OPTIONS: dict[str, Any] = {
    # Higher levels unroll the loops over lanes before they vectorise them, and compile slower.
    "xla_backend_optimization_level": 1,
    # Finds an order in which a ring buffer needs no copy.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # Library calls cannot be inside one function.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # The engine runs a block on each core, so XLA must not spread one over them. It also hoists
    # for itself: XLA would move out every scalar, each as a kernel that takes 10 ms to compile.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,while-loop-invariant-code-motion",
}

_FEW_OPERATIONS = 220
_ONE_FUNCTION = {"xla_cpu_small_call": "true", "inlineable": "false"}
# What that emitter can take before JAX 0.12. Scatter, sort and library calls it cannot.
_KNOWN = (ELEMENTWISE | REDUCTIONS).union(
    """bitcast_convert_type broadcast_in_dim concatenate cond copy dynamic_slice
    dynamic_update_slice gather iota optimization_barrier pad reduce reshape rev scan slice split
    squeeze stack transpose unstack while""".split()
)


def is_one_function(chunk: Program) -> bool:
    """Whether XLA compiles a loop over this whole without being told, which is a tenth quicker."""
    return jax.__version_info__ >= (0, 12) and len(list(chunk.walk())) <= _FEW_OPERATIONS


def as_one_function(function: Callable[..., Any], *args: Any) -> tuple[Any, Array | None]:
    """Call a function that XLA should compile whole, and return its result and a dummy.

    Otherwise the runtime dispatches each small operation of each step on its own, which costs
    more than the arithmetic. XLA's SmallWhileLoopHoistingPass sets the same attribute, but gives
    up on a loop of many operations. Before JAX 0.12 the emitter aborts on an argument that nothing
    reads, so the dummy reads them all, and the caller must return it.
    """
    if jax.__version_info__ >= (0, 12):
        marked = xla_metadata.xla_metadata_call  # type: ignore[attr-defined]
        return marked(function, **_ONE_FUNCTION)(*args), None
    program, shapes = trace(function, *args)
    leaves = jax.tree.leaves(args)
    if not all(op.name in _KNOWN for op in program.walk()):
        return jax.tree.unflatten(jax.tree.structure(shapes), program(*leaves)), None

    @jax.jit
    def whole(*filled: Array) -> tuple[list[Array], Array]:
        supply = iter(filled)
        outputs = program(
            *(next(supply) if x.size else jnp.zeros(x.shape, x.dtype) for x in leaves)
        )
        return outputs, jnp.stack([x.ravel()[0] != 0 for x in filled])

    outputs, dummy = whole(*(x for x in leaves if x.size))
    dummy = xla_metadata.set_xla_metadata(dummy, **_ONE_FUNCTION)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs), dummy
