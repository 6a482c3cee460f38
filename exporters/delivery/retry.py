"""How long to wait between attempts."""

import random
from collections.abc import Iterator

FIRST_BACKOFF = 0.5
MAX_BACKOFF = 15.0
JITTER = 0.2
MAX_THROTTLE = 3600.0
"""The longest that a destination can ask us to wait."""


def backoffs() -> Iterator[float]:
    seconds = FIRST_BACKOFF
    while True:
        yield seconds * random.uniform(1 - JITTER, 1)
        seconds = min(2 * seconds, MAX_BACKOFF)
