"""Running tasks on any `concurrent.futures.Executor`.

An executor cannot address a worker. So a batch first travels without its large arrays, and a
worker that lacks them says so. One batch then goes again with the arrays, and the others that
this worker turned down wait until some batch has ended.
"""

import collections
import concurrent.futures as futures
import contextlib
import functools
import os
import threading
import uuid
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbandit.core.progress_bar import Progress
from jaxbandit.execution import machine, pickling
from jaxbandit.execution.cell import Cell, Job
from jaxbandit.execution.compiling import traced_run
from jaxbandit.execution.pausing import Paused
from jaxbandit.execution.task import Control, compute
from jaxbandit.execution.workers import Ended, Task, Workers
from jaxbandit.loop.freshness import CodeVersion, known
from jaxbandit.loop.plan import TASK_STEPS, Accelerators
from jaxbandit.loop.run_results import RunResults
from jaxbandit.vectorize.program import OPAQUE

_FORKS = (
    "This executor forks, which JAX does not survive. Make the pool with "
    'mp_context=multiprocessing.get_context("spawn").'
)
_PROCESS = uuid.uuid4().hex, os.getpid()  # a fork inherits both
_KEPT_BYTES = 2**30  # of arrays on a worker
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_CARDS: weakref.WeakKeyDictionary[futures.Executor, Accelerators | None] = (
    weakref.WeakKeyDictionary()
)


class MissingArrays(NamedTuple):
    worker: str
    digests: frozenset[str]


class Request(NamedTuple):
    tasks: list[tuple[bytes, range, Paused | None]]
    digests: frozenset[str]
    arrays: dict[str, np.ndarray]
    checkpoints: bool
    client: tuple[str, int]
    nonce: str  # Dask answers a call that it has seen with the earlier future, failed or not


def require_usable(executor: object) -> None:
    if not isinstance(executor, futures.Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, got {executor!r}. "
            "For Dask, pass client.get_executor()."
        )
    context = getattr(executor, "_mp_context", None)  # a pool has no public way to tell
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(_FORKS)


@contextlib.contextmanager
def _sharing_cards() -> Iterator[None]:
    """Keep a JAX that starts now, here or in a new process, from taking 75% of a card at once."""
    is_new = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        yield
    finally:
        if is_new:
            os.environ.pop(_PREALLOCATE, None)


def _own_card(client: tuple[str, int]) -> Accelerators | None:
    _require_no_fork(client)
    with _sharing_cards():
        return machine.cards()


def workers_cards(executor: futures.Executor) -> Accelerators | None:
    """Ask a worker for its card, once for each executor. A pool's workers share this machine's."""
    if executor not in _CARDS:
        with _sharing_cards():
            asked = executor.submit(_own_card, _PROCESS)
        sharers = getattr(executor, "_max_workers", 1)  # a pool has no public way to tell
        card = asked.result()
        _CARDS[executor] = card and Accelerators(1, card.free_bytes // max(sharers // 2, 1))
    return _CARDS[executor]


def _require_no_fork(client: tuple[str, int]) -> None:
    if client == _PROCESS and os.getpid() != _PROCESS[1]:
        raise RuntimeError(_FORKS)


class Remote(Workers):
    batch_steps, window = 16 * TASK_STEPS, 512

    def __init__(self, executor: futures.Executor, progress_bar: Progress) -> None:
        super().__init__(progress_bar)
        self.executor, self.large_arrays = executor, pickling.LargeArrays()
        self.pack = functools.lru_cache(maxsize=self.window)(self._pack)
        self.carriers: dict[tuple[str, str], Task] = {}  # by worker and digest
        self.waiting: list[list[Task]] = []

    def _pack(self, cell: Cell) -> tuple[bytes, set[str]]:
        return pickling.dumps((cell.job, cell.run.fingerprint), self.large_arrays)

    def submit(self, batch: list[Task], carrying: frozenset[str] = frozenset()) -> None:
        payloads, needed = zip(*(self.pack(task.cell) for task in batch), strict=True)
        request = Request(
            [
                (payload, task.runs, task.paused)
                for payload, task in zip(payloads, batch, strict=True)
            ],
            frozenset().union(*needed),
            {name: self.large_arrays.arrays[name] for name in carrying},
            batch[0].stored,
            _PROCESS,
            uuid.uuid4().hex,
        )
        with _sharing_cards():  # a pool starts its processes as it needs them
            self.pending[self.executor.submit(serve, request)] = batch

    def ended(self, seconds: float) -> list[Ended]:
        ended = []
        for batch, answer in super().ended(seconds):
            self.carriers = {k: task for k, task in self.carriers.items() if task is not batch[0]}
            if not isinstance(answer, MissingArrays):
                ended.append((batch, answer))
            elif all((answer.worker, name) in self.carriers for name in answer.digests):
                self.waiting.append(batch)
            else:
                self.carriers |= {(answer.worker, name): batch[0] for name in answer.digests}
                everything = frozenset().union(*(self.pack(task.cell)[1] for task in batch))
                self.submit(batch, everything)
        if ended or not self.pending:
            waiting, self.waiting = self.waiting, []
            for batch in waiting:
                self.submit(batch)
        return ended


_ARRAYS: collections.OrderedDict[str, np.ndarray] = collections.OrderedDict()
_LOCK = threading.Lock()


def _arrays_for(request: Request) -> dict[str, np.ndarray]:
    """Take in the request's arrays, and return those it needs that this worker now has."""
    with _LOCK:
        _ARRAYS.update(request.arrays)
        found = {name: _ARRAYS.pop(name) for name in request.digests if name in _ARRAYS}
        while sum(array.nbytes for array in _ARRAYS.values()) > _KEPT_BYTES:
            _ARRAYS.popitem(last=False)
        _ARRAYS.update(found)
    return found


def _unpack(payload: bytes, arrays: dict[str, np.ndarray], converted: dict) -> Cell:
    """Rebuild a cell. Unpickled functions are new objects, so its fingerprint finds its trace."""
    job: Job
    job, fingerprint = pickling.loads(payload, arrays)
    numbers, static = job.parts.split(job.options.precision, converted)
    if (run := known(fingerprint)) is None:
        run = traced_run(CodeVersion(), job.name, job.parts, static, job.options)
        if run.fingerprint != fingerprint and not fingerprint.startswith(OPAQUE):
            raise RuntimeError(
                f"{job.name} is a different program on a worker. Install the same versions of "
                "jaxbandit, JAX and your own modules there, and restart the workers after an edit."
            )
    return Cell(job, run, numbers)


def serve(request: Request) -> list[RunResults | Paused | None] | MissingArrays:
    """Do a request's tasks on an executor's worker."""
    _own_card(request.client)  # which starts JAX
    arrays = _arrays_for(request)
    if lacking := request.digests - arrays.keys():
        return MissingArrays(_PROCESS[0] + str(os.getpid()), lacking)
    converted: dict = {}
    unpack = functools.cache(lambda payload: _unpack(payload, arrays, converted))
    work = [(unpack(payload), runs, paused) for payload, runs, paused in request.tasks]
    device = machine.device_for(work[0][0].job.plan.kernel_shape.on_cpu)
    return compute(work, device, Control(lambda _: None, threading.Event(), request.checkpoints))
