"""Puts the package's gamma sampler in place of JAX's, which draws one number at a time.

Both are exact. `jax.random.beta`, `dirichlet`, `t` and others draw through it too.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import sampling
from jaxbandit.vectorize.program import Op, Program, abstract, trace

_ENGINES_KEYS = {"key<path>", "key<rough>"}  # other keys keep their draws


def _is_gamma(op: Op) -> bool:
    if op.name != "random_gamma":
        return False
    key, shape = op.inputs
    return (
        str(key.dtype) in _ENGINES_KEYS
        and shape.dtype in (np.float32, np.float64)
        and shape.size > 0
    )


def _gamma(key: Array, shape: Array, log_space: bool) -> Array:
    if key.ndim:
        return jax.vmap(functools.partial(_gamma, log_space=log_space))(key, shape)
    with jax.enable_x64(shape.dtype == np.float64):
        draw = (sampling.log_gamma if log_space else sampling.gamma)(key, shape)
        return jnp.where(shape == 0, -jnp.inf if log_space else 0, draw)


def with_own_samplers(program: Program) -> Program:
    if not any(map(_is_gamma, program.walk())):
        return program

    def apply(op: Op, values: list[Any]) -> list[Any]:
        if _is_gamma(op):
            return [_gamma(values[0], values[1], op.params["log_space"])]
        if any(map(_is_gamma, op.walk())):
            op = op.with_bodies(
                **{k: list(map(with_own_samplers, x)) for k, x in op.bodies.items()}
            )
        return op.bind(*values)

    def call(*args: Any) -> list[Any]:
        return program.interpret(args, apply, lambda value: value)

    return trace(call, *abstract(program.inputs))[0]
