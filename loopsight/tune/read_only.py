"""The history's file, read without changing or creating anything, whether or not a service is writing it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from loopsight.history.database import BUSY_SECONDS, NAME, Work

T = TypeVar("T")


class ReadOnly:
    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME

    def read_here(self, work: Work[T]) -> T:
        """Each read has its own connection, so that a service may start or stop between two. Raises sqlite3.Error."""
        with closing(sqlite3.connect(self._uri(), uri=True, timeout=BUSY_SECONDS, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            return work(connection)

    def _uri(self) -> str:
        """With `mode=ro` alone, SQLite would make its log and the log's index, and leave them behind."""
        path = self.path.resolve()
        has_log, has_index = (path.with_name(path.name + suffix).exists() for suffix in ("-wal", "-shm"))
        return f"{path.as_uri()}?mode=ro&{f'readonly_shm={has_index:d}' if has_log else 'immutable=1'}"
