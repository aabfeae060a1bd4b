import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import agents, envs
from tests.helpers import run_script

DATA = Path(__file__).parents[1] / "data"
FIXTURE = DATA / "format-1.nc"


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
    xr.testing.assert_equal(jb.load(path), result)


def test_files_that_cannot_be_loaded(tmp_path):
    path = tmp_path / "a.nc"
    path.write_bytes(FIXTURE.read_bytes()[:2000])
    with pytest.raises(ValueError, match="not a whole netCDF"):
        jb.load(path)
    for attributes, message in (({}, "no format_version"), ({"format_version": 99}, "Upgrade")):
        xr.Dataset(attrs=attributes).to_netcdf(path, engine="h5netcdf")
        with pytest.raises(ValueError, match=message):
            jb.load(path)


@pytest.mark.parametrize("name", sorted(path.name for path in DATA.glob("format-*.nc")))
def test_loading_changes_nothing_that_a_file_holds(name):
    stored, loaded = xr.load_dataset(DATA / name), jb.load(DATA / name)
    assert stored.attrs.keys() == loaded.attrs.keys()
    for variable in stored.variables:
        assert stored.variables[variable].equals(loaded.variables[variable])


def test_format_1_that_was_joined_or_sliced_is_read_rightly():
    joined = jb.load(DATA / "format-1-joined.nc")  # 20 and 40 steps; 6 and 9 runs
    table = jb.summary(joined)
    assert (table.steps.tolist(), table.runs.tolist()) == ([20, 40], [6, 9])
    np.testing.assert_allclose(table.reward, joined.run_reward.mean("run")[:, 0] / [20, 40])
    np.testing.assert_allclose(table.seen, [10.5, 20.5])  # its metrics were averaged
    sliced = jb.load(DATA / "format-1-sliced.nc")  # steps 11 to 20
    assert jb.summary(sliced).reward.item() == pytest.approx(sliced.reward.mean().item())


def test_damage_anywhere_is_refused(tmp_path):
    jb.save(jb.load(FIXTURE), path := tmp_path / "a.nc")
    whole = path.read_bytes()
    for start in [*range(0, len(whole), 509), len(whole) - 512]:
        damaged = bytearray(whole)
        damaged[start : start + 512] = bytes(len(whole[start : start + 512]))
        if damaged != whole:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="damaged"):
                jb.load(path)


def test_a_copy_written_by_plain_xarray_loads(tmp_path):
    jb.save(result := jb.load(FIXTURE), tmp_path / "a.nc")
    xr.load_dataset(tmp_path / "a.nc").to_netcdf(tmp_path / "b.nc", engine="h5netcdf")
    xr.testing.assert_equal(jb.load(tmp_path / "b.nc"), result)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sets a resource limit")
def test_a_size_limit_raises_and_leaves_the_old_file_and_the_interpreter(tmp_path):
    code = f"""
        import gc, os, resource
        import jaxbandit as jb

        result = jb.load({str(FIXTURE)!r})
        jb.save(result, "~/out/a.nc")
        jb.export(result, "~/out/a.csv")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
        for write, name in (jb.save, "a.nc"), (jb.export, "a.csv"):
            try:
                write(result, "~/out/" + name)
            except OSError as error:
                print(os.path.basename(error.filename))
        gc.collect()
        print(*sorted(os.listdir("home/out")), jb.load("~/out/a.nc").equals(result))
    """
    printed = run_script(tmp_path, code, HOME=str(tmp_path / "home"), PYTHONDONTWRITEBYTECODE="1")
    assert printed.split() == ["a.nc", "a.csv", "a.csv", "a.nc", "True"]
