"""A time as a person gives it, to bound what is read from the history."""

import re
from datetime import UTC, datetime

from engine.steps import MAX_TIME

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_SECONDS = re.compile(r"(?!20[0-9]{6}$)([0-9]+(?:\.[0-9]+)?)([smhdw]?)")
"""Not a date without its dashes."""


def parse_time(text: str, now: float) -> float:
    """A duration means so long ago. Raises ValueError, whose message follows the name of what was given."""
    if match := _SECONDS.fullmatch(text):
        seconds = float(match[1]) * _UNITS.get(match[2], 1)
        if seconds > MAX_TIME:
            raise ValueError("is too large; a number is in seconds since 1970, not milliseconds")
        return now - seconds if match[2] else seconds
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("must be seconds since 1970, an ISO 8601 time, or a duration such as 7d") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
