"""Exact draws for one run, written so that they stay fast when the engine batches them.

They take any JAX key, and work eagerly and under `jit` and `vmap`.
"""

from jaxbandit.sampling.choice import (
    best_arms,
    categorical,
    random_argmax,
    random_top,
    uniform_index,
)
from jaxbandit.sampling.counts import poisson
from jaxbandit.sampling.gamma_family import beta, gamma, log_gamma, logit_beta, student_t
from jaxbandit.sampling.scalar import bernoulli, normal, uniform

__all__ = [
    "bernoulli",
    "best_arms",
    "beta",
    "categorical",
    "gamma",
    "log_gamma",
    "logit_beta",
    "normal",
    "poisson",
    "random_argmax",
    "random_top",
    "student_t",
    "uniform",
    "uniform_index",
]
