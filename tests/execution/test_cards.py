"""What a card does otherwise than a CPU, emulated."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.execution import calls, machine, remote
from jaxbandit.loop.plan import Accelerators
from jaxbandit.vectorize.program import trace
from tests.helpers import run_script

COINS = envs.Bernoulli([0.3, 0.5, 0.5, 0.6])


def dividing_roughly(function, *args):
    """Call it with each a / b as a × (1 / b), which is about what a GPU does."""
    program, _ = trace(function, *args)

    def apply(op, values):
        if op.name == "div" and op.outputs[0].dtype == np.float32:
            return [jnp.asarray(np.asarray(values[0]) * (np.float32(1) / np.asarray(values[1])))]
        return op.bind(*values)

    with np.errstate(all="ignore"):
        return program.interpret(jax.tree.leaves(args), apply, lambda value: value)[0]


@pytest.mark.parametrize("parts", [1, 2])
def test_equal_means_tie_under_approximate_division(parts):
    from jaxbandit.agents.bayes.posteriors import LogitBeta
    from jaxbandit.agents.estimates.exact_sums import Sum

    count = np.random.default_rng(0).integers(1, 10 ** np.arange(2, 7).repeat(2000)).astype("f4")
    total = np.floor(count * np.random.default_rng(1).random(len(count))).astype("f4")
    assert (dividing_roughly(jnp.divide, total, count) != total / count).mean() > 0.1
    means = dividing_roughly(lambda a, n: Sum((a, 0 * a)[:parts]).mean(n), total, count)
    np.testing.assert_array_equal(means, total / count)
    means = dividing_roughly(lambda a, n: LogitBeta(a, n - a).mean, total, count)
    np.testing.assert_array_equal(means, total / count)


@pytest.mark.parametrize("pulls", [2, 3, 4, 5, 7])
def test_imeds_ties_between_unlike_arms_survive_any_division(pulls):
    """One failure has the index kl(0, 1 - 1/n) = ln n, as the leader has after n pulls."""
    state = agents.ActionValues(jnp.array([0, (pulls - 1) / pulls]), jnp.array([1, pulls]))
    chances = lambda state: agents.IMED().probabilities(state, 9)  # noqa: E731
    assert chances(state).tolist() == dividing_roughly(chances, state).tolist() == [0.5, 0.5]


@pytest.mark.slow
def test_no_card_works_on_more_than_two_blocks_at_once(tmp_path):
    code = """
        import collections, time
        import jaxbandit as jb
        from jaxbandit.execution import machine, workers
        from jaxbandit.loop.plan import Accelerators

        busy, most, compute = collections.Counter(), collections.Counter(), workers.compute

        def counting(work, device, control):
            busy[device] += 1
            most[device] = max(most[device], busy[device])
            time.sleep(0.3 * (device.id == 0))
            found = compute(work, device, control)
            busy[device] -= 1
            return found

        workers.compute, machine.cards = counting, lambda: Accelerators(4, 2**19)
        jb.simulate(jb.agents.Uniform(), jb.envs.Bernoulli([0.2, 0.8]), runs=4000, steps=50)
        print(len(most), max(most.values()))
    """
    assert run_script(tmp_path, code, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu").split() == [
        "4",
        "2",
    ]


class Started(Exception):
    pass


@pytest.fixture
def first_cell(monkeypatch):
    """Gives a study's first cell, with nothing compiled or run."""

    def stop(cells, *_):
        raise Started(cells[0])

    def call(*study, **options):
        with pytest.raises(Started) as raised:
            jb.simulate(*study, **options)
        return raised.value.args[0]

    monkeypatch.setattr("jaxbandit.api.simulate.running", stop)
    return call


def test_a_cards_state_need_not_fit_the_hosts_memory(first_cell, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 4e9)
    monkeypatch.setattr(machine, "cards", lambda: Accelerators(1, 105 * 10**9))
    cell = first_cell(agents.SlidingWindow(agents.UCB(), 1000), COINS, runs=200_000, steps=1000)
    assert 3 * cell.job.plan.kernel_shape.width * cell.run.carry_bytes > 2e9


def test_a_client_without_a_card_plans_for_its_workers(first_cell, monkeypatch):
    monkeypatch.setattr(machine, "cards", lambda: None)
    monkeypatch.setattr(remote, "_own_card", lambda client: Accelerators(2, 60 * 10**9))
    with ThreadPoolExecutor(1) as pool:
        cell = first_cell(agents.UCB(), COINS, runs=2**18, steps=10, executor=pool)
    assert cell.job.plan.kernel_shape.width == 2**18


@pytest.mark.slow
def test_spawned_workers_do_not_take_most_of_a_card(monkeypatch):
    monkeypatch.delenv(name := "XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        remote.workers_cards(pool)
        assert pool.submit(os.getenv, name).result() == "false" and name not in os.environ


def test_an_array_goes_to_a_card_once_and_leaves_with_its_owner():
    array, device, before = np.arange(9.0), jax.devices()[0], len(calls._UPLOADED)
    assert calls._on_card(array, device) is calls._on_card(array, device)
    del array
    assert len(calls._UPLOADED) <= before
