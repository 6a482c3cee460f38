"""UTC days, numbered from the epoch."""

from calendar import isleap, monthrange

SECONDS_PER_DAY = 86_400


def day_of(time: float) -> int:
    """From 1, since 0 stands for no day."""
    return int(time // SECONDS_PER_DAY) + 1


def end_of(day: int) -> int:
    return day * SECONDS_PER_DAY


def date_of(day: int) -> str:
    """The engine may not import `datetime`, which has a clock."""
    year, month = 1970, 1
    while day > (days := 365 + isleap(year)):
        year, day = year + 1, day - days
    while day > (days := monthrange(year, month)[1]):
        month, day = month + 1, day - days
    return f"{year}-{month:02}-{day:02}"
