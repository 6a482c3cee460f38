"""Sums up each block of conversations, so that a search reads only the blocks that can hold what it wants.

An index for each filter and order would cost intake a page on disk for each conversation. A block is made of
conversations that began one after another, so a batch of steps touches few. It has the least and the most of each
figure, the labels that occur in it, and its conversation ids and trace ids joined, to be scanned.
"""

import sqlite3
from collections.abc import Iterable, Mapping

from loopsight.history import sql

BITS = 7
"""A conversation's block is its number without so many bits. The schema has this too."""
SIZE = 1 << BITS
FIGURES = ("last_step", "began", "usd", "tokens", "steps", "wasted_usd")
_IN_BLOCK = f"number BETWEEN block << {BITS} AND (block << {BITS}) + {SIZE - 1}"
MEMBERS = f"conversations NOT INDEXED ON {_IN_BLOCK}"
"""Joins a block to its conversations."""
FIGURES_OF_MEMBERS = f"conversations INDEXED BY conversation_figures ON {_IN_BLOCK}"
"""The same, where a figure rules out most of them."""
NAME = "coalesce(part_of, id)"
"""What a conversation is searched by, besides its traces. The id of a run that was named late is among those."""
PIECE_BYTES = 8192
"""Ids are added to a block's last piece until it is so long."""

_GIVEN = "(SELECT value AS block FROM json_each(:blocks))"
_BOUNDS = ", ".join(f"min({name}), max({name})" for name in FIGURES)
_MEASURE = f"""REPLACE INTO blocks SELECT block, {_BOUNDS}, min(arrived)
    FROM blocks CROSS JOIN {MEMBERS} WHERE block IN {_GIVEN} GROUP BY block"""
_ADD_IDS = f"""
    INSERT INTO block_ids (rowid, block, of_traces, ids)
    SELECT (SELECT iif(length(ids) < {PIECE_BYTES}, rowid, NULL) FROM block_ids
        WHERE block = column1 AND of_traces = column2 ORDER BY rowid DESC LIMIT 1), * FROM (ROWS) WHERE true
    ON CONFLICT (rowid) DO UPDATE SET ids = CAST(ids || x'0a' || excluded.ids AS BLOB)"""
_REBUILD = (
    f"DELETE FROM blocks WHERE block IN {_GIVEN} AND NOT EXISTS (SELECT 1 FROM (SELECT 1) JOIN {MEMBERS})",
    f"DELETE FROM block_ids WHERE block IN {_GIVEN}",
    f"DELETE FROM block_labels WHERE block IN {_GIVEN}",
    f"""INSERT INTO block_ids SELECT block, 0, CAST(lower(group_concat({NAME}, x'0a')) AS BLOB)
        FROM blocks CROSS JOIN {MEMBERS} WHERE block IN {_GIVEN} GROUP BY block""",
    f"""INSERT INTO block_ids SELECT block, 1, CAST(group_concat(traces.trace, '') AS BLOB)
        FROM blocks CROSS JOIN {MEMBERS} CROSS JOIN traces ON conversation = number
        WHERE block IN {_GIVEN} GROUP BY block""",
    f"INSERT OR IGNORE INTO block_labels SELECT block, '', service FROM {_GIVEN} CROSS JOIN {MEMBERS}",
    f"""INSERT OR IGNORE INTO block_labels SELECT block, key, value
        FROM {_GIVEN} CROSS JOIN {MEMBERS} CROSS JOIN json_each(dimensions)""",
    _MEASURE,
)


def extend(
    connection: sqlite3.Connection,
    labels: Iterable[tuple[int, str, str]],
    ids: Mapping[int, list[str]],
    traces: Mapping[int, list[bytes]],
) -> None:
    """After conversations were written. Each has a label, so the labels tell which blocks have changed."""
    labels = sorted(labels)
    changed = {"blocks": sql.array({label[0] for label in labels})}
    connection.execute(f"INSERT OR IGNORE INTO blocks (block) SELECT block FROM {_GIVEN}", changed)
    connection.execute(_MEASURE, changed)
    sql.insert(connection, "INSERT OR IGNORE INTO block_labels ROWS", labels)
    pieces = [(block, False, "\n".join(added).encode().lower()) for block, added in ids.items()]
    pieces += [(block, True, b"".join(added)) for block, added in traces.items()]
    sql.insert(connection, _ADD_IDS, pieces)


def rebuild(connection: sqlite3.Connection, numbers: Iterable[int]) -> None:
    """After these conversations were removed, so that nothing of them is left."""
    changed = {"blocks": sql.array({number >> BITS for number in numbers})}
    for statement in _REBUILD:
        connection.execute(statement, changed)
