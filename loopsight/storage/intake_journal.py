"""The intake journal: what was read of each request, written before it is answered, for a restart to replay.

A part opens with `HEADER`. Each frame in it is a length, a checksum, and msgpack of an entry's number, its time of
arrival and the entry.
"""

import asyncio
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from heapq import merge
from io import FileIO
from operator import itemgetter
from pathlib import Path
from struct import Struct
from typing import Any

from msgspec import DecodeError, msgpack
from xxhash import xxh32_intdigest

from exporters.private_files import make_folder, open_file
from loopsight.storage.disk import DiskHealth

FORMAT_VERSION = 1
"""Entries are stored by position, so a change to their fields needs a new version, unless it adds an optional one."""
HEADER = b"loopsight intake journal %d\n" % FORMAT_VERSION
MAX_JOURNAL_BYTES = 48 << 20
"""Holds about as many spans as pairing does, and bounds the time that a restart takes."""
PARTS_PER_LANE = 8

Numbered = tuple[int, float, Any]
"""An entry's number, its time of arrival, and the entry."""

_FRAME = Struct("<II")
_PAYLOAD_START = re.compile(rb"\x93(?:[\x00-\x7f]|\xcc.|\xcd.{2}|\xce.{4}|\xcf.{8})\xcb", re.DOTALL)
"""In msgpack: an array of three, an integer and a float."""
_encode = msgpack.Encoder().encode
_log = logging.getLogger(__name__)


class Lane(Enum):
    """Each has its own files and share of the room, so that a flood of one kind pushes out only that kind."""

    AGENTS = "agents"
    OTHER_SPANS = "other-spans"
    TRANSCRIPTS = "transcripts"


_SHARES = {Lane.AGENTS: 6 / 8, Lane.OTHER_SPANS: 1 / 8, Lane.TRANSCRIPTS: 1 / 8}


class IntakeJournal:
    def __init__(self, folder: Path, cap_bytes: int, disk: DiskHealth) -> None:
        self._lanes = {
            lane: _Parts(folder, f"intake-{lane.value}", int(cap_bytes * share), disk)
            for lane, share in _SHARES.items()
        }

    def read(self, entry_type: object) -> Iterator[Numbered]:
        """In order. Only the parts that this has read are ever continued or removed."""
        decoder = msgpack.Decoder(tuple[int, float, entry_type])  # type: ignore[valid-type]
        return merge(*(parts.read(decoder) for parts in self._lanes.values()), key=itemgetter(0))

    def append(self, lane: Lane, number: int, now: float, entry: object) -> None:
        """The entry is with the operating system when this returns, unless the disk refused it."""
        self._lanes[lane].append(_encode((number, now, entry)))

    def end_part(self, lane: Lane) -> None:
        """A lane keeps `PARTS_PER_LANE` parts at most, so this bounds it by something other than its bytes."""
        self._lanes[lane].end_part()

    async def sync(self) -> None:
        for parts in self._lanes.values():
            await parts.sync()

    def health(self) -> dict[str, int]:
        return {
            "journal_parts_removed": sum(parts.removed for parts in self._lanes.values()),
            "journal_parts_damaged": sum(parts.damaged for parts in self._lanes.values()),
            "journal_parts_unreadable": sum(parts.unreadable for parts in self._lanes.values()),
        }

    def close(self) -> None:
        for parts in self._lanes.values():
            parts.close()


class _Parts:
    """The files of one lane. No frame is ever written behind a torn one."""

    def __init__(self, folder: Path, name: str, cap_bytes: int, disk: DiskHealth) -> None:
        self.removed = 0
        self.damaged = 0
        self.unreadable = 0
        self._folder = folder
        self._name = name
        self._cap = cap_bytes
        self._part_bytes = cap_bytes // PARTS_PER_LANE
        self._disk = disk
        numbers = (path.stem.rpartition("-")[2] for path in folder.glob(f"{name}-*.bin"))
        self._found = sorted(int(number) for number in numbers if number.isdecimal())
        self._number = max(self._found, default=0) + 1
        """Of the part that is being written."""
        self._sizes: dict[int, int] = {}
        """Of each part that may be removed, oldest first."""
        self._file: FileIO | None = None
        self._unsynced: set[int] = set()

    def read(self, decoder: msgpack.Decoder[Numbered]) -> Iterator[Numbered]:
        for number in self._found:
            try:
                data = self._path(number).read_bytes()
                if not HEADER.startswith(data[: len(HEADER)]):
                    raise DecodeError("it is in another format")
                payloads, end = _payloads(data)
                damaged = len(HEADER) + sum(_FRAME.size + len(payload) for payload in payloads) < end
                if damaged:
                    self.damaged += 1
                    _log.warning("%s is damaged, so some entries are lost. It is left as it is.", self._path(number))
                # A damaged part outlives the parts after it, and without them it is out of date.
                if not damaged or number == self._found[-1] or number + 1 in self._found:
                    yield from map(decoder.decode, filter(None, payloads))
            except (OSError, DecodeError, UnicodeError) as error:
                self.unreadable += 1
                _log.warning("Cannot read %s, so it is left as it is: %s", self._path(number), error)
                continue
            if damaged:
                continue
            self._sizes[number] = len(data)
            if number == self._found[-1] and end == len(data):
                self._number = number

    def append(self, payload: bytes) -> None:
        frame = _FRAME.pack(len(payload), xxh32_intdigest(payload)) + payload
        size = self._sizes.get(self._number, 0)
        if size and size + len(frame) > self._part_bytes:
            self.end_part()
            size = 0
        data = frame if size else HEADER + frame
        try:
            file = self._file or self._open(len(data))
            written = 0
            while written < len(data):
                written += file.write(data[written:])
        except OSError as error:
            self._disk.failed(self._name, error)
            self._cut_back(size)
        else:
            self._sizes[self._number] = size + written
            self._unsynced.add(self._number)
            self._disk.worked(self._name)

    async def sync(self) -> None:
        if self._name in self._disk.failing:
            self.append(b"")  # To find out whether the failure is over.
        numbers, self._unsynced = self._unsynced, set()
        for number in numbers:
            try:
                await asyncio.to_thread(_sync, self._path(number))
            except FileNotFoundError:
                if number == self._number:  # Someone has removed it.
                    self.end_part()
            except OSError as error:
                self._disk.failed(self._name, error)

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with suppress(OSError):
                file.close()

    def end_part(self) -> None:
        self.close()
        self._number += 1

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._name}-{number:06d}.bin"

    def _open(self, needed: int) -> FileIO:
        """First removes the oldest parts, until this one has room to grow."""
        older = [number for number in self._sizes if number != self._number]
        excess = sum(map(self._sizes.__getitem__, older)) + max(needed, self._part_bytes) - self._cap
        for place, number in enumerate(older):
            if excess > 0 or len(older) - place >= PARTS_PER_LANE:
                self._path(number).unlink(missing_ok=True)
                excess -= self._sizes.pop(number)
                self.removed += 1
        make_folder(self._folder)
        self._file = open_file(self._path(self._number), "ab")
        return self._file

    def _cut_back(self, size: int) -> None:
        try:
            if self._file:
                self._file.truncate(size)
        except OSError:
            self.end_part()


def _payloads(data: bytes) -> tuple[list[memoryview], int]:
    """Of the whole frames, and where the last one ends. What follows that is taken as torn by a crash."""
    view, end, payloads = memoryview(data), len(HEADER), []
    while frame := _frame_at(view, end + _FRAME.size) or _frame_after(view, end + _FRAME.size):
        payloads.append(view[frame])
        end = frame.stop
    return payloads, end


def _frame_at(view: memoryview, start: int) -> slice | None:
    """Where the payload lies, if a whole one begins at `start`."""
    if start > len(view):
        return None
    length, checksum = _FRAME.unpack_from(view, start - _FRAME.size)
    payload = slice(start, start + length)
    return payload if payload.stop <= len(view) and xxh32_intdigest(view[payload]) == checksum else None


def _frame_after(view: memoryview, start: int) -> slice | None:
    while match := _PAYLOAD_START.search(view, start + 1):
        if frame := _frame_at(view, start := match.start()):
            return frame
    return None


def _sync(path: Path) -> None:
    """For a worker thread. It opens the file anew, since its part may be ended meanwhile."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
