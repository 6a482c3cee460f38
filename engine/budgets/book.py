"""The sheets that the engine has at hand.

A running service keeps all of them in its database. Before an input, it asks which sheets are lacking for it, and
hands them back as a `Recall`. Where there is no database, the book packs away what it has no room for.
"""

import sys
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct, msgpack
from xxhash import xxh3_64_intdigest

from engine.bounded_map import BoundedMap, make_room
from engine.budgets.days import day_of
from engine.budgets.sheet import CONVERSATION, SERVICE, Sheet, SheetKey
from engine.rules import RuleBook
from engine.steps import ModelCall, RunEnd, Step

MAX_HELD = 40_000
"""A sheet counts once, and once more for each name on it."""
MAX_UNWRITTEN = 200_000
MAX_PACKED = 2_000_000

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Sheet).decode


class Scopes(Struct, frozen=True):
    """What is counted. A budget for one service has all of them counted, so that a change of settings loses nothing."""

    conversations: bool
    services: bool
    dimensions: frozenset[str]

    def covers(self, key: SheetKey) -> bool:
        day, scope, _ = key
        return (self.services if scope == SERVICE else scope in self.dimensions) if day else self.conversations

    def daily_keys(self, call: ModelCall | RunEnd, day: int) -> list[SheetKey]:
        keys = [(day, name, value) for name, value in call.dimensions if name in self.dimensions]
        return [(day, SERVICE, call.service), *keys] if self.services else keys


class Book:
    def __init__(self, count_eviction: Callable[[str, int], None]) -> None:
        self.scopes: Scopes | None = None
        """None while no budget is set."""
        self.run_began = 0.0
        self.counting_since = 0.0
        """What conversations spent in this run before then may be on no sheet."""
        self.held: BoundedMap[SheetKey, Sheet] = BoundedMap(sys.maxsize, lambda *_: None)
        """Least recently used first. Only `trim` makes room, so that no input loses what was recalled for it."""
        self.changed: dict[SheetKey, Sheet] = {}
        self.being_written: dict[SheetKey, Sheet] = {}
        """These two are for the database, which alone empties them. No judgement depends on them."""
        self.lost = 0
        """Changes that went unwritten for too long."""
        self._packed: dict[int, bytes] | None = None
        self._count_eviction = count_eviction

    def do_without_database(self) -> None:
        self._packed = {}

    def configure(self, rules: RuleBook, now: float) -> None:
        scopes = Scopes(
            rules.sets_any("budget_usd", "budget_tokens", "agent_budget_usd", "agent_budget_tokens"),
            rules.sets_any("service_budget_usd", "service_budget_tokens"),
            rules.general.budgeted_dimensions,
        )
        if scopes == self.scopes:
            return
        if scopes.conversations and not (self.scopes and self.scopes.conversations):
            self.counting_since = now
        self.scopes = scopes if scopes.conversations or scopes.services or scopes.dimensions else None
        # They would be out of date when their budget is set again.
        for key in [key for key in self.held if not scopes.covers(key)]:
            self.held.discard(key)

    def keys_for(self, steps: Iterable[Step], now: float) -> Iterator[SheetKey]:
        scopes, day = self.scopes, day_of(now)
        for step in steps:
            if scopes and type(step) is ModelCall:
                if scopes.conversations:
                    yield 0, CONVERSATION, step.conversation
                yield from scopes.daily_keys(step, day)
            elif scopes and type(step) is RunEnd:
                if scopes.conversations and step.earlier_id:
                    yield from ((0, CONVERSATION, id) for id in (step.earlier_id, step.conversation))
                if scopes.dimensions:
                    yield from scopes.daily_keys(step, day)

    def lacking(self, keys: Iterable[SheetKey]) -> list[SheetKey]:
        scopes = self.scopes
        return [key for key in dict.fromkeys(keys) if key not in self.held and scopes and scopes.covers(key)]

    def recall(self, sheets: Iterable[Sheet]) -> None:
        """What the book has counted itself stands, as it does when a run is judged again under other settings."""
        for sheet in sheets:
            if self.lacking([sheet.key]):
                self.hold(self._unpack(sheet.key) or sheet)

    def sheet(self, key: SheetKey) -> Sheet:
        """Pass it to `save` after a change."""
        return self.held.get(key) or self._unpack(key) or Sheet(key)

    def hold(self, sheet: Sheet) -> None:
        self.held.put(sheet.key, sheet, 1 + sheet.names)

    def save(self, sheet: Sheet, now: float) -> None:
        sheet.updated = max(sheet.updated, now)
        self.hold(sheet)
        if self._packed is None:
            self.changed[sheet.key] = sheet

    def unwritten(self, key: SheetKey) -> Sheet | None:
        return self.changed.get(key) or self.being_written.get(key)

    def trim(self) -> None:
        """After an input."""
        held = self.held
        while held.weight > MAX_HELD:
            for sheet in held.discard_oldest(lambda _: True, len(held) // 64 + 1):
                if self._packed is not None:
                    self._count_eviction("budgets", len(make_room(self._packed, MAX_PACKED)))
                    self._packed[_digest(sheet.key)] = _encode(sheet)
        self.lost += len(make_room(self.changed, MAX_UNWRITTEN))

    def _unpack(self, key: SheetKey) -> Sheet | None:
        packed = self._packed.pop(_digest(key), None) if self._packed else None
        return _decode(packed) if packed else None


def _digest(key: SheetKey) -> int:
    return xxh3_64_intdigest(_encode(key))
