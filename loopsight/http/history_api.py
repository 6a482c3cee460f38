"""The routes that read the history."""

import sqlite3
from collections.abc import Callable
from functools import partial
from time import time
from typing import TypeVar

from aiohttp import web

from compat_http.wire import id_from, refusal, reply
from engine.failure_classes import FAILURE_CLASSES, MANUAL_STOP
from exporters.incident_ids import lasting_id
from exporters.silences import silencing
from loopsight.history.reading import conversations, incidents, spend, steps
from loopsight.history.reading.query import Page, Position, Query
from loopsight.history.sql import Row
from loopsight.http.history_query import MAX_LIMIT, Parameters, cursor_of
from loopsight.http.requests import database_of
from loopsight.runtime.run import Run

DEFAULT_LIMIT = 100
MAX_STEP = 2**53

T = TypeVar("T")

_LISTS = ("since", "until", "sort", "limit", "cursor")
_OF_INCIDENTS = ("q", "service", "severity", "failure_class", "cause", "conversation", "state")


def history_routes(run: Run, dimensions: tuple[str, ...]) -> list[web.RouteDef]:
    """After the routes that go on from a conversation's id, which would otherwise be taken for part of the id."""
    routes = _Routes(run, dimensions)
    return [
        web.get("/api/conversations", routes.conversations),
        web.get(r"/api/conversations/{id:[\s\S]+}", routes.conversation),
        web.get("/api/incidents", routes.incidents),
        web.get("/api/incidents/{id}", routes.incident),
        web.get("/api/causes", routes.causes),
        web.get("/api/spend", routes.spend),
    ]


class _Routes:
    def __init__(self, run: Run, dimensions: tuple[str, ...]) -> None:
        self._run = run
        self._dimensions = dimensions

    async def conversations(self, request: web.Request) -> web.Response:
        given = Parameters(request, ("q", "service", *_LISTS, *self._dimensions))
        sort = given.choice("sort", conversations.SORTS, "last_step")
        order, equal = f"conversations {sort}", {"service": given.text("service")}
        query = given.query(sort, DEFAULT_LIMIT, given.position(order, int), equal, self._dimensions, time())
        page = await self._read(lambda connection, _: conversations.find(connection, query))
        return reply({"conversations": page.rows, "next": cursor_of(order, page.next)})

    async def conversation(self, request: web.Request) -> web.Response:
        given = Parameters(request, ("service", "limit", "cursor", "from_step"))
        after = given.position("steps", int)
        first = int(after.tie) + 1 if after else given.count("from_step", 1, MAX_STEP)
        id, limit = (
            id_from(request.match_info["id"].encode(errors="replace").decode()),
            given.count("limit", MAX_LIMIT, MAX_LIMIT),
        )
        found = await self._read(partial(_conversation, id, given.text("service") or None, first, limit))
        if found is None:
            raise refusal(
                web.HTTPNotFound, "unknown conversation", "the history has no conversation or trace with this id"
            )
        self._add_silences(found["incidents"])
        return reply(found)

    async def incidents(self, request: web.Request) -> web.Response:
        order, query = self._about_incidents(request, tuple(incidents.SORTS))
        page = await self._read(lambda connection, live: incidents.find(connection, query, live))
        return reply({"incidents": self._add_silences(page.rows), "next": cursor_of(order, page.next)})

    async def incident(self, request: web.Request) -> web.Response:
        Parameters(request, ())
        id = request.match_info["id"].encode(errors="replace").decode()
        rows = await self._read(lambda connection, live: incidents.rows_of(connection, [id], live))
        if not rows:
            raise refusal(web.HTTPNotFound, "unknown incident", "no incident has this id")
        return reply(self._add_silences(rows)[0])

    async def causes(self, request: web.Request) -> web.Response:
        order, query = self._about_incidents(request, incidents.CAUSE_SORTS)
        page = await self._read(lambda connection, live: incidents.causes(connection, query, live))
        return reply({"causes": page.rows, "next": cursor_of(order, page.next)})

    async def spend(self, request: web.Request) -> web.Response:
        given = Parameters(request, ("by", *spend.NAMES, *_LISTS, *self._dimensions))
        by = given.choice("by", (*spend.NAMES, *self._dimensions, *spend.PERIODS), "service")
        sort = given.choice("sort", spend.SORTS, "usd")
        order, equal = f"spend {by} {sort}", {name: given.text(name) for name in spend.NAMES}
        after = given.position(order, int if by in spend.PERIODS else str)
        query = given.query(sort, MAX_LIMIT, after, equal, self._dimensions, time())
        page: Page = await self._read(lambda connection, _: spend.add_up(connection, query, by))
        return reply({"by": by, "rows": page.rows, "next": cursor_of(order, page.next)})

    def _about_incidents(self, request: web.Request, sorts: tuple[str, ...]) -> tuple[str, Query]:
        given = Parameters(request, (*_OF_INCIDENTS, *_LISTS, *self._dimensions))
        equal = {name: given.text(name) for name in ("service", "cause")} | {
            "conversation": id_from(given.text("conversation")),
            "severity": given.choice("severity", incidents.SEVERITIES),
            "failure_class": given.choice("failure_class", (*FAILURE_CLASSES, MANUAL_STOP)),
            "state": given.choice("state", incidents.STATES),
        }
        sort = given.choice("sort", sorts, sorts[0])
        order = f"{request.path} {sort}"
        return order, given.query(sort, DEFAULT_LIMIT, given.position(order, str), equal, self._dimensions, time())

    async def _read(self, work: Callable[[sqlite3.Connection, list[str]], T]) -> T:
        """`work` is also given the session ids of the runs that are going on."""
        with database_of(self._run) as database:
            if self._run.recorder:
                await self._run.recorder.catch_up(time())
            live = database.live_runs.session_ids()
            return await database.read(lambda connection: work(connection, live))

    def _add_silences(self, rows: list[Row]) -> list[Row]:
        run, now = self._run, time()
        for row in rows:
            head = run.views.incident_head(row.pop("subject"), row.pop("number"))
            row["silenced_by"] = []
            is_open = run.triage.silences and (row["active"] or row["stopped"])
            if (
                is_open
                and head
                and lasting_id(run.session_id, head) == row["id"]
                and (view := run.views.incident(head, now))
            ):
                row["silenced_by"] = silencing(run.triage.silences, view, now)
        return rows


def _conversation(
    id: str, service: str | None, first: int, limit: int, connection: sqlite3.Connection, live: list[str]
) -> Row | None:
    if not (numbers := conversations.named(connection, id, service)):
        return None
    row, *others = conversations.rows_of(connection, numbers)
    own = Query("fired", DEFAULT_LIMIT, equal={"conversation": row["id"], "service": row["service"]})
    first = max(first, row["steps_removed"] + 1)
    last = first + limit - 1
    return row | {
        "others": [{"id": other["id"], "service": other["service"]} for other in others],
        "incidents": incidents.find(connection, own, live).rows,
        "steps": steps.page(connection, numbers[0], first, limit),
        "next": cursor_of("steps", Position(0, last) if last < row["step_count"] else None),
    }
