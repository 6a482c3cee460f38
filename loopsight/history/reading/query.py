"""What a question to the history is made of, and what its answers share."""

import re
import sqlite3
from collections.abc import Sequence
from math import inf
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, json

from loopsight.history import sql
from loopsight.history.sql import Row

_HEX = re.compile("[0-9a-f]+")


class Position(Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """The last row of a page. The next page has the rows that sort after it, whatever was added meanwhile."""

    rank: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float
    tie: Annotated[int, Meta(ge=0, le=2**62)] | str


class Query(Struct, frozen=True):
    sort: str = ""
    limit: int = 1
    after: Position | None = None
    since: float = -inf
    until: float = inf
    q: str = ""
    equal: dict[str, str] = {}
    """By the name of a column, the value that it must have."""
    dimensions: dict[str, str] = {}


class Page(NamedTuple):
    rows: list[Row]
    next: Position | None


class Where:
    """Conditions, of which all must hold, with the values that they name."""

    def __init__(self, query: Query) -> None:
        self.conditions: list[str] = []
        self.values: dict[str, object] = {}
        self._q = query.q.encode().lower()

    def __str__(self) -> str:
        return " AND ".join(self.conditions) or "true"

    def add(self, condition: str, **values: object) -> None:
        self.conditions.append(f"({condition})")
        self.values |= values

    def equal(self, columns: dict[str, str]) -> None:
        for name, value in columns.items():
            self.add(f"{name} = :{name}", **{name: value})

    def dimensions(self, dimensions: dict[str, str]) -> None:
        """They are stored in one spelling, where a quote inside a text is escaped. So a pair is found as text."""
        for place, (name, value) in enumerate(dimensions.items()):
            pair = json.encode({name: value})[1:-1].decode()
            self.add(f"instr(dimensions, :pair{place})", **{f"pair{place}": pair})

    @property
    def may_be_trace(self) -> bool:
        return bool(_HEX.fullmatch(self._q.decode()))

    def search(self, id: str, number: str) -> None:
        """Takes the columns that have a conversation's id and its number."""
        in_traces = (
            f" OR EXISTS (SELECT 1 FROM traces WHERE traces.conversation = {number} AND instr(hex(trace), :hex))"
        )
        if q := self._q.decode():
            self.add(f"instr(lower({id}), :q){in_traces if self.may_be_trace else ''}", q=q, hex=q.upper())


def page_of(connection: sqlite3.Connection, columns: Sequence[str], ranked: str, where: Where, query: Query) -> Page:
    """`ranked` gives each row a whole number as its `rank`, and a `tie` of its own. The highest come first."""
    after = "WHERE (rank, tie) < (:rank, :tie)" if query.after else ""
    values = where.values | ({"rank": query.after.rank, "tie": query.after.tie} if query.after else {})
    paged = f"SELECT * FROM ({ranked}) {after} ORDER BY rank DESC, tie DESC LIMIT {query.limit + 1}"
    rows = sql.select(connection, (*columns, "rank", "tie"), paged, values)
    positions = [Position(row.pop("rank"), row.pop("tie")) for row in rows]
    return Page(rows[: query.limit], positions[-2] if len(rows) > query.limit else None)


def rank_of(figure: str) -> str:
    return f"CAST(({figure}) * 1e6 + 0.5 AS INTEGER)"


def dollars(amount: float, unpriced: int) -> float | None:
    """None where nothing has a price, since zero would say that it was free."""
    return None if unpriced and not amount else round(amount, 6)
