"""Moves many rows in one step of SQLite's."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec import json

Row = dict[str, Any]

_BATCHES = (256, 32, 4, 1)
"""Few sizes, so that each statement is prepared once."""


def insert(connection: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]]) -> None:
    """The word ROWS in the statement stands for a VALUES clause."""
    for sized, values in _in_batches(statement, rows):
        connection.execute(sized, values)


def look_up(connection: sqlite3.Connection, query: str, rows: Sequence[Sequence[object]]) -> list[Any]:
    """As `insert`, for a query that gives one JSON array. The arrays of all batches are joined."""
    found = (connection.execute(sized, values).fetchone()[0] for sized, values in _in_batches(query, rows))
    return list(chain.from_iterable(map(json.decode, found)))


def select(
    connection: sqlite3.Connection, columns: Sequence[str], query: str, values: Mapping[str, object]
) -> list[Row]:
    """These columns of the query's rows, in its order. None may hold a blob, and a real keeps 15 digits."""
    pairs = ", ".join(f"'{column}', {column}" for column in columns)
    whole = f"SELECT json_group_array(json_object({pairs})) FROM ({query})"
    return json.decode(connection.execute(whole, values).fetchone()[0], type=list[Row])


def column(connection: sqlite3.Connection, query: str, values: Mapping[str, object]) -> list[Any]:
    """As `select`, for a query with one column."""
    whole = f"WITH found (one) AS ({query}) SELECT json_group_array(one) FROM found"
    return json.decode(connection.execute(whole, values).fetchone()[0], type=list[Any])


def array(values: Iterable[object]) -> str:
    """For `json_each`."""
    return json.encode(list(values)).decode()


def _in_batches(statement: str, rows: Sequence[Sequence[object]]) -> Iterator[tuple[str, list[object]]]:
    at = 0
    for size in _BATCHES:
        while len(rows) - at >= size:
            yield _sized(statement, len(rows[0]), size), list(chain.from_iterable(rows[at : at + size]))
            at += size


@lru_cache(maxsize=256)
def _sized(statement: str, width: int, size: int) -> str:
    row = f"({','.join('?' * width)})"
    return statement.replace("ROWS", f"VALUES {','.join([row] * size)}")
