"""The entries of a budget for each value of a dimension: `NAME=AMOUNT`, or `NAME:VALUE=AMOUNT` for one value."""

from functools import lru_cache

MAX_AMOUNT = 1e15

Amounts = dict[tuple[str, str | None], float]
"""By dimension and value. None stands for every value that is not named."""


@lru_cache(maxsize=8)
def amounts_of(entries: tuple[str, ...]) -> Amounts:
    """Raises ValueError."""
    amounts: Amounts = {}
    for entry in entries:
        subject, _, text = entry.rpartition("=")
        name, colon, value = (part.strip() for part in subject.partition(":"))
        try:
            amount = float(text)
        except ValueError:
            amount = 0.0
        if not name or "=" in name or (colon and not value) or not 0 < amount <= MAX_AMOUNT:
            raise ValueError(f"{entry!r:.60} is not NAME=AMOUNT or NAME:VALUE=AMOUNT with an amount above 0")
        if (name, value or None) in amounts:
            raise ValueError(f"{subject.strip()!r:.60} is given twice")
        amounts[name, value or None] = amount
    return amounts


def amount_for(amounts: Amounts, dimension: str, value: str) -> float | None:
    return amounts.get((dimension, value)) or amounts.get((dimension, None))
