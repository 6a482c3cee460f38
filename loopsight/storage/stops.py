"""stops.jsonl: a second copy of what is stopped, which outlasts a full disk and the loss of the other files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec import DecodeError, Struct, json

from engine.core import Engine, OnFault
from engine.views import Change, IncidentHead, Trip
from exporters.atomic import replace
from exporters.protocol import Exporter
from exporters.stop_hook import OwedCalls
from loopsight.storage import stopped_subjects
from loopsight.storage.disk import DiskHealth
from loopsight.storage.reserved_table import Key, ReservedTable, lines_of

NAME = "stops.jsonl"
PAUSE = ""
"""The key of the stop on everything."""

_log = logging.getLogger(__name__)


class Controls(Protocol):
    def set_stopped(self, id: str | None, stopped: bool, service: str | None = None) -> None: ...

    def dismiss(self, key: str, number: int) -> None: ...


class _Entry(Struct, tag_field="event"):
    key: str
    time: float


class _Stopped(_Entry, tag="stopped"):
    began: float
    """Of its incident."""
    by_hand: bool
    subject: bytes = b""


class _Resumed(_Entry, tag="resumed"):
    asked: bool
    """Otherwise the engine lifted the stop by itself, and will again."""
    own: bool
    """Otherwise it was a group's stop that covered the subject."""


class _Dismissed(_Entry, tag="dismissed"):
    number: int
    began: float


class _Owed(_Entry, tag="hooks_owed"):
    hooks: tuple[str, ...]


Entry = _Stopped | _Resumed | _Dismissed | _Owed
_decode = json.Decoder(Entry).decode


def copy(folder: Path, to: Path) -> None:
    if (folder / NAME).exists():
        replace(to / NAME, (folder / NAME).read_bytes())


def _read(folder: Path) -> dict[Key, Entry] | None:
    """None if the run has no such file, as one of format 1."""
    try:
        lines = list(lines_of(folder / NAME))
    except FileNotFoundError:
        return None
    entries: dict[Key, Entry] = {}
    for line in lines:
        try:
            entry = _decode(line)
            entries[_key_of(entry)] = entry
        except (DecodeError, UnicodeError, RecursionError):
            _log.warning("A line of %s cannot be read, and is passed over.", NAME)
    return entries


class StopKeeper(Exporter, OwedCalls):
    """A stop is written as it happens. A resume or a dismissal is kept until a checkpoint has it."""

    def __init__(self, folder: Path, engine: Engine, reserve: int, health: DiskHealth) -> None:
        self._engine = engine
        self._views = engine.views
        stored = _read(folder)
        self._is_new = stored is None
        self._entries = stored or {}
        lines = {key: json.encode(entry) for key, entry in self._entries.items()}
        self._table = ReservedTable(folder / NAME, lines, reserve, health)

    def reconcile(self, controls: Controls, on_fault: OnFault, now: float) -> int:
        """Gives a restored engine what its timeline lacked, and returns how many things that was."""
        mended = 0
        # What ends a stop comes first, so that a later stop finds its place free.
        for entry in sorted(self._entries.values(), key=lambda entry: type(entry) is not _Dismissed):
            mended += self._end(entry, controls, now)
        for entry in self._entries.values():
            try:
                mended += type(entry) is _Stopped and self._reinstate(entry, now)
            except Exception as error:  # noqa: BLE001 - one damaged stop must not cost the others
                on_fault(NAME, error)
        self._engine.breaker.reindex()
        stored = (entry.key for entry in self._entries.values() if type(entry) is _Stopped)
        for key in dict.fromkeys((PAUSE, *stored, *self._engine.breaker.trips)):
            trip, kept = self._trip(key), self._entries.get(("stop", key))
            if (trip and trip.time) != (kept.time if type(kept) is _Stopped else None):
                self._store(key, now)
            if trip and self._is_new:
                # Whatever stored this run has called the hooks.
                self.owe(key, max(trip.time, trip.complained), ())
        return mended

    def changed(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.kind in ("tripped", "resumed"):
                self._store(change.key, change.time, asked=not change.lifting)

    def dismissed(self, head: IncidentHead, now: float) -> None:
        self._put(_Dismissed(head.key, now, head.number, head.began))

    def owed(self, key: str) -> tuple[float, tuple[str, ...]] | None:
        entry = self._entries.get(("hooks", key))
        return (entry.time, entry.hooks) if type(entry) is _Owed else None

    def owe(self, key: str, time: float, hooks: tuple[str, ...]) -> None:
        self._put(_Owed(key, time, hooks))

    async def secure(self) -> bool:
        """Whether all that has happened so far is on the disk."""
        # No change tells that a daily budget's stop was repeated by hand, after which it outlasts its day.
        for key in self._engine.breaker.daily_stops.values():
            kept = self._entries.get(("stop", key))
            if (trip := self._trip(key)) and trip.by_hand and type(kept) is _Stopped and not kept.by_hand:
                self._store(key, trip.time)
        return await self._table.secure()

    def checkpointed(self, time: float) -> None:
        for key, entry in list(self._entries.items()):
            is_needed = type(entry) is _Stopped or (type(entry) is _Owed and self._trip(entry.key))
            if entry.time < time and not is_needed:
                del self._entries[key]
                self._table.forget(key)

    def _trip(self, key: str) -> Trip | None:
        return self._engine.breaker.paused if key == PAUSE else self._engine.breaker.trips.get(key)

    def _store(self, key: str, now: float, *, asked: bool = True) -> None:
        if not (trip := self._trip(key)):
            was_own = type(self._entries.get(("stop", key))) is _Stopped
            self._put(_Resumed(key, now, asked, was_own))
        elif head := self._views.latest_incident(key):
            self._put(_Stopped(key, trip.time, head.began, trip.by_hand, stopped_subjects.pack(self._engine, key)))
        else:
            self._put(_Stopped(PAUSE, trip.time, trip.time, by_hand=True))

    def _put(self, entry: Entry) -> None:
        self._entries[_key_of(entry)] = entry
        self._table.put(_key_of(entry), json.encode(entry))

    def _end(self, entry: Entry, controls: Controls, now: float) -> bool:
        """Dismisses the incident, or lifts a stop from before the entry, if the engine has not."""
        if type(entry) is _Dismissed:
            head = self._views.incident_head(entry.key, entry.number)
            if head and head.began == entry.began and not head.dismissed:
                controls.dismiss(entry.key, entry.number)
                return True
        elif type(entry) is _Stopped or (type(entry) is _Resumed and entry.asked):
            found = self._views.conversation(entry.key, now)
            trip = self._trip(entry.key)
            # One that a group's stop covers is covered anew when it takes part again.
            if type(entry) is _Resumed and not entry.own and found and found.stop and found.heard < entry.time:
                trip = found.stop.trip
            if trip and trip.time < (entry.began if type(entry) is _Stopped else entry.time):
                controls.set_stopped(found.id if found else None, False, found.service if found else None)
                return True
        return False

    def _reinstate(self, entry: _Stopped, now: float) -> bool:
        if (trip := self._trip(entry.key)) and trip.time == entry.time:
            trip.by_hand |= entry.by_hand
            return False
        if entry.key != PAUSE:
            return stopped_subjects.reinstate(self._engine, entry.subject, now)
        self._engine.breaker.paused = trip or Trip(entry.time, entry.time, by_hand=True)
        return trip is None


def _key_of(entry: Entry) -> Key:
    if type(entry) is _Dismissed:
        return f"dismissal {entry.number}", entry.key
    return "hooks" if type(entry) is _Owed else "stop", entry.key
