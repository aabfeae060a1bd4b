"""Compiled programs on disk, so that a new process need not compile them again.

Loading a program runs it, so only what nobody else could have written is read. Nothing here
raises: whatever goes wrong, the program is compiled afresh.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import platform
import re
import stat
import sys
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jax.extend import backend
from jax.extend.core import Primitive

from jaxbandit.core.files import user_path, write_whole
from jaxbandit.vectorize.program import Program

MOST_BYTES = 2**29
_ENTRY, _ABANDONED = re.compile(r"[0-9a-f]{64}\.program"), re.compile(r"\.[0-9a-f]{32}\.partial")

# Taken on import, since the files may change while this process still runs the old code.
SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()


def _is_private(path: Path, status: os.stat_result) -> bool:
    if sys.platform == "win32":  # it has no such bits, but guards each user's home
        return path.resolve().is_relative_to(Path.home())
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@functools.cache
def _say_once(folder: Path) -> None:
    message = "Compiled programs are not kept in %s, since other users could write to it."
    logging.getLogger("jaxbandit").warning(message, folder)


def _folder() -> Path | None:
    chosen = os.environ.get("JAXBANDIT_CACHE", "").strip()
    # What JAX has loaded from a cache of its own would be kept without its machine code.
    if chosen.lower() == "off" or jax.config.values["jax_compilation_cache_dir"]:
        return None
    with contextlib.suppress(OSError, RuntimeError):  # read-only, or no home at all
        folder = user_path(chosen) if chosen else platformdirs.user_cache_path("jaxbandit", False)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(folder, folder.stat()):
            return folder
        _say_once(folder)
    return None


@functools.cache
def _processor() -> list[str]:
    """Identify the processor, since XLA tunes to its model and uses all its instructions."""
    telling = r"^(?:vendor_id|cpu family|model|flags|Features|CPU implementer|CPU part|cpu\s*:).*"
    with contextlib.suppress(OSError):
        return sorted(set(re.findall(telling, Path("/proc/cpuinfo").read_text(), re.M)))
    found = np.show_config("dicts")["SIMD Extensions"]  # type: ignore[index]
    return [platform.processor(), repr(found)]


def _surroundings(device: Any) -> tuple[Any, ...]:
    """Return all that decides a program's machine code, except the program."""
    versions = SOURCE_DIGEST, jax.__version__, jaxlib.__version__, np.__version__, sys.version
    card = device.id, device.device_kind, device.client.platform_version
    settings = jax.config.values.items()  # the plain ones; an object's text may hold an address
    plain = sorted((k, v) for k, v in settings if isinstance(v, bool | int | float | str))
    # XLA reads its flags once, so the variable may no longer say what they are.
    flags = backend.get_compile_options(1, 1).SerializeAsString()
    return versions, card, platform.machine(), _processor(), flags, plain


@functools.cache
def _primitives_of_jax() -> set[Primitive]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax._src")]
    values = (x for module in modules for x in list(vars(module).values()))
    return {x for x in values if issubclass(type(x), Primitive)}


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


class Entry:
    """The place of one executable, made from these programs in the way that `details` say."""

    def __init__(self, programs: Iterable[Program], device: Any, *details: Any) -> None:
        self._device, self._path = device, None
        # A fingerprint does not show how another library's operation is compiled.
        ops = (op for program in programs for op in program.walk())
        if (folder := _folder()) and all(op.primitive in _primitives_of_jax() for op in ops):
            key = hashlib.sha256(repr((_surroundings(device), details)).encode()).hexdigest()
            self._path = folder / f"{key}.program"

    def load(self) -> tuple[Any, Any] | None:
        """Return the executable, and the notes kept with it."""
        with contextlib.suppress(Exception):
            if self._path is None or self._path.is_symlink():
                return None
            with self._path.open("rb") as file:
                if not _is_private(self._path, os.fstat(file.fileno())):
                    return None
                checksum, data = file.read(32), file.read()
            if checksum == _checksum(self._path.name, data):
                (code, takes, gives), notes = pickle.loads(zlib.decompress(data))
                compiled = serialize_executable.deserialize_and_load(
                    code, takes, gives, self._device.client, [self._device]
                )
                with contextlib.suppress(OSError):
                    os.utime(self._path)
                return compiled, notes
        return None

    def keep(self, lowered: Any, compiled: Any, notes: Any = None) -> None:
        # A callback or a LAPACK routine is set up by lowering, which a later process would skip.
        if self._path is None or "custom_call" in lowered.as_text():
            return
        with contextlib.suppress(Exception):
            data = zlib.compress(pickle.dumps((serialize_executable.serialize(compiled), notes)), 1)
            if len(data) < MOST_BYTES // 8:
                checksum = _checksum(self._path.name, data)
                write_whole(self._path, checksum, data, durable=False, mode=0o600)
                _trim(self._path.parent)


def _trim(folder: Path) -> None:
    """Remove the entries that have gone unused the longest, and what a crash left behind."""
    entries = []
    for item in os.scandir(folder):
        with contextlib.suppress(OSError):  # another process may be trimming too
            if _ENTRY.fullmatch(item.name):
                entries.append((item.stat().st_mtime, item.stat().st_size, item.path))
            elif _ABANDONED.fullmatch(item.name) and item.stat().st_mtime < time.time() - 86_400:
                os.unlink(item)
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES:
            Path(path).unlink(missing_ok=True)
