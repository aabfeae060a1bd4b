import psutil
import pytest

import jaxbandit as jb
from jaxbandit.execution import machine
from tests.helpers import TESTBED


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """The cores and the memory, on a host of 64 cores with these control groups."""

    def read(membership="", files=(), **variables):
        for name, text in dict(files).items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
        (tmp_path / "membership").write_text(membership)
        monkeypatch.setattr(machine, "_GROUPS", tmp_path)
        monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
        monkeypatch.setattr("os.environ", variables)
        machine._group_cores.cache_clear()
        return machine.cores(), machine.memory()

    yield read
    machine._group_cores.cache_clear()


def test_no_limits(limits):
    files = {"memory.max": "max", "cpu.max": "max 100000"}
    assert limits("0::/\n", files) == (64, psutil.virtual_memory().total)


def test_the_tightest_group_above_counts(limits):
    files = {"job/memory.max": "1000", "job/step/memory.max": "max", "job/cpu.max": "250000 100000"}
    assert limits("0::/job/step\n", files) == (3, 1000)


def test_the_older_control_groups_of_a_container(limits):
    files = {"memory/memory.limit_in_bytes": "2000"}
    files |= {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}
    assert limits("4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n", files) == (2, 2000)


def test_a_slurm_job_limits_a_result(limits):
    assert limits(SLURM_CPUS_PER_TASK="4", SLURM_MEM_PER_CPU="50") == (4, 200 * 2**20)
    with pytest.raises(ValueError, match=r"0\.2 GB, more than half"):
        jb.simulate(jb.agents.UCB(), TESTBED, runs=10**7, steps=1)
