"""A folder of finished and paused tasks, each named by everything that decides its numbers."""

import collections
import contextlib
import functools
import hashlib
import math
import os
import re
import warnings
import zlib
from pathlib import Path

import jax
import numpy as np

from jaxbandit.core.files import user_path, write_whole
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.machine import local_devices
from jaxbandit.execution.task import Paused
from jaxbandit.loop.tally import Tally

_NAME = re.compile(r"([0-9a-f]{32}-\d+)-(\d+)\.tally")


@functools.cache
def _engine_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _checksum(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(4, "little")


def _shapes(cell: Cell, runs: int) -> list[tuple[int, ...]]:
    records, run = cell.job.plan.records, cell.compiled.run
    return [
        (records, 3, run.curves.size),
        (runs, run.totals.size),
        (runs, records, run.snapshots.size),
    ]


class Store:
    """A file is a checksum and numbers. One that fails its check is computed again."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = user_path(folder)
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"store must be a folder, but {self.folder} is a file.")
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise ValueError(f"The store folder {self.folder} cannot be written to.")
        self._stored_runs = collections.defaultdict(set)
        self._names = set(os.listdir(self.folder))
        for match in filter(None, map(_NAME.fullmatch, self._names)):
            self._stored_runs[match[1]].add(int(match[2]))
        self._keys: dict[Cell, str] = {}
        self._warned = False

    def _stem(self, cell: Cell, runs: range) -> str:
        if cell not in self._keys:
            job = cell.job
            where = _engine_digest(), jax.__version__, local_devices()[0].device_kind
            digest = hashlib.sha256(
                repr((where, cell.compiled.run.fingerprint, job.plan, job.seed)).encode()
            )
            for array in (job.record_at, *cell.numbers):
                digest.update(array.tobytes())
            self._keys[cell] = digest.hexdigest()[:32]
        return f"{self._keys[cell]}-{runs.start}"

    def lists(self, cell: Cell, runs: range) -> bool:
        """Whether the folder had a file for each task when it was opened."""
        tasks = cell.job.plan.tasks(runs)
        return all(len(part) in self._stored_runs.get(self._stem(cell, part), ()) for part in tasks)

    def load(self, cell: Cell, runs: range) -> Tally | None:
        """The tally of these runs, or else of as many of their first blocks as there are."""
        stem, plan = self._stem(cell, runs), cell.job.plan
        fewer = [
            n for n in self._stored_runs.get(stem, ()) if n < len(runs) and n % plan.width == 0
        ]
        for count in (len(runs), *sorted(fewer, reverse=True)):
            data = self._read(f"{stem}-{count}.tally")
            shapes = _shapes(cell, count)
            ends = np.cumsum([math.prod(shape) for shape in shapes])
            if len(data) == 8 * ends[-1]:
                parts = np.split(np.frombuffer(data, "<f8"), ends[:-1])
                return Tally(*map(np.reshape, parts, shapes))
        return None

    def save(self, cell: Cell, runs: range, tally: Tally) -> None:
        name = f"{self._stem(cell, runs)}-{len(runs)}.tally"
        data = b"".join(array.astype("<f8", copy=False).tobytes() for array in tally)
        self._write(name, data)

    def _paused_name(self, cell: Cell, runs: range) -> str:
        return f"{self._stem(cell, runs)}-{len(runs)}.paused"

    def load_paused(self, cell: Cell, runs: range) -> Paused | None:
        name = self._paused_name(cell, runs)
        data = self._read(name) if name in self._names else b""
        return Paused(data[8:], int.from_bytes(data[:8], "little")) if data else None

    def save_paused(self, cell: Cell, runs: range, paused: Paused | None) -> None:
        """None removes what was kept."""
        if paused:
            self._write(
                self._paused_name(cell, runs), paused.steps.to_bytes(8, "little") + paused.loop
            )
        else:
            with contextlib.suppress(OSError):
                (self.folder / self._paused_name(cell, runs)).unlink()

    def _read(self, name: str) -> bytes:
        """Nothing, if the file is missing or damaged."""
        try:
            content = (self.folder / name).read_bytes()
        except OSError:
            return b""
        data = content[4:]
        return data if content[:4] == _checksum(name, data) else b""

    def _write(self, name: str, data: bytes) -> None:
        try:
            write_whole(self.folder / name, _checksum(name, data), data, durable=False)
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"Cannot write to the store {self.folder}: {error}. The study goes on, but "
                    "an interruption would lose the work from here on.",
                    stacklevel=1,
                )


class DryRun(Store):
    """Answers every task with ones, which gives a result's form without running anything."""

    def __init__(self) -> None:
        pass

    def lists(self, cell: Cell, runs: range) -> bool:
        return True

    def load(self, cell: Cell, runs: range) -> Tally:
        return Tally(*map(np.ones, _shapes(cell, len(runs))))

    def load_paused(self, cell: Cell, runs: range) -> None:
        return None
