"""Catching mistakes in agents and environments, while tracing and while running."""

import contextlib
import os
import site
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.loop.overflow import FAILED_DRAW, OVERFLOW
from jaxbandit.vectorize.program import Program, Var

REPEATED_ARM = FAILED_DRAW + 1
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    )
)


class SimulationError(RuntimeError):
    """A run went wrong: an arm out of range, or NaN in a state or a reward."""


@contextlib.contextmanager
def explained(who: str) -> Iterator[None]:
    """Turn JAX's complaints about untraceable code into advice."""
    try:
        yield
    except jax.errors.TracerBoolConversionError as error:
        raise TypeError(
            f"{who}: a Python `if`, `while`, `and`, `or` or `max` tests a traced value"
            f"{_place(error)}. The state, t and float fields are traced. Use jnp.where or "
            "jax.lax.cond, with & and | for `and` and `or`; make a switch a bool field."
        ) from error
    except (
        jax.errors.ConcretizationTypeError,
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
        jax.errors.NonConcreteBooleanIndexError,
    ) as error:
        raise TypeError(
            f"{who}: a traced value is used where a concrete one is needed{_place(error)}. Use "
            "jax.numpy in place of numpy and math, jnp.asarray(table)[i] to index a list or a "
            "NumPy array, jnp.where in place of a boolean index, and an int field for a size."
        ) from error


def _place(error: BaseException) -> str:
    """Return the deepest line outside the libraries."""
    frames = [
        f
        for f in traceback.extract_tb(error.__traceback__)
        if not f.filename.startswith(_LIBRARIES)
    ]
    return f" in {frames[-1].name}, line {frames[-1].lineno}" if frames else ""


_KEEPS_NAN = frozenset("add add_any sub mul div neg convert_element_type sqrt square".split())
_CHANGES_ENTRIES = frozenset({"scatter-add", "scatter-sub", "scatter-mul"})
_SMALL = 256  # numbers, which cost little to test whole


def _alternatives(step: Program, var: Var) -> set[Var | None]:
    """Return the values among which this one is only chosen. None stands for new work."""
    if (op := step.maker(var)) and op.name == "select_n":
        return set(op.inputs[1:])
    if op and op.name == "cond":
        place = op.outputs.index(var)
        return {
            dict(zip(branch.inputs, op.inputs[1:], strict=True)).get(branch.outputs[place])
            for branch in op.bodies["branches"]
        }
    return {None}


def _keeps_nan(step: Program, old: Var, new: Var) -> bool:
    """Say whether every NaN of `old` is sure to be in `new`."""
    holders = {old}
    for op in step.ops:
        takers = op.inputs if op.name in _KEEPS_NAN else op.inputs[: op.name in _CHANGES_ENTRIES]
        if not holders.isdisjoint(takers) and op.outputs[0].shape == old.shape:
            holders.add(op.outputs[0])
    return new in holders


def nan_witnesses(step: Program, leaf: int, leaves: int, rewrite: bool) -> list[Var]:
    """Return the values to test at each step, to see a NaN that passes through a state leaf.

    The whole state is tested whenever a run pauses, so a NaN that stays needs no witness. For
    a write to a part, that part is enough, and a copy of another leaf needs nothing. A large
    array that a branch or a loop changes waits for the pause, or each step would read it all.
    """
    old, new = step.inputs[leaf], step.outputs[leaf]
    if new is old or not jnp.issubdtype(new.dtype, jnp.floating):
        return []
    if not rewrite:
        return [new]
    if _alternatives(step, new) <= {old, *step.outputs[:leaves]} or _keeps_nan(step, old, new):
        return []
    written, var = [], new
    while (op := step.maker(var)) and op.name.startswith(("scatter", "dynamic_update_slice")):
        written.append(op.inputs[1 if op.name == "dynamic_update_slice" else 2])
        var = op.inputs[0]
        if op.name == "scatter" and op.params["update_jaxpr"] is not None:
            return [new]
    if var is old or (op and op.name in ("cond", "while", "scan") and new.size > _SMALL):
        return written
    return [new]


def is_faulty(totals: dict[str, np.ndarray]) -> np.ndarray:
    """Say for each run whether its totals show that it went wrong."""
    flagged = (totals["_bad_arm"] != 0) | (totals["_bad_leaf"] != 0)
    flagged |= totals.get("_bad_policy", 0) != 0
    return flagged | ~(np.isfinite(totals["run_reward"]) & np.isfinite(totals["run_regret"]))


def fault_in(totals: dict[str, np.ndarray], state_names: list[str], arms: int) -> str:
    """Say what went wrong, from the totals of a faulty run."""
    beyond = int(totals["_bad_leaf"]) - len(state_names) - 1
    if beyond >= 0 and not (beyond == REPEATED_ARM and totals["_bad_arm"]):
        return {
            0: "the context is NaN or infinite.",
            REPEATED_ARM: "select chose a list that has an arm twice.",
            OVERFLOW: "arithmetic on t or a count overflowed its whole-number type. Convert to a "
            "float first, as in count.astype(float) ** 2.",
            FAILED_DRAW: "the environment used the -1 that random_argmax or categorical gives for "
            "NaN, or for weights without a positive, finite sum.",
        }[beyond]
    if arm := int(totals["_bad_arm"]):
        hint = " random_argmax and categorical give -1 for a NaN score." if arm == -1 else ""
        return f"select chose arm {arm}, but the arms are 0 to {arms - 1}.{hint}"
    if totals.get("_bad_policy"):
        return "the chances of OffPolicy's policy are negative, NaN, or do not sum to 1."
    if not np.isfinite(totals["run_regret"]):
        return "the environment's means are NaN or infinite, or its regret is."
    if not np.isfinite(totals["run_reward"]):
        return f"the reward is {'NaN' if np.isnan(totals['run_reward']) else 'infinite'}."
    return f"NaN in the agent's state{state_names[int(totals['_bad_leaf']) - 1]}."
