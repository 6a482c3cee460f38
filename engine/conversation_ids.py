"""Whether two services that use one conversation id mean the same conversation."""

import re

_LONG_RUN = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-z]{16,}", re.IGNORECASE)
_DIGITS_OR_LETTERS = re.compile(r"[0-9]+|[a-zA-Z]+")
_ONE_CASE = re.compile(r"[a-z]+|[A-Z]+")


def is_plainly_unique(id: str) -> bool:
    """True for a UUID, a trace id, a ULID and the like. "1", "default" and "ticket-20270104" are anyone's."""
    return any(_looks_random(run.replace("-", "")) for run in _LONG_RUN.findall(id))


def _looks_random(run: str) -> bool:
    """It changes between digits and letters, or between cases, more often than a name with a number in it does."""
    return len(_DIGITS_OR_LETTERS.findall(run)) > 3 or len(_ONE_CASE.findall(run)) > 0.4 * len(run)
