"""Compile for an H100 on a machine without one, and count what it would launch. It times nothing.

It runs as a process of its own, which prints JSON.
"""

import collections
import functools
import json
import math
import re
import sys
import time
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from scipy import stats

import jaxbandit as jb
from benchmarks.catalogue import AGENTS, CONTEXTUAL_AGENTS, ENVIRONMENTS, SEVERAL_ARMS
from benchmarks.measuring import SIX, figure_agents, problem
from jaxbandit import agents
from jaxbandit.execution import machine, sharing
from jaxbandit.execution.checkpoints import DryRun
from jaxbandit.loop.kernel import Kernel
from jaxbandit.loop.plan import Accelerators
from jaxbandit.loop.settings import engine_settings

_H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
_FREE_BYTES = 60 * 10**9  # JAX takes three quarters of a card
_NO_KERNEL = set("parameter get-tuple-element tuple constant bitcast opt-barrier".split())
_CALLED = {"while": r"body=\S+", "conditional": r"_computation.*", "call": r"to_apply=\S+"}
_REDUCING = {"reduce", "reduce-window", "dot", "custom-call"}
_SLICING = {"slice", "dynamic-slice", "gather"}
_IN_PLACE = {"dynamic-update-slice": 1, "scatter": -1}  # and which operand is written
_REJECTED = 0.02  # of gamma proposals, at the small shapes that most arms keep
_STEPS = 1000


@functools.cache
def _card():
    found = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    return jax.NamedSharding(jax.sharding.Mesh(found.devices, "card"), jax.P())


class _Noting(DryRun):
    """Runs nothing, and notes the study's cells."""

    def __init__(self):
        self.cells = []

    def has_finished(self, cell, runs):
        self.cells.append(cell)
        return True


def _compiled(run, frame):
    with engine_settings():
        kernel = Kernel(run, frame)
        there = functools.partial(jax.ShapeDtypeStruct, sharding=_card())
        args = jax.tree.map(lambda x: there(x.shape, x.dtype), kernel.arguments())
        return jax.jit(kernel.advance).lower(*args).compile(), kernel.chunk.length


class Counts(NamedTuple):
    kernels: float = 0
    waits: float = 0  # times that the host reads a loop's or a branch's test
    bytes: float = 0  # that kernels read and write

    def plus(self, other, times=1):
        return Counts(*(a + times * b for a, b in zip(self, other, strict=True)))


class _Instruction(NamedTuple):
    name: str
    size: int  # of its result, in bytes
    kind: str
    operands: list[str]
    rest: str


def _parsed(line):
    name, result, kind, rest = re.match(
        r"\s*(?:ROOT )?(%\S+) = (.*?) ([a-z-]+)\((.*)", line
    ).groups()
    size = sum(
        math.prod(map(int, filter(None, shape.split(",")))) * int(bits or 8) // 8
        for bits, shape in re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", result)
    )
    return _Instruction(name, size, kind, re.findall(r"%[\w.-]+", rest.partition(")")[0]), rest)


def retry_rounds(lanes, draws, rejected):
    """The rounds until the unluckiest lane has all its draws, if each round retries one of them."""
    return stats.nbinom.isf(math.log(2) / lanes, draws, 1 - rejected)


class _Module:
    """Optimised HLO. A copy counts as a kernel, and a loop of unknown length as `rounds`."""

    def __init__(self, text, rounds):
        found = re.findall(r"^(ENTRY )?(%\S+) \(.*?\{\n(.*?)^\}", text, re.M | re.S)
        self.rounds = rounds
        self.bodies = {
            "ENTRY" if entry else name: [_parsed(x) for x in body.splitlines() if " = " in x]
            for entry, name, body in found
        }
        self.sizes = {x.name: x.size for body in self.bodies.values() for x in body}

    def _touched(self, body, name, size):
        """The bytes that a fusion reads of a value: only some, if it slices or overwrites it."""
        total = 0
        for reader in (x for x in body if name in x.operands):
            if reader.kind in ("bitcast", "reshape"):
                total += self._touched(body, reader.name, size) or size * (reader is body[-1])
            elif reader.kind in _SLICING and reader.operands[0] == name:
                total += reader.size
            elif not (reader.kind in _IN_PLACE and reader.operands[0] == name):
                total += size
        return min(total, size)

    def moved(self, kernel):
        """The bytes that one kernel reads and writes."""
        called = re.search(r"calls=(%[\w.-]+)", kernel.rest)
        body = self.bodies[called[1]] if called else [kernel]
        inputs = [x.name for x in body if x.kind == "parameter"] if called else kernel.operands
        kept = sum(
            x.size - self.sizes[x.operands[_IN_PLACE[x.kind]]] for x in body if x.kind in _IN_PLACE
        )
        # Without a reduction, it reads at most one number of each input for each that it writes.
        most = math.inf if any(x.kind in _REDUCING for x in body) else 8 * kernel.size
        read = (min(self._touched(body, x, self.sizes[x]), most) for x in inputs)
        return max(kernel.size - kept, 0) + sum(read)

    def _inner(self, kind, rest):
        """The computations that an instruction runs."""
        named = re.search(_CALLED[kind], rest)[0].partition("metadata")[0]
        return [name for name in re.findall(r"%[\w.-]+", named) if name in self.bodies]

    def parts(self):
        """The body of the loop over chunks, and its branches for a broken and a whole chunk."""

        def within(name, wanted):
            return [self._inner(x.kind, x.rest) for x in self.bodies[name] if x.kind == wanted]

        ((block,),) = within("ENTRY", "while")
        ((chunk, broken, whole),) = (
            (chunk, *branches)
            for (chunk,) in within(block, "while")
            for branches in within(chunk, "conditional")
            if all(within(branch, "while") for branch in branches)
        )
        return chunk, broken, whole

    def count(self, name, skipping=None):
        total = Counts()
        for instruction in self.bodies[name]:
            kind, rest = instruction.kind, instruction.rest
            if kind in _CALLED:
                inner = [self.count(x, skipping) for x in self._inner(kind, rest) if x != skipping]
                rounds = re.search(r'known_trip_count":\{"n":"(\d+)', rest)
                times = int(rounds[1]) if rounds else self.rounds if kind == "while" else 1
                total = total.plus(max(inner, default=Counts()), times)
                tests = 0 if rounds or kind == "call" else times + (kind == "while")
                total = total.plus(Counts(kind == "while", 1), tests)
            elif kind not in _NO_KERNEL and not kind.endswith("-done"):
                total = total.plus(Counts(1, 0, self.moved(instruction)))
        return total


def census(contenders, env, runs=2**18):
    noting = _Noting()
    with mock.patch.object(machine, "cards", lambda: Accelerators(1, _FREE_BYTES)):
        jb.simulate(contenders, env, runs=runs, steps=_STEPS, store=noting, progress=False)
    blocks = collections.Counter()
    for group in sharing.groups(noting.cells):
        frame = sharing.kernel_shape_of(group)
        blocks[group[0].run, frame] += math.ceil(runs / frame.width)
    row, steps = collections.Counter(), blocks.total() * _STEPS
    for (run, frame), count in blocks.items():
        started = time.perf_counter()
        compiled, length = _compiled(run, frame)
        seconds, text = time.perf_counter() - started, compiled.as_text()
        module = _Module(text, retry_rounds(frame.lanes, 2 * env.arms, _REJECTED))
        (chunk, broken, whole), chunks = module.parts(), count * _STEPS / length
        within = Counts().plus(module.count(whole), chunks / steps)
        total = Counts().plus(_Module(text, 1).count("ENTRY", chunk), count)
        each_chunk = module.count(chunk, broken).plus(Counts(1, 1))
        total = total.plus(each_chunk, chunks)
        row.update(
            {
                "kernels a step": within.kernels,
                "host waits a step": within.waits,
                "bytes for a run's step": each_chunk.bytes * chunks / steps / frame.lanes,
                "blocks": count,
                "kernels in all": total.kernels,
                "host waits in all": total.waits,
                "compiling, s": seconds,
            }
        )
        sizes = compiled.memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
        row["GB a block"] = max(row["GB a block"], held / 1e9)
    return row


def _studies():
    testbed, grid = problem(False), functools.partial(jb.grid, agents.EpsilonGreedy)
    yield "one agent, 10⁶ runs", agents.EpsilonGreedy(), testbed, 10**6
    yield "1,000 configurations × 1,000 runs", grid(epsilon=np.linspace(0, 1, 1000)), testbed, 1000
    yield "figure 2.6", figure_agents(), testbed, 2000
    for name, (agent, _, bernoulli) in SIX.items():
        yield f"headline: {name}", agent, problem(bernoulli)
    for agent in AGENTS:
        yield repr(agent), agent, problem(True)
    for agent in CONTEXTUAL_AGENTS:
        name = "Cases" if isinstance(agent, agents.PerContext) else "LogisticMeans"
        yield repr(agent), agent, ENVIRONMENTS[name]
    for name, env in ENVIRONMENTS.items():
        yield f"UCB in {name}", agents.UCB(), env
    for agent, env in SEVERAL_ARMS:
        yield f"{agent!r} in {type(env).__name__}", agent, env


def main():
    rows = {}
    for name, *study in _studies():
        print(name, file=sys.stderr)  # the last one printed is the one that failed
        rows[name] = census(*study)
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
