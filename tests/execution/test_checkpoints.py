import errno
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.core.progress_bar import Progress
from jaxbandit.execution import calls, task, workers
from jaxbandit.execution.checkpoints import Store
from tests.helpers import TESTBED, Always, python_command

SIZES = {"runs": 3000, "steps": 1000}
ARM = 0


@pytest.fixture
def computed(monkeypatch):
    """The number of runs that each task has had to compute."""
    counts, compute = [], workers.compute

    def spy(batch, *rest):
        counts.extend(len(runs) for _, runs, _ in batch)
        return compute(batch, *rest)

    monkeypatch.setattr(workers, "compute", spy)
    return counts


@pytest.mark.usefixtures("cpu_plan")
def test_only_new_work_is_done(tmp_path, computed):
    def new_runs(contenders, runs):
        computed.clear()
        result = jb.simulate(contenders, TESTBED, runs=runs, steps=1000, store=tmp_path)
        count = sum(computed)
        xr.testing.assert_identical(result, jb.simulate(contenders, TESTBED, runs=runs, steps=1000))
        return count

    whole = 7 * 4096
    assert new_runs([agents.UCB()], whole + 16) == whole + 16
    assert new_runs([agents.UCB()], whole + 16) == 0
    assert new_runs([agents.UCB()], 30_000) == 30_000 - whole  # the ragged last task is redone
    assert new_runs([agents.UCB(1), agents.UCB()], 30_000) == 30_000


class Edited(Always):
    def select(self, key, state, t):
        return ARM


@pytest.mark.slow
def test_nothing_that_changed_is_answered_from_old_work(tmp_path, computed, monkeypatch):
    def is_new(env=None, **options):
        computed.clear()
        jb.simulate(
            Edited(),
            env or envs.Gaussian([0, 1]),
            **{"runs": 4, "steps": 5} | options,
            store=tmp_path,
        )
        return bool(computed)

    assert is_new() and not is_new()
    assert is_new(seed=1) and is_new(steps=6) and is_new(record_at=[2]) and is_new(record_at=[3])
    assert is_new(envs.Gaussian([0, 2])) and is_new(envs.Gaussian([0, 1], sd=2))
    monkeypatch.setitem(globals(), "ARM", 1)
    assert is_new() and not is_new()
    monkeypatch.setattr(Edited, "select", lambda self, key, state, t: t % 2)
    assert is_new()


def test_damaged_files_are_computed_again(tmp_path, computed):
    sizes, three = {"runs": 1024, "steps": 1000}, jb.grid(agents.UCB, c=[1, 2, 3])
    expected = jb.simulate(three, TESTBED, store=tmp_path, **sizes)
    cut, flipped, emptied, *_ = sorted(tmp_path.iterdir())
    cut.write_bytes(cut.read_bytes()[:-8])
    flipped.write_bytes(flipped.read_bytes()[:99] + b"wrong" + flipped.read_bytes()[104:])
    emptied.write_bytes(b"")
    computed.clear()
    xr.testing.assert_identical(jb.simulate(three, TESTBED, store=tmp_path, **sizes), expected)
    assert sum(computed) == 3 * 1024


def test_a_full_disk_still_gives_the_result_and_leaves_no_scraps(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.replace", full)
    with pytest.warns(UserWarning, match="No space left"):
        result = jb.simulate(agents.UCB(), TESTBED, store=tmp_path, **SIZES)
    xr.testing.assert_identical(result, jb.simulate(agents.UCB(), TESTBED, **SIZES))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_two_processes_killed_midway_lose_nothing(tmp_path, computed):
    study = "jb.grid(jb.agents.UCB, c=range(100)), jb.envs.Gaussian(jb.envs.NormalMeans(10))"
    code = f"import jaxbandit as jb; jb.simulate({study}, **{SIZES}, store={str(tmp_path)!r})"
    children = [subprocess.Popen(**python_command("-c", code)) for _ in range(2)]
    try:
        deadline = time.monotonic() + 200
        while len(list(tmp_path.iterdir())) < 40 and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:
        for child in children:
            child.kill()
            child.wait()
    resumed = jb.simulate(*eval(study), store=tmp_path, **SIZES)
    assert 0 < sum(computed) < 100 * 3000
    xr.testing.assert_identical(resumed, jb.simulate(*eval(study), **SIZES))


@pytest.mark.parametrize("remote", [False, True])
def test_a_long_task_is_kept_in_passing_and_on_ctrl_c(tmp_path, monkeypatch, remote):
    study, sizes = (agents.UCB(), TESTBED), {"runs": 44, "steps": 5000}
    monkeypatch.setattr(calls, "_CALL_SECONDS", 0)  # a chunk a call
    expected, saved, save = jb.simulate(*study, **sizes), [], Store.save

    def interrupt(store, cell, runs, paused):
        save(store, cell, runs, paused)
        saved.append(paused)
        if len(saved) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(task, "_PAUSE_SECONDS", (0, 0))
    monkeypatch.setattr(Store, "save", interrupt)
    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        jb.simulate(*study, **sizes, store=tmp_path, executor=pool if remote else None)
    assert list(tmp_path.glob("*.paused")) and not list(tmp_path.glob("*.tally"))

    begun, compute = [], workers.compute
    monkeypatch.setattr(Store, "save", save)
    monkeypatch.setattr(
        workers, "compute", lambda *a: begun.extend(x[2] for x in a[0]) or compute(*a)
    )
    xr.testing.assert_identical(jb.simulate(*study, **sizes, store=tmp_path), expected)
    assert any(begun) and not list(tmp_path.glob("*.paused"))


def test_ctrl_c_keeps_what_the_running_tasks_have_done(tmp_path, monkeypatch):
    def interrupt(meter):
        if meter.done:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "show", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jb.simulate(Always(), envs.Bernoulli([0.4, 0.5]), runs=1, steps=10**9, store=tmp_path)
    assert [path.suffix for path in tmp_path.iterdir()] == [".paused"]


@pytest.mark.parametrize("options", [{}, {"quantiles": [0.1, 0.9]}, {"steps": [100, 1000]}])
def test_a_finished_store_is_small_and_answers_alone(tmp_path, computed, options):
    options = {"runs": 9000, "steps": 1000, "store": tmp_path} | options
    result = jb.simulate(agents.UCB(), TESTBED, **options)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 3 * result.nbytes
    assert len(list(tmp_path.iterdir())) <= 2
    computed.clear()
    xr.testing.assert_identical(jb.simulate(agents.UCB(), TESTBED, **options), result)
    assert not computed
