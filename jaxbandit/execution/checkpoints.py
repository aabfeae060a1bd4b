"""A folder of finished tasks, each named by everything that decides its numbers."""

import collections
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

from jaxbandit.core.files import replacing
from jaxbandit.execution.cell import Cell
from jaxbandit.execution.workers import local_devices
from jaxbandit.loop.tally import Tally

_NAME = re.compile(r"([0-9a-f]{32}-\d+)-(\d+)\.tally")


@functools.cache
def _engine_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _checksum(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(4, "little")


class Store:
    """A file is a checksum and float64 numbers. One that fails its check is computed again."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"store must be a folder, but {self.folder} is a file.")
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise ValueError(f"The store folder {self.folder} cannot be written to.")
        self._stored_runs = collections.defaultdict(set)
        for match in filter(None, map(_NAME.fullmatch, os.listdir(self.folder))):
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
        stem, plan, run = self._stem(cell, runs), cell.job.plan, cell.compiled.run
        fewer = [
            n for n in self._stored_runs.get(stem, ()) if n < len(runs) and n % plan.width == 0
        ]
        for count in (len(runs), *sorted(fewer, reverse=True)):
            name = f"{stem}-{count}.tally"
            try:
                content = (self.folder / name).read_bytes()
            except OSError:
                continue
            shapes = [
                (plan.records, 3, run.curves.size),
                (count, run.totals.size),
                (count, plan.records, run.snapshots.size),
            ]
            ends, data = np.cumsum([math.prod(shape) for shape in shapes]), content[4:]
            if len(data) == 8 * ends[-1] and content[:4] == _checksum(name, data):
                parts = np.split(np.frombuffer(data, "<f8"), ends[:-1])
                return Tally(*map(np.reshape, parts, shapes))
        return None

    def save(self, cell: Cell, runs: range, tally: Tally) -> None:
        name = f"{self._stem(cell, runs)}-{len(runs)}.tally"
        data = b"".join(array.astype("<f8", copy=False).tobytes() for array in tally)
        try:
            with replacing(self.folder / name) as temporary:
                temporary.write_bytes(_checksum(name, data) + data)
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"Cannot write to the store {self.folder}: {error}. The study goes on, but "
                    "an interruption would lose the work from here on.",
                    stacklevel=1,
                )
