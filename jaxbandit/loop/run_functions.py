"""What one run does at its start, at each step and at its end, with its recording and checks."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.actions import has_repeats, is_one_arm
from jaxbandit.core.agent import Pull
from jaxbandit.core.bookkeeping import trimmed_state
from jaxbandit.core.interaction import (
    Interaction,
    States,
    Step,
    in_present_precision,
)
from jaxbandit.core.recorder import Named
from jaxbandit.core.states import cast_like, conformed, settled, whole
from jaxbandit.loop import faults
from jaxbandit.loop.freshness import is_built_in
from jaxbandit.loop.overflow import Guard
from jaxbandit.loop.participants import Participants
from jaxbandit.loop.traced_run import RunOptions
from jaxbandit.recording.names import checked_finals
from jaxbandit.vectorize.program import Program, trace


class Carry(NamedTuple):
    states: States
    recorded: tuple[Any, ...]
    window: Named  # sums for the interval means, since the last recorded step
    monitor: Any
    frozen: list[Any]  # those leaves of the agent's state that are read after a stop; else None
    stopped_at: Array
    horizon: Array
    top_arm: Array  # the highest arm chosen; unsigned, so that a negative one is higher still
    bad_leaf: Array  # the agent's state leaf that held a NaN, from 1; beyond those, other faults


class RunFunctions:
    """The run's functions. Users' code is traced in its side's precision, the rest in 64 bits."""

    def __init__(
        self,
        parts: Participants,
        key: Array,
        options: RunOptions,
        adapters: dict[str, Any],
        sources: dict[str, int],
    ) -> None:
        self.parts, self.key, self.options, self.sources = parts, key, options, sources
        self.interaction = Interaction(
            parts.agent, parts.env, options.steps, options.precision, **adapters
        )

    def start(self) -> Carry:
        program, shapes = trace(self._start)
        traced = jax.tree.unflatten(structure := jax.tree.structure(shapes), program.outputs)
        outputs, fault = self._guarded(program, [], None, (jax.tree.leaves(traced.states.env), []))
        return _flag_numbers(jax.tree.unflatten(structure, outputs), fault)

    def _start(self) -> Carry:
        parts, precision, none = self.parts, self.options.precision, jnp.int32(0)
        states, shapes = self.interaction.start(self.key)
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        blank, steps = zeros._replace(agent=parts.agent, arms=parts.env.arms), self.options.steps
        recorded = settled(
            tuple(
                recorder.first_record(whole(states.agent), blank, steps)
                for recorder in parts.recorders
            ),
            lambda recorded: self._recorded(recorded, states.agent, blank),
        )
        monitor, frozen = (), [None] * len(jax.tree.leaves(states.agent))
        if parts.stop:
            with jax.enable_x64(precision.stop):
                pull = Pull(blank.arm, blank.reward, blank.t, self.interaction.agent_key(self.key))
                monitor = trimmed_state(
                    parts.stop, parts.stop.init(parts.env.arms, steps), precision.needs
                )
                monitor = settled(monitor, lambda m: self._watched(m, pull, blank))
        if parts.can_stop:
            read = trace(self._reports, states.agent, recorded, self.key)[0]
            leaves = zip(jax.tree.leaves(states.agent), read.inputs, strict=False)
            frozen = [leaf if var in read.used else None for leaf, var in leaves]
        interval_means = self._interval_means(states.agent, blank)
        window = {name: jnp.zeros(value.shape) for name, value in interval_means.items()}
        return Carry(
            states, recorded, window, monitor, frozen, none, jnp.int32(steps), jnp.uint32(0), none
        )

    def _recorded(self, recorded: tuple[Any, ...], state: Any, step: Step) -> tuple[Any, ...]:
        return tuple(
            conformed(
                type(recorder).__name__,
                "update",
                record,
                recorder.update(record, whole(state), step),
            )
            for recorder, record in zip(self.parts.recorders, recorded, strict=True)
        )

    def _watched(self, monitor: Any, pull: Pull, step: Step) -> Any:
        stop: Any = self.parts.stop
        chance = None if step.probabilities is None else step.probabilities[pull.arm]
        seen = Pull(
            pull.arm,
            pull.reward.astype(float),
            pull.t.astype(int),
            pull.key,
            chance,
            *in_present_precision((step.context, step.feedback)),
        )
        return conformed(type(stop).__name__, "update", monitor, stop.update(monitor, seen))

    def _verdict(self, monitor: Any, state: Any, pull: Pull, step: Step) -> tuple[Any, Array]:
        """Return the stop rule's new state, and whether it or the agent ends the run."""
        parts, precision, verdicts = self.parts, self.options.precision, []
        if parts.stop:
            with jax.enable_x64(precision.stop):
                monitor = self._watched(monitor, pull, step)
                verdicts.append(jnp.asarray(parts.stop.done(monitor, step.t.astype(int)), bool))
        if parts.agent.offers("done"):
            with jax.enable_x64(precision.agent):
                verdicts.append(jnp.asarray(parts.agent.done(whole(state), step.t), bool))
        chex.assert_rank(
            verdicts, 0, custom_message="`done` gives one bool.", exception_type=TypeError
        )
        return monitor, functools.reduce(jnp.logical_or, verdicts)

    def _reports(self, state: Any, recorded: tuple[Any, ...], key: Array) -> Any:
        pairs = zip(self.parts.recorders, recorded, strict=True)
        return self._finals(state, recorded, key), [
            r.run_snapshots(record, whole(state)) for r, record in pairs
        ]

    def _finals(self, state: Any, recorded: tuple[Any, ...], key: Array) -> Named:
        parts, state, key = self.parts, whole(state), jax.random.fold_in(key, 2**32 - 1)

        def recommend() -> Array:
            with jax.enable_x64(self.options.precision.agent):
                return jnp.asarray(parts.agent.recommend(self.interaction.agent_key(key), state))

        finals: Named = {}
        for place, (recorder, record) in enumerate(zip(parts.recorders, recorded, strict=True)):
            found = recorder.final_values(record, state, key, recommend)
            finals |= checked_finals(recorder, found, finals)
            self.sources |= dict.fromkeys(found, place)
        return finals

    def _merged(self, parts: Iterable[Named]) -> Named:
        """Join the recorders' values, and note which recorder each comes from."""
        merged: Named = {}
        for place, part in enumerate(parts):
            merged |= part
            self.sources |= dict.fromkeys(part, place)
        return merged

    def _interval_means(self, state: Any, step: Step) -> Named:
        return self._merged(
            recorder.interval_means(whole(state), step) for recorder in self.parts.recorders
        )

    def advance(self, carry: Carry, t: Array) -> tuple[Carry, Named, Any]:
        parts = self.parts
        states, step, pull = self.interaction.step(self.key, carry.states, t)
        states = cast_like(carry.states, states)
        interval_means = self._interval_means(states.agent, step)
        recorded = self._recorded(carry.recorded, states.agent, step)
        after = carry._replace(states=states, recorded=cast_like(carry.recorded, recorded))
        if self.options.checks:
            after = self._flag_action(after, step)
            floats = (
                x for x in jax.tree.leaves(pull.context) if jnp.issubdtype(x.dtype, jnp.floating)
            )
            after = _flag_nans(after, [(_leaves(carry), jnp.sum(x - x)) for x in floats])
        if parts.can_stop:
            monitor, done = self._verdict(carry.monitor, states.agent, pull, step)
            active = carry.stopped_at == 0
            interval_means = {
                name: jnp.where(active, value, 0) for name, value in interval_means.items()
            }
            freeze = functools.partial(jnp.where, active)
            after = after._replace(
                recorded=jax.tree.map(freeze, after.recorded, carry.recorded),
                monitor=cast_like(carry.monitor, monitor),
                frozen=[
                    None if old is None else freeze(new, old)
                    for new, old in zip(jax.tree.leaves(states.agent), carry.frozen, strict=True)
                ],
                stopped_at=jnp.where(active & done, t.astype(np.int32), carry.stopped_at),
            )
        return after, interval_means, step.arm

    def _flag_action(self, carry: Carry, step: Step) -> Carry:
        expected = self.parts.env.expected_action()
        if not (expected or (is_one_arm(step.arm) and step.means is not None)):
            return carry
        arm = jnp.where(carry.stopped_at == 0, step.arm, 0) if self.parts.can_stop else step.arm
        carry = carry._replace(top_arm=jnp.maximum(carry.top_arm, arm.astype(np.uint32).max()))
        if expected and expected.distinct:
            return _flag_numbers(carry, has_repeats(step.arm) * np.int32(faults.REPEATED_ARM))
        return carry

    def _guarded(
        self, program: Program, args: Any, carry: Carry | None, sides: Any
    ) -> tuple[list[Any], Any]:
        """Run a program, watching users' whole numbers.

        The environment's work is what leads to the first of `sides` and not to the second.
        """
        if is_built_in(self.parts):
            return program(*args), None
        ops = set(Program.computing(program.inputs, program.ops, sides[0]).ops)
        ops -= set(Program.computing(program.inputs, program.ops, sides[1]).ops)
        made = (var for op in ops for inner in op.walk() for var in inner.outputs)
        draws = {x for x in made if {"categorical", "random_argmax"} & set(x.returned_by)}
        active = carry.stopped_at == 0 if carry and self.parts.can_stop else None
        return Guard(draws, active).run(program, args, jnp.int32(0))

    def step(self, t: Array, span: Array, carry: Carry) -> tuple[Carry, Named]:
        program, shapes = trace(self.advance, carry, t)
        traced = jax.tree.unflatten(structure := jax.tree.structure(shapes), program.outputs)
        checked = _leaves(carry) if self.options.checks else 0
        witnesses = [
            (leaf, witness)
            for leaf in range(checked)  # the agent's state comes first in the carry
            for witness in faults.nan_witnesses(program, leaf, checked, self.options.rewrite)
        ]
        watched = Program(
            program.inputs, program.ops, program.outputs + [var for _, var in witnesses]
        )
        sides = (
            jax.tree.leaves((traced[0].states.env, traced[1]["reward"])),
            jax.tree.leaves(traced[2]),
        )
        outputs, fault = self._guarded(watched, jax.tree.leaves((carry, t)), carry, sides)
        count = len(program.outputs)
        after, interval_means, _ = jax.tree.unflatten(structure, outputs[:count])
        after = _flag_nans(
            after, zip((leaf for leaf, _ in witnesses), outputs[count:], strict=True)
        )
        after = _flag_numbers(after, fault)
        if self.parts.can_stop and self.options.checks:
            # A stopped run may go on for a while, and nothing that it does then counts.
            bad = jnp.where(carry.stopped_at == 0, after.bad_leaf, carry.bad_leaf)
            last = after._replace(bad_leaf=bad)
            bad = lax.cond(after.stopped_at == t, lambda: _flag_state(last).bad_leaf, lambda: bad)
            after = after._replace(bad_leaf=bad)
        after = after._replace(window=jax.tree.map(jnp.add, after.window, interval_means))
        window = {name: jnp.where(span > 0, 0, total) for name, total in after.window.items()}
        return after._replace(window=window), self._curves(after)

    def _curves(self, carry: Carry) -> Named:
        pairs = zip(self.parts.recorders, carry.recorded, strict=True)
        return carry.window | self._merged(recorder.point_values(own) for recorder, own in pairs)

    def snapshots(self, span: Array, curves: Named, carry: Carry) -> Named:
        pairs = zip(self.parts.recorders, carry.recorded, strict=True)
        return self._merged(
            recorder.run_snapshots(own, whole(_last_state(carry))) for recorder, own in pairs
        ) | {
            name: curves[name] / span if name in carry.window else curves[name]
            for name in self.options.per_run
        }

    def after_stop(self, span: Array, carry: Carry) -> list[Any]:
        later = carry._replace(window=jax.tree.map(jnp.zeros_like, carry.window))
        return [(c := self._curves(x), self.snapshots(span, c, x)) for x in (carry, later)]

    def finish(self, carry: Carry) -> Named:
        program, shapes = trace(self._finals, _last_state(carry), carry.recorded, self.key)
        given = jax.tree.leaves((_last_state(carry), carry.recorded, self.key))
        outputs, fault = self._guarded(program, given, None, ([], []))
        parts, totals = self.parts, jax.tree.unflatten(jax.tree.structure(shapes), outputs)
        bad = _flag_state(carry := _flag_numbers(carry, fault)).bad_leaf
        if parts.can_stop:
            stopped = carry.stopped_at > 0
            totals["stopped"], bad = stopped, jnp.where(stopped, carry.bad_leaf, bad)
            totals["stopped_at"] = jnp.where(stopped, carry.stopped_at, carry.horizon)
        if self.options.checks:
            bad_arm = jnp.where(carry.top_arm < parts.env.arms, 0, carry.top_arm.astype(np.int32))
            totals |= {"_bad_arm": bad_arm, "_bad_leaf": bad}
        return totals


def _leaves(carry: Carry) -> int:
    return len(jax.tree.leaves(carry.states.agent))


def _flag_state(carry: Carry) -> Carry:
    leaves = enumerate(jax.tree.leaves(carry.states.agent))
    return _flag_nans(carry, [(i, x) for i, x in leaves if jnp.issubdtype(x.dtype, jnp.floating)])


def _flag_numbers(carry: Carry, fault: Array | None) -> Carry:
    if fault is None:
        return carry
    code = jnp.where(fault > 0, fault + np.int32(_leaves(carry) + 1), np.int32(0))
    return carry._replace(bad_leaf=jnp.maximum(carry.bad_leaf, code))


def _last_state(carry: Carry) -> Any:
    """Return the agent's state, as far as recorders read it, at the run's last step."""
    leaves, structure = jax.tree.flatten(carry.states.agent)
    pairs = zip(leaves, carry.frozen, strict=True)
    return jax.tree.unflatten(structure, [now if then is None else then for now, then in pairs])


def _flag_nans(carry: Carry, values: Iterable[tuple[int, Array]]) -> Carry:
    bad = carry.bad_leaf
    for leaf, value in values:
        bad = jnp.maximum(bad, jnp.max(jnp.isnan(value) * np.int32(leaf + 1), initial=0))
    return carry._replace(bad_leaf=bad)
