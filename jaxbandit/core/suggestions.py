"""Help with misspelt names."""

import difflib
from collections.abc import Iterable

_LISTED = 40


def suggestion(name: object, valid: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest valid one, then all of
    them."""
    by_lower = {choice.lower(): choice for choice in valid}
    if not by_lower:
        return "It takes none."
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.4)
    guess = f"Did you mean {by_lower[near[0]]!r}? " if near else ""
    listed = list(by_lower.values())[:_LISTED] + ["..."] * (len(by_lower) > _LISTED)
    return f"{guess}Valid: {', '.join(listed)}."
