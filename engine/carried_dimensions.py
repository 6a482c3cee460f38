"""A dimension such as a tenant holds for the rest of its conversation, until a step states another value."""

from collections.abc import Sequence

from engine.bounded_map import BoundedMap
from engine.conversation_ids import is_plainly_unique
from engine.dimension_keys import DimensionKeys, merged, only
from engine.steps import DEFAULT_CONVERSATION, Dimensions, Step

MAX_CONVERSATIONS = 50_000


class CarriedDimensions:
    def __init__(self, keys: DimensionKeys) -> None:
        self.evicted = 0
        self._names = keys.carried
        self._latest: BoundedMap[tuple[str, str], Dimensions] = BoundedMap(MAX_CONVERSATIONS, self._count_eviction)

    def fill(self, steps: Sequence[Step]) -> None:
        """A step that comes before its conversation's first value takes that too, if they come together."""
        if not self._names:
            return
        conversations: dict[tuple[str, str], list[Step]] = {}
        for step in steps:
            conversations.setdefault((step.service, step.conversation), []).append(step)
        for (service, id), own in conversations.items():
            if id != DEFAULT_CONVERSATION:  # That one is everybody's.
                self._fill(("" if is_plainly_unique(id) else service, id), own)

    def _fill(self, key: tuple[str, str], steps: list[Step]) -> None:
        names, carried = self._names, self._latest.get(key, ())
        for step in steps:
            if len(carried) == len(names):
                break
            carried = merged(only(names, step.dimensions), carried)
        if not carried:
            return
        for step in steps:
            step.dimensions = merged(carried, step.dimensions)
            carried = only(names, step.dimensions)
        self._latest.put(key, carried)

    def _count_eviction(self, _key: object, _value: object) -> None:
        self.evicted += 1
