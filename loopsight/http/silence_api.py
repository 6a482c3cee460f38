"""The routes of silences, with the bodies of Alertmanager's."""

from datetime import UTC, datetime
from functools import partial
from time import time
from typing import Annotated
from uuid import uuid4

from aiohttp import web
from msgspec import Meta, Struct, structs

from compat_http.wire import refusal, reply
from engine.steps import MAX_TIME, clip, clip_id
from exporters.silences import LABELS, Matcher, Silence
from loopsight.history.triage_rows import EXPIRED_KEPT_SECONDS, store_silence
from loopsight.http.requests import database_of, read_body
from loopsight.runtime.run import Run

MAX_SILENCES = 1000
INVALID = "invalid silence"

Moment = datetime | Annotated[float, Meta(ge=0, le=MAX_TIME)]
Text = Annotated[str, Meta(max_length=2000)]


class _Asked(Struct, rename="camel", forbid_unknown_fields=True):
    matchers: Annotated[tuple[Matcher, ...], Meta(min_length=1, max_length=50)]
    ends_at: Moment
    starts_at: Moment | None = None
    comment: Text = ""
    created_by: Text = ""
    id: str | None = None
    """That of a silence to replace."""
    status: object = None
    updated_at: object = None
    """Both are ignored, so that a silence can be sent back as it was read."""


def silence_routes(run: Run, dimensions: tuple[str, ...]) -> list[web.RouteDef]:
    def known(id: str) -> Silence:
        found = next((silence for silence in run.triage.silences if silence.id == id), None)
        if found is None:
            raise refusal(web.HTTPNotFound, "unknown silence", "no silence has this id")
        return found

    async def keep(silence: Silence) -> web.Response:
        with database_of(run) as database:
            await database.write(partial(store_silence, silence=silence))
        oldest = silence.updated - EXPIRED_KEPT_SECONDS
        others = [each for each in run.triage.silences if each.id != silence.id and each.ends > oldest]
        run.triage.silences = [*others, silence]
        return reply({"silenceID": silence.id, **_shown(silence)})

    async def create(request: web.Request) -> web.Response:
        asked, now = await read_body(request, _Asked, INVALID), time()
        _check_matchers(asked.matchers, (*LABELS, *dimensions))
        starts = max(_seconds(asked.starts_at, "startsAt"), now) if asked.starts_at else now
        ends = _seconds(asked.ends_at, "endsAt")
        if ends <= starts:
            detail = "endsAt is in the past" if ends <= now else "endsAt is not after startsAt"
            raise refusal(web.HTTPBadRequest, INVALID, detail)
        if not asked.id and sum(each.ends > now for each in run.triage.silences) >= MAX_SILENCES:
            raise refusal(web.HTTPBadRequest, INVALID, f"{MAX_SILENCES:,} silences are in force; end some first")
        id = known(asked.id).id if asked.id else str(uuid4())
        return await keep(
            Silence(id, tuple(map(_as_stored, asked.matchers)), starts, ends, now, asked.comment, asked.created_by)
        )

    async def expire(request: web.Request) -> web.Response:
        silence, now = known(request.match_info["id"]), time()
        return await keep(
            structs.replace(silence, starts=min(silence.starts, now), ends=min(silence.ends, now), updated=now)
        )

    async def show(request: web.Request) -> web.Response:
        return reply(_shown(known(request.match_info["id"])))

    async def show_all(request: web.Request) -> web.Response:
        if request.query.keys() - {"state"} or request.query.get("state", "") not in _STATES:
            raise refusal(
                web.HTTPBadRequest, "invalid query", "the only parameter is state: active, pending, expired or all"
            )
        wanted, now = _STATES[request.query.get("state", "")], time()
        return reply([_shown(silence) for silence in reversed(run.triage.silences) if silence.state(now) in wanted])

    return [
        web.get("/api/silences", show_all),
        web.post("/api/silences", create),
        web.get("/api/silences/{id}", show),
        web.delete("/api/silences/{id}", expire),
    ]


_STATES = {
    "": ("active", "pending"),
    "all": ("active", "pending", "expired"),
    **{state: (state,) for state in ("active", "pending", "expired")},
}


def _check_matchers(matchers: tuple[Matcher, ...], names: tuple[str, ...]) -> None:
    for matcher in matchers:
        if matcher.name not in names:
            detail = f"no incident has the label {matcher.name[:100]!r}; the labels are {', '.join(names)}"
            raise refusal(web.HTTPBadRequest, INVALID, detail)
    if all(matcher.matches({}) for matcher in matchers):
        detail = "at least one matcher must not match an empty label, or it could silence everything by accident"
        raise refusal(web.HTTPBadRequest, INVALID, detail)


def _as_stored(matcher: Matcher) -> Matcher:
    """A long name, or a URL, is known only in its shortened form."""
    shorten = clip_id if matcher.name == "conversation_id" else clip
    return matcher if matcher.is_regex else structs.replace(matcher, value=shorten(matcher.value))


def _seconds(moment: Moment, name: str) -> float:
    if not isinstance(moment, datetime):
        return moment
    if moment.tzinfo is None:
        raise refusal(web.HTTPBadRequest, INVALID, f"{name} has no time zone; end it with Z for UTC")
    return min(moment.timestamp(), MAX_TIME)


def _shown(silence: Silence) -> dict[str, object]:
    moments = {"startsAt": silence.starts, "endsAt": silence.ends, "updatedAt": silence.updated}
    return {
        "id": silence.id,
        "matchers": silence.matchers,
        **{name: datetime.fromtimestamp(seconds, UTC) for name, seconds in moments.items()},
        "comment": silence.comment,
        "createdBy": silence.created_by,
        "status": {"state": silence.state(time())},
    }
