"""Loads the steps that led to one incident, or as many of them as can be replayed in a moment."""

import sqlite3
from functools import partial
from itertools import pairwise
from math import inf
from operator import attrgetter
from pathlib import Path

from msgspec import Struct, json

from engine.steps import ALL_CONVERSATIONS
from engine.trail import Taken
from exporters.entries import Entry
from loopsight.history import chunks
from loopsight.tune.runs import ends_of_runs
from loopsight.tune.stored import LEAD_SECONDS, StoredIncident, details_of, has_lost_steps, incidents_where

MAX_STEPS = 10_000
STEPS_BEFORE = MAX_STEPS // 4
"""Of a conversation that has more, so many lead up to the alert."""
FLEET_SECONDS = 3600


class Evidence(Struct, frozen=True):
    incident: StoredIncident
    alerts: list[Entry]
    steps: list[Taken]
    """In order of arrival, until the subject's next incident."""
    since: float
    """Alerts before this belong to an earlier incident."""
    is_whole: bool
    is_gone: bool
    """No step from before the alert is left. A group may instead have too many for any to be loaded."""


def load_evidence(connection: sqlite3.Connection, root: Path, id: str) -> Evidence | None:
    """None for an unknown id."""
    same_subject = "(conversation_id, service) = (SELECT conversation_id, service FROM incidents WHERE id = :id)"
    all_of_subject = incidents_where(connection, same_subject, {"id": id})
    incident = next((each for each in all_of_subject if each.id == id), None)
    if incident is None:
        return None
    fired, details = incident.fired, details_of(connection, id)
    ends = [-inf, *ends_of_runs(connection, root)[:-1], inf]
    start, end = next((start, end) for start, end in pairwise(ends) if fired <= end)
    others = [each.fired for each in all_of_subject if each.session_id == incident.session_id and each.severity]
    end = min([end, *(time for time in others if time > fired)])
    since = fired if any(time < fired for time in others) else -inf
    own = _numbers(connection, (incident.conversation_id,), incident.service)
    is_crowd = False
    if own:
        steps, is_whole = _of_conversation(connection, own[0], start, fired, end)
        is_whole &= not has_lost_steps(connection, incident.conversation_id, incident.service, fired)
    elif details.conversations or _is_of_everyone(details.alerts, incident):
        members = details.conversations
        steps, taken = _of_group(connection, incident, members, start, end)
        is_crowd, has_lost = (
            taken > MAX_STEPS,
            partial(has_lost_steps, connection, service=incident.service, fired=fired),
        )
        is_whole = len(steps) >= taken and not (is_crowd or any(map(has_lost, members)))
    else:
        steps, is_whole = [], False
    steps = sorted((taken for taken in steps if start < taken.arrived < end), key=attrgetter("arrived"))
    is_gone = not (is_crowd or (steps and steps[0].arrived <= fired))
    return Evidence(incident, details.alerts, steps, since, is_whole, is_gone)


def _is_of_everyone(alerts: list[Entry], incident: StoredIncident) -> bool:
    """Such a group lists no members."""
    is_shared_budget = any(
        alert.failure_class == "budget_exceeded" and not alert.evidence.trigger.startswith(("conversation", "agent"))
        for alert in alerts
    )
    return is_shared_budget or incident.conversation_id == ALL_CONVERSATIONS


def _of_conversation(
    connection: sqlite3.Connection, number: int, start: float, fired: float, end: float
) -> tuple[list[Taken], bool]:
    def step_at(time: float) -> int:
        """The last of the chunk that had begun by then. By bisection, since there may be a million chunks."""
        query = """SELECT first_step, arrived FROM chunks WHERE conversation = ? AND first_step <= ?
            ORDER BY first_step DESC LIMIT 1"""
        low, high = 1, connection.execute("SELECT steps FROM conversations WHERE number = ?", (number,)).fetchone()[0]
        while low < high:
            middle = (low + high + 1) // 2
            row = connection.execute(query, (number, middle)).fetchone()
            low, high = (middle, high) if row is None or row[1] <= time else (low, row[0] - 1)
        return low

    first, last = step_at(start), step_at(end)
    is_whole = last - first < MAX_STEPS
    if not is_whole:
        first = max(first, step_at(fired) - STEPS_BEFORE)
    condition = "conversation = :number AND first_step BETWEEN :first AND :last"
    return _steps(connection, condition, number=number, first=first, last=min(last, first + MAX_STEPS)), is_whole


def _of_group(
    connection: sqlite3.Connection, incident: StoredIncident, members: tuple[str, ...], start: float, end: float
) -> tuple[list[Taken], int]:
    """A group lists only its latest members, so all of the service's conversations stand for it.

    Also returns how many steps those took. If they are too many, only the members' are loaded.
    """
    is_velocity = incident.conversation_id == ALL_CONVERSATIONS
    since = max(start, incident.fired - (FLEET_SECONDS if is_velocity else LEAD_SECONDS))
    query = f"""SELECT json_group_array(json_array(number, steps)) FROM (SELECT number, steps FROM conversations
        WHERE {"service = :service AND" if incident.service else ""} arrived >= :since AND began <= :end LIMIT :most)"""
    values = {"service": incident.service, "since": since, "end": min(end, incident.updated), "most": MAX_STEPS + 1}
    sizes = dict(json.decode(connection.execute(query, values).fetchone()[0], type=list[tuple[int, int]]))
    is_crowd = sum(sizes.values()) > MAX_STEPS
    numbers = _numbers(connection, members, incident.service) if is_crowd else list(sizes)
    condition = "conversation IN (SELECT value FROM json_each(:numbers)) AND first_step <= :most"
    most = MAX_STEPS // len(numbers) if is_crowd and numbers else MAX_STEPS
    return _steps(connection, condition, numbers=json.encode(numbers).decode(), most=most), sum(sizes.values())


def _numbers(connection: sqlite3.Connection, ids: tuple[str, ...], service: str) -> list[int]:
    query = """SELECT json_group_array(number) FROM conversations
        WHERE id IN (SELECT value FROM json_each(?)) AND service = ?"""
    return json.decode(connection.execute(query, (json.encode(ids).decode(), service)).fetchone()[0], type=list[int])


def _steps(connection: sqlite3.Connection, condition: str, **values: object) -> list[Taken]:
    """As one row, for the reason that `history.database` gives."""
    query = f"""SELECT json_group_array(hex(packed))
        FROM (SELECT packed FROM chunks WHERE {condition} ORDER BY conversation, first_step)"""
    found = json.decode(connection.execute(query, values).fetchone()[0], type=list[str])
    return [taken for chunk in found for taken in chunks.unpack(bytes.fromhex(chunk))]
