"""The engine's batching means what jax.vmap means, on random programs with hostile values."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandit import sampling
from jaxbandit.vectorize import batching, philox, reuse, scalars
from jaxbandit.vectorize.lanes import PATH, SAME, VARIES, Block, Value
from jaxbandit.vectorize.program import trace
from jaxbandit.vectorize.xla import CPU_OPTIONS, as_one_function, supported

WIDTH, SEED, FIRST = 32, (np.uint32(1), np.uint32(8)), 64
FLOATS = [0.0, -0.0, 1.0, 1.0, -2.0, 3.0, 0.5, np.inf, -np.inf, np.nan]


def both_ways(function, args, shared, on_cpu=True):
    """`function(key, *args)` through the engine and through vmap, with runs first."""
    single = [x if same else x[0] for x, same in zip(args, shared, strict=True)]
    runs = FIRST + philox.lane_order(WIDTH)

    def batched(seed, first, *arrays):
        block = Block(WIDTH, seed, first, on_cpu)
        program, _ = trace(function, philox.key(), *single)
        pairs = zip(arrays, shared, strict=True)
        values = [
            Value(x, SAME) if same else Value(jnp.moveaxis(x, 0, -1), VARIES) for x, same in pairs
        ]
        out = batching.evaluate(block, program, [Value(jnp.uint64(0), PATH), *values])
        return [jnp.moveaxis(block.lanes(value), -1, 0) for value in out]

    with jax.enable_x64(True):
        inputs = SEED, np.uint32(FIRST), *args
        options = supported(CPU_OPTIONS) if jax.default_backend() == "cpu" else None
        whole = jax.jit(lambda *a: as_one_function(batched, *a)).lower(*inputs).compile(options)
        axes = [0, *(None if same else 0 for same in shared)]
        plain = jax.jit(jax.vmap(lambda run, *a: function(philox.key(SEED, 0, run), *a), axes))
        quick = plain.lower(runs, *args).compile({"xla_backend_optimization_level": 0})
        expected = jax.tree.leaves(quick(runs, *args))
        return list(map(np.asarray, whole(*inputs))), list(map(np.asarray, expected))


def alone_and_plain(function, args):
    """`function(key, *args)` as a block of one run, and as it is written."""

    def alone(seed, first, *arrays):
        key = philox.key(seed, 0, first)
        program, _ = trace(function, key, *arrays)
        out = batching.evaluate(
            Block(1, seed, first, True), program, list(map(Value, (key, *arrays)))
        )
        return [value.array for value in out]

    with jax.enable_x64(True):
        inputs = SEED, np.uint32(FIRST), *args
        whole = (
            jax.jit(lambda *a: as_one_function(alone, *a))
            .lower(*inputs)
            .compile(supported(CPU_OPTIONS))
        )
        expected = jax.tree.leaves(jax.jit(function)(philox.key(SEED, 0, FIRST), *args))
        return list(map(np.asarray, whole(*inputs))), list(map(np.asarray, expected))


def assert_same(function, args, shared, on_cpu=True):
    assert_outputs_agree(*both_ways(function, args, shared, on_cpu))


def assert_outputs_agree(ours, plain):
    for i, (a, b) in enumerate(zip(ours, plain, strict=True)):
        assert a.dtype == b.dtype
        if a.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b, err_msg=f"output {i}")
        else:
            np.testing.assert_allclose(
                a.astype(float), b.astype(float), 2e-5, 2e-5, err_msg=f"output {i}"
            )


def random_array(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        # Some rows are free of NaN, so that ties and infinities decide there.
        tame = rng.choice(FLOATS[: rng.integers(7, 10)], shape)
        return np.where(rng.random(shape) < 0.3 / shape[-1], np.nan, tame).astype(dtype)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return rng.choice(np.array([0, 1, 1, 2, 5, limits.min, limits.max], dtype), shape)


def counted_loop(key, x, m, i, j):
    def body(carry):
        key, draw_key = jax.random.split(carry[0])
        return (
            key,
            carry[1].at[carry[2]].set(carry[1][j]),
            carry[2] + 1,
            carry[3] ^ jax.random.bits(draw_key, (), "uint32"),
        )

    start = key, x, 0, jnp.uint32(0)
    out = lax.while_loop(lambda carry: carry[2] < i % 4, body, start)
    return out[1], out[3]


def loop_with_live_counter(key, x, m, i, j):
    _, count = lax.while_loop(lambda c: c[1] < i % 3, lambda c: (c[0], c[1] + 1), (key, 0))
    return jnp.roll(x, count), count


def numeric(x):
    return x.astype("int32") if x.dtype == bool else x


# Each takes a key, a vector, a matrix and two indices, and returns a new vector, then any extras.
STEPS = [
    lambda key, x, m, i, j: (x, x[i], m[i], m[:, j], m[i, j]),
    lambda key, x, m, i, j: (
        x,
        jnp.take(x, i),
        x.at[i].get(mode="clip"),
        m.at[j].get(mode="fill", fill_value=1),
    ),
    lambda key, x, m, i, j: (
        x.at[i].set(x[j]),
        m.at[i].set(x),
        m.at[i, j].set(x[0]),
        m.at[:, j].set(x),
    ),
    lambda key, x, m, i, j: (
        x,
        numeric(x).at[i].add(numeric(x)[j]),
        numeric(m).at[i, j].add(3),
        x.at[j].max(x[0], mode="clip"),
    ),
    lambda key, x, m, i, j: (
        x.at[i].max(x[j]),
        m.at[j].min(x),
        numeric(x).at[i].multiply(numeric(x)[j]),
    ),
    lambda key, x, m, i, j: (
        x.at[i].set(x[0], mode="drop", wrap_negative_indices=False),
        numeric(x).at[i].subtract(2),
    ),
    lambda key, x, m, i, j: (
        x,
        numeric(x).at[i].apply(jnp.negative),
        x[jnp.stack([i, i])],
        x.at[jnp.stack([i, i])].max(x[0]),
    ),
    lambda key, x, m, i, j: (
        lax.dynamic_update_slice(x, x[:1], (i,)),
        lax.dynamic_slice(x, (j,), (min(2, len(x)),)),
    ),
    lambda key, x, m, i, j: (
        x,
        lax.dynamic_update_index_in_dim(m, x, j, 1),
        lax.dynamic_index_in_dim(m, i, 0),
    ),
    lambda key, x, m, i, j: (x, jnp.argmax(x), jnp.argmin(x), m.argmax(0), m.argmin(1), m.argmax()),
    lambda key, x, m, i, j: (
        jnp.where(x == x.max(), x[i], x),
        x.min(),
        x.sum(),
        m.sum(1),
        (x > 0).any(),
        (m > 0).all(0),
    ),
    lambda key, x, m, i, j: (
        x,
        jnp.cumsum(x),
        jnp.cumsum(m, 1),
        lax.cumsum(numeric(x), reverse=True),
        lax.cummax(numeric(x)),
    ),
    lambda key, x, m, i, j: (
        jnp.sort(x),
        jnp.argsort(x),
        lax.top_k(numeric(x), 1)[0],
        x[::-1],
        x[::2],
    ),
    lambda key, x, m, i, j: (
        x,
        m @ x,
        x @ x,
        jnp.outer(x, x[:2]),
        jnp.einsum("ab,ab->b", m, m),
        m[:2] @ m.T,
    ),
    lambda key, x, m, i, j: (
        m.T[j],
        m.reshape(-1)[i],
        jnp.concatenate([x, m[0]]),
        jnp.stack([x, x], 1),
        jnp.pad(x, 1),
        jnp.tile(x, 2),
    ),
    lambda key, x, m, i, j: (lax.cond(i > 0, lambda: x[::-1], lambda: x.at[j].set(x[i])),),
    lambda key, x, m, i, j: (lax.switch(j, [lambda: x, lambda: m[i], lambda: jnp.sort(x)]),),
    lambda key, x, m, i, j: (
        x,
        lax.cond(
            x[0] > 0, lambda: jax.random.bits(key, (3,), "uint16"), lambda: jnp.ones(3, "uint16")
        ),
    ),
    counted_loop,
    loop_with_live_counter,
    lambda key, x, m, i, j: lax.scan(
        lambda c, row: (jnp.where(row > c, row, c), row[i]), x, m[:3], reverse=True
    ),
    lambda key, x, m, i, j: (lax.fori_loop(0, 3, lambda n, c: c.at[n].set(c[i]), x),),
    lambda key, x, m, i, j: (x, sampling.random_argmax(key, x), sampling.best_arms(x)),
    lambda key, x, m, i, j: (
        x,
        jax.random.randint(jax.random.fold_in(key, i), (2,), 0, 9),
        jax.random.bits(key, (2,), "uint64"),
    ),
    lambda key, x, m, i, j: (
        x,
        jax.random.uniform(jax.random.split(key, 3)[j]),
        jax.random.bernoulli(key, 0.3, x.shape),
    ),
    lambda key, x, m, i, j: (
        x,
        numeric(x) * 2 - numeric(m[i]),
        jnp.maximum(x, x[j]),
        numeric(x) // numeric(x)[i],
        jnp.exp(numeric(x) % 2),
    ),
]


def batched_loops(key, x, m, i, j):
    def count_up(limit):
        return lax.while_loop(lambda n: n < limit, lambda n: n + 1, 0)

    shapes, loop_keys = 0.5 + jnp.arange(2.0) + i % 3, jax.random.split(key, 2)
    return (
        x,
        jax.vmap(count_up)(jnp.stack([i % 4, j % 3])),
        jax.vmap(lambda row: lax.fori_loop(0 * j, j % 3, lambda n, c: c.at[n].set(c[0]), row))(
            m[:2]
        ),
        jax.vmap(lambda k, a: lax.cond(a > 1, sampling.uniform, sampling.normal, k))(
            loop_keys, shapes
        ),
    )


def matrices(key, x, m, i, j):
    a = jnp.clip(jnp.nan_to_num(m[:4, :4].astype("float64")), -3, 3)
    spd, v = a @ a.T + jnp.eye(len(a)), a[i]
    inverse = jnp.linalg.inv(spd)
    return (
        x,
        inverse - jnp.outer(inverse @ v, v @ inverse) / (1 + v @ inverse @ v),
        jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(spd), v, lower=True),
        jnp.einsum("ab,kbc,c->ka", a, jnp.stack([spd, a]).at[j % 2].add(jnp.outer(v, v)), v),
        jnp.trace(spd),
        jnp.diag(v),
    )


STEPS += [batched_loops, matrices]
TYPES = ["float32", "float64", "int32", "bool", "float32", "int64", "uint8"]


def random_program(seed, size):
    """Return a program, its arguments for each run, and which of those to share."""
    rng, dtype = np.random.default_rng(seed), TYPES[seed % len(TYPES)]
    chosen = rng.choice(len(STEPS), 6, replace=False)
    shared = (rng.random(4) < 0.25).tolist()

    def program(key, x, m, i, j):
        outputs = []
        for n in chosen:
            x, *extras = STEPS[n](jax.random.fold_in(key, n), x, m, i, j)
            outputs += extras
            i, j = j, i
        return x, outputs

    index_type = rng.choice(["int32", "int64", "uint32"])
    edges = [-size - 1, -size, -1, 0, size - 1, size, 2**30, *rng.integers(size, size=6)]
    args = [random_array(rng, (WIDTH, size), dtype), random_array(rng, (WIDTH, size, size), dtype)]
    args += [rng.choice(edges, WIDTH).astype(index_type) for _ in range(2)]
    return program, args, shared


@pytest.mark.sweep(3)
@pytest.mark.parametrize("seed", range(35))
def test_random_programs(seed):
    program, args, shared = random_program(seed, [3, 70, 10, 1, 40][seed % 5])
    args = [x[0] if same else x for x, same in zip(args, shared, strict=True)]
    assert_same(program, args, shared, on_cpu=seed % 6 != 5)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("seed", range(12))
def test_random_programs_for_a_run_alone(seed):
    program, args, _ = random_program(seed, [300, 70, 3][seed % 3])
    assert_outputs_agree(*alone_and_plain(program, [x[0] for x in args]))


def test_products_for_a_run_alone():
    shapes = {"a": 3, "i": 100, "j": 37, "k": 2}
    products = "ij,j->i ij,i->j j,ij->i aij,i->aj aij,aj->ai i,i-> ak,kj->aj ij,ai->aj".split()
    rng = np.random.default_rng(0)
    args = [
        rng.random([shapes[x] for x in side], np.float32)
        for p in products
        for side in p.split("->")[0].split(",")
    ]

    def program(key, *args):
        return [jnp.einsum(p, *args[2 * i : 2 * i + 2]) for i, p in enumerate(products)]

    assert_outputs_agree(*alone_and_plain(program, args))


def test_a_write_in_a_branch_touches_only_the_runs_that_take_it():
    def program(key, x, y, i):
        def change(x, y):
            return x.at[i].add(y), y + x[i]

        return lax.cond(y > 0.5, change, lambda *same: same, x, y)

    rng = np.random.default_rng(0)
    args = [rng.random((WIDTH, 300)), rng.random(WIDTH), rng.integers(-310, 310, WIDTH)]
    assert_same(program, args, [False] * 3)


@pytest.mark.slow
def test_a_rejection_sampler_under_the_users_own_vmap():
    def draws(key, shapes):
        return jax.vmap(sampling.beta, (0, 0, None))(jax.random.split(key, 3), shapes, 2.0)

    assert_same(draws, [np.random.default_rng(0).uniform(0.5, 3, (WIDTH, 3))], [False])


def test_reading_keeps_the_sign_of_zero():
    x, i = np.full((WIDTH, 3), -0.0, np.float32), np.ones(WIDTH, np.int32)
    (ours,), _ = both_ways(lambda key, x, i: x[i], [x, i], [False, False])
    assert np.signbit(ours).all()


@pytest.mark.parametrize("reads_earlier_work", [False, True])
def test_a_loop_is_cut_only_where_no_work_would_be_done_twice(reads_earlier_work):
    def long_chain(x):
        y = early = x * 3 + 1
        for _ in range(10):
            y = y * x + 1
        return y * (y + 1) + (early if reads_earlier_work else x)

    program, _ = trace(long_chain, np.ones(10, np.float32))
    assert len(reuse.cuts(program, reuse.shared_ops(program, True))) == (not reads_earlier_work)


@pytest.mark.parametrize("size", [5, 13, 29])
def test_extremes_and_entries_of_rows_of_awkward_length(size):
    x = np.random.default_rng(size).normal(size=(WIDTH, size)).astype(np.float32)
    x[np.arange(size), np.arange(size)] = np.nan  # once in each place
    x[-1], x[-2, :2] = -np.inf, [np.inf, -np.inf]
    places = np.arange(WIDTH, dtype=np.int32) - 1
    assert_same(lambda key, x, i: (x.max(), x.min(), x[i], x.argmax()), [x, places], [False] * 2)


@pytest.mark.parametrize("function", [jnp.log, jnp.sqrt, lax.rsqrt])
def test_float64_functions_keep_their_special_values(function):
    special = [*FLOATS, 1e-300, 1e300, 1 + 1e-12, np.finfo(float).tiny, np.finfo(float).max]
    x = np.stack([np.resize(special, WIDTH), np.geomspace(0.01, 100, WIDTH)], 1)
    (ours,), (plain,) = both_ways(lambda key, x: function(x), [x], [False])
    np.testing.assert_allclose(ours, plain, rtol=1e-15)


@pytest.mark.parametrize("shared", [[False] * 3, [False, True, True], [True] * 3])
def test_accesses_to_large_arrays_keep_their_order(shared):
    def program(key, ring, i, j):
        other = ring[::-1]
        before = ring[i]
        ring = ring.at[j].set(other[i])
        other = other.at[i].add(ring[j] + before)
        return before, ring.at[i].multiply(other[j]), other

    rng, size = np.random.default_rng(0), 2**15
    args = [random_array(rng, (WIDTH, size), "float32")]
    args += [rng.choice([-size - 1, -1, 0, 0, 5, size], WIDTH) for _ in range(2)]
    assert_same(program, [x[0] if s else x for x, s in zip(args, shared, strict=True)], shared)


@pytest.mark.slow
def test_jax_random_functions():
    def draws(key, p):
        r = jax.random
        return (
            r.normal(key, (2,), "float32"),
            r.normal(key, (), "bfloat16"),
            r.uniform(key, (), "float64"),
            r.categorical(key, jnp.log(p)),
            r.choice(key, 3, p=p),
            r.permutation(key, 5),
            r.exponential(key),
            r.beta(key, p[0], 2.0),
            r.binomial(key, 10, p[0]),
            r.normal(r.key(3)),
        )

    assert_same(draws, [np.random.default_rng(0).dirichlet([1, 1, 1], WIDTH)], [False])


def test_linear_algebra_gradients_and_outputs_shared_by_all_runs():
    def program(key, m, shared):
        spd = m @ m.T + jnp.eye(3)
        slope = jax.grad(lambda h: jax.nn.softmax(h) @ m[0])(m[1])
        return jnp.linalg.solve(spd, m[0]), jnp.linalg.cholesky(spd), slope, shared * 2, 1.5

    assert_same(
        program, [np.random.default_rng(0).normal(size=(WIDTH, 3, 3)), np.ones(2)], [False, True]
    )


@pytest.mark.sweep
@pytest.mark.parametrize("size", [1, 5, 20])
def test_factorisations_and_solves(size):
    def program(key, m, b):
        spd, solves = m @ m.mT + jnp.eye(size)[None], []
        for left, lower, transpose, unit in [
            (1, 1, 0, 0),
            (1, 0, 1, 1),
            (0, 1, 0, 0),
            (0, 0, 1, 0),
        ]:
            flags = map(bool, (left, lower, transpose, False, unit))
            names = "left_side lower transpose_a conjugate_a unit_diagonal".split()
            options = dict(zip(names, flags, strict=True))
            solves.append(lax.linalg.triangular_solve(spd / size, b if left else b.mT, **options))
        failed = jnp.linalg.cholesky(spd[0].at[0, 0].set(-1))
        return (
            solves,
            failed,
            jnp.linalg.cholesky(spd),
            lax.linalg.lu(m),
            jnp.linalg.solve(m[0], b[0, :, 0]),
        )

    rng = np.random.default_rng(0)
    assert_same(program, [rng.normal(size=(WIDTH, 2, size, n)) for n in (size, 3)], [False, False])


@pytest.mark.parametrize("on_cpu", [True, False])
def test_error_if_raises_only_when_a_run_is_wrong(on_cpu):
    def guarded(key, x):
        return eqx.error_if(x, x < 0, "negative") + 1

    assert_same(guarded, [np.arange(WIDTH, dtype=float)], [False], on_cpu)
    with pytest.raises(Exception, match="negative"):
        both_ways(guarded, [np.arange(WIDTH) - 1.0], [False], on_cpu)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(6))
def test_arrays_taken_apart_give_the_same(seed):
    rng = np.random.default_rng(seed)
    dtype, size = TYPES[seed % len(TYPES)], 3
    edges = [-size - 1, -size, -1, 0, 1, size - 1, size, 2**30]
    args = [random_array(rng, (WIDTH, size), dtype), random_array(rng, (WIDTH, size, size), dtype)]
    args += [rng.choice(edges, WIDTH).astype(("int32", "uint32")[seed % 2]) for _ in range(2)]

    def plain(x, m, i, j):
        return jax.tree.leaves(
            [step(jax.random.key(0), x, m, i, j) for step in STEPS[seed % 6 :: 6]]
        )

    def apart(*args):
        out = scalars.evaluate(trace(plain, *args)[0], args, jnp.int32(0))
        return list(map(scalars.whole, out))

    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(lambda *a: (apart(*a), plain(*a)))).lower(*args)
        ours, expected = both.compile({"xla_backend_optimization_level": 0})(*args)
    assert_outputs_agree(ours, expected)
