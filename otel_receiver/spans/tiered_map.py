"""A `BoundedMap` in which a flood of one kind of entry pushes out only that kind."""

from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from engine.bounded_map import BoundedMap

V = TypeVar("V")

IDLE_SECONDS = 6 * 3600.0
FINISHED = 0
"""The tier that goes before all others, down to a small share. Otherwise the heaviest tier goes."""
_FINISHED_SHARE = 0.2
_TIERS = 4
_EXPIRED_AT_ONCE = 1000


def tier_of(activity: int) -> int:
    return 1 if activity < 2 else 2 if activity < 8 else 3


class _Entry(Struct, Generic[V], gc=False):
    value: V
    tier: int
    weight: int
    touched: float


class TieredMap(Generic[V]):
    def __init__(self, capacity: int, on_evict: Callable[[V], object]) -> None:
        self._entries: BoundedMap[object, _Entry[V]] = BoundedMap(capacity, self._evicted, spare=self._is_spared)
        self._on_evict = on_evict
        self._weights = [0] * _TIERS

    def get(self, key: object) -> V | None:
        entry = self._entries.get(key)
        return None if entry is None else entry.value

    def take(self, key: object) -> V | None:
        entry = self._entries.discard(key)
        return None if entry is None else self._removed(entry)

    def put(self, key: object, value: V, tier: int, weight: int, now: float) -> None:
        """The key must be new, or have been taken."""
        self._entries.put(key, _Entry(value, tier, weight, now), weight)
        # Only now, so that the tier that has to make room always holds something that can go.
        self._weights[tier] += weight

    def has_idle(self, now: float) -> bool:
        oldest = next(iter(self._entries.values()), None)
        return oldest is not None and _is_idle(oldest.touched, now)

    def take_idle(self, now: float) -> list[V]:
        idle = self._entries.discard_oldest(lambda entry: _is_idle(entry.touched, now), _EXPIRED_AT_ONCE)
        return [self._removed(entry) for entry in idle]

    def take_all(self) -> list[V]:
        return [self._removed(entry) for entry in self._entries.discard_oldest(lambda _: True, len(self._entries))]

    def _is_spared(self, entry: _Entry[V]) -> bool:
        weights = self._weights
        if weights[FINISHED] > self._entries.capacity * _FINISHED_SHARE:
            return entry.tier != FINISHED
        return weights[entry.tier] < max(weights)

    def _evicted(self, _: object, entry: _Entry[V]) -> None:
        self._on_evict(self._removed(entry))

    def _removed(self, entry: _Entry[V]) -> V:
        self._weights[entry.tier] -= entry.weight
        return entry.value


def _is_idle(touched: float, now: float) -> bool:
    return now - touched > IDLE_SECONDS
