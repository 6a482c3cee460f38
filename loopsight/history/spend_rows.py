"""Books spend and waste by the hour.

A configured dimension, such as a tenant, may have very many values. So each amount is booked once without the values
of those dimensions, which keeps most questions to few rows, and once more under each such dimension and its value.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import json

from engine.spend import Usage
from engine.steps import Dimensions, ModelCall
from loopsight.config.settings import DEFAULT_DIMENSIONS
from loopsight.history import sql

HOUR = 3600
AMOUNTS = (
    *("usd", "wasted_usd", "wasted_tokens", "incidents"),
    *("llm_calls", "input_tokens", "output_tokens", "unpriced_tokens"),
)

SpendKey = tuple[int, str, str, str, Dimensions]
"""The hour, the service, the agent, the model and the dimensions."""
_Place = tuple[str, str, str, str, str, str, int]
"""A dimension's name and value, the four parts of a spender, and the hour."""

_SPENDER = "(ROWS) CROSS JOIN spenders ON (service, agent, model, dimensions) = (column3, column4, column5, column6)"
_SPEND = f"""
    INSERT INTO spend SELECT column1, column2, number, {", ".join(f"column{n}" for n in range(7, 16))}
    FROM {_SPENDER} WHERE true ON CONFLICT (name, value, spender, hour)
    DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in AMOUNTS)}"""
_WASTE = f"""
    INSERT INTO waste SELECT column8, column1, column2, number, column7, column9, column10, column11
    FROM {_SPENDER} WHERE true ON CONFLICT (incident, name, value, spender, hour)
    DO UPDATE SET usd = usd + excluded.usd, tokens = tokens + excluded.tokens"""


class Waste(NamedTuple):
    incident: str
    key: SpendKey
    usd: float
    tokens: int
    incidents: int
    """One in an incident's first booking."""


def spend_key(call: ModelCall, arrived: float) -> SpendKey:
    """A sender's clock that runs ahead cannot book spend in the future."""
    time = call.time if call.time < arrived else arrived
    return int(time // HOUR), call.service, call.agent, call.model, call.dimensions


@lru_cache(maxsize=4096)
def as_json(dimensions: Dimensions) -> str:
    return json.encode(dict(dimensions), order="sorted").decode()


def book_spend(connection: sqlite3.Connection, spend: Mapping[SpendKey, Usage], now: float) -> None:
    totals: dict[_Place, Usage] = {}
    for key, usage in spend.items():
        for place in _places(key):
            (totals.get(place) or totals.setdefault(place, Usage())).absorb(usage)
    rows = [
        (*place, usage.usd, 0, 0, 0, usage.llm_calls, usage.input_tokens, usage.output_tokens, usage.unpriced_tokens)
        for place, usage in totals.items()
    ]
    _book(connection, rows, now)


def book_waste(connection: sqlite3.Connection, waste: list[Waste], now: float) -> None:
    """It is kept by incident as well, so that a dismissal can take it out again."""
    placed = [(place, each) for each in waste for place in _places(each.key)]
    _book(connection, [(*place, 0, *each[2:], 0, 0, 0, 0) for place, each in placed], now)
    sql.insert(connection, _WASTE, [(*place, each.incident, *each[2:]) for place, each in placed])


def _book(connection: sqlite3.Connection, rows: Sequence[tuple[object, ...]], now: float) -> None:
    spenders = list({row[2:6]: None for row in rows})
    sql.insert(connection, "INSERT OR IGNORE INTO spenders (service, agent, model, dimensions) ROWS", spenders)
    sql.insert(connection, _SPEND, rows)
    sql.insert(connection, "REPLACE INTO spend_hours ROWS", [(hour, now) for hour in {row[6] for row in rows}])


def _places(key: SpendKey) -> list[_Place]:
    hour, service, agent, model, dimensions = key
    return [(name, value, service, agent, model, rest, hour) for name, value, rest in _facets(dimensions)]


@lru_cache(maxsize=4096)
def _facets(dimensions: Dimensions) -> list[tuple[str, str, str]]:
    """Each name and value to book under, with the spender's dimensions, where a value that is left out is empty."""
    configured = [(name, value) for name, value in dimensions if name not in DEFAULT_DIMENSIONS]
    common = tuple([(name, value if name in DEFAULT_DIMENSIONS else "") for name, value in dimensions])
    facets = [("", "", as_json(common))]
    for name, value in configured:
        facets.append((name, value, as_json(tuple([(n, "" if n == name else v) for n, v in dimensions]))))
    return facets
