"""Remembers lists of attribute keys. Records of one kind have the same, so each list is worked through once."""

from collections.abc import Mapping
from typing import TypeVar

from engine.bounded_map import BoundedMap

K = TypeVar("K")
V = TypeVar("V")
Keys = tuple[str, ...]

MAX_REMEMBERED_BYTES = 4_000_000
_BYTES_PER_LIST = 400
_BYTES_PER_KEY = 100


class KeyLists(BoundedMap[K, V]):
    """What is evicted is only worked out again."""

    def __init__(self) -> None:
        super().__init__(MAX_REMEMBERED_BYTES, lambda _key, _value: None)

    def remember(self, key: K, value: V, keys: int, text_bytes: int) -> V:
        size = _BYTES_PER_LIST + keys * _BYTES_PER_KEY + text_bytes
        return self.put(key, value, size) if size < self.capacity else value


_positions: KeyLists[Keys, Mapping[str, int]] = KeyLists()


def positions_of(keys: Keys) -> Mapping[str, int]:
    """Of a key that is there twice, the last."""
    if (known := _positions.get(keys)) is not None:
        return known
    return _positions.remember(keys, {key: at for at, key in enumerate(keys)}, len(keys), sum(map(len, keys)))
