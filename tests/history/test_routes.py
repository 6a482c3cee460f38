"""The read routes of a real service, over a history that an earlier run left."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone
from urllib.parse import quote

import pytest

from engine.steps import UserTurn
from loopsight.history.reading.query import Position
from loopsight.http.history_query import cursor_of
from tests.history.stored import DAY, Past, answer, ids, loop, model, rows, tool
from tests.service import running

FIRST_TRACE, SECOND_TRACE = "ab" * 15 + "01", "cd" * 15 + "02"
ROUTES = ("conversations", "conversations/plain", "incidents", "incidents/0", "causes", "spend")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("history"), random.Random(0)
    with Past(folder, days_ago=10) as past:
        past.take([model(past.now, "Team/Ünï 100%_x", 2.0, trace=FIRST_TRACE, version="1", tenant="acme")])
        past.take([model(past.now, "Team/Ünï 100%_x", 1.0, trace=SECOND_TRACE, version="1", tenant="acme")])
        past.take(loop(past.now, "old-loop", usd=0.5, version="1", tenant="acme"))
        past.tick(3600)
        past.flush()
        past.tick(9 * DAY)
        at = past.now
        past.take(loop(at, "new-loop", usd=0.25, version="2", tenant='ze"ta'))
        past.take(loop(at, "free-loop", name="search", service="lab", usd=None, agent="clerk"))
        past.take([model(at, "plain", 0.125, agent="scout", name="small"), model(at - 5, "plain", 1.0, "other")])
        past.take([UserTurn(at, "turns", "turns", ""), *loop(at, "turns", 2, service="turns")] * 2)
        past.take([tool(at, "turns", "fetch", "x", "HTTP 503 Service Unavailable", "turns", failed=True)])
        for lap in range(8):
            call = model(at + lap, "blind", 0.01, "blind", tokens=1000 + 200 * lap)
            call.output_tokens = 50
            past.take([call, tool(at + lap, "blind", service="blind")])
        for _ in range(3):
            fleet = [(n, chance.choice((0.0, 0.001, chance.random() / 99))) for n in chance.sample(range(3000), 2000)]
            past.take(
                [model(at - chance.random() * 9, f"n{n}", usd, "fleet", tenant=f"t{n % 700}") for n, usd in fleet]
            )
    with running("serve", "--fresh", "--dimensions=tenant", log_dir=folder) as service:
        yield service


@pytest.mark.parametrize(
    ("q", "found"),
    [
        ("tEAM/Ü", ["Team/Ünï 100%_x"]),
        ("%", ["Team/Ünï 100%_x"]),
        ("_", ["Team/Ünï 100%_x"]),
        ("AB01", ["Team/Ünï 100%_x"]),
        ("d0", ["Team/Ünï 100%_x"]),
        ("0cd", []),
        ("BAB01", ["Team/Ünï 100%_x"]),
        (SECOND_TRACE, ["Team/Ünï 100%_x"]),
        ("-loop", ["free-loop", "new-loop", "old-loop"]),
        ("*", []),
        ("x\nold", []),
        ("\0", []),
    ],
)
def test_a_search_is_literal_and_covers_every_trace(service, q, found):
    assert sorted(ids(service, f"conversations?q={quote(q)}")) == found


@pytest.mark.parametrize("sort", ["last_step", "began", "usd", "tokens", "steps", "wasted_usd"])
@pytest.mark.parametrize("filters", ["service=fleet", "service=fleet&q=12", "tenant=t5"])
def test_pages_hold_each_match_once_and_in_order(service, sort, filters):
    fleet = [row for row in rows(service, "conversations?limit=1000") if row["service"] == "fleet"]
    assert len(fleet) > 2800
    wanted = [row["id"] for row in fleet if "q=" not in filters or "12" in row["id"]]
    wanted = [id for id in wanted if "tenant" not in filters or int(id[1:]) % 700 == 5]
    found = rows(service, f"conversations?{filters}&sort={sort}&limit={len(wanted) // 7 + 1}")
    assert sorted(row["id"] for row in found) == sorted(wanted)
    figures = [row["step_count" if sort == "steps" else sort] or 0 for row in found]
    assert figures == sorted(figures, reverse=True)


def test_times_are_seconds_iso_or_durations(service):
    moment = datetime.now(UTC) - timedelta(days=5)
    zoned = moment.astimezone(timezone(timedelta(hours=2))).isoformat()
    for time in ("5d", "120h", moment.timestamp(), moment.date(), zoned, quote(zoned), f"{moment:%Y-%m-%dT%H:%M:%SZ}"):
        assert sorted(ids(service, f"conversations?until={time}")) == ["Team/Ünï 100%_x", "old-loop"]
        assert ids(service, f"conversations?since={time}&q=w-loop") == ["new-loop"]
        assert not ids(service, f"conversations?since={time}&q=old")
        assert ids(service, f"spend?until={time}&by=version", "key") == ["1"]


def test_a_conversation_is_found_by_its_id_or_any_trace(service):
    for name in (quote("Team/Ünï 100%_x"), FIRST_TRACE, SECOND_TRACE.upper()):
        found = answer(service, f"conversations/{name}")
        assert (found["usd"], found["dimensions"]) == (3.0, {"tenant": "acme", "version": "1"})
    assert answer(service, "conversations/plain")["others"] == [{"id": "plain", "service": "other"}]
    assert answer(service, "conversations/plain?service=other")["usd"] == 1.0
    assert answer(service, "conversations/plain/verdict")["status"] == "ok"
    for unknown in ("conversations/nobody", f"conversations/{'e' * 32}", "conversations/%FF", "incidents/nothing"):
        assert service.get(f"/api/{unknown}").status == 404


def test_steps_say_how_they_were_judged_and_what_they_repeat(service):
    steps = rows(service, "conversations/old-loop?limit=5")
    assert [step["number"] for step in steps] == [*range(1, 25)]
    assert [step["kind"] for step in steps] == ["model", "tool"] * 12
    calls = steps[1::2]
    assert [step["repeats"] for step in calls] == [None, *range(2, 24, 2)]
    assert [calls[n]["judged"] for n in (0, 1, -1)] == ["new", "doubtful", "stuck"]
    assert (calls[-1]["signs"], calls[-1]["score"] > 1) == (["same_call"], True)
    assert answer(service, "conversations/old-loop?from_step=24")["steps"] == steps[-1:]
    assert not {"content", "said", "text", "arguments", "result"} & {key for step in steps for key in step}


def test_a_repeat_is_of_a_step_in_its_own_turn(service):
    steps = rows(service, "conversations/turns")
    assert {step["number"]: step["repeats"] for step in steps if step["repeats"]} == {5: 3, 10: 8}
    assert (steps[-1]["failed"], bool(steps[-1]["error"])) == (True, True)


def test_a_judgement_by_tokens_is_on_the_call_that_it_is_about(service):
    steps = rows(service, "conversations/blind?limit=2")
    assert not any(step["judged"] for step in steps[::2])
    assert [bool(step["judged"]) for step in steps[1::2]] == [True] * 7 + [False]
    assert (steps[-3]["repeats"], bool(steps[-3]["signs"])) == (12, True)


def test_incidents_are_filtered_sorted_and_grouped(service):
    def found(query):
        return [id for id in ids(service, f"incidents?{query}", "conversation_id") if id.endswith("-loop")]

    assert found("sort=wasted_usd&limit=1") == ["old-loop", "new-loop", "free-loop"]
    assert found("q=OLD") == found("version=1") == found("conversation=old-loop") == found("until=5d") == ["old-loop"]
    assert found("tenant=ze%22ta") == found("service=shop&since=5d") == ["new-loop"]
    assert found("state=active") == found("state=stopped") == found("failure_class=cyclic_delegation") == []
    [cause] = rows(service, "causes?service=shop")
    assert (cause["title"], cause["incidents"], cause["wasted_usd"]) == ("Calls to status in shop", 2, 11 * 0.75)
    assert found(f"cause={cause['id']}") == ["new-loop", "old-loop"]
    assert ids(service, "causes?limit=1") == ids(service, "causes")
    [row] = rows(service, "incidents?q=old")
    assert answer(service, f"incidents/{row['id']}") == row == answer(service, "conversations/old-loop")["incidents"][0]
    assert "old-loop" in found(f"severity={row['severity'].lower()}")


def test_spend_adds_up_the_same_whichever_way_it_is_cut(service):
    total = sum(row["usd"] or 0 for row in rows(service, "conversations?limit=1000"))
    for by in ("service", "agent", "model", "version", "environment", "tenant", "hour", "day"):
        found = rows(service, f"spend?by={by}&limit={300 if by == 'tenant' else 2}")
        assert len({row["key"] for row in found}) == len(found)
        assert sum(row["usd"] or 0 for row in found) == pytest.approx(total, abs=0.01)
        assert sum(row["wasted_usd"] or 0 for row in found) == pytest.approx(
            sum(row["wasted_usd"] or 0 for row in rows(service, "incidents"))
        )

    def cut(query):
        return [
            (row["key"], row["usd"], row["wasted_usd"], row["incidents"]) for row in rows(service, f"spend?{query}")
        ]

    assert cut("by=version&service=shop") == [("1", 9, 5.5, 1), ("2", 3, 2.75, 1), ("", 0.125, 0, 0)]
    assert cut("by=tenant&service=shop") == [("acme", 9, 5.5, 1), ('ze"ta', 3, 2.75, 1), ("", 0.125, 0, 0)]
    assert cut("by=model&tenant=acme") == [("m", 9, 5.5, 1)]
    assert cut("by=tenant&tenant=acme&version=2") == []


def test_what_has_no_price_is_null(service):
    for path in ("conversations?service=lab", "spend?service=lab"):
        assert [(row["usd"], row["wasted_usd"]) for row in rows(service, path)] == [(None, None)]
    for path in ("incidents?service=lab", "causes?service=lab"):
        assert [(row["wasted_usd"], row["wasted_tokens"]) for row in rows(service, path)] == [(None, 1100)]


@pytest.mark.parametrize("route", ["conversations", "incidents", "causes", "spend"])
@pytest.mark.parametrize(
    "query",
    [
        *("colour=red", "service=a&service=b", "sort=colour", "cursor=%21", "cursor=%C3%A9", "cursor=e30", "cursor=_w"),
        *(f"limit={bad}" for bad in ("0", "-1", "1001", "1.5", "NaN", "9" * 5000, "%D9%A3")),
        *(f"since={bad}" for bad in ("soon", "NaN", "inf", "1e400", "-5", "1799091036546", "9" * 200 + "d", "7y")),
        *("until=2027-13-01", "since=1d&until=2d", f"service={'x' * 300}"),
        f"cursor={cursor_of('elsewhere', Position(1, 1))}",
    ],
    ids=lambda query: query[:20],
)
def test_a_bad_query_is_refused_with_its_cause(service, route, query):
    reply = service.get(f"/api/{route}?{query}")
    assert (reply.status, reply.body["error"]) == (400, "invalid query")
    assert query.partition("=")[0] in reply.body["detail"]


def test_a_bad_choice_is_refused_with_the_good_ones(service):
    for path, named in {
        "spend?by=user": "tenant",
        "incidents?state=odd": "dismissed",
        "causes?severity=odd": "WARNING",
        "incidents?failure_class=odd": "redundant_work",
        "conversations/plain?from_step=0": "from_step",
        "incidents/0?limit=1": "limit",
    }.items():
        reply = service.get(f"/api/{path}")
        assert (reply.status, named in reply.body["detail"]) == (400, True)


def test_no_query_is_an_internal_error(service):
    chance = random.Random(1)
    names = ("q", "service", "since", "until", "sort", "limit", "cursor", "by", "tenant", "state", "from_step")
    values = ["", "%00", "%FF", "%ED%A0%80", "'", "0001-01-01", "9999-12-31T23:59:59-23:00", "0", "day", "usd", "1"]
    for order in ("conversations last_step", "/api/incidents fired", "steps", "spend service usd"):
        values += [cursor_of(order, Position(r, t)) for r in (1e308, 2**63, -1) for t in (2**62, 2**64, -1, "\0")]
    for _ in range(600):
        query = "&".join(f"{name}={chance.choice(values)}" for name in chance.sample(names, chance.randint(1, 2)))
        assert service.get(f"/api/{chance.choice(ROUTES)}?{query}").status in (200, 400, 404), query
    for route in ROUTES:
        assert {service.get(f"/api/{route}?cursor={value}").status for value in values} <= {200, 400, 404}
    assert "Fault" not in service.output, json.dumps(service.output)
