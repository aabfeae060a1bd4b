"""Whether more or less of a variable is better."""

from typing import Any

_MORE = {"reward", "optimal", "last_optimal", "stopped"}
_LESS = {"regret", "hindsight_regret", "realised_regret", "simple_regret", "error", "stopped_at"}


def more_is_better(variable: str, maximise: Any = None) -> bool | None:
    """Return `maximise` if it is given, else what is known of the variable, else None."""
    if maximise is None:
        name = variable.removeprefix("run_")
        return name in _MORE if name in _MORE | _LESS else None
    if isinstance(maximise, str) or maximise not in (True, False):
        raise TypeError(f"maximise must be True or False, got {maximise!r}.")
    return bool(maximise)
