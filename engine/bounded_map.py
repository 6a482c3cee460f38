"""The one way to bound a table. It goes by arrival, so a sender's clock has no say in what is forgotten."""

from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")

EVICTED_SHARE = 64
"""A full map frees this fraction of itself, since a dict finds its oldest key cheaply only in batches."""


class BoundedMap(dict[K, V]):
    """A dict, oldest first, that is read as any other and written only through `put` and `discard`.

    `on_evict` is told of every entry that the capacity pushes out, so that no loss goes uncounted. An entry for which
    `spare` says yes is passed over and becomes the newest; `spare` must in the end say no.
    """

    __slots__ = ("_extra_weight", "_extra_weights", "_on_evict", "_spare", "capacity")

    def __init__(
        self, capacity: int, on_evict: Callable[[K, V], object], *, spare: Callable[[V], bool] | None = None
    ) -> None:
        self.capacity = capacity
        self._on_evict = on_evict
        self._spare = spare
        self._extra_weights: dict[K, int] = {}
        self._extra_weight = 0

    @property
    def weight(self) -> int:
        return len(self) + self._extra_weight

    def weight_of(self, key: K) -> int:
        return 1 + self._extra_weights.get(key, 0)

    def put(self, key: K, value: V, weight: int | None = None) -> V:
        """Makes it the newest entry. Without a weight it keeps the one that it had, which for a new entry is 1."""
        self.pop(key, None)
        self[key] = value
        if weight is not None:
            self._extra_weight += weight - 1 - self._extra_weights.get(key, 0)
            self._extra_weights[key] = weight - 1
        if len(self) + self._extra_weight > self.capacity:
            self._make_room(key)
        return value

    def discard(self, key: K) -> V | None:
        self._extra_weight -= self._extra_weights.pop(key, 0)
        return self.pop(key, None)

    def discard_oldest(self, is_idle: Callable[[V], bool], most: int) -> list[V]:
        """Removes entries from the oldest on, for as long as they are idle. That is no loss, so it is not counted."""
        idle = []
        for key, value in islice(self.items(), most):
            if not is_idle(value):
                break
            idle.append((key, value))
        for key, _ in idle:
            self.discard(key)
        return [value for _, value in idle]

    def _make_room(self, newest: K) -> None:
        room = self.capacity - self.capacity // EVICTED_SHARE
        while self.weight > room and len(self) > 1:
            for key, value in list(islice(self.items(), len(self) // EVICTED_SHARE + 1)):
                if self.weight <= room:
                    break
                if key == newest or (self._spare and self._spare(value)):
                    self[key] = self.pop(key)
                else:
                    self.discard(key)
                    self._on_evict(key, value)
        self[newest] = self.pop(newest)


def make_room(table: dict[K, V], capacity: int, worth: Callable[[V], Any] | None = None) -> dict[K, V]:
    """For a plain dict inside stored state. If it is full, this removes an eighth, and returns that to be counted.

    Entries of least worth go first, and of those the oldest.
    """
    if len(table) < capacity:
        return {}
    keys = sorted(table, key=lambda key: worth(table[key])) if worth else table
    return {key: table.pop(key) for key in list(islice(keys, len(table) // 8 + 1))}
