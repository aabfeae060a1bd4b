"""The JAX settings under which the engine works, whatever the caller's are."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax


def _without_scan3() -> contextlib.AbstractContextManager[Any]:
    """Keep `lax.scan` one operation. JAX's coming form holds the carry in mutable arrays."""
    setting = getattr(jax.config, "_value_holders", {}).get("jax_scan3")  # no public switch yet
    return contextlib.nullcontext() if setting is None else setting(False)


@contextlib.contextmanager
def engine_settings() -> Iterator[None]:
    """Apply the engine's JAX settings to this thread. Each worker must do so itself.

    The debugging aids would trip over the engine's own doings: it marks undefined estimates with
    NaN, and checks the states for NaN itself.
    """
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.disable_jit(False),
        jax.debug_key_reuse(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.check_tracer_leaks(False),
        jax.transfer_guard("allow"),
        jax.default_matmul_precision("highest"),  # a GPU would otherwise keep 10 bits
        _without_scan3(),
    ):
        yield


def host() -> Any:
    """Return the CPU, unless JAX_PLATFORMS leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]
