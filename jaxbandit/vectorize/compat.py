"""All that differs between the versions of JAX that are supported."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import xla_metadata

from jaxbandit.vectorize.primitives import ELEMENTWISE, REDUCTIONS
from jaxbandit.vectorize.program import trace

_BEFORE_0_12 = jax.__version_info__ < (0, 12)

ONE_PASS_LANES = 64 if _BEFORE_0_12 else 32  # from this many, a loop of several outputs is SIMD
JOINS_SMALL_LOOPS = not _BEFORE_0_12  # XLA makes one function of a short loop without being told
SPLITS_AT_LARGE_ARRAYS = not _BEFORE_0_12  # and gives that up where two could be accessed at once
BARRIER_ENDS_LOOP = not _BEFORE_0_12  # JAX 0.10 drops a barrier before it fuses

# What XLA can emit inside one function before JAX 0.12: no scatter, sort or library call.
_KNOWN = (ELEMENTWISE | REDUCTIONS).union(
    """bitcast_convert_type broadcast_in_dim concatenate cond copy dynamic_slice
    dynamic_update_slice gather iota optimization_barrier pad reduce reshape rev scan slice split
    squeeze stack transpose unstack while""".split()
)


def call_marked(
    marks: dict[str, str], function: Callable[..., Any], *args: Any
) -> tuple[Any, Array | None]:
    """Call a function with these XLA attributes, and return its result and a dummy.

    Before JAX 0.12 the emitter aborts on an argument that nothing reads, so the dummy reads them
    all, and the caller must return it.
    """
    if not _BEFORE_0_12:
        marked = xla_metadata.xla_metadata_call  # type: ignore[attr-defined]
        return marked(function, **marks)(*args), None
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
    dummy = xla_metadata.set_xla_metadata(dummy, **marks)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs), dummy


def without_scan3() -> contextlib.AbstractContextManager[Any]:
    """Keep `lax.scan` one operation. JAX's coming form holds the carry in mutable arrays."""
    setting = getattr(jax.config, "_value_holders", {}).get("jax_scan3")  # no public switch yet
    return contextlib.nullcontext() if setting is None else setting(False)
