"""The names that a result uses itself, and the checks on those that users add."""

from collections.abc import Container, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.recorder import Named, Recorder

_RESERVED = frozenset(
    """agent env step run arm arm_name quantile horizon precision state_precision steps runs seed
    span line_style stop_rule run_in_job reward optimal regret pulls payout probability contrast
    hindsight_regret realised_regret recommended simple_regret error stopped stopped_at true_mean
    sample_mean ipw_mean aw_mean two_point_mean reward_quantile regret_quantile
    last_optimal from_env code_of_agent code_of_env code_of_stop""".split()
)
_PREFIXES = ("_", "agent_", "env_", "trace_", "run_")


def require_free(name: Any, what: str) -> None:
    if not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(f"The name of {what} must be letters, digits and _, got {name!r}.")
    if name.removesuffix("_se") in _RESERVED or name.startswith(_PREFIXES):
        raise ValueError(f"The result uses the name {name!r} itself. Rename {what}.")


def checked_finals(recorder: Recorder, found: Any, taken: Container[str]) -> Named:
    who = type(recorder).__name__
    if not isinstance(found, Mapping):
        raise TypeError(f"{who}.final must return a dict from name to value, got {found!r}.")
    for name in found:
        if not type(recorder).__module__.startswith("jaxbandit."):
            require_free(name, f"that value of {who}.final")
        if name in taken or f"run_{name}" in taken or name.removeprefix("run_") in taken:
            raise ValueError(f"{name!r} is recorded twice. Rename that value of {who}.final.")
    return {name: as_array(f"{name!r} of {who}.final", value) for name, value in found.items()}


def as_array(what: str, value: Any) -> Array:
    if value is None or isinstance(value, Mapping | str):
        raise TypeError(f"{what} must be a number or an array, got {type(value).__name__}.")
    return jnp.asarray(value)
