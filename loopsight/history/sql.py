"""Moves many rows in one step of SQLite's."""

import sqlite3
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from msgspec import json

_BATCHES = (256, 32, 4, 1)
"""Few sizes, so that each statement is prepared once."""


def insert(connection: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]]) -> None:
    """The word ROWS in the statement stands for a VALUES clause."""
    at = 0
    for size in _BATCHES:
        if len(rows) - at >= size:
            row = f"({','.join('?' * len(rows[0]))})"
            sized = statement.replace("ROWS", f"VALUES {','.join([row] * size)}")
            while len(rows) - at >= size:
                connection.execute(sized, list(chain.from_iterable(rows[at : at + size])))
                at += size


def select(
    connection: sqlite3.Connection, columns: Sequence[str], query: str, values: Mapping[str, object]
) -> list[dict[str, Any]]:
    """These columns of the query's rows, in its order. None may hold a blob, and a real keeps 15 digits."""
    pairs = ", ".join(f"'{column}', {column}" for column in columns)
    whole = f"SELECT json_group_array(json_object({pairs})) FROM ({query})"
    return json.decode(connection.execute(whole, values).fetchone()[0], type=list[dict[str, Any]])
