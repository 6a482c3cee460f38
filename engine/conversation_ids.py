"""Whether two services that use one conversation id mean the same conversation."""

import re

_RANDOM_PART = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}|[0-9a-z]{16}", re.IGNORECASE)
_LEAST_SWITCHES = 4


def is_plainly_unique(id: str) -> bool:
    """True for a UUID, a trace id, a ULID and the like. "1", "default" and "ticket-20270104" are anyone's."""
    if not _RANDOM_PART.search(id):
        return False
    kinds = [(char.isdigit(), char.isupper()) for char in id if char.isalnum()]
    return sum(map(tuple.__ne__, kinds, kinds[1:])) >= _LEAST_SWITCHES
