"""The progress bar."""

import sys
import threading
import time
import warnings
from typing import Any

_PATIENCE = 2.0  # seconds of work before a bar appears


class Progress:
    """Counts work from any thread; the caller's thread shows them."""

    def __init__(self, total: int, wanted: bool | None, title: str | None = None) -> None:
        if wanted is None:
            wanted = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.total, self.done, self.wanted = total, 0, wanted
        self._started, self._lock = time.monotonic(), threading.Lock()
        self._title = title
        self._bar: Any = None

    def add(self, steps: int) -> None:
        with self._lock:
            self.done += steps

    def show(self) -> None:
        if self._bar is not None:
            self._bar.update(self.done - self._bar.n)
        elif self.wanted and time.monotonic() - self._started > _PATIENCE:
            with warnings.catch_warnings(action="ignore"):  # a notebook without widgets gets text
                from tqdm.auto import tqdm
            self._bar = tqdm(
                desc=self._title, total=self.total, initial=self.done, unit="step", unit_scale=True
            )

    def close(self) -> None:
        if self._bar is not None:
            self.show()
            self._bar.close()
