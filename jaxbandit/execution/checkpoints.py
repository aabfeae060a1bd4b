"""A folder of work done, named by everything that decides its numbers.

While a cell runs, each of its tasks has a file. Once it is finished, one file takes their place.
It also holds the sums over the whole tasks alone, from which a study with more runs goes on.
"""

import collections
import contextlib
import hashlib
import operator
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
from jaxbandit.execution.pausing import Paused, as_bytes, from_bytes
from jaxbandit.loop.disk_cache import SOURCE_DIGEST
from jaxbandit.loop.run_results import CellResults, RunResults


def _checksum(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(4, "little")


def _blank(cell: Cell, runs: int) -> RunResults:
    records, run = len(cell.job.record_at), cell.run
    sums, totals = np.zeros((records, 3, run.curves.size)), np.zeros((runs, run.totals.size))
    return RunResults(sums, totals, run.snapshots.zeros((runs, records)))


def _blank_finished(cell: Cell, runs: int) -> CellResults:
    results, shape = _blank(cell, runs), (len(cell.job.levels), len(cell.job.record_at))
    for name in cell.job.options.per_run:
        del results.snapshots[name]
    return CellResults(results, {name: np.zeros(shape) for name in cell.job.options.per_run})


class Store:
    """A file is a checksum and numbers. One that fails its check is computed again."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = user_path(folder)
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"store must be a folder, but {self.folder} is a file.")
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise ValueError(f"The store folder {self.folder} cannot be written to.")
        self._files = collections.defaultdict(set)  # by key; as opened, and as written since
        for name in os.listdir(self.folder):
            self._files[name[:32]].add(name[33:])
        self._keys: dict[Cell, str] = {}
        self._warned = False

    def _key(self, cell: Cell) -> str:
        if cell not in self._keys:
            job = cell.job
            where = SOURCE_DIGEST, jax.__version__, local_devices()[0].device_kind
            what = cell.run.fingerprint, job.plan.task_size, job.seed, job.levels
            shape = job.plan.kernel_shape  # but not its chunk's size, which follows the free memory
            how = shape.width, shape.records, shape.on_cpu, shape.rewrite
            digest = hashlib.sha256(repr((where, what, how)).encode())
            for array in (job.record_at, *cell.numbers):
                digest.update(np.ascontiguousarray(array).data)
            self._keys[cell] = digest.hexdigest()[:32]
        return self._keys[cell]

    def has_finished(self, cell: Cell, runs: range) -> bool:
        return f"{len(runs)}.done" in self._files[self._key(cell)]

    def load_start(self, cell: Cell, runs: range) -> CellResults | RunResults | None:
        """Load all these runs, or else as many of their first whole tasks as another study had."""
        names = (re.fullmatch(r"(\d+)\.done", name) for name in self._files[self._key(cell)])
        counts = (int(match[1]) for match in names if match)
        for count in sorted(counts, key=lambda count: (count != len(runs), -count)):
            whole = count - count % cell.job.plan.task_size
            if count != len(runs) and (cell.job.levels or not 0 < whole < len(runs)):
                continue
            blank = _blank_finished(cell, count)
            like = blank, [blank.results.sums] * (0 < whole < count)
            if found := from_bytes(self._read(cell, f"{count}.done"), like):
                finished, of_whole = found
                if count == len(runs):
                    return finished
                sums, *by_run = finished.results
                first = jax.tree.map(operator.itemgetter(slice(whole)), by_run)
                return RunResults(of_whole[0] if of_whole else sums, *first)
        return None

    def save_finished(self, cell: Cell, finished: CellResults, of_whole: list[np.ndarray]) -> None:
        """Save a cell. `of_whole` has the sums over its whole tasks, if a smaller one followed."""
        runs = finished.results.runs
        if self._write(cell, f"{runs}.done", as_bytes((finished, of_whole))):
            for part in cell.job.plan.tasks(range(runs)):
                self._remove(cell, f"{part.start}-{len(part)}.results")

    def load(self, cell: Cell, runs: range) -> RunResults | Paused | None:
        """Load one task, finished or paused."""
        stem = f"{runs.start}-{len(runs)}"
        if data := self._read(cell, f"{stem}.results"):
            return from_bytes(data, _blank(cell, len(runs)))
        data = self._read(cell, f"{stem}.paused")
        return Paused(data[8:], int.from_bytes(data[:8], "little")) if data else None

    def save(self, cell: Cell, runs: range, state: RunResults | Paused | None) -> None:
        stem = f"{runs.start}-{len(runs)}"
        if isinstance(state, Paused):
            self._write(cell, f"{stem}.paused", state.steps.to_bytes(8, "little") + state.loop)
        elif state and self._write(cell, f"{stem}.results", as_bytes(state)):
            self._remove(cell, f"{stem}.paused")

    def _path(self, cell: Cell, name: str) -> Path:
        return self.folder / f"{self._key(cell)}-{name}"

    def _remove(self, cell: Cell, name: str) -> None:
        if name in (names := self._files[self._key(cell)]):
            names.remove(name)
            with contextlib.suppress(OSError):
                self._path(cell, name).unlink()

    def _read(self, cell: Cell, name: str) -> bytes:
        """Return a file's data, or nothing if it is missing or damaged."""
        if name not in self._files[self._key(cell)]:
            return b""
        try:
            content = (path := self._path(cell, name)).read_bytes()
        except OSError:
            return b""
        data = content[4:]
        return data if content[:4] == _checksum(path.name, data) else b""

    def _write(self, cell: Cell, name: str, data: bytes) -> bool:
        try:
            path = self._path(cell, name)
            write_whole(path, _checksum(path.name, data), data, durable=False)
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"Cannot write to the store {self.folder}: {error}. The study goes on, but "
                    "an interruption would lose the work from here on.",
                    stacklevel=1,
                )
            return False
        self._files[self._key(cell)].add(name)
        return True


class DryRun(Store):
    """Answers every task with ones, which gives a result's shapes without running anything."""

    def __init__(self) -> None:
        pass

    def has_finished(self, cell: Cell, runs: range) -> bool:
        return True

    def load_start(self, cell: Cell, runs: range) -> CellResults:
        return jax.tree.map(np.ones_like, _blank_finished(cell, len(runs)))
