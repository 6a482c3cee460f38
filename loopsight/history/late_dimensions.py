"""Gives a run's earlier steps the dimensions that only its end told, and moves their spend and waste to those.

A tenant is often stated on the root span alone, which arrives last, long after its calls were judged and stored.
"""

import sqlite3
from collections import defaultdict

from msgspec import json, structs

from engine.dimension_keys import merged, only
from engine.spend import Usage
from engine.steps import Dimensions, ModelCall, RunEnd
from engine.trail import Trail
from loopsight.history.chunks import Packer, unpack
from loopsight.history.spend_rows import SpendKey, Waste, as_json, book_spend, book_waste, spend_key

MAX_STEPS_SEARCHED = 20_000
MAX_OTHER_CHUNKS = 2
"""After more in a row without a step of the run, its beginning has been passed."""

_Moves = dict[tuple[SpendKey, SpendKey], Usage]
"""By where it was booked, and where it belongs."""

_CHUNKS = "SELECT rowid, packed FROM chunks WHERE conversation = ? ORDER BY first_step DESC"
_INCIDENTS = "SELECT id, dimensions, dismissed FROM incidents WHERE conversation_id = ? AND service = ?"
_WASTE = """SELECT hour, service, agent, model, dimensions, usd, tokens, incidents
    FROM waste CROSS JOIN spenders ON number = spender WHERE incident = ? AND name = ''"""
_EMPTY_SPEND = """DELETE FROM spend WHERE (name, value, hour) = ('', '', ?)
    AND spender IN (SELECT number FROM spenders WHERE (service, agent, model) = (?, ?, ?))
    AND NOT (llm_calls OR input_tokens OR output_tokens OR wasted_tokens OR incidents OR abs(usd) > 1e-9)"""


class LateDimensions:
    """For the thread that writes."""

    def __init__(self, names: frozenset[str]) -> None:
        self._names = names
        self._packer = Packer()

    def store(self, connection: sqlite3.Connection, trail: Trail) -> None:
        """After the trail's steps."""
        query = "SELECT number, steps, incidents FROM conversations WHERE id = ? AND service = ?"
        for name, steps in trail.steps.items():
            ends = (taken.step for taken in steps if type(taken.step) is RunEnd and taken.step.trace)
            told = {end.trace: own for end in ends if (own := only(self._names, end.dimensions))}
            if not told:
                continue
            conversation, count, incidents = connection.execute(query, name).fetchone()
            if count == len(steps) and all(taken.step.dimensions == steps[-1].step.dimensions for taken in steps):
                continue
            moves, now = self._relabel(connection, conversation, told), steps[-1].arrived
            _move_spend(connection, moves, now)
            for id, stored, dismissed in connection.execute(_INCIDENTS, name).fetchall() if incidents else ():
                dimensions = merged(next(iter(told.values())), tuple(json.decode(stored).items()))
                connection.execute("UPDATE incidents SET dimensions = ? WHERE id = ?", (as_json(dimensions), id))
                if not dismissed:
                    _move_waste(connection, id, moves, now)
            connection.executemany(_EMPTY_SPEND, {old[:-1] for old, _ in moves})

    def _relabel(self, connection: sqlite3.Connection, conversation: int, told: dict[str, Dimensions]) -> _Moves:
        """Backwards, so that each step takes what it lacks from the next one of its trace."""
        moves: _Moves = defaultdict(Usage)
        changed, searched, others = [], 0, 0
        for rowid, packed in connection.execute(_CHUNKS, (conversation,)):
            steps, is_changed = unpack(packed), False
            own = [taken for taken in reversed(steps) if taken.step.trace in told]
            for taken in own:
                step = taken.step
                whole = merged(told[step.trace], step.dimensions)
                told[step.trace] = only(self._names, whole)
                if whole != step.dimensions:
                    if type(step) is ModelCall:
                        old = spend_key(step, taken.arrived)
                        moves[old, (*old[:-1], whole)].add(step)
                    step.dimensions, is_changed = whole, True
            if is_changed:
                changed.append((self._packer.pack(steps), rowid))
            searched, others = searched + len(steps), 0 if own else others + 1
            if searched >= MAX_STEPS_SEARCHED or others > MAX_OTHER_CHUNKS:
                break
        connection.executemany("UPDATE chunks SET packed = ? WHERE rowid = ?", changed)
        return moves


def _move_spend(connection: sqlite3.Connection, moves: _Moves, now: float) -> None:
    spend: dict[SpendKey, Usage] = defaultdict(Usage)
    for (old, new), usage in moves.items():
        spend[old].absorb(Usage(*[-amount for amount in structs.astuple(usage)]))
        spend[new].absorb(usage)
    book_spend(connection, spend, now)


def _move_waste(connection: sqlite3.Connection, incident: str, moves: _Moves, now: float) -> None:
    """A spender tells the names of its dimensions, but not all of their values."""
    by_spender = {(*old[:-1], *dict(old[-1])): (old, new) for old, new in moves}
    for *where, dimensions, usd, tokens, incidents in connection.execute(_WASTE, (incident,)).fetchall():
        if move := by_spender.get((*where, *json.decode(dimensions))):
            book_waste(connection, [Waste(incident, move[0], -usd, -tokens, -incidents)], now)
            connection.execute("DELETE FROM waste WHERE incident = ? AND hour = ? AND NOT tokens", (incident, where[0]))
            book_waste(connection, [Waste(incident, move[1], usd, tokens, incidents)], now)
