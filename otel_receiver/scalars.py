"""Reads names, amounts and times from values of any type, as senders write them."""

from collections.abc import Callable
from datetime import UTC, datetime

from engine.steps import MAX_AMOUNT, MAX_TIME, clip

_MAX_FIT_NAMES = 8192
_NUMBERS = (int, float)

fit_names: dict[object, str] = {}
"""Those that need no clipping. Most names have come before, and so cost one look-up and are kept in memory once."""


def fit_name(name: str, clipped: Callable[[str], str] = clip) -> str:
    """For a name that is not in `fit_names`."""
    fit = clipped(name)
    if name and fit == name:
        if len(fit_names) >= _MAX_FIT_NAMES:
            fit_names.clear()
        fit_names[name] = name
    return fit


def name_of(value: object) -> str:
    return fit_names.get(value) or fit_name(value) if isinstance(value, str) else ""


def amount_of(value: object, limit: int = MAX_AMOUNT) -> float | None:
    """None unless it is a number, or a number as text, that can be a count or a cost."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return None
    return value if isinstance(value, _NUMBERS) and type(value) is not bool and 0 <= value <= limit else None


def count_of(value: object) -> int:
    return int(amount_of(value) or 0)


def time_of(value: object) -> float:
    """Epoch seconds from ISO 8601 (UTC unless it says otherwise), seconds or milliseconds. Zero if it is none."""
    if isinstance(value, str) and "-" in value:
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return 0.0
        value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        return value if 0 < value < MAX_TIME else 0.0
    seconds = amount_of(value, 1000 * MAX_TIME) or 0.0
    if seconds >= MAX_TIME:
        seconds /= 1000
    return seconds if seconds < MAX_TIME else 0.0
