"""Stores incidents as they stand, and books what each has wasted since it was last stored."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct, json

from engine.steps import Dimensions, ModelCall
from engine.trail import Taken
from engine.views import IncidentView
from exporters.causes import SharedCause, shared_cause
from exporters.entries import entry_of
from exporters.incident_ids import lasting_id
from loopsight.history import sql
from loopsight.history.chunks import latest_first
from loopsight.history.conversation_rows import HOUR, SpendKey, as_json, spend_key

MAX_ALERTS = 10
MAX_STEPS_SEARCHED = 2000

_COLUMNS = (
    "updated severity active stopped failure_class cause cause_title wasted_tokens wasted_usd details"
    " id session_id subject number conversation_id service fired dimensions"
).split()
_CHANGING = _COLUMNS[: _COLUMNS.index("id")]
_INCIDENTS = f"""INSERT INTO incidents ({", ".join(_COLUMNS)}) ROWS
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _CHANGING)}"""
_WASTE = """INSERT INTO waste ROWS ON CONFLICT (incident, hour, service, agent, model, dimensions)
    DO UPDATE SET tokens = tokens + excluded.tokens, usd = usd + excluded.usd"""


class _Stored(Struct):
    wasted_tokens: int = 0
    wasted_usd: float = 0.0


def store_incidents(connection: sqlite3.Connection, incidents: list[IncidentView], session_id: str, now: float) -> None:
    """After the steps that led to them."""
    by_id = {lasting_id(session_id, incident.head): incident for incident in incidents}
    query = "SELECT * FROM incidents WHERE id IN (SELECT value FROM json_each(:ids))"
    found = sql.select(
        connection, ("id", *_Stored.__struct_fields__), query, {"ids": json.encode(list(by_id)).decode()}
    )
    stored = {row.pop("id"): _Stored(**row) for row in found}
    rows: list[tuple[object, ...]] = []
    waste: list[tuple[object, ...]] = []
    for id, incident in by_id.items():
        before, head, conversation = stored.get(id, _Stored()), incident.head, incident.conversation
        tokens, usd = (incident.wasted_tokens, incident.wasted_usd) if incident.stuck else (0, 0.0)
        if tokens > before.wasted_tokens:
            shares = _shares(connection, incident, tokens - before.wasted_tokens, usd - before.wasted_usd, now)
            waste += [(id, *key[:-1], as_json(key[-1]), *amounts) for key, amounts in shares.items()]
        tokens, usd = max((tokens, usd), (before.wasted_tokens, before.wasted_usd))
        kind = incident.alerts[0].alert.finding.trigger.failure_class if incident.alerts else "manual_stop"
        cause = shared_cause(incident) or SharedCause("", "")
        changing = now, head.severity, bool(head.level), bool(head.trip), kind, cause.id, cause.title, tokens, usd
        where = conversation.id, conversation.service, incident.fired, as_json(conversation.dimensions)
        rows.append((*changing, _details(incident, session_id), id, session_id, head.key, head.number, *where))
    sql.insert(connection, _INCIDENTS, rows)
    sql.insert(connection, _WASTE, waste)


def _details(incident: IncidentView, session_id: str) -> str:
    causes = (state for state in incident.alerts if not state.covered_by)
    details = {
        "alerts": [entry_of(state, session_id) for state in islice(causes, MAX_ALERTS)],
        "outcome": incident.outcome,
        "stuck": incident.stuck,
        "unpriced": incident.conversation.unpriced,
        "trace_id": incident.conversation.trace or None,
        "last_progress": incident.last_progress or None,
        "tokens_after_alert": incident.tokens_after_alert,
        "usd_after_alert": round(incident.usd_after_alert, 6),
        "conversations": incident.members,
    }
    return json.encode(details).decode()


def _shares(
    connection: sqlite3.Connection, incident: IncidentView, tokens: int, usd: float, now: float
) -> dict[SpendKey, tuple[int, float]]:
    """Waste is what was spent since the last progress, so it goes to the latest model calls."""
    shares: defaultdict[SpendKey, tuple[int, float]] = defaultdict(lambda: (0, 0.0))
    dimensions: Dimensions = incident.conversation.dimensions
    key: SpendKey = int(now // HOUR), incident.conversation.service, "", "", dimensions
    for taken in islice(_latest_steps(connection, incident), MAX_STEPS_SEARCHED):
        if type(call := taken.step) is ModelCall:
            key, own = spend_key(taken, call), call.input_tokens + call.output_tokens
            if own >= tokens:
                break
            own_usd = min(call.usd or 0.0, usd)
            shares[key] = shares[key][0] + own, shares[key][1] + own_usd
            tokens, usd = tokens - own, usd - own_usd
    shares[key] = shares[key][0] + tokens, shares[key][1] + usd
    return shares


def _latest_steps(connection: sqlite3.Connection, incident: IncidentView) -> Iterator[Taken]:
    for id in reversed(incident.members or (incident.conversation.id,)):
        yield from latest_first(connection, id, incident.conversation.service)
