"""Refuses code that draws from outside JAX. Tracing would freeze such a draw into a constant."""

import gc
import pickle
import random
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np


def _numpy_states() -> dict[int, tuple[Any, bytes]]:
    """Return every live NumPy generator, whoever holds it. Holding it too keeps its id its own."""
    kinds = (np.random.BitGenerator, np.random.RandomState)
    live = [x for x in gc.get_objects() if issubclass(type(x), kinds)]
    return {id(x): (x, pickle.dumps(x)) for x in live}


def _is_draw(frame: FrameType, event: str, called: Any) -> bool:
    """Say whether this profiling event uses Python's generator or seeds a new one of NumPy's."""
    if event == "c_call" and frame.f_globals.get("__package__") != "equinox":  # it names its calls
        owner, name = getattr(called, "__self__", None), called.__name__
        return issubclass(type(owner), random.Random) or name in ("urandom", "getrandom")
    # NumPy's generators are compiled, but their seeding passes through np.errstate's wrapper.
    if event == "call" and frame.f_code.co_qualname.startswith("errstate.__call__."):
        return getattr(frame.f_locals.get("func"), "__name__", "") == "generate_state"
    return False


def _draws(trace: Callable[[], str]) -> tuple[bool, str]:
    seen = False

    def listen(frame: FrameType, event: str, called: Any) -> None:
        nonlocal seen
        seen = seen or _is_draw(frame, event, called)

    before, free = _numpy_states(), sys.getprofile() is None  # a profiler keeps its hook
    if free:
        sys.setprofile(listen)
    try:
        fingerprint = trace()
    finally:
        if free:
            sys.setprofile(None)
    return seen or any(pickle.dumps(x) != state for x, state in before.values()), fingerprint


def require_pure(who: str, trace: Callable[[], str], fingerprint: str | None, is_new: bool) -> None:
    """Trace again, watching the generators, and compare the fingerprint if there is one.

    Watching is slow, so a program that was pure with other constants need only repeat itself.
    """
    if not is_new and trace() == fingerprint:
        return
    drew, again = _draws(trace)
    if drew and _draws(trace)[0]:  # once might be another thread
        raise TypeError(
            f"{who}: a draw from outside JAX, such as NumPy's, SciPy's or Python's, would be made "
            "once and reused in every run and step. Draw with jax.random from the key. For fixed "
            "random numbers, draw them beforehand and pass them in a field."
        )
    if fingerprint is not None and again != fingerprint:
        raise TypeError(
            f"{who} gives another program each time that it is retraced: its methods read "
            "something that changes, such as a counter, the clock or a generator. Keep all that "
            "changes in the state. Draw with jax.random from the key."
        )
