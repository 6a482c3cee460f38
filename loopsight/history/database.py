"""The SQLite file, and the threads that use it, so that no query holds up intake.

Python gives up its lock for each row that SQLite returns or stores, and under load waits milliseconds to get it back.
So many rows go in as one statement (`sql.insert`), and come out as one JSON value (`sql.select`).
"""

import asyncio
import errno
import logging
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import local
from typing import TypeVar

from exporters.atomic import set_aside
from exporters.private_files import open_file
from loopsight.history.live_runs import LiveRuns
from loopsight.history.migrations import SCHEMA_VERSION, migrate, version_of
from loopsight.storage.disk import DiskHealth
from loopsight.storage.versions import FormatError

NAME = "history.sqlite"
BUSY_SECONDS = 5.0
READERS = 2
LOG_BYTES = 8 << 20

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_log = logging.getLogger(__name__)


class Unavailable(OSError):
    """The database cannot be written or read just now, as on a full disk."""


class Database:
    """Writes are done one by one in the order of their calls, each as a transaction. Processes may share it."""

    def __init__(self, folder: Path, health: DiskHealth) -> None:
        """Raises FormatError. Any other trouble shows in `health`, and opening is tried again at each use."""
        self.path = folder / NAME
        self.live_runs = LiveRuns(folder / f"{NAME}-runs")
        self._damage_mark = folder / f"{NAME}-damaged"
        """Damage deep in the file shows only in use, and checking all of it would hold up each start."""
        self._health = health
        self._writer = ThreadPoolExecutor(1, "history-writer")
        self._readers = ThreadPoolExecutor(READERS, "history-reader")
        self._of_thread = local()
        self._connections: list[sqlite3.Connection] = []
        try:
            self._writer.submit(self._open).result()
        except FormatError as error:
            self.close()
            raise FormatError(f"{self.path}: {error}") from None

    async def write(self, work: Work[T]) -> T:
        """Raises Unavailable, and then nothing was written."""
        return await asyncio.wrap_future(self.run(lambda: self.write_here(work)))

    def run(self, task: Callable[[], T]) -> Future[T]:
        """On the thread that writes."""
        return self._writer.submit(task)

    def write_here(self, work: Work[T]) -> T:
        """Inside a task of `run`."""
        try:
            with self._transaction("BEGIN IMMEDIATE") as connection:
                result = work(connection)
        except Unavailable as error:
            self._health.failed(NAME, error)
            raise
        self._health.worked(NAME)
        return result

    def shorten_log(self, most: int) -> None:
        """Inside a task of `run`. Readers that overlap keep SQLite from starting its log afresh by itself."""
        with suppress(sqlite3.OperationalError, OSError):
            if self.path.with_name(f"{NAME}-wal").stat().st_size > most:
                self._connection().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    async def read(self, work: Work[T]) -> T:
        """All that `work` reads is of one moment."""
        return await asyncio.wrap_future(self._readers.submit(self.read_here, work))

    def read_here(self, work: Work[T]) -> T:
        """On the caller's own thread."""
        with self._transaction("BEGIN") as connection:
            return work(connection)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown()
        self.live_runs.leave()
        while self._connections:
            self._connections.pop().close()

    def _open(self) -> None:
        try:
            if self._damage_mark.exists():
                self._damage_mark.unlink()
                self._set_aside()
            self._connection()
        except (sqlite3.OperationalError, OSError) as error:
            self._health.failed(NAME, _unavailable(error))
        except sqlite3.DatabaseError:
            self._set_aside()
            self._open()

    def _set_aside(self) -> None:
        if self.path.exists():
            kept = set_aside(self.path)
            for suffix in ("-wal", "-shm"):
                if (beside := self.path.with_name(NAME + suffix)).exists():
                    beside.rename(kept.with_name(kept.name + suffix))
            _log.warning("The history cannot be read. It is kept as %s, and a new one begins.", kept)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection() as connection:
                connection.execute(begin)
                yield connection
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with suppress(OSError):
                    open_file(self._damage_mark, "ab").close()
                raise Unavailable(errno.EIO, "the file is damaged; a restart sets it aside") from error
            raise _unavailable(error) from error

    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._of_thread, "connection", None)
        if connection is None:
            connection = self._of_thread.connection = _connect(self.path)
            self._connections.append(connection)
        return connection


def _connect(path: Path) -> sqlite3.Connection:
    if not path.exists():  # Closing a file would drop the locks that this process has on it.
        open_file(path, "ab").close()  # SQLite gives its log the mode of this file.
    connection = sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, cached_statements=256
    )
    try:
        connection.execute("PRAGMA synchronous = NORMAL")
        if version_of(connection) < SCHEMA_VERSION:
            connection.execute("PRAGMA auto_vacuum = FULL")
            connection.execute("PRAGMA journal_mode = WAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                migrate(connection)
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
    except BaseException:
        connection.close()
        raise
    return connection


def _unavailable(error: Exception) -> Unavailable:
    return Unavailable(errno.EIO, getattr(error, "strerror", None) or str(error))
