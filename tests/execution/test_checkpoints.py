import errno
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.execution import task
from tests.helpers import TESTBED, Always, python_command

FIXTURE = Path(__file__).parents[1] / "data" / "format-1.nc"
SIZES = {"runs": 3000, "steps": 1000}
ARM = 0


def test_a_result_survives_the_round_trip_and_plain_xarray_opens_it(tmp_path):
    contenders = {"=汉字 $": agents.KLUCB(), "b": agents.UCB()}
    env = envs.Table(np.eye(3), ["x", "y/z", "é"])
    result = jb.simulate(
        contenders,
        env,
        runs=3,
        steps=3,
        seed=2**64 - 1,
        keep=["arms", "recommendation"],
        quantiles=[0.5],
    )
    jb.save(result, path := tmp_path / "new" / "结果.nc")
    xr.testing.assert_identical(jb.load(path), result)
    xr.testing.assert_equal(xr.load_dataset(path), result)
    jb.save(jb.load(path).sel(agent="b"), path)
    xr.testing.assert_identical(jb.load(path), result.sel(agent="b"))


def test_format_1_opens_whole():
    result = jb.load(FIXTURE)
    assert result.attrs["format_version"] == 1 and result.attrs["seed"] == 7
    assert result.agent.values.tolist() == ["UCB(c=2)", "ε-greedy"]
    assert result.pulls.sum().item() == 2 * 4 * 5
    assert len(result.data_vars) == 10
    np.testing.assert_allclose(jb.summary(result).regret, result.regret[:, 0, -1])


def test_a_failed_save_keeps_the_old_file(tmp_path):
    result = jb.load(FIXTURE)
    jb.save(result, path := tmp_path / "a.nc")
    with pytest.raises(TypeError):
        jb.save(result.assign_attrs(bad=object()), path)
    assert list(tmp_path.iterdir()) == [path]
    xr.testing.assert_identical(jb.load(path), result)


def test_files_that_cannot_be_loaded(tmp_path):
    path = tmp_path / "a.nc"
    path.write_bytes(FIXTURE.read_bytes()[:2000])
    with pytest.raises(ValueError, match="not a whole netCDF"):
        jb.load(path)
    for attributes, message in (({}, "no format_version"), ({"format_version": 99}, "Upgrade")):
        xr.Dataset(attrs=attributes).to_netcdf(path, engine="h5netcdf")
        with pytest.raises(ValueError, match=message):
            jb.load(path)


@pytest.fixture
def computed(monkeypatch):
    """The number of runs that each task has had to compute."""
    counts, compute = [], task.compute

    def spy(cell, stages, earlier, *rest):
        counts.append(len(stages[-1]) - (earlier.runs if earlier else 0))
        return compute(cell, stages, earlier, *rest)

    monkeypatch.setattr(task, "compute", spy)
    return counts


def test_only_new_work_is_done(tmp_path, computed):
    def new_runs(contenders, runs):
        computed.clear()
        result = jb.simulate(contenders, TESTBED, runs=runs, steps=1000, store=tmp_path)
        count = sum(computed)
        xr.testing.assert_identical(result, jb.simulate(contenders, TESTBED, runs=runs, steps=1000))
        return count

    assert new_runs([agents.UCB()], 650) == 650
    assert new_runs([agents.UCB()], 650) == 0
    assert new_runs([agents.UCB()], 3000) <= 3000 - 640  # only the ragged last block is redone
    assert new_runs([agents.UCB(1), agents.UCB()], 3000) == 3000


class Edited(Always):
    def select(self, key, state, t):
        return ARM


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
    sizes = {"runs": 3072, "steps": 1000}  # three whole tasks
    expected = jb.simulate(agents.UCB(), TESTBED, store=tmp_path, **sizes)
    cut, flipped, emptied, *_ = sorted(tmp_path.iterdir())
    cut.write_bytes(cut.read_bytes()[:-8])
    flipped.write_bytes(flipped.read_bytes()[:99] + b"wrong" + flipped.read_bytes()[104:])
    emptied.write_bytes(b"")
    computed.clear()
    xr.testing.assert_identical(
        jb.simulate(agents.UCB(), TESTBED, store=tmp_path, **sizes), expected
    )
    assert len(computed) == 3


def test_a_full_disk_still_gives_the_result_and_leaves_no_scraps(tmp_path, monkeypatch):
    def write_some(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_some)
    with pytest.warns(UserWarning, match="No space left"):
        result = jb.simulate(agents.UCB(), TESTBED, store=tmp_path, **SIZES)
    xr.testing.assert_identical(result, jb.simulate(agents.UCB(), TESTBED, **SIZES))
    assert not list(tmp_path.iterdir())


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
