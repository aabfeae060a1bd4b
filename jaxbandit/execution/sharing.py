"""Cells that share a block on an accelerator: its members. Their numbers then vary by lane."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxbandit.execution.cell import Cell
from jaxbandit.loop.kernel import LoopState
from jaxbandit.loop.plan import Frame, power_above
from jaxbandit.vectorize.lanes import VARIES, Kind

_BY_LANE = 256  # the most numbers of an array that each lane may have for itself


def groups(cells: Iterable[Cell]) -> Iterator[list[Cell]]:
    """The cells that run together, in groups of even size."""
    alike = collections.defaultdict(list)
    for cell in cells:
        large = (id(x) for x in cell.numbers if x.size > _BY_LANE)
        alike[(cell.run, *large) if cell.job.plan.together > 1 else cell].append(cell)
    for members in alike.values():
        count = math.ceil(len(members) / members[0].job.plan.together)
        size = math.ceil(len(members) / count)
        yield from (members[first : first + size] for first in range(0, len(members), size))


def frame_of(members: Sequence[Cell]) -> Frame:
    """Its places are a power of two, so that groups of nearly the same size compile once."""
    frame = members[0].job.plan.frame
    if len(members) == 1:
        return frame
    columns = enumerate(zip(*(cell.numbers for cell in members), strict=True))
    varied = (i for i, x in columns if x[0].size <= _BY_LANE and len({v.tobytes() for v in x}) > 1)
    return frame._replace(members=power_above(len(members)), varied=tuple(varied))


def filled(members: Sequence[Any], frame: Frame) -> list[Any]:
    """The spare places repeat the first member."""
    return [*members, *[members[0]] * (frame.members - len(members))]


def numbers_of(members: Sequence[Cell], frame: Frame) -> list[np.ndarray]:
    numbers = list(members[0].numbers)
    for i in frame.varied:
        numbers[i] = np.stack([cell.numbers[i] for cell in filled(members, frame)], -1)
    return numbers


def own_lanes(array: Any, frame: Frame, member: int) -> np.ndarray:
    return np.asarray(array)[..., member * frame.width : (member + 1) * frame.width]


def _each_array(by_lane: Any, shared: Any, kinds: list[Kind], *loops: LoopState) -> LoopState:
    carries = zip(kinds, *(loop.carry for loop in loops), strict=True)
    names = "totals", "snapshots", *(() if loops[0].runs is None else ("runs", "remains"))
    return loops[0]._replace(
        carry=[(by_lane if kind is VARIES else shared)(*x) for kind, *x in carries],
        **{name: by_lane(*(getattr(loop, name) for loop in loops)) for name in names},
    )


def own_part(loop: LoopState, kinds: list[Kind], frame: Frame, member: int) -> LoopState:
    """The state as if that member were alone, on the host."""
    part = _each_array(lambda x: own_lanes(x, frame, member), np.asarray, kinds, loop)
    return part._replace(sums=np.asarray(loop.sums)[member])


def joined(parts: Sequence[LoopState], kinds: list[Kind], frame: Frame) -> LoopState:
    if frame.members == 1:
        return parts[0]._replace(sums=parts[0].sums[None])
    parts = filled(parts, frame)
    loop = _each_array(lambda *x: np.concatenate(x, -1), lambda *x: x[0], kinds, *parts)
    return loop._replace(sums=np.stack([part.sums for part in parts]))
