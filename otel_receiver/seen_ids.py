"""Tells what was sent again from what is new."""

from collections.abc import Hashable

from engine.bounded_map import BoundedMap
from otel_receiver.counts import Counts


class SeenIds(BoundedMap[int, None]):
    """Holds ids by their hash, so that a long id takes no more room than a short one."""

    def __init__(self, capacity: int, counts: Counts) -> None:
        super().__init__(capacity, counts.count_eviction)

    def has(self, id: Hashable) -> bool:
        return hash(id) in self

    def add(self, id: Hashable) -> bool:
        """True the first time."""
        if (key := hash(id)) in self:
            return False
        self.put(key, None)
        return True
