"""Reads OpenClaw's SQLite database while it is written, and never writes to it.

Each row of `transcript_events` is an entry, as a line of a transcript is. Every query is short, since an open one
would keep the writer from emptying its log.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from engine.steps import clip
from otel_receiver.compression import unzstd
from otel_receiver.decode import DecodeError
from otel_receiver.sessions.openclaw.kin import Indexed, Kin, Session, root_of
from otel_receiver.sessions.openclaw.transcripts import agent_of

SUFFIX = ".sqlite"
ROWS_PER_QUERY = 64
MAX_ROW_BYTES = 32 << 20
BUSY_SECONDS = 0.05

_SESSION = "coalesce(CAST(session_id AS TEXT), '')"


class NotSessions(DecodeError):
    """The database is another program's, or another of OpenClaw's."""


class Row(NamedTuple):
    number: int
    """Rises with each row that is added, until the database is rewritten."""
    session: str
    place: int
    """Within its session."""
    stored: bytes
    compressed: bool

    def text(self) -> bytes:
        text = unzstd(self.stored, MAX_ROW_BYTES) if self.compressed else self.stored
        if text is None:
            raise DecodeError(f"the compressed entry is damaged, or over {MAX_ROW_BYTES >> 20} MiB")
        return text


class Database:
    """It connects when it is asked something, also after `close`. Its methods raise DecodeError with the cause."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._connection: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def session(self, id: str) -> Session:
        return Session(clip(id), agent_of(self.path), find_kin=lambda _: self._kin(id))

    def sessions(self) -> list[tuple[str, float]]:
        """Each session's id, and the time of its earliest entry."""
        return self._all(f"SELECT {_SESSION}, coalesce(min(created_at) / 1e3, 0) FROM transcript_events GROUP BY 1")

    def rows_of(self, session: str, limit: int = ROWS_PER_QUERY) -> Iterator[Row]:
        after = -1
        while rows := self._rows("session_id = ? AND seq > ? ORDER BY seq LIMIT ?", session, after, limit):
            yield from rows
            after = max(rows[-1].place, after + 1)

    def rows_from(self, number: int, limit: int = ROWS_PER_QUERY) -> list[Row]:
        return self._rows("rowid >= ? ORDER BY rowid LIMIT ?", number, limit)

    def last_number(self) -> int:
        return int(self._all("SELECT coalesce(max(rowid), 0) FROM transcript_events")[0][0])

    def first_since(self, time: float, latest: int) -> int:
        """The number of the first row since that time among the latest rows, or else the next row's."""
        last = self.last_number()
        query = "SELECT rowid FROM transcript_events WHERE rowid > ? AND created_at >= ? ORDER BY rowid LIMIT 1"
        found = self._all(query, last - latest, time * 1e3)
        return int(found[0][0] if found else last + 1)

    def check(self) -> None:
        if not self._columns() >= {"session_id", "seq", "event_json", "created_at"}:
            raise NotSessions("it is an SQLite database that holds no sessions of OpenClaw")

    def _columns(self) -> set[str]:
        return {name for (name,) in self._all("SELECT name FROM pragma_table_info('transcript_events')")}

    def _rows(self, condition: str, *values: object) -> list[Row]:
        # Later versions compress each long entry.
        packed = "event_zstd" if "event_zstd" in self._columns() else "NULL"
        stored = f"CAST(coalesce(event_json, {packed}, '') AS BLOB), event_json IS NULL"
        fields = f"rowid, {_SESSION}, coalesce(CAST(seq AS INTEGER), 0), {stored}"
        return list(map(Row._make, self._all(f"SELECT {fields} FROM transcript_events WHERE {condition}", *values)))

    def _kin(self, session: str) -> Kin:
        # Without this table, a subagent is still found by its task.
        with suppress(DecodeError):
            query = "SELECT session_key, spawned_by, created_at FROM session_windows WHERE session_id = ?"
            for key, spawned_by, created in self._all(query, session):
                return Kin((key,), root_of(spawned_by, partial(self._session_at, created)))
        return Kin()

    def _session_at(self, time: int, key: str) -> Indexed | None:
        """A key gets a new session at each reset."""
        query = "SELECT session_id, spawned_by FROM session_windows WHERE session_key = ?"
        found = self._all(f"{query} ORDER BY created_at <= ? DESC, created_at DESC LIMIT 1", key, time)
        return Indexed(*found[0]) if found else None

    def _all(self, query: str, *values: object) -> list[Any]:
        try:
            self._connection = self._connection or _connect(self.path)
            return self._connection.execute(query, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise DecodeError(f"the SQLite database cannot be read: {error}") from None


def log_of(database: Path) -> Path:
    real = database.resolve()
    return real.with_name(f"{real.name}-wal")


def _connect(path: Path) -> sqlite3.Connection:
    # With no log there is no writer, and a connection that is only read-only would create one.
    mode = "mode=ro" if log_of(path).exists() else "immutable=1"
    connection = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, timeout=BUSY_SECONDS)
    connection.text_factory = partial(str, errors="replace")
    return connection
