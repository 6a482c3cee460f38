"""Follows one of OpenClaw's databases, row by row.

OpenClaw also adds old entries, when it imports, restores or rewrites a session. So the entries with which a session
comes into view count only if they are recent, and those that it gains later always count.
"""

import logging
import os
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

from engine.bounded_map import BoundedMap
from otel_receiver.decode import DecodeError
from otel_receiver.sessions.openclaw import OpenClawTranscripts
from otel_receiver.sessions.openclaw.database import Database, NotSessions, Row, log_of
from otel_receiver.sessions.programs import Transcripts
from otel_receiver.sessions.threads import MAX_THREADS, Source
from otel_receiver.sessions.watch.followed import FRESH_SECONDS, Followed, Poll, Reading, Stamp, Turn

BACKLOG_ROWS = 20_000
CONTEXT_ROWS = 500
"""Read without counting before the row at which a database is taken up, to pair the calls that were open there."""
ROW_BYTES = 256
"""What a row costs a poll beyond its text."""
COMPLAINT_SECONDS = 10.0
"""A database is locked for a moment now and then, which is no news."""

_log = logging.getLogger(__name__)


class _InView(Struct):
    source: Source
    history_until: int
    place: int = -1


class FollowedDatabase(Followed):
    fresh_since: float = 0.0
    next: int = 0
    """The number of the row to read."""
    last: tuple[int, int] | None = None
    """The number and digest of the row read last, which shows whether rows were taken out or numbered anew."""
    counted_until: int = 0
    sessions: BoundedMap[str, _InView] | None = None
    database: Database | None = None
    drained_at: Stamp | None = None
    failing_since: float | None = None

    def stamp_of(self, status: os.stat_result) -> Stamp:
        """Writes go to the log."""
        with suppress(OSError):
            log = log_of(Path(self.path)).stat()
            return status.st_size + log.st_size, max(status.st_mtime_ns, log.st_mtime_ns)
        return super().stamp_of(status)

    def read(self, reading: Reading, until: Turn, poll: Poll) -> bool:
        stamp = self.stamp_of(Path(self.path).stat())
        self.database = self.database or Database(Path(self.path))
        try:
            with closing(self.database) as database:
                database.check()
                more = self._read_rows(reading, database, until, poll)
        except NotSessions:
            more = False
        except DecodeError as error:
            self._complain(reading, error, poll.now)
            return False
        finally:
            if self.last and self.last != reading.positions.get(self.key) and self.next > self.counted_until:
                reading.positions[self.key] = poll.read.positions[self.key] = self.last
        self.failing_since = None
        if not more:
            # A row shows a moment after the log has changed, so each change is read twice.
            self.stamp, self.drained_at = stamp if stamp == self.drained_at else self.stamp, stamp
            self.fresh_since = poll.now - FRESH_SECONDS
        return more

    def _read_rows(self, reading: Reading, database: Database, until: Turn, poll: Poll) -> bool:
        reader, sessions = reading.reader_of(OpenClawTranscripts), self._find_place(reading, database)
        while rows := database.rows_from(self.next):
            for row in rows:
                session = self._in_view(reader, database, sessions, row)
                new, parsed, text = row.number > self.counted_until, None, b""
                try:
                    parsed = reader.parse(text := row.text(), session.source)
                except DecodeError as error:
                    if new:
                        reading.skip(f"entry {row.place} of session {session.source.conversation!r}", self.path, error)
                if parsed:
                    self.turn = new, parsed[0]
                    if self.turn > until:
                        poll.overhead -= len(text)
                        return True
                    fresh = row.number > session.history_until or parsed[0] >= self.fresh_since
                    reading.take(reader, session.source, parsed, poll, new=new, fresh=fresh)
                session.place, self.next, self.last = row.place, row.number + 1, _position(reading, row)
                poll.spend(len(text) + ROW_BYTES, new=new)
                if not poll.has_room:
                    return True
        return False

    def _find_place(self, reading: Reading, database: Database) -> BoundedMap[str, _InView]:
        position = self.last if self.sessions is not None else reading.positions.get(self.key)
        holds = position and [_position(reading, row) for row in database.rows_from(position[0], 1)] == [position]
        if self.sessions is None or (position and not holds):
            # This is the first read, or rows were taken out.
            self.counted_until = position[0] if position and holds else 0
            start = self.counted_until or database.first_since(self.fresh_since, BACKLOG_ROWS)
            self.next, self.last = start - CONTEXT_ROWS, None
            self.sessions = BoundedMap(MAX_THREADS, reading.counts.count_eviction)
        return self.sessions

    def _in_view(
        self, reader: Transcripts, database: Database, sessions: BoundedMap[str, _InView], row: Row
    ) -> _InView:
        session = sessions.get(row.session)
        if session is None or row.place <= session.place:
            session = _InView(database.session(row.session), database.last_number())
            for first in islice(database.rows_of(row.session, 1), 1):
                with suppress(DecodeError):
                    reader.parse(first.text(), session.source)
        return sessions.put(row.session, session)

    def _complain(self, reading: Reading, error: DecodeError, now: float) -> None:
        """Once, and reading goes on being tried."""
        if self.failing_since is None:
            self.failing_since = now
        elif now - self.failing_since > COMPLAINT_SECONDS:
            self.failing_since = float("inf")
            reading.counts.errors += 1
            _log.warning("Cannot follow %r: %s", self.path, error)


def _position(reading: Reading, row: Row) -> tuple[int, int]:
    return row.number, reading.keyed.digest(row.stored)
