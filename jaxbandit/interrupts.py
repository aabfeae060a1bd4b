"""Makes sure that Ctrl-C is not lost.

Python can only print an exception that is raised during a garbage collection, and JAX runs code of
its own in each one.
"""

import _thread
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Raise again, a moment later, each KeyboardInterrupt that Python had to swallow."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual, timers = sys.unraisablehook, list[threading.Timer]()

    def hook(lost: Any) -> None:
        if not issubclass(lost.exc_type, KeyboardInterrupt):
            return usual(lost)
        timers.append(threading.Timer(0.01, _thread.interrupt_main))
        timers[-1].start()

    sys.unraisablehook = hook
    try:
        yield
    except Exception as error:
        # JAX turns one that comes while it compares its caches' keys into a ValueError.
        if timers or "\nKeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise
    finally:
        sys.unraisablehook = usual
        for timer in timers:
            timer.cancel()
    if timers:
        raise KeyboardInterrupt
