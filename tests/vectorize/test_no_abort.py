"""LLVM must not end the process, whatever small arrays a narrow block spreads over its lanes."""

import itertools

import pytest

from tests.helpers import run_script

SEARCH = """
    import sys
    import jax, jax.numpy as jnp, numpy as np
    import jaxbandit as jb

    class Sticky(jb.agents.PolicyAgent):
        ids: jax.Array
        eps: float = 0.1
        stay: float = 0.6

        def init(self, arms, horizon):
            return jnp.zeros((), self.ids.dtype), jnp.ones(())

        def probabilities(self, state, t):
            return self.eps + self.stay * jnp.where(self.ids == state[0], state[1], 0)

        def update(self, state, pull):
            return pull.arm.astype(self.ids.dtype), pull.reward

    class Appended(Sticky):
        def probabilities(self, state, t):
            return self.eps + jnp.append(self.ids, state[0])[1:] * state[1]

    class Stacked(Sticky):
        def probabilities(self, state, t):
            both = jnp.stack([self.ids, jnp.full_like(self.ids, state[0])])
            return self.eps + jnp.where(both[0] == both[1], state[1], both[0])

    for case in sys.argv[1:]:
        print(case, file=sys.stderr, flush=True)
        name, kind, size, dtype, runs = case.split()
        agent = globals()[name](np.arange(int(size)).astype(kind))
        env = jb.envs.Bernoulli(np.linspace(0.2, 0.8, int(size)))
        if runs == "replay":
            print(jb.replay(agent, env, steps=50, dtype=dtype).reward.size)
        else:
            options = {"runs": int(runs), "steps": 50, "dtype": dtype, "keep": "probabilities"}
            print(jb.simulate(agent, env, **options).reward.size)
"""


@pytest.mark.slow
def test_shapes_that_have_aborted(tmp_path):
    cases = ["Sticky int16 4 float32 replay", "Stacked int32 2 float64 replay"]
    assert run_script(tmp_path, SEARCH, *cases).split() == ["50"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Sticky", "Appended", "Stacked"])
def test_a_search_of_types_sizes_and_widths(tmp_path, name):
    shapes = ["bool 8", "int8 8", "int16 4", "float16 4", "int32 2"]
    grid = itertools.product(shapes, ["float32 replay", "float64 replay", "float32 32"])
    cases = [f"{name} {shape} {study}" for shape, study in grid]
    assert run_script(tmp_path, SEARCH, *cases).split() == ["50"] * len(cases)
