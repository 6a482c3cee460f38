"""Tells what was sent again from what is new."""

from collections.abc import Hashable

from engine.bounded_map import BoundedMap


class SeenIds(BoundedMap[int, None]):
    """Holds ids by their hash, so that a long id takes no more room than a short one."""

    def has(self, id: Hashable) -> bool:
        return hash(id) in self

    def add(self, id: Hashable) -> bool:
        """True the first time."""
        if (key := hash(id)) in self:
            return False
        self.put(key, None)
        return True
