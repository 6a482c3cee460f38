"""Words that every output shares. Names from outside are kept inert where they are shown."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

LIFTINGS = {
    "": "The stop was lifted.",
    "day_ended": "The stop was lifted, since the budget's day has ended.",
    "pushed_out": "The stop was lifted to make room for newer ones. Raise --max-incidents.",
}
OUTCOMES = {
    "dismissed": "It was dismissed as a false alarm.",
    "recovered": "The run recovered: it made progress again.",
    "stopped": "The run was stopped.",
    "allowed": "The settings were changed, and now allow it.",
    "quiet": "It went quiet, with no sign that it recovered.",
}


def printable(text: str) -> str:
    """One line with no terminal escapes and no reordering of what follows."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unpriced"
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.4f}"
