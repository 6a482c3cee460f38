"""Stores and finds the sheets of budgets, and what the history knows was spent while no budget was set."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import json, msgpack, structs

from engine.budgets.days import SECONDS_PER_DAY, end_of
from engine.budgets.sheet import SERVICE, Sheet, SheetKey, plus
from engine.conversation_ids import is_plainly_unique
from engine.spend import ASSUMED_USD_PER_TOKEN
from engine.steps import Dimensions, ModelCall
from loopsight.config.settings import DEFAULT_DIMENSIONS
from loopsight.history import sql
from loopsight.history.chunks import latest_first
from loopsight.history.spend_rows import HOUR

ROWS_PER_PRUNING = 5000

Row = tuple[str, int, str, str, float, float, bytes]
Place = tuple[str, int, str, str]
"""A row's primary key."""
FIRST_PLACE: Place = ("", 0, "", "")

_KEY = "session_id, day, scope, name"
_NO_KEY = (0, "", "")
_STORE = f"""INSERT INTO budgets ROWS ON CONFLICT ({_KEY}) DO UPDATE
    SET (updated, usd, sheet) = (excluded.updated, excluded.usd, excluded.sheet)"""
_FIND = """SELECT json_group_array(json_array(column1, hex(sheet))) FROM (ROWS)
    CROSS JOIN budgets ON (session_id, day, scope, name) = (column2, column3, column4, column5)"""
_SERVICES_OF = "SELECT id, service, dimensions FROM conversations WHERE id IN (SELECT value FROM json_each(:ids))"
_SUMS = "total(usd) AS usd, sum(input_tokens + output_tokens) AS tokens, sum(unpriced_tokens) AS unpriced"
_SPEND = "spend JOIN spenders ON number = spender"
_OF_DAY = "hour >= :first AND hour < :next GROUP BY 1"
_BY_SERVICE = f"SELECT service AS name, {_SUMS} FROM {_SPEND} WHERE spend.name = '' AND {_OF_DAY}"
_BY_DEFAULT_DIMENSION = f"""
    SELECT each.value AS name, {_SUMS} FROM {_SPEND}, json_each(dimensions) AS each
    WHERE spend.name = '' AND each.key = :scope AND {_OF_DAY}"""
_BY_DIMENSION = f"SELECT value AS name, {_SUMS} FROM spend WHERE spend.name = :scope AND {_OF_DAY}"
_ROUNDING = 1 + 1e-9
_decode = msgpack.Decoder(Sheet).decode


def rows_of(sheets: Iterable[Sheet], session_id: str) -> list[Row]:
    return [
        (*_place(sheet.key, session_id), sheet.updated, sheet.usd, msgpack.encode(structs.replace(sheet, key=_NO_KEY)))
        for sheet in sheets
    ]


def store(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    sql.insert(connection, _STORE, rows)


def find(connection: sqlite3.Connection, keys: Sequence[SheetKey], session_id: str) -> list[Sheet]:
    places = [(at, *_place(key, session_id)) for at, key in enumerate(keys)]
    rows = sql.look_up(connection, _FIND, places)
    return [structs.replace(_decode(bytes.fromhex(sheet)), key=keys[at]) for at, sheet in rows]


def size(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT bytes FROM budgets_size").fetchone()[0])


def prune(connection: sqlite3.Connection, start: Place, before: float, room: int) -> tuple[Place, int]:
    """Looks at some rows from `start` on, so that no index is needed. Returns where to go on, and how many were lost.

    Old rows go. If the table is still too large, so does the eighth that has spent least.
    """
    rest = f"FROM budgets WHERE ({_KEY}) >= (?, ?, ?, ?) ORDER BY {_KEY}"
    following = connection.execute(f"SELECT {_KEY} {rest} LIMIT 1 OFFSET {ROWS_PER_PRUNING}", start).fetchone()
    some = f"SELECT {_KEY}, updated, usd {rest} LIMIT {ROWS_PER_PRUNING}"
    remove = f"DELETE FROM budgets WHERE ({_KEY}) IN (SELECT {_KEY} FROM ({some})"
    connection.execute(f"{remove} WHERE updated < ?)", (*start, before))
    lost = 0
    if size(connection) > room:
        (count,) = connection.execute(f"SELECT count(*) FROM ({some})", start).fetchone()
        lost = connection.execute(f"{remove} ORDER BY usd, updated LIMIT {count // 8})", start).rowcount
    return following or FIRST_PLACE, lost


def spend_of_day(connection: sqlite3.Connection, day: int, scope: str) -> dict[SheetKey, tuple[float, int, int]]:
    """Dollars, tokens and unpriced tokens, of all runs."""
    hours = {"first": (end_of(day) - SECONDS_PER_DAY) // HOUR, "next": end_of(day) // HOUR, "scope": scope}
    query = _BY_SERVICE if scope == SERVICE else _BY_DEFAULT_DIMENSION if scope in DEFAULT_DIMENSIONS else _BY_DIMENSION
    rows = sql.select(connection, ("name", "usd", "tokens", "unpriced"), query, hours)
    return {(day, scope, row["name"]): (row["usd"], row["tokens"], row["unpriced"]) for row in rows}


def add_uncounted_of_day(sheet: Sheet, usd: float, tokens: int, unpriced: int) -> bool:
    """Returns whether the history has more than the sheet."""
    counted_usd, counted_tokens = plus(sheet.count, sheet.cleared)
    if tokens <= counted_tokens and usd <= counted_usd * _ROUNDING:
        return False
    missing = usd + unpriced * ASSUMED_USD_PER_TOKEN - counted_usd, tokens - counted_tokens
    sheet.count = plus(sheet.count, (max(missing[0], 0.0), max(missing[1], 0)))
    return True


def add_uncounted_calls(connection: sqlite3.Connection, sheets: Sequence[Sheet], began: float, until: float) -> None:
    """To each conversation's sheet, the model calls that arrived in that time and after its last change."""
    by_id = {sheet.key[2]: sheet for sheet in sheets}
    for row in _conversations(connection, list(by_id)):
        sheet = by_id[row["id"]]
        for taken in latest_first(connection, row["id"], row["service"]):
            if taken.arrived < began or taken.arrived <= sheet.updated:
                break
            call = taken.step
            if (
                type(call) is ModelCall
                and taken.arrived <= until
                and (tally := sheet.tally(row["service"], (), call.trace))
            ):
                sheet.charge(tally, call)


def known_as(
    connection: sqlite3.Connection, ids: Sequence[str], service: str | None
) -> dict[str, list[tuple[str, Dimensions]]]:
    known: dict[str, list[tuple[str, Dimensions]]] = {}
    for row in _conversations(connection, ids):
        if service in (None, row["service"]) or is_plainly_unique(row["id"]):
            known.setdefault(row["id"], []).append((row["service"], tuple(json.decode(row["dimensions"]).items())))
    return known


def _conversations(connection: sqlite3.Connection, ids: Sequence[str]) -> list[dict[str, Any]]:
    return sql.select(connection, ("id", "service", "dimensions"), _SERVICES_OF, {"ids": json.encode(ids).decode()})


def _place(key: SheetKey, session_id: str) -> Place:
    return "" if key[0] else session_id, *key
