"""All the stored steps in the order in which they arrived, a few thousand at a time."""

import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from operator import attrgetter

from msgspec import Struct

from engine.trail import Taken
from loopsight.history import chunks
from loopsight.tune.stored import Readable

CHUNKS_PER_READ = 1000
STEPS_PER_SORT = 4000
MAX_HELD_STEPS = 200_000
OVERLAP_SECONDS = 2.0
"""Processes that share the history each write their batch a little after its steps came."""

_arrived = attrgetter("arrived")


class Selection(Struct, frozen=True):
    since: float = -inf
    until: float = inf
    service: str | None = None


def arrivals(
    history: Readable, selection: Selection, last_row: int, on_progress: Callable[[float], None]
) -> Iterator[list[Taken]]:
    """Rows follow the batches, and within a batch the conversations' first steps.

    So no step to come is older than the first of the present chunk, unless that only continues a full one.
    """
    held: list[Taken] = []
    sort_at, full = STEPS_PER_SORT, None
    for conversation, packed in _chunks(history, selection, last_row, on_progress):
        steps = chunks.unpack(packed)
        if len(held) >= sort_at and (conversation != full or len(held) >= MAX_HELD_STEPS):
            held.sort(key=_arrived)
            settled = bisect_left(held, steps[0].arrived - OVERLAP_SECONDS, key=_arrived)
            settled = max(settled, len(held) - MAX_HELD_STEPS // 2)
            yield held[:settled]
            del held[:settled]
            sort_at = len(held) + max(STEPS_PER_SORT, len(held) // 2)
        held += steps
        full = conversation if len(steps) == chunks.MAX_STEPS else None
    yield sorted(held, key=_arrived)


def _chunks(
    history: Readable, selection: Selection, last_row: int, on_progress: Callable[[float], None]
) -> Iterator[tuple[int, bytes]]:
    first_row = history.read_here(lambda connection: connection.execute("SELECT min(rowid) FROM chunks").fetchone()[0])
    rows = range(first_row or 1, last_row + 1)
    for at in range(0, len(rows), CHUNKS_PER_READ):
        yield from history.read_here(partial(_read, selection=selection, rows=rows[at : at + CHUNKS_PER_READ]))
        on_progress(at / len(rows))


def _read(connection: sqlite3.Connection, selection: Selection, rows: range) -> list[tuple[int, bytes]]:
    query = """SELECT conversation, CAST(packed AS BLOB) FROM chunks NOT INDEXED WHERE rowid BETWEEN ?1 AND ?2
        AND arrived BETWEEN ?3 AND ?4
        AND (?5 IS NULL OR ?5 = (SELECT service FROM conversations WHERE number = conversation)) ORDER BY rowid"""
    values = rows[0], rows[-1], selection.since, selection.until, selection.service
    return connection.execute(query, values).fetchall()
