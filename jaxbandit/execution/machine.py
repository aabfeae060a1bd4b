"""The devices, cores and memory that this process may use.

The usual calls report the whole host, even inside a container or a SLURM job.
"""

import contextlib
import functools
import math
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxbandit.loop.plan import Accelerators
from jaxbandit.loop.settings import host

_SMALL_CARD = 2**32  # bytes, for one that does not tell
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def local_devices() -> list[Any]:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None:
        return jax.local_devices()
    return jax.local_devices(backend=chosen) if isinstance(chosen, str) else [chosen]


def cards() -> Accelerators | None:
    """Describe the accelerators and JAX's free memory on them, or return None on a CPU."""
    devices = local_devices()
    if devices[0].platform == "cpu":
        return None
    known = (device.memory_stats() or {} for device in devices)
    free = min(x.get("bytes_limit", _SMALL_CARD) - x.get("bytes_in_use", 0) for x in known)
    return Accelerators(len(devices), free)


def unused_card() -> str | None:
    """Return the name of an NVIDIA card, if there is one and JAX runs on the CPU."""
    if local_devices()[0].platform == "cpu":
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=5).stdout
            if found := re.match(rb"GPU \d+: ([ -~]+?) *(\(UUID|$)", listed, re.M):
                return found[1].decode()
    return None


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's groups and of all above them, in cgroup version 1 or
    2."""
    for line in _words(_MEMBERSHIP):
        with contextlib.suppress(ValueError):
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                yield from (_GROUPS / controllers / folder for folder in (own, *own.parents))


def _limit(text: str | None, unit: float = 1) -> float:
    """Read a limit, where "max", -1, 0 or nothing means that there is none."""
    return int(text) * unit if text and text.isdecimal() and int(text) else math.inf


@functools.cache
def _group_cores() -> float:
    quotas = (
        _words(group / "cpu.max")
        or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        for group in _control_groups("cpu")
    )
    shares = (_limit(words[0]) / int(words[1]) for words in quotas if len(words) == 2)
    return min(shares, default=math.inf)


def _job_cores() -> float:
    given = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return _limit(given)


def cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(visible or 1, _group_cores(), _job_cores()))


def memory() -> float:
    """Return the most bytes that this process may use."""
    limits = [psutil.virtual_memory().total]
    for group in _control_groups("memory"):
        limits += map(
            _limit, _words(group / "memory.max") + _words(group / "memory.limit_in_bytes")
        )
    allotted = os.environ.get("SLURM_CPUS_ON_NODE") or os.environ.get("SLURM_CPUS_PER_TASK") or "1"
    limits.append(_limit(os.environ.get("SLURM_MEM_PER_NODE"), 2**20))
    limits.append(_limit(os.environ.get("SLURM_MEM_PER_CPU"), 2**20 * _limit(allotted)))
    return min(limits)


def require_memory(size: float, what: str, advice: str, on: Accelerators | None = None) -> None:
    """Refuse what would take more than half of it, or of what is free `on` a card."""
    if size > 2**24 and size > (limit := (on.free_bytes if on else memory()) / 2):
        where = "is free on a card" if on else "this process may use"
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, more than half of the memory that {where} "
            f"({limit / 1e9:,.1f} GB). {advice}"
        )


def device_for(on_cpu: bool) -> Any:
    """Return a worker's device for a plan. One made for a CPU would leave a card nearly idle."""
    return host() if on_cpu else local_devices()[0]
