"""Keeps the engine's budgets in the database, and finds those that it has let go.

A sheet is written whole, so writing it again after a crash does no harm. Until it is written the checkpoint has it.
"""

import logging
import sqlite3
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from engine.bounded_map import make_room
from engine.budgets.book import MAX_UNWRITTEN, Book, Scopes
from engine.budgets.days import SECONDS_PER_DAY, day_of
from engine.budgets.sheet import SERVICE, Sheet, SheetKey
from engine.steps import Dimensions
from exporters.protocol import Exporter
from loopsight.history import budget_rows
from loopsight.history.database import Unavailable
from loopsight.history.recorder import Recorder

WRITE_SECONDS = 1.0
RETRY_SECONDS = 5.0
CATCH_UP_SECONDS = 0.5
"""The longest that intake waits, once, for the history to have what came before a budget was set."""
SHEETS_PER_WRITE = 4000
"""So many changed ones are written without waiting for the next second."""
PRUNE_SECONDS = 60.0
PRUNINGS_AT_ONCE = 64
DISK_SHARE = 2
"""Budgets may take this fraction of the history's room."""

_log = logging.getLogger(__name__)


class BudgetKeeper(Exporter):
    def __init__(self, book: Book, recorder: Recorder, session_id: str) -> None:
        self._book = book
        self._recorder = recorder
        self._database = recorder.database
        self._session_id = session_id
        self._caught_up_for: Scopes | None = None
        self._write: Future[None] | None = None
        self._wrote_at = self._pruned_at = 0.0
        self._prune_from = budget_rows.FIRST_PLACE
        self._unread = self._removed = 0

    def health(self) -> dict[str, int]:
        return {"budgets_lost": self._book.lost + self._unread + self._removed}

    def recall(self, keys: Sequence[SheetKey], now: float) -> list[Sheet]:
        """Those of which anything is known. This waits for the database, since the next judgement rests on it."""
        try:
            if self._caught_up_for is not self._book.scopes:
                self._catch_up(now)
            sheets = self._database.read_here(partial(self._find_with_history, keys))
        except Unavailable as error:
            if not self._unread:
                _log.warning("The history cannot be read (%s), so some budgets start again.", error.strerror)
            self._unread += len(keys)
            sheets = list(filter(None, map(self._book.unwritten, keys)))
        if len(self._book.changed) >= SHEETS_PER_WRITE:
            self.write(now, at_once=True)
        return sheets

    def known_as(self, ids: Sequence[str], service: str | None) -> dict[str, list[tuple[str, Dimensions]]]:
        """The services and dimensions of the conversations in the history that have these ids."""
        with suppress(Unavailable):
            return self._database.read_here(partial(budget_rows.known_as, ids=ids, service=service))
        return {}

    def write(self, now: float, *, at_once: bool = False) -> None:
        """Hands the changed sheets to the database's thread, unless that is still busy with the last ones."""
        book, waited = self._book, abs(now - self._wrote_at)
        if self._write:
            if not self._write.done() or (self._write.exception() and waited < RETRY_SECONDS):
                return
            if not self._write.exception():
                book.being_written = {}
            self._write = None
        if (book.changed or book.being_written) and (at_once or waited >= WRITE_SECONDS):
            self._begin_write(now)
        elif abs(now - self._pruned_at) >= PRUNE_SECONDS:
            self._pruned_at = now
            self._database.run(partial(self._database.write_here, partial(self._prune, now)))

    def write_last(self, now: float) -> None:
        if self._book.changed or self._book.being_written:
            self._begin_write(now)

    def _begin_write(self, now: float) -> None:
        book = self._book
        book.being_written |= book.changed
        book.changed = {}
        book.lost += len(make_room(book.being_written, MAX_UNWRITTEN))
        rows = budget_rows.rows_of(book.being_written.values(), self._session_id)

        def store(connection: sqlite3.Connection) -> None:
            budget_rows.store(connection, rows)
            self._prune(now, connection)

        self._wrote_at = self._pruned_at = now
        self._write = self._database.run(partial(self._database.write_here, store))

    def _prune(self, now: float, connection: sqlite3.Connection) -> None:
        retention = self._recorder.retention
        # A day's budget lasts its day, however short the history is.
        before = now - max(retention.days, 1) * SECONDS_PER_DAY
        room = (retention.bytes - retention.log_bytes) // DISK_SHARE
        for _ in range(PRUNINGS_AT_ONCE):
            self._prune_from, removed = budget_rows.prune(connection, self._prune_from, before, room)
            self._removed += removed
            if budget_rows.size(connection) <= room:
                break

    def _find(self, keys: Sequence[SheetKey], connection: sqlite3.Connection) -> list[Sheet]:
        """A sheet for each key."""
        known = {key: sheet for key in keys if (sheet := self._book.unwritten(key))}
        stored = budget_rows.find(connection, [key for key in keys if key not in known], self._session_id)
        known |= {sheet.key: sheet for sheet in stored}
        return [known.get(key) or Sheet(key) for key in keys]

    def _find_with_history(self, keys: Sequence[SheetKey], connection: sqlite3.Connection) -> list[Sheet]:
        sheets, began, since = self._find(keys, connection), self._book.run_began, self._book.counting_since
        if 0 < began <= since and (old := [sheet for sheet in sheets if not sheet.key[0] and sheet.updated < since]):
            budget_rows.add_uncounted_calls(connection, old, began, since)
            for sheet in old:
                sheet.updated = since if sheet.tallies else 0.0
        return [sheet for sheet in sheets if sheet.updated]

    def _catch_up(self, now: float) -> None:
        """Today's sheets get what was spent before their budget was set, or by other runs."""
        scopes = self._book.scopes
        assert scopes
        self._recorder.flush(now)
        wait([self._database.run(lambda: None)], CATCH_UP_SECONDS)
        for scope in (*scopes.dimensions, *[SERVICE] * scopes.services):
            spend = self._database.read_here(partial(budget_rows.spend_of_day, day=day_of(now), scope=scope))
            for sheet in self._database.read_here(partial(self._find, self._book.lacking(spend))):
                if budget_rows.add_uncounted_of_day(sheet, *spend[sheet.key]):
                    sheet.updated, self._book.changed[sheet.key] = now, sheet
        self._caught_up_for = scopes
