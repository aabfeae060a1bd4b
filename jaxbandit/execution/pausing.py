"""Turns an unfinished task into bytes for a checkpoint, and back."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.execution.calls import LoopCaller, TaskState
from jaxbandit.loop.kernel import Stage
from jaxbandit.vectorize.lanes import VARIES


class Paused(NamedTuple):
    """One cell's part of an unfinished task."""

    loop: bytes
    steps: int  # done, over all its runs


def _layout(caller: LoopCaller) -> list[int]:
    return [caller.kernel_shape.width, *(kind is VARIES for kind in caller.compiled.kinds)]


def _arrays(caller: LoopCaller, state: TaskState, config: int) -> Any:
    """Return a config's state, starting with what all configs must have in common."""
    counts, *stage = state.stage
    common = np.array([*stage, state.loop.block, state.loop.t, *_layout(caller)], np.int64)
    pool = state.stopped[config] if state.stopped else None
    return common, np.int64(counts[config]), caller.own_part(state, config), pool


def bytes_of(caller: LoopCaller, state: TaskState) -> int:
    """Return the size of one config's checkpoint."""
    return sum(x.nbytes for x in jax.tree.leaves(_arrays(caller, state, 0)))


def pause(caller: LoopCaller, state: TaskState) -> list[Paused]:
    def paused(config: int) -> Paused:
        data = as_bytes(_arrays(caller, state, config))
        return Paused(data, caller.steps_done(state, config))

    return list(map(paused, range(len(caller.cells))))


def resume(caller: LoopCaller, start: TaskState, paused: Sequence[Paused | None]) -> TaskState:
    """Return the paused state, or `start` if configs that were paused apart do not fit together."""
    saved = [own.loop for own in paused if own]
    if not saved or list(map(len, saved)) != [bytes_of(caller, start)] * len(paused):
        return start
    like = _arrays(caller, start, 0)
    common, counts, parts, stopped = zip(*(from_bytes(x, like) for x in saved), strict=True)
    since, slot, end, _, _, *layout = common[0].tolist()
    if np.ptp(common, 0).any() or layout != _layout(caller):
        return start
    stage = Stage(list(map(int, counts)), since, slot, end)
    return TaskState(stage, caller.joined(parts), list(stopped) if start.stopped else [])


def as_bytes(arrays: Any) -> bytes:
    return b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(arrays))


def from_bytes(data: bytes, like: Any) -> Any:
    """Read arrays with the shapes and types of these, or return None if the size does not fit."""
    if len(data) != sum(x.nbytes for x in jax.tree.leaves(like)):
        return None
    source = io.BytesIO(data)
    return jax.tree.map(
        lambda x: np.frombuffer(source.read(x.nbytes), x.dtype).reshape(x.shape).copy(), like
    )
