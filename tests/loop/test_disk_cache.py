import os
import stat
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.extend.core import Primitive
from jax.interpreters import mlir

import jaxbandit as jb
from jaxbandit.loop import disk_cache
from jaxbandit.vectorize.program import trace
from tests.helpers import compiles, python_command, run_script

X = np.eye(2, dtype=np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXBANDIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entry(name="sine", function=jnp.sin):
    return disk_cache.Entry([trace(function, X)[0]], jax.devices()[0], name)


def kept(name="sine", function=jnp.sin):
    lowered = jax.jit(function).lower(X)
    entry(name, function).keep(lowered, lowered.compile(), "notes")


def test_a_kept_program_is_loaded_without_compiling(folder):
    kept()
    with compiles() as compiled:
        function, notes = entry().load()
        np.testing.assert_allclose(function(X), np.sin(X), rtol=1e-6)
    assert not compiled and notes == "notes" and entry("other").load() is None


def test_the_key_holds_the_machine_the_versions_and_the_settings(folder, monkeypatch):
    kept()
    changes = [
        lambda m: m.setattr(disk_cache, "_processor", lambda: ["flags : sse2"]),
        lambda m: m.setattr(disk_cache, "SOURCE_DIGEST", "edited"),
        lambda m: m.setattr(disk_cache.jaxlib, "__version__", "0.0"),
    ]
    for change in changes:
        with monkeypatch.context() as patch:
            change(patch)
            assert entry().load() is None
    with jax.threefry_partitionable(False):
        assert entry().load() is None
    assert entry().load() and disk_cache._processor()


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:99] + x[:98:-1]])
def test_a_damaged_entry_is_replaced(folder, damage):
    kept()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert entry().load() is None
    kept()
    assert entry().load()


def test_an_entry_under_another_name_is_not_loaded(folder):
    kept("cosine", jnp.cos)
    (cosine,) = folder.iterdir()
    kept()
    cosine.replace(*set(folder.iterdir()) - {cosine})
    assert entry().load() is None


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_nothing_that_another_user_could_write_is_loaded(folder, monkeypatch, caplog):
    before = os.umask(0)
    kept()
    os.umask(before)
    for path in (folder, *folder.iterdir()):
        mode = stat.S_IMODE(path.stat().st_mode)
        assert entry().load() and not mode & 0o077
        for bit in (stat.S_IWGRP, stat.S_IWOTH):
            path.chmod(mode | bit)
            assert entry().load() is None
        path.chmod(mode)
    assert caplog.text.count("other users could write") == 1
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert entry().load() is None


@pytest.mark.parametrize("chosen", ["off", " OFF ", "file", "file/below"])
def test_without_a_usable_folder_nothing_is_kept(tmp_path, monkeypatch, chosen):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXBANDIT_CACHE", chosen)
    (tmp_path / "file").touch()
    kept()
    assert entry().load() is None and os.listdir() == ["file"]


def test_the_least_used_entries_go_and_other_files_stay(folder, monkeypatch):
    kept("first")
    (folder / "thesis.tex").write_bytes(bytes(10**6))
    size = min(path.stat().st_size for path in folder.iterdir())
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 9.5 * size)
    for i in range(12):
        for path in folder.iterdir():  # a file's time is coarse
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
        assert entry("first").load()
        kept(i)
    assert [i for i in range(12) if entry(i).load()] == list(range(4, 12))
    assert (folder / "thesis.tex").exists()


def test_programs_that_need_more_than_their_code_are_not_kept(folder):
    foreign = Primitive("foreign")
    foreign.def_abstract_eval(lambda x: x)
    mlir.register_lowering(foreign, lambda context, x: [x])
    for function in (jnp.linalg.eigh, lambda x: jax.debug.print("{}", x), foreign.bind):
        kept(function=function)
    assert not list(folder.iterdir())


def test_nothing_is_kept_beside_jaxs_own_cache(folder, monkeypatch):
    lowered = jax.jit(jnp.sin).lower(X)
    compiled = lowered.compile()
    jax.config.update("jax_compilation_cache_dir", str(folder / "jax"))
    try:
        entry().keep(lowered, compiled)
    finally:
        jax.config.update("jax_compilation_cache_dir", None)
    assert not folder.exists()


STUDY = """
import sys, jaxbandit as jb
from tests.helpers import compiles
from tests.helpers import run_script

with compiles() as compiled:
    result = jb.simulate(jb.agents.UCB(), jb.envs.Bernoulli([0.2, 0.5]), runs=8, steps=50)
jb.save(result, sys.argv[1])
print(len(compiled))
"""


@pytest.mark.slow
def test_processes_share_the_users_own_folder(tmp_path):
    home = {"JAXBANDIT_CACHE": "", "HOME": str(tmp_path), "XDG_CACHE_HOME": ""}
    commands = (python_command("-c", STUDY, tmp_path / f"{i}.nc", **home) for i in range(2))
    together = [subprocess.Popen(**command, stdout=subprocess.PIPE) for command in commands]
    assert max(int(process.communicate()[0]) for process in together) > 0
    assert int(run_script(tmp_path, STUDY, "2.nc", **home)) == 0
    assert len(list(tmp_path.rglob("jaxbandit/*.program"))) == 2  # the sample and the loop
    for i in (1, 2):
        xr.testing.assert_identical(jb.load(tmp_path / "0.nc"), jb.load(tmp_path / f"{i}.nc"))


@pytest.mark.slow
def test_the_key_holds_the_flags_that_xla_has_read(tmp_path):
    code = """
        import os, jax
        from jaxbandit.loop.disk_cache import Entry

        device = jax.devices()[0]
        jax.jit(lambda: 1)()
        os.environ["XLA_FLAGS"] = ""
        print(Entry([], device)._path)
    """
    flags = ["", "", "--xla_cpu_enable_fast_math=true"]
    clean, again, fast = (run_script(tmp_path, code, XLA_FLAGS=x) for x in flags)
    assert clean == again != fast
