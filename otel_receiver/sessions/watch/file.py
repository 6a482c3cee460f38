"""Follows one transcript, line by line."""

import os
from pathlib import Path
from typing import BinaryIO

from otel_receiver.decode import DecodeError, fields_of
from otel_receiver.sessions.programs import Transcripts, transcripts_of
from otel_receiver.sessions.threads import MAX_THREADS, Source, Thread
from otel_receiver.sessions.watch.followed import Followed, Poll, Reading, Turn, key_of

BACKLOG_BYTES = 8 << 20
CONTEXT_BYTES = 1 << 20
"""Read without counting before the place at which a file is taken up, to pair the calls that were open there."""
MAX_LINE_BYTES = 32 << 20
MAX_UNKNOWN_LINES = 1000
"""A file is no session if so many lines at its start do not show it to be one."""
MARK_BYTES = 128


class FollowedFile(Followed):
    old: bool = False
    """Its path was there at the start, so it may hold history."""
    offset: int = 0
    mark: int | None = None
    """A digest of the bytes before `offset`, which shows whether the file was rewritten."""
    counted_until: int = 0
    history_until: int = 0
    reader: Transcripts | None = None
    source: Source | None = None
    unknown_lines: int = 0
    open_calls: dict[Thread, dict[str, int]] = {}
    """For each call that waits for its result, the offset of the line that made it."""

    def read(self, reading: Reading, until: Turn, poll: Poll) -> bool:
        read, more = poll.read, True
        with Path(self.path).open("rb") as stream:
            status = os.fstat(stream.fileno())
            if key_of(status) != self.key:
                return False
            self._find_place(reading, stream, status.st_size)
            stream.seek(self.offset)
            steps_before = len(read.steps)
            while poll.has_room:
                line = stream.readline(MAX_LINE_BYTES) if self.unknown_lines < MAX_UNKNOWN_LINES else b""
                if not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES:
                    poll.budget -= len(line)
                    self.stamp, more = self.stamp_of(status), False
                    break
                end = self.offset + len(line)
                new = end > self.counted_until
                if (parsed := self._entry(reading, line, report=new)) and self.reader and self.source:
                    self.turn = new, parsed[0]
                    if self.turn > until:
                        poll.overhead -= len(line)
                        break
                    fresh = end > self.history_until or parsed[0] >= reading.fresh_since
                    reading.take(self.reader, self.source, parsed, poll, new=new, fresh=fresh)
                    if self.source.thread:
                        self._note_open_calls(self.source.thread)
                self.offset = end
                poll.spend(len(line), new=new)
            self.mark = _mark(reading, stream, self.offset)
        # All that follows a position counts after a restart, so none may lie in the midst of what must not.
        if len(read.steps) > steps_before or self.offset >= max(self.counted_until, self.history_until):
            reading.positions[self.key] = read.positions[self.key] = self.offset, self.mark
            read.open_calls.pop(self.key, None)
            if self.open_calls:
                read.open_calls[self.key] = min(min(offsets.values()) for offsets in self.open_calls.values())
        return more

    def _find_place(self, reading: Reading, stream: BinaryIO, size: int) -> None:
        if self.mark is not None and self.mark == _mark(reading, stream, self.offset):
            return
        # This is the first read, or the file was truncated or rewritten.
        counted = self._counted_until(reading, stream, size) if self.mark is None else None
        self.source, self.reader, self.unknown_lines = None, None, 0
        self.counted_until = counted or 0
        self.history_until = size if self.old and counted is None else 0
        self.open_calls = {}
        context = min(self.counted_until - CONTEXT_BYTES, reading.memory.open_calls.pop(self.key, size))
        start = max(context, self.history_until - BACKLOG_BYTES)
        self.offset = 0
        if start > 0:
            stream.seek(0)
            for _ in range(MAX_UNKNOWN_LINES):
                self._entry(reading, stream.readline(MAX_LINE_BYTES), report=False)
                if self.reader or stream.tell() >= min(start, BACKLOG_BYTES):
                    break
            stream.seek(start - 1)
            self.offset = start - 1 + len(stream.readline(MAX_LINE_BYTES))

    def _counted_until(self, reading: Reading, stream: BinaryIO, size: int) -> int | None:
        """Where a restart left the file, or else where it ended when it was passed over as stale."""
        offset, mark = reading.positions.get(self.key, (0, None))
        if mark == _mark(reading, stream, offset):
            return offset
        return self.offset if 0 < self.offset < size and _starts_line(stream, self.offset) else None

    def _entry(self, reading: Reading, line: bytes, *, report: bool) -> tuple[float, object] | None:
        if line.startswith(b"\0"):  # A writer that goes on after its log was truncated in place leaves these.
            if report and not self.offset:
                reading.skip("the start", self.path, DecodeError("NUL bytes stand in its place"))
            line = line.lstrip(b"\0")
        if not line or line.isspace():
            return None
        if self.reader is None or self.source is None:
            if (program := transcripts_in(line)) is None:
                self.unknown_lines += 1
                return None
            self.reader, self.unknown_lines = reading.reader_of(program), 0
            self.source = self.reader.source_of(Path(self.path))
        try:
            return self.reader.parse(line, self.source)
        except DecodeError as error:
            if report:
                reading.skip(f"the line at byte {self.offset}", self.path, error)
            return None

    def _note_open_calls(self, thread: Thread) -> None:
        noted = self.open_calls.pop(thread, {})
        if thread.calls and len(self.open_calls) < MAX_THREADS:
            self.open_calls[thread] = {id: noted.get(id, self.offset) for id in thread.calls}


def transcripts_in(line: bytes) -> type[Transcripts] | None:
    try:
        return transcripts_of(fields_of(line))
    except DecodeError:
        return None


def _mark(reading: Reading, stream: BinaryIO, offset: int) -> int:
    stream.seek(max(0, offset - MARK_BYTES))
    return reading.keyed.digest(stream.read(min(offset, MARK_BYTES)))


def _starts_line(stream: BinaryIO, offset: int) -> bool:
    stream.seek(offset - 1)
    return stream.read(1) == b"\n"
