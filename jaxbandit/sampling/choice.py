"""Choosing an arm."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.sampling import bitsets
from jaxbandit.sampling.scalar import uniform

_UNROLLED = 4


def _scaled(bits: Array, size: Any) -> Array:
    return lax.mulhi(bits, jnp.asarray(size).astype(jnp.uint32)).astype(jnp.int32)


def uniform_index(key: Array, size: Any) -> Array:
    """Return a whole number from 0 to size - 1, from 64 random bits. `size` may be traced."""
    high, low = jax.random.bits(key, (2,), jnp.uint32)
    size = jnp.asarray(size).astype(jnp.uint32)
    fraction = high * size
    return _scaled(high, size) + (fraction + lax.mulhi(low, size) < fraction)


def _locate(weights: Array, point: Array) -> tuple[Array, Array]:
    """Lay the weights end to end: which one holds the point, and how far into it is that?

    It takes the last positive weight that starts below the point, so that rounding in the sums
    can never select a weight of 0.
    """
    if len(weights) > 32:
        groups = bitsets.in_groups(weights, 0)
        group, point = _locate(groups.sum(1, dtype=weights.dtype), point)
        member, point = _locate(groups[group], point)
        return jnp.where(group < 0, -1, group * groups.shape[1] + member), point
    found, into = jnp.int32(-1), point
    for i, weight in enumerate(weights):
        here = (weight > 0) & (point > 0)
        found, into = lax.select(here, np.int32(i), found), lax.select(here, point, into)
        point = point - weight
    return found, into


def _best_of_each(groups: Array) -> tuple[Array, Array, Array]:
    """Return each group's highest score, the word of those that hold it, and the word of all.

    One pass finds the maximum and who holds it. Comparing with `scores.max()` would be
    unsafe: XLA may compute the scores twice, with different rounding.
    """
    floating = jnp.issubdtype(groups.dtype, jnp.floating)
    lowest = np.array(-np.inf if floating else jnp.iinfo(groups.dtype).min, groups.dtype)
    none, undefined = np.uint32(0), np.array(np.nan if floating else 0, groups.dtype)

    def merge(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        keeps, takes = a[0] >= b[0], a[0] <= b[0]  # neither, if one is NaN
        top = lax.select(keeps, a[0], lax.select(takes, b[0], undefined) if floating else b[0])
        return top, lax.select(keeps, a[1], none) | lax.select(takes, b[1], none)

    tops, words = lax.reduce(
        (groups, bitsets.member_bits(groups.shape)), (lowest, none), merge, (1,)
    )
    return tops, words, jnp.full(len(groups), np.uint32(2 ** groups.shape[1] - 1))


def _ties(scores: Any, among_all: Any = False) -> tuple[Array, Array, int]:
    """Return the best arms as one word per group, whether a score is NaN, and the groups' width."""
    scores = lax.stop_gradient(jnp.asarray(scores))
    chex.assert_rank(
        scores, 1, custom_message="Give one score for each arm.", exception_type=ValueError
    )
    scores = scores.astype(jnp.int32) if scores.dtype == bool else scores
    width = bitsets.group_width(len(scores))
    whole = len(scores) // width * width
    # A short last group goes by itself: padding it would make the loop over all scores scalar.
    parts = [scores[:whole].reshape(-1, width), scores[None, whole:]]
    found = (_best_of_each(part) for part in parts if part.size)
    tops, words, everyone = map(jnp.concatenate, zip(*found, strict=True))
    has_nan = words.min() == 0  # a NaN stays on top of its group, and equals nothing
    if len(words) > 1:
        words = jnp.where(tops == tops.max(), words, np.uint32(0))
    return jnp.where(among_all, everyone, words), has_nan, width


def _any_member(key: Array, words: Array, width: int) -> tuple[Any, Array]:
    """Draw one of the words' set bits evenly. Return its group, and its place there."""
    bits = jax.random.bits(key, (), jnp.uint32)
    if len(words) == 1:
        word = words[0]
        return 0, bitsets.nth_member(word, _scaled(bits, bitsets.count(word, width)), width)
    counts = bitsets.count(words, width)
    group, rank = _locate(counts, _scaled(bits, counts.sum(dtype=jnp.int32)) + 1)
    return group, bitsets.nth_member(words[group], rank - 1, width)


@jax.jit
def random_argmax(key: Array, scores: Array, among_all: Any = False) -> Array:
    """Return the arm with the highest score, ties broken uniformly at random; -1 if a score is NaN.

    If `among_all` is true, every arm counts as tied: a uniform choice at no further cost.

    >>> int(random_argmax(jax.random.key(0), jnp.array([0.1, 0.7, 0.3])))
    1
    """
    words, has_nan, width = _ties(scores, among_all)
    group, member = _any_member(key, words, width)
    return jnp.where(has_nan, -1, member if len(words) == 1 else group * width + member)


@functools.partial(jax.jit, static_argnames="size")
def random_top(key: Array, scores: Array, size: int) -> Array:
    """Return the `size` arms with the highest scores, best first, with ties in random order.

    They are all -1 if a score is NaN.

    >>> random_top(jax.random.key(0), jnp.array([0.1, 0.7, 0.3]), 2).tolist()
    [1, 2]
    """
    scores = lax.stop_gradient(jnp.asarray(scores))
    if scores.ndim != 1 or not 1 <= size <= len(scores):
        raise ValueError(f"Cannot choose {size} arms by scores of shape {scores.shape}.")
    groups = bitsets.in_groups(
        scores if scores.dtype.kind == "f" else scores.astype(float), -np.inf
    )
    count, width = groups.shape
    free = bitsets.pack(jnp.arange(groups.size).reshape(groups.shape) < len(scores))
    tops, words, _ = _best_of_each(groups)
    has_nan = words.min() == 0

    def take(carry: Any, key: Array) -> Any:
        """Take one arm. Only its group is searched again."""
        tops, words, free = carry
        best = words if count == 1 else jnp.where(tops == tops.max(), words, np.uint32(0))
        group, member = _any_member(key, best, width)
        left = free[group] & ~(np.uint32(1) << member.astype(jnp.uint32))
        is_left = (left & bitsets.member_bits((1, width))) != 0
        (top,), (word,), _ = _best_of_each(jnp.where(is_left, groups[group][None], -np.inf))
        is_own = np.arange(count) == group
        carry = [
            jnp.where(is_own, *pair) for pair in zip((top, word & left, left), carry, strict=True)
        ]
        return carry, jnp.where(has_nan, -1, group * width + member)

    keys, carry = jax.random.split(key, size), [tops, words & free, free]
    if size > _UNROLLED:
        return lax.scan(take, carry, keys)[1]
    arms = []
    for place in range(size):
        carry, arm = take(carry, keys[place])
        arms.append(arm)
    return jnp.stack(arms)


@jax.jit
def best_arms(scores: Array) -> Array:
    """Return the chance that `random_argmax` picks each arm."""
    words, has_nan, width = _ties(scores)
    best = (words[:, None] & bitsets.member_bits((len(words), width))) != 0
    share = jnp.where(has_nan, jnp.nan, 1 / bitsets.count(words, width).sum().astype(float))
    return best.reshape(-1)[: len(scores)] * share


@jax.jit
def categorical(key: Array, weights: Array) -> Array:
    """Return an arm drawn in proportion to non-negative weights; -1 unless they have a positive
    sum.

    These are probabilities, not the logits that `jax.random.categorical` takes.
    """
    weights = lax.stop_gradient(jnp.asarray(weights, float))
    chex.assert_rank(
        weights, 1, custom_message="Give one weight for each arm.", exception_type=ValueError
    )
    return _locate(weights, uniform(key) * weights.sum())[0]


def position(ends: Any, x: Any) -> Array:
    """How many of the increasing `ends` are at most x."""
    method = "compare_all" if len(ends) <= 128 else "scan"
    return jnp.searchsorted(jnp.asarray(ends), x, side="right", method=method)
