"""A random order of any number of rows, which is read one place at a time and never stored.

It is the swap-or-not shuffle of Hoang, Morris and Rogaway (2012). Each round pairs the rows, and
a hash of each pair decides whether they change places.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.sampling.choice import uniform_index

_ROUNDS = 32  # each halves what is left of the first order


class Shuffle(NamedTuple):
    sums: Array  # of the two rows of each pair, in each round
    salts: Array

    @classmethod
    def draw(cls, key: Array, size: int) -> "Shuffle":
        sum_key, salt_key = jax.random.split(key)
        sums = jax.vmap(uniform_index, (0, None))(jax.random.split(sum_key, _ROUNDS), size)
        return cls(sums.astype(jnp.uint32), jax.random.bits(salt_key, (_ROUNDS,), jnp.uint32))

    def row_at(self, place: Array, size: int) -> Array:
        def swapped(row: Array, one: Shuffle) -> tuple[Array, None]:
            partner = one.sums - row
            partner = lax.min(partner, partner + np.uint32(size))  # modulo the size
            mixed = (lax.max(row, partner) ^ one.salts) * np.uint32(0x9E3779B1)
            mixed = (mixed ^ (mixed >> np.uint32(15))) * np.uint32(0x85EBCA6B)
            return lax.select(mixed >= np.uint32(2**31), partner, row), None

        return lax.scan(swapped, place.astype(jnp.uint32), self)[0].astype(jnp.int32)
