"""The excerpts of a conversation's repeating steps."""

import sqlite3

from loopsight.history import sql


def excerpts_between(connection: sqlite3.Connection, conversation: int, first: int, last: int) -> dict[int, sql.Row]:
    """By step, its `arguments` and its `result`."""
    query = "SELECT * FROM excerpts WHERE conversation = :of AND step BETWEEN :first AND :last"
    values = {"of": conversation, "first": first, "last": last}
    return {row.pop("step"): row for row in sql.select(connection, ("step", "arguments", "result"), query, values)}
