"""Follows transcripts as they grow, for `serve --watch`."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from heapq import heapify, heappop, heappush
from itertools import islice
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from engine.secret import Keyed
from engine.steps import ModelCall, Step
from otel_receiver.counts import Counts
from otel_receiver.coverage import Coverage
from otel_receiver.decode import DecodeError, fields_of
from otel_receiver.entries import TranscriptsRead
from otel_receiver.sessions.programs import Transcripts, program_of, transcript_readers
from otel_receiver.sessions.threads import MAX_THREADS, Source, Thread
from otel_receiver.watch_memory import WatchMemory

FRESH_SECONDS = 300.0
"""What a file held before we started counts only if it is this recent."""
SCAN_SECONDS = 0.5
ENTRIES_PER_POLL = 1000
ACTIVE_FILES_PER_POLL = 200
BYTES_PER_POLL = 1 << 20
OVERHEAD_BYTES_PER_POLL = 8 << 20
"""For lines that give no steps: those that are read again, and those whose turn has not come."""
OPENING_BYTES = 8 << 10
"""What opening a file takes of that, so that many small files cannot make a poll long."""
BACKLOG_BYTES = 8 << 20
CONTEXT_BYTES = 1 << 20
"""Read without counting before the place at which a file is taken up, to pair the calls that were open there."""
MAX_LINE_BYTES = 32 << 20
MAX_FILES = 100_000
MAX_UNKNOWN_LINES = 100
MARK_BYTES = 128

_Turn = tuple[bool, float]
"""Whether a line is new, and its time. So all that is read again comes first, and the files are merged by time."""
_AT_ONCE: _Turn = False, -inf
_NEVER: _Turn = True, inf

_log = logging.getLogger(__name__)


class _Followed(Struct, gc=False):
    path: str
    old: bool
    """Its path was there at the start, so it may hold history."""
    offset: int = 0
    mark: int | None = None
    """A digest of the bytes before `offset`, which shows whether the file was rewritten."""
    stamp: tuple[int, int] = (-1, 0)
    """The size and modification time at which there was nothing more to read."""
    counted_until: int = 0
    history_until: int = 0
    reader: Transcripts | None = None
    source: Source | None = None
    unknown_lines: int = 0
    scan: int = 0
    turn: _Turn = _AT_ONCE
    """That of the line at `offset`, once it is known."""
    open_calls: dict[Thread, int] = {}
    """For each thread that waits for results, the offset of the reply that made the calls."""


class _Poll(Struct):
    read: TranscriptsRead
    budget: int
    overhead: int


class Watcher:
    """Files are known by their inode, so one that is renamed is read to its end and not again."""

    def __init__(self, folders: Iterable[str | Path], coverage: Coverage, memory: WatchMemory, secret: bytes) -> None:
        self.positions = dict(memory.positions)
        """Of the files that are active."""
        self._folders = [Path(folder).expanduser().absolute() for folder in folders]
        self.counts = Counts()
        """Of lines."""
        self._coverage = coverage
        self._memory = memory
        self._readers = transcript_readers(self.counts, secret)
        self._keyed = Keyed(secret)
        self._files: dict[str, _Followed] = {}
        self._active: dict[str, float] = {}
        self._behind: dict[str, _Followed] = {}
        """The files that have more to read."""
        self._old_paths: set[int] = set()
        self._scan: Iterator[str] | None = None
        self._scans = 0
        self._next_scan = 0.0
        self._fresh_since = 0.0
        self._caught_up = False

    def poll(self, now: float) -> TranscriptsRead | None:
        """None if there is nothing for a restart to know."""
        first = not self._fresh_since
        if first:
            self._fresh_since = min(self._memory.fresh_since or inf, now - FRESH_SECONDS)
        self._scan_some(now)
        self._check_active(now)
        read = TranscriptsRead([], {})
        scanned = self._scans > 1 or self._scan is None
        # What was missed is merged by time, so a restart must first find all the files.
        if scanned or not self._memory.fresh_since:
            self._merge(_Poll(read, BYTES_PER_POLL, OVERHEAD_BYTES_PER_POLL))
        self._caught_up |= scanned and not self._behind
        read.fresh_since = now - FRESH_SECONDS if self._caught_up else self._fresh_since
        read.steps.sort(key=attrgetter("time"))
        return read if first or read.steps or read.positions or read.lines else None

    def _check_active(self, now: float) -> None:
        for key in list(islice(self._active, ACTIVE_FILES_PER_POLL)):
            changed, file = self._active.pop(key), self._files[key]
            # If it was renamed, deleted or locked, the scan finds it again if it is still there.
            with suppress(OSError):
                if _stamp(Path(file.path).stat()) != file.stamp:
                    changed, self._behind[key] = now, file
            if now - changed < FRESH_SECONDS:
                self._active[key] = changed
            else:
                self.positions.pop(key, None)

    def _merge(self, poll: _Poll) -> None:
        queue = [(file.turn, key) for key, file in self._behind.items()]
        heapify(queue)
        while queue and poll.budget > 0 and poll.overhead > 0:
            _, key = heappop(queue)
            file, more = self._behind[key], False
            with suppress(OSError):
                more = self._read(key, file, queue[0][0] if queue else _NEVER, poll)
            poll.overhead -= OPENING_BYTES
            if more:
                heappush(queue, (file.turn, key))
            else:
                file.turn = _AT_ONCE
                del self._behind[key]

    def _scan_some(self, now: float) -> None:
        if self._scan is None:
            if now < self._next_scan <= now + SCAN_SECONDS:
                return
            self._scan, self._scans = self._paths(), self._scans + 1
        paths = list(islice(self._scan, ENTRIES_PER_POLL))
        for path in paths:
            if ".jsonl" in os.path.basename(path):  # noqa: PTH119 - making a Path costs more than the stat
                self._notice(path, now)
        if len(paths) < ENTRIES_PER_POLL:
            self._scan, self._next_scan = None, now + SCAN_SECONDS
            self.positions = {key: position for key, position in self.positions.items() if key in self._active}
            # A file that is renamed during a scan can be missed by it, so it has one more.
            for key in [key for key, file in self._files.items() if file.scan < self._scans - 1]:
                del self._files[key]
                self._active.pop(key, None)
                self._behind.pop(key, None)

    def _paths(self) -> Iterator[str]:
        folders = list(map(str, self._folders))
        while folders:
            try:
                with os.scandir(folders.pop()) as entries:
                    for entry in entries:
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
                            yield ""
                        else:
                            yield entry.path if entry.is_file() else ""
            except OSError:
                yield ""

    def _notice(self, path: str, now: float) -> None:
        try:
            status = os.stat(path)  # noqa: PTH116 - as above
        except OSError:
            return
        key = _key(status)
        file = self._files.get(key)
        if file is None:
            if not path.endswith(".jsonl"):
                return
            if len(self._files) >= MAX_FILES:
                self.counts.evicted += 1
                return
            if self._scans == 1:
                self._old_paths.add(hash(path))
            stale = status.st_mtime < (self._fresh_since if self._scans == 1 else now - FRESH_SECONDS)
            file = self._files[key] = _Followed(path, stale or hash(path) in self._old_paths)
            missed = key in self.positions and self.positions[key][0] < status.st_size
            if stale and not missed:
                file.offset, file.stamp = status.st_size, _stamp(status)
        file.path, file.scan = path, self._scans
        if _stamp(status) != file.stamp:
            self._active.setdefault(key, now)
            self._behind[key] = file

    def _read(self, key: str, file: _Followed, until: _Turn, poll: _Poll) -> bool:
        """Reads whole lines until it is another file's turn or the budget is spent. True if there may be more."""
        read, more = poll.read, True
        with Path(file.path).open("rb") as stream:
            status = os.fstat(stream.fileno())
            if _key(status) != key:
                return False
            self._find_place(key, file, stream, status.st_size)
            stream.seek(file.offset)
            steps_before = len(read.steps)
            while poll.budget > 0 and poll.overhead > 0:
                line = stream.readline(MAX_LINE_BYTES) if file.unknown_lines < MAX_UNKNOWN_LINES else b""
                if not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES:
                    poll.budget -= len(line)
                    file.stamp, more = _stamp(status), False
                    break
                new = file.offset + len(line) > file.counted_until
                if parsed := self._entry(file, line, report=new):
                    file.turn = new, parsed[0]
                    if file.turn > until:
                        poll.overhead -= len(line)
                        break
                    self._take(file, *parsed, file.offset + len(line), read)
                file.offset += len(line)
                if new:
                    poll.budget -= len(line)
                else:
                    poll.overhead -= len(line)
            file.mark = self._mark(stream, file.offset)
        # All that follows a position counts after a restart, so none may lie in the midst of what must not.
        if len(read.steps) > steps_before or file.offset >= max(file.counted_until, file.history_until):
            self.positions[key] = read.positions[key] = file.offset, file.mark
            read.open_calls.pop(key, None)
            if file.open_calls:
                read.open_calls[key] = min(file.open_calls.values())
        return more

    def _find_place(self, key: str, file: _Followed, stream: BinaryIO, size: int) -> None:
        if file.mark is not None and file.mark == self._mark(stream, file.offset):
            return
        # This is the first read, or the file was truncated or rewritten.
        counted = self._counted_until(key, file, stream, size) if file.mark is None else None
        file.source, file.reader, file.unknown_lines = None, None, 0
        file.counted_until = counted or 0
        file.history_until = size if file.old and counted is None else 0
        file.open_calls = {}
        context = min(file.counted_until - CONTEXT_BYTES, self._memory.open_calls.pop(key, size))
        start = max(context, file.history_until - BACKLOG_BYTES)
        file.offset = 0
        if start > 0:
            stream.seek(0)
            self._entry(file, stream.readline(CONTEXT_BYTES), report=False)
            stream.seek(start - 1)
            file.offset = start - 1 + len(stream.readline(MAX_LINE_BYTES))

    def _counted_until(self, key: str, file: _Followed, stream: BinaryIO, size: int) -> int | None:
        """Where a restart left the file, or else where it ended when it was passed over as stale."""
        offset, mark = self.positions.get(key, (0, None))
        if mark == self._mark(stream, offset):
            return offset
        return file.offset if 0 < file.offset < size and _starts_line(stream, file.offset) else None

    def _mark(self, stream: BinaryIO, offset: int) -> int:
        stream.seek(max(0, offset - MARK_BYTES))
        return self._keyed.digest(stream.read(min(offset, MARK_BYTES)))

    def _take(self, file: _Followed, time: float, entry: object, end: int, read: TranscriptsRead) -> None:
        """A line that does not count is still read, for what later lines need of it."""
        if not ((reader := file.reader) and (source := file.source)):
            return
        try:
            identity = reader.identity(time, entry, source)
            steps = reader.steps(time, entry, source)
        except Exception:  # noqa: BLE001 - one line must not stop the watch
            self.counts.errors += 1
            _log.exception("Could not read a line of %r", file.path)
            return
        if source.thread:
            _note_open_calls(file, source.thread, steps)
        if end <= file.counted_until or identity in self._memory.lines:
            return
        if identity is not None:
            read.lines.append(identity)
        if time < source.inherited_before or (end <= file.history_until and time < self._fresh_since):
            return
        self.counts.received += 1
        self.counts.mapped += 1
        read.steps += steps

    def _entry(self, file: _Followed, line: bytes, *, report: bool) -> tuple[float, object] | None:
        if line.isspace():
            return None
        try:
            if file.reader is None or file.source is None:
                file.unknown_lines += 1
                if (program := program_of(fields_of(line))) is None:
                    return None
                file.reader, file.unknown_lines = self._readers[program], 0
                file.source = file.reader.source_of(Path(file.path))
                self._coverage.saw(file.reader.service, file.reader.dialect)
            return file.reader.parse(line, file.source)
        except DecodeError as error:
            if report and file.reader:
                self.counts.received += 1
                self.counts.dropped += 1
                _log.warning("Skipped the line at byte %d of %r: %s", file.offset, file.path, error)
            return None


def _note_open_calls(file: _Followed, thread: Thread, steps: list[Step]) -> None:
    """A new reply settles the calls before it."""
    if not thread.calls or any(type(step) is ModelCall and step.calls for step in steps):
        file.open_calls.pop(thread, None)
    if thread.calls and len(file.open_calls) < MAX_THREADS:
        file.open_calls.setdefault(thread, file.offset)


def _key(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _starts_line(stream: BinaryIO, offset: int) -> bool:
    stream.seek(offset - 1)
    return stream.read(1) == b"\n"
