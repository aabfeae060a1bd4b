"""An accelerator's layout, run on whatever device there is."""

import functools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from benchmarks.catalogue import SEVERAL_ARMS
from benchmarks.references import PROBLEMS, misses
from jaxbandit import agents, envs
from jaxbandit.execution import calls, machine, pausing, sharing, task
from jaxbandit.execution.checkpoints import Store
from jaxbandit.loop import stepping
from jaxbandit.loop.kernel import Kernel
from jaxbandit.loop.plan import Accelerators
from jaxbandit.loop.settings import engine_settings
from jaxbandit.vectorize.program import trace
from tests.helpers import TESTBED, Always

COINS = envs.Bernoulli(envs.UniformMeans(3))
SWEEP, SIZES = jb.grid(agents.UCB, c=[0.5, 1, 2]), {"runs": 100, "steps": 117}


@pytest.fixture
def on_card(monkeypatch):
    """Calls a function in that layout. `drives` gets each task's frame, members and runs."""
    begin = calls.LoopCaller.__init__
    if machine.cards() is None:  # a CPU takes ten seconds to compile a long round
        monkeypatch.setattr(stepping, "_MOST_APART", 520)

    def noting(drive, cells, runs, *rest):
        begin(drive, cells, runs, *rest)
        call.drives.append((drive.kernel_shape, len(cells), runs))

    def call(function, *args, cards=Accelerators(1, 2**32), **options):
        call.drives = []
        with monkeypatch.context() as patch:
            patch.setattr(machine, "cards", lambda: cards)
            patch.setattr(calls.LoopCaller, "__init__", noting)
            return function(*args, **options)

    return call


def assert_as_usual(on_card, *study, **options):
    result = on_card(jb.simulate, *study, **options)
    xr.testing.assert_allclose(result, jb.simulate(*study, **options), atol=1e-6)
    return result


@pytest.mark.slow
@pytest.mark.parametrize("name, chosen", [("testbed", [0, 1, 2, 5]), ("testbed + 4", [0, 1])])
def test_the_reference_values_hold(on_card, name, chosen):
    env, _, steps, cases = PROBLEMS[name]
    assert on_card(misses, (env, 4096, steps, [cases[i] for i in chosen])) == []


@pytest.mark.parametrize("record_at", [None, [1, 2, 50, 51, 99]])
def test_a_sweep_is_one_block_with_the_same_runs(on_card, record_at):
    assert_as_usual(on_card, SWEEP, COINS, **SIZES, record_at=record_at)
    ((frame, members, _),) = on_card.drives
    assert (members, frame.configs, frame.width, len(frame.varied)) == (3, 4, 128, 1)


@pytest.mark.slow
def test_environments_vary_by_lane_and_agents_stay_paired(on_card):
    problems = jb.grid(envs.Gaussian, means=[[0, 1], [3, 2]], sd=[1, 2])
    result = assert_as_usual(on_card, [Always(0), Always(1)], problems, **SIZES, quantiles=[0.3])
    assert [members for _, members, _ in on_card.drives] == [4, 4]
    gains = result.run_reward[1] - result.run_reward[0]
    np.testing.assert_allclose(abs(gains), 117, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: agents.Delayed(agents.Batched(x, 4), 3)])
def test_loops_and_rings_in_a_shared_block(on_card, wrap):
    contenders = [wrap(agents.BetaThompson(alpha)) for alpha in (0.5, 2)]
    assert_as_usual(on_card, contenders, COINS, **SIZES)


@pytest.mark.slow
def test_members_that_stop_at_different_times(on_card):
    problems = jb.grid(envs.Bernoulli, means=[[0.01, 0.99], [0.3, 0.7], [0.45, 0.55]])
    options = {"runs": 100, "steps": 300, "record_at": 40, "stop": jb.ChernoffStop(0.1)}
    result = assert_as_usual(on_card, agents.Uniform(), problems, **options)
    assert result.stopped_at[0, 0].max() < 50 and not result.stopped[0, 2].all()
    assert len(on_card.drives) == 1


@pytest.mark.slow
def test_stopped_runs_leave_whole_blocks(on_card, monkeypatch):
    monkeypatch.setattr(sharing, "_LEAST_LANES", 64)
    problems, counts, run = (
        jb.grid(envs.Bernoulli, means=[[0.2, 0.8], [0.3, 0.7]]),
        [],
        calls.LoopCaller.calls,
    )

    def noting(caller, state, until):
        counts.extend([max(state.stage.runs)] * (not caller.kernel_shape.on_cpu))
        return run(caller, state, until)

    monkeypatch.setattr(calls.LoopCaller, "calls", noting)
    options = {"runs": 250, "steps": 400, "stop": jb.ChernoffStop(0.1), "trace": "all"}
    assert_as_usual(on_card, agents.Uniform(), problems, **options)
    ((shape, _, _),) = on_card.drives
    assert (shape.blocks, shape.width) == (8, 32) and counts[-1] <= 32


class Failing(Always):
    when: float = 0.0

    def select(self, key, state, t):
        return jnp.where((t > self.when) & (jax.random.uniform(key) < 0.002), 7, 0)


def test_a_fault_names_its_member_run_and_step(on_card):
    messages = []
    for simulate in (jb.simulate, functools.partial(on_card, jb.simulate)):
        with pytest.raises(jb.SimulationError, match=r"when=60.*step \d+: .* arm 7") as e:
            simulate(jb.grid(Failing, when=[1e3, 60, 2e3]), COINS, runs=16, steps=400)
        messages.append(str(e.value))
    assert messages[0] == messages[1]


def test_a_store_keeps_each_member_apart(on_card, tmp_path):
    on_card(jb.simulate, SWEEP[1], COINS, **SIZES, store=tmp_path)
    grown = [*SWEEP, agents.UCB(3)]
    result = on_card(jb.simulate, grown, COINS, **SIZES, store=tmp_path)
    assert [members for _, members, _ in on_card.drives] == [3]
    xr.testing.assert_allclose(result, jb.simulate(grown, COINS, **SIZES), atol=1e-6)


@pytest.mark.parametrize("remote", [False, True])
def test_a_shared_block_is_paused_and_resumed(on_card, tmp_path, monkeypatch, remote):
    sizes, save, resumed = SIZES | {"steps": 500}, Store.save, pausing.resume
    expected, starts = on_card(jb.simulate, SWEEP, COINS, **sizes), []

    def interrupt(store, cell, runs, paused):
        save(store, cell, runs, paused)
        if cell.job.parts.agent.c == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(task, "_PAUSE_SECONDS", (0, 0))
        patch.setattr(calls, "_CALL_SECONDS", 0)
        patch.setattr(Store, "save", interrupt)
        on_card(jb.simulate, SWEEP, COINS, **sizes)  # which slows the pace to a chunk a call
        with pytest.raises(KeyboardInterrupt):
            on_card(
                jb.simulate,
                SWEEP,
                COINS,
                **sizes,
                store=tmp_path,
                executor=(remote and pool) or None,
            )
    monkeypatch.setattr(pausing, "resume", lambda *a: starts.append(resumed(*a)) or starts[-1])
    xr.testing.assert_identical(
        on_card(jb.simulate, SWEEP, COINS, **sizes, store=tmp_path), expected
    )
    assert [int(state.loop.t) for state in starts] == [50]


@pytest.mark.slow
def test_tuning_finds_the_same(on_card):
    contenders = jb.grid(agents.UCB, c=[0.3, 30, 300])
    found = on_card(jb.tune, contenders, COINS, runs=32, steps=117)
    usual = jb.tune(contenders, COINS, runs=32, steps=117)
    assert found.best == usual.best and found.regret == pytest.approx(usual.regret)


class Planned(Exception):
    def __str__(self):
        return "planned"  # to print a thousand cells takes half a minute


def planned(on_card, monkeypatch, *study, **options):
    """The groups of cells, with nothing compiled or run."""

    def stop(cells, groups=sharing.groups):
        raise Planned(*groups(cells))

    with monkeypatch.context() as patch, pytest.raises(Planned) as raised:
        patch.setattr(sharing, "groups", stop)
        on_card(jb.simulate, *study, steps=1000, **options)
    return raised.value.args


def test_a_sweep_takes_as_many_blocks_as_one_agent(on_card, monkeypatch):
    plan = functools.partial(planned, on_card, monkeypatch, cards=Accelerators(1, 60 * 10**9))
    ((alone,),) = plan(agents.UCB(), TESTBED, runs=10**6)
    sweep = plan(jb.grid(agents.UCB, c=np.linspace(0.1, 4, 1000)), TESTBED, runs=1000)
    assert len(sweep) == len(list(alone.job.plan.tasks(range(10**6)))) == 4
    assert len(set(map(sharing.kernel_shape_of, sweep))) == 1


@pytest.mark.parametrize("runs", [300, 1000, 5000, 10**5])
@pytest.mark.parametrize("number", [2, 3, 8])
def test_every_card_gets_work(on_card, monkeypatch, runs, number):
    cards = Accelerators(number, 60 * 10**9)
    ((cell,),) = planned(on_card, monkeypatch, agents.UCB(), TESTBED, runs=runs, cards=cards)
    assert len(list(cell.job.plan.tasks(range(runs)))) >= number


def test_blocks_shrink_with_the_free_memory(on_card, monkeypatch):
    agent, frames = agents.SlidingWindow(agents.UCB(), 1000), []
    for free in (2**36, 2**30, 2**26):
        ((cell,),) = planned(
            on_card, monkeypatch, agent, TESTBED, runs=10**6, cards=Accelerators(1, free)
        )
        frames.append(frame := cell.job.plan.kernel_shape)
        assert 2 * (4 * frame.width * cell.run.carry_bytes + 2 * frame.chunk_bytes) < free
    assert frames[0].width > frames[1].width > frames[2].width


def test_free_memory_is_that_of_the_fullest_card(monkeypatch):
    def card(used):
        stats = {"bytes_limit": 100, "bytes_in_use": used}
        return SimpleNamespace(platform="gpu", memory_stats=lambda: stats)

    monkeypatch.setattr(machine, "local_devices", lambda: [card(10), card(30)])
    assert machine.cards() == Accelerators(2, 70)


@pytest.mark.parametrize(
    "agent",
    [
        agents.GaussianThompson(),
        agents.BurnIn(agents.Delayed(agents.KLUCB(), 3), 5),
        agents.Batched(agents.GradientBandit(), 4),
    ],
    ids=repr,
)
def test_no_step_branches_or_loops(on_card, monkeypatch, agent):
    """Either would make a GPU wait for the host at each step."""
    ((cell,),) = planned(on_card, monkeypatch, agent, COINS, runs=300)
    with engine_settings():
        kernel = Kernel(cell.run, cell.job.plan.kernel_shape)
        program, _ = trace(kernel.advance, *kernel.arguments())
    (steps,) = (op for op in program.walk() if op.name == "scan")
    assert not {op.name for op in steps.walk()} & {"cond", "while"}


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "env"), SEVERAL_ARMS, ids=lambda x: repr(x)[:24])
def test_lists_and_duels(on_card, agent, env):
    assert_as_usual(on_card, agent, env, **SIZES)
