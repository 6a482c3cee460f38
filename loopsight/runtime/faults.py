"""Counts and logs what a part of the service did not expect, so that the rest can go on."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger(__name__)


class Faults:
    def __init__(self) -> None:
        self.by_part: Counter[str] = Counter()

    def __call__(self, part: str, error: Exception) -> None:
        self.by_part[part] += 1
        count = self.by_part[part]
        # The 1st, 2nd, 4th, 8th... so that a fault on every step cannot flood the log.
        if count.bit_count() == 1:
            _log.error("Fault %d in %s", count, part, exc_info=error)

    @contextmanager
    def isolating(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - this is the boundary
            self(part, error)
