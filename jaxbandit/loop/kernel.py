"""The compiled loop: over a task's blocks, over chunks of steps, over steps."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.loop import summing
from jaxbandit.loop.chunk import make_chunk
from jaxbandit.loop.plan import LONGEST_CHUNK, KernelShape
from jaxbandit.loop.traced_run import TracedRun
from jaxbandit.vectorize import batching, in_place, philox, variation
from jaxbandit.vectorize.lanes import PATH, SAME, VARIES, Block, Kind, Value, fresh
from jaxbandit.vectorize.program import Program, abstract
from jaxbandit.vectorize.xla import as_one_function, is_one_function


class Stage(NamedTuple):
    """Steps that each block takes in turn: all of them, unless runs can stop."""

    runs: Any  # how many of each config's take part
    since: Any  # the step before its first
    slot: Any  # its first record
    end: Any


class CallArgs(NamedTuple):
    """What one call should do."""

    seed: philox.Seed
    first_run: Any
    stage: Stage
    chunks: Any  # return after this many, so that the host can report progress or stop
    until: Any  # or on reaching this step

    @classmethod
    def of(cls, seed: int, first_run: int, stage: Stage, chunks: int, until: int) -> "CallArgs":
        return cls(
            philox.halves(np.uint64(seed)),
            np.int32(first_run),
            Stage._make(np.asarray(x, np.int32) for x in stage),
            np.int32(chunks),
            np.int32(until),
        )


class LoopState(NamedTuple):
    block: Any  # the current one
    t: Any  # its last step
    slot: Any  # its next record
    carry: list[Any]  # of the current block; if runs can stop, of each block along a first axis
    sums: Any  # (configs, records, 3, curves): a shift, and the sums of x - shift and of its square
    totals: Any  # (blocks, totals, lanes)
    snapshots: Any  # by name, each (blocks, records, ..., lanes) in its own type
    runs: Any = None  # if runs can stop, (blocks, lanes): which run each lane holds
    after_stop: Any = None  # and (blocks, numbers, lanes): what each records after its stop


def padded_records(record_at: np.ndarray, kernel_shape: KernelShape) -> np.ndarray:
    """Pad the recorded steps to the kernel's size with step 0, which never comes."""
    steps = np.zeros(1 + kernel_shape.records + LONGEST_CHUNK, np.int32)
    steps[1 : 1 + len(record_at)] = record_at
    return steps


def empty_state(run: TracedRun, kernel_shape: KernelShape, kinds: list[Kind]) -> LoopState:
    zero = np.int32(0)
    records = kernel_shape.records + LONGEST_CHUNK  # a last chunk may hang over the end
    carry = [
        np.zeros((*var.shape, kernel_shape.lanes) if kind is VARIES else var.shape, var.dtype)
        for var, kind in zip(run.start.outputs, kinds, strict=True)
    ]
    loop = LoopState(
        zero,
        zero,
        zero,
        carry,
        np.zeros((kernel_shape.configs, records, 3, run.curves.size)),
        np.zeros((kernel_shape.blocks, run.totals.size, kernel_shape.lanes)),
        run.snapshots.zeros((kernel_shape.blocks, records), (kernel_shape.lanes,)),
    )
    if run.after_stop is None:
        return loop
    return loop._replace(
        carry=[np.zeros((kernel_shape.blocks, *x.shape), x.dtype) for x in carry],
        runs=np.zeros((kernel_shape.blocks, kernel_shape.lanes), np.uint32),
        after_stop=np.zeros(
            (kernel_shape.blocks, sum(x.size for x in run.after_stop.outputs), kernel_shape.lanes)
        ),
    )


def _places(run: TracedRun, kernel_shape: KernelShape) -> np.ndarray:
    """Return the place of each lane's run in its block."""
    return np.arange(kernel_shape.width) if run.can_stop else philox.lane_order(kernel_shape.width)


class Kernel:
    """Builds `advance(numbers, record_at, call_args, loop) -> loop`. Needs 64-bit types."""

    def __init__(self, run: TracedRun, kernel_shape: KernelShape, hinted: bool = True) -> None:
        self.run, self.kernel_shape, self.hinted = (
            run,
            kernel_shape,
            hinted and kernel_shape.on_cpu and kernel_shape.rewrite,
        )
        self.chunk = make_chunk(run, kernel_shape)
        self.evaluate = batching.evaluate if kernel_shape.rewrite else batching.evaluate_plainly
        self.given = [
            VARIES if i in kernel_shape.varied else SAME for i in range(len(run.start.inputs) - 1)
        ]
        self.key_kind = SAME if kernel_shape.lanes == 1 else PATH  # a run alone has no lane axis
        constants = [*self.given, self.key_kind]
        self.kinds = [VARIES] * len(run.start.outputs)
        if kernel_shape.rewrite:
            counts_and_rows = [SAME] * 3 + [VARIES] * len(self.chunk.rows)

            def after_chunk(carry: list[Kind]) -> list[Kind]:
                steady = variation.infer(self.chunk.prelude, constants + carry)
                return variation.infer(
                    self.chunk.program, constants + steady + counts_and_rows + carry
                )

            self.kinds = variation.settle(variation.infer(run.start, constants), after_chunk)

    def arguments(self) -> tuple[Any, ...]:
        """Return example arguments for `advance`."""
        kernel_shape, numbers = self.kernel_shape, abstract(self.run.start.inputs[:-1])
        for i in kernel_shape.varied:
            numbers[i] = numbers[i].update(shape=(*numbers[i].shape, kernel_shape.configs))
        call_args = CallArgs.of(0, 0, Stage([0] * kernel_shape.configs, 0, 0, 0), 0, 0)
        return (
            numbers,
            padded_records(np.zeros(0), kernel_shape),
            call_args,
            empty_state(self.run, kernel_shape, self.kinds),
        )

    def advance(self, *args: Any) -> LoopState:
        if self.hinted and not is_one_function(self.chunk.program):
            return as_one_function(self._advance, *args)
        return self._advance(*args)

    def _advance(
        self, numbers: list[Array], record_at: Array, call_args: CallArgs, loop: LoopState
    ) -> LoopState:
        numbers = [
            jnp.repeat(x, self.kernel_shape.width, -1) if kind is VARIES else x
            for x, kind in zip(numbers, self.given, strict=True)
        ]

        def unfinished(state: tuple[Array, LoopState]) -> Array:
            budget, now = state
            has_runs = now.block * self.kernel_shape.width < call_args.stage.runs.max()
            return (budget > 0) & has_runs & (now.t < call_args.until)

        def one_block(state: tuple[Array, LoopState]) -> tuple[Array, LoopState]:
            return self._block(numbers, record_at, call_args, *state)

        return lax.while_loop(unfinished, one_block, (call_args.chunks, loop))[1]

    def _block(
        self,
        numbers: list[Array],
        record_at: Array,
        call_args: CallArgs,
        budget: Array,
        loop: LoopState,
    ) -> tuple[Array, LoopState]:
        run, kernel_shape, zero = self.run, self.kernel_shape, np.int32(0)
        index, stage, length = loop.block, call_args.stage, self.chunk.length
        first_run = (call_args.first_run + index * kernel_shape.width).astype(np.uint32)
        chosen, before = None, loop.carry
        if run.can_stop:
            chosen, *before = (x[index] for x in (loop.runs, *loop.carry))
        block = Block(
            kernel_shape.lanes,
            call_args.seed,
            first_run,
            kernel_shape.on_cpu,
            chosen,
            kernel_shape.configs,
        )
        runs = jnp.clip(stage.runs - index * kernel_shape.width, 0, kernel_shape.width)
        padding = _places(run, kernel_shape).astype(np.int32)[None] >= runs[:, None]
        block.real = block.stored(jnp.where(padding, np.uint64(0), ~np.uint64(0)))

        key = (
            philox.key(call_args.seed, 0, block.runs[0]) if self.key_kind is SAME else jnp.uint64(0)
        )

        def call(program: Program, given: list[Value], carry: list[Array]) -> list[Value]:
            args = [*map(Value, numbers, self.given), Value(key, self.key_kind)]
            args += fresh(given)
            return self.evaluate(block, program, [*args, *map(Value, carry, self.kinds)])

        def as_carry(values: list[Value]) -> list[Array]:
            return list(map(block.convert, values, self.kinds))

        def start() -> list[Array]:
            return as_carry(call(run.start, [], []))

        def one_chunk(state: tuple[Array, LoopState, list[Array]]) -> Any:
            budget, (_, t, slot, carry, sums, totals, snapshots, *_), scratch = state
            steps = jnp.minimum(length, call_args.until - t)
            ends = lax.dynamic_slice(record_at, (slot,), (length + 1,))
            given = [*steady, Value(t), Value(steps), Value(ends)]
            out = call(self.chunk.program, given + [Value(x, VARIES) for x in scratch], carry)
            curves, kept = out[len(carry)], list(map(block.lanes, out[len(carry) + 1 :]))
            rows = [scratch[0] if kernel_shape.in_rounds else block.lanes(curves), *kept]
            filled = jnp.sum((t < ends) & (ends <= t + steps), dtype=np.int32)
            sums = summing.add_rows(block, sums, curves, slot, filled, runs, index == 0)
            snapshots = {
                name: lax.dynamic_update_slice(
                    table, x[None], (index, slot, *[zero] * (x.ndim - 1))
                )
                for (name, table), x in zip(snapshots.items(), kept, strict=True)
            }
            now = LoopState(index, t + steps, slot + filled, as_carry(out), sums, totals, snapshots)
            return budget - 1, now, rows

        carry = lax.cond(loop.t == 0, start, lambda: before)
        steady = call(self.chunk.prelude, [], carry)
        scratch = [jnp.zeros((*x.shape, kernel_shape.lanes), x.dtype) for x in self.chunk.rows]
        chunks = functools.partial(
            lax.while_loop, lambda state: (state[0] > 0) & (state[1].t < call_args.until), one_chunk
        )
        state = budget, loop._replace(carry=carry, runs=None, after_stop=None), scratch
        # Large arrays can make XLA give up on the whole, but it need not give up on this part.
        is_marked = self.hinted and any(map(in_place.is_large, carry))
        budget, now, _ = as_one_function(chunks, state) if is_marked else chunks(state)

        def stored(table: Array, values: list[Value]) -> Array:
            packed = summing.packed(list(map(block.lanes, values)), kernel_shape.lanes)
            return lax.dynamic_update_index_in_dim(table, packed, index, 0)

        now = now._replace(totals=stored(now.totals, call(run.finish, [], now.carry)))
        if run.after_stop:
            span = jnp.diff(lax.dynamic_slice(record_at, (now.slot,), (2,)))[0].astype(np.int32)
            now = now._replace(
                carry=[
                    lax.dynamic_update_index_in_dim(every, own, index, 0)
                    for every, own in zip(loop.carry, now.carry, strict=True)
                ],
                runs=loop.runs,
                after_stop=stored(loop.after_stop, call(run.after_stop, [Value(span)], now.carry)),
            )
        going = now.t < stage.end
        return budget, now._replace(
            block=index + ~going,
            t=jnp.where(going, now.t, stage.since),
            slot=jnp.where(going, now.slot, stage.slot),
        )
