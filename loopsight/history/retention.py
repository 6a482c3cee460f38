"""Removes what has expired, and what must go for the history to stay inside its cap, a slice at a time."""

import sqlite3
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import inf

from msgspec import Struct

from engine.budgets.days import SECONDS_PER_DAY
from loopsight.history import blocks, sql
from loopsight.history.database import Database

EXPIRY_SECONDS = 60.0
MAX_LOG_BYTES = 32 << 20
SLICE_ROWS = 2048
SLICES_AT_ONCE = 4
"""Between two batches."""
ROWS_PER_BATCH = 32_768
"""Far more than a batch adds. A cap that was lowered is reached over many transactions."""
ROW_BYTES = 2048
"""A generous guess, so that a slice takes little more than it must."""
NEWEST_STEPS_SHARE = 32
"""Steps may always take this fraction of the cap. A run that is healthy now may be an incident in a minute."""
CHUNK_OVERHEAD = 40
KINDS = ("steps", "conversations", "incidents", "spend_hours")

_GIVEN = "(SELECT value FROM json_each(:given))"
_STEPS_FROM = """coalesce(
    (SELECT min(first_step) FROM chunks AS later
        WHERE later.conversation = chunks.conversation AND later.first_step > chunks.first_step),
    (SELECT steps + 1 FROM conversations WHERE number = conversation)) - first_step"""


class Retention(Struct, frozen=True):
    days: float
    bytes: int
    """Of the file with its log."""

    @property
    def log_bytes(self) -> int:
        """One transaction can rewrite all of a small file, so the log has the larger part of a small cap."""
        return min(MAX_LOG_BYTES, self.bytes * 5 // 8)

    @property
    def idle_log_bytes(self) -> int:
        return self.log_bytes // 4


class Pruner:
    """For the thread that writes."""

    def __init__(self) -> None:
        self.removed: Counter[str] = Counter()
        """For the cap."""
        self._next_expiry = -inf
        self.is_over_cap = False
        self._chunks_passed = 0
        """Up to this rowid, the chunks that are left are those of conversations with incidents."""

    def health(self) -> dict[str, int]:
        return {f"history_{kind}_removed": self.removed[kind] for kind in KINDS}

    def is_due(self, now: float) -> bool:
        return self.is_over_cap or now >= self._next_expiry

    def work(self, database: Database, retention: Retention, now: float) -> None:
        """Raises Unavailable."""
        for _ in range(SLICES_AT_ONCE):
            if not self.is_due(now):
                return
            live = database.live_runs.session_ids()
            if not database.write_here(partial(_expire, before=now - retention.days * SECONDS_PER_DAY, live=live)):
                self._next_expiry = now + min(EXPIRY_SECONDS, retention.days * SECONDS_PER_DAY / 10)
                self.removed.update(database.write_here(partial(self.make_room, retention=retention)))
            database.shorten_log(retention.idle_log_bytes)

    def make_room(self, connection: sqlite3.Connection, retention: Retention) -> Counter[str]:
        """In the transaction that took the room, so that the file never grows past its share."""
        removed: Counter[str] = Counter()
        rows_left = ROWS_PER_BATCH
        stages: list[Callable[[sqlite3.Connection, int], Counter[str]]] = [
            partial(self._healthy_steps, spared_bytes=retention.bytes // NEWEST_STEPS_SHARE),
            partial(_oldest_conversations, condition="incidents = 0"),
            _oldest_steps,
            _oldest_conversations,
            _oldest_incidents_and_spend,
        ]
        while (excess := _size(connection) - retention.bytes + retention.log_bytes) > 0 and stages and rows_left > 0:
            rows = min(excess // ROW_BYTES + 4, SLICE_ROWS)
            if gone := stages[0](connection, rows):
                removed.update(gone)
                rows_left -= rows
            else:
                del stages[0]
        self.is_over_cap = excess > 0 and bool(stages)
        return removed

    def _healthy_steps(self, connection: sqlite3.Connection, rows: int, spared_bytes: int) -> Counter[str]:
        newest = f"""SELECT max(id), max(id) - :bytes / avg(size + {CHUNK_OVERHEAD})
            FROM (SELECT rowid AS id, length(packed) AS size FROM chunks ORDER BY id DESC LIMIT 256)"""
        last, spared_from = connection.execute(newest, {"bytes": spared_bytes}).fetchone()
        if (last or 0) < self._chunks_passed:  # Rowids are used again.
            self._chunks_passed = 0
        query = """SELECT chunks.rowid FROM chunks CROSS JOIN conversations ON number = conversation
            WHERE chunks.rowid > :passed AND chunks.rowid <= :spared AND incidents = 0
            ORDER BY chunks.rowid LIMIT :rows"""
        found = sql.column(connection, query, {"passed": self._chunks_passed, "spared": spared_from, "rows": rows})
        # From the first of these, in case the transaction is undone.
        self._chunks_passed = min(found) - 1 if found else self._chunks_passed
        return _remove_chunks(connection, found)


def _size(connection: sqlite3.Connection) -> int:
    query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return int(connection.execute(query).fetchone()[0])


def _expire(connection: sqlite3.Connection, before: float, live: list[str]) -> bool:
    """Returns whether there may be more."""
    values = {"before": before, "rows": SLICE_ROWS, "given": sql.array(live)}
    # Chunks are written as they arrive, so only the first need to be looked at.
    chunks = "SELECT id FROM (SELECT rowid AS id, arrived FROM chunks ORDER BY id LIMIT :rows) WHERE arrived < :before"
    if len(old := sql.column(connection, chunks, values)) == SLICE_ROWS:
        return bool(_remove_chunks(connection, old))
    _remove_chunks(connection, old)
    conversations = f"""SELECT number FROM blocks CROSS JOIN {blocks.MEMBERS}
        WHERE least_arrived < :before AND arrived < :before LIMIT :rows"""
    # One that is still open is kept for as long as its run is, since a stop may stand for weeks without a change.
    incidents = f"""SELECT id FROM incidents INDEXED BY incidents_in_brief WHERE fired < :before AND updated < :before
        AND NOT ((active OR stopped) AND session_id IN {_GIVEN}) LIMIT :rows"""
    hours = "SELECT hour FROM spend_hours WHERE arrived < :before LIMIT 24"
    gone = (
        _remove_conversations(connection, sql.column(connection, conversations, values))
        + _remove_incidents(connection, sql.column(connection, incidents, values))
        + _remove_spend(connection, sql.column(connection, hours, values))
    )
    connection.execute(f"DELETE FROM runs WHERE written < :before AND session_id NOT IN {_GIVEN}", values)
    return bool(gone)


def _oldest_steps(connection: sqlite3.Connection, rows: int) -> Counter[str]:
    query = "SELECT rowid FROM chunks ORDER BY rowid LIMIT :rows"
    return _remove_chunks(connection, sql.column(connection, query, {"rows": rows}))


def _oldest_conversations(connection: sqlite3.Connection, rows: int, condition: str = "true") -> Counter[str]:
    query = f"SELECT number FROM conversations WHERE {condition} ORDER BY number LIMIT :rows"
    return _remove_conversations(connection, sql.column(connection, query, {"rows": rows}))


def _oldest_incidents_and_spend(connection: sqlite3.Connection, rows: int) -> Counter[str]:
    """Whichever is older. The latest hour's spend and the open incidents go last."""
    incidents = "SELECT id, updated, active OR stopped AS open FROM incidents ORDER BY open, updated LIMIT :rows"
    found = sql.select(connection, ("id", "updated", "open"), incidents, {"rows": rows})
    hours = sql.select(connection, ("hour", "arrived"), "SELECT * FROM spend_hours ORDER BY arrived, hour LIMIT 2", {})
    if found and not (len(hours) > 1 and (found[0]["open"] or hours[0]["arrived"] < found[0]["updated"])):
        return _remove_incidents(connection, [row["id"] for row in found if row["open"] == found[0]["open"]])
    return _remove_spend(connection, [row["hour"] for row in hours[:1]])


def _remove_chunks(connection: sqlite3.Connection, rowids: list[int]) -> Counter[str]:
    return _remove_chunks_where(connection, f"rowid IN {_GIVEN}", rowids) if rowids else Counter()


def _remove_chunks_where(connection: sqlite3.Connection, condition: str, given: list[int]) -> Counter[str]:
    values = {"given": sql.array(given)}
    (steps,) = connection.execute(f"SELECT total({_STEPS_FROM}) FROM chunks WHERE {condition}", values).fetchone()
    connection.execute(f"DELETE FROM chunks WHERE {condition}", values)
    return Counter(steps=int(steps))


def _remove_conversations(connection: sqlite3.Connection, numbers: list[int]) -> Counter[str]:
    if not numbers:
        return Counter()
    steps = _remove_chunks_where(connection, f"conversation IN {_GIVEN}", numbers)
    for statement in (
        f"""UPDATE incidents SET conversation = NULL WHERE (conversation_id, service) IN
            (SELECT id, service FROM conversations WHERE number IN {_GIVEN} AND incidents)""",
        f"DELETE FROM traces WHERE conversation IN {_GIVEN}",
        f"DELETE FROM conversations WHERE number IN {_GIVEN}",
    ):
        connection.execute(statement, {"given": sql.array(numbers)})
    blocks.rebuild(connection, numbers)
    return steps + Counter(conversations=len(numbers))


def _remove_incidents(connection: sqlite3.Connection, ids: list[str]) -> Counter[str]:
    if not ids:
        return Counter()
    for statement in (f"DELETE FROM waste WHERE incident IN {_GIVEN}", f"DELETE FROM incidents WHERE id IN {_GIVEN}"):
        connection.execute(statement, {"given": sql.array(ids)})
    return Counter(incidents=len(ids))


def _remove_spend(connection: sqlite3.Connection, hours: list[int]) -> Counter[str]:
    if not hours:
        return Counter()
    for table in ("spend", "waste", "spend_hours"):
        connection.execute(f"DELETE FROM {table} WHERE hour IN {_GIVEN}", {"given": sql.array(hours)})
    connection.execute("DELETE FROM spenders WHERE number NOT IN (SELECT spender FROM spend)")
    return Counter(spend_hours=len(hours))
