"""Acknowledging, dismissing and silencing, through a real service."""

import time

import pytest

from tests.service import running, send

RING = ("writer", "reviewer")
LATER = "2999-01-01T00:00:00Z"
DOCS = [{"name": "service", "value": "docs"}]


@pytest.fixture(scope="module")
def service():
    with running("serve", "--prevent-cyclic-delegation") as service:
        yield service


def incident_of(service, conversation):
    [incident] = [row for row in service.get("/api/incidents").body["incidents"] if conversation in row.values()]
    return incident


def verdict(service, conversation):
    return service.get(f"/api/conversations/{conversation}/verdict").status


def test_a_dismissal_lifts_the_stop_and_the_same_loop_goes_on(tmp_path):
    with running("serve", "--prevent-cyclic-delegation", log_dir=tmp_path) as service:
        service.ring(RING, 16, sessionId="c1")
        assert verdict(service, "c1") == 409
        id = incident_of(service, "c1")["id"]
        answer = service.post(f"/api/incidents/{id}/dismiss", {"by": "on-call"}).body
        assert (answer["stop_lifted"], answer["dismissed"]["by"]) == (True, "on-call")
        assert (answer["suggestion"]["outcome"], answer["suggestion"]["setting"]) == ("proven", "allow_loops")
        service.process.kill()
    with running("serve", "--prevent-cyclic-delegation", log_dir=tmp_path) as service:
        service.ring(RING, 40, sessionId="c1")
        assert verdict(service, "c1") == 200
        assert [(each["outcome"], each["active"]) for each in service.summary()["incidents"]] == [("dismissed", False)]
        assert incident_of(service, "c1")["dismissed"]
        service.ring(("a", "b"), 16, sessionId="c1")
        service.ring(RING, 16, sessionId="c2")
        assert (verdict(service, "c1"), verdict(service, "c2")) == (409, 409)


def test_the_first_acknowledgement_stands_and_lifts_nothing(service):
    service.ring(RING, 16, sessionId="a#1/b")
    by_summary_id = service.post("/api/incidents/a%231%2Fb/acknowledge", {"by": "first"}).body
    again = service.post(f"/api/incidents/{by_summary_id['id']}/acknowledge").body
    assert again == by_summary_id
    assert incident_of(service, "a#1/b")["acknowledged"]["by"] == "first"
    assert verdict(service, "a%231%2Fb") == 409


@pytest.mark.parametrize("action", ["acknowledge", "dismiss"])
def test_an_unknown_incident_and_a_bad_note(service, action):
    assert service.post(f"/api/incidents/none%2399999999999999999999/{action}").status == 404
    refused = service.post(f"/api/incidents/none/{action}", {"who": "me"})
    assert (refused.status, "`who`" in refused.body["detail"]) == (400, True)


def test_a_silence_outlasts_a_kill_and_ends_when_deleted(tmp_path):
    with running("serve", log_dir=tmp_path) as service:
        made = service.post("/api/silences", {"matchers": DOCS, "endsAt": LATER, "comment": "Deploy"}).body
        service.process.kill()
    with running("serve", log_dir=tmp_path) as service:
        [silence] = service.get("/api/silences").body
        assert (silence["id"], silence["endsAt"], silence["status"]) == (made["silenceID"], LATER, {"state": "active"})
        assert service.post("/api/silences", silence | {"comment": "Longer"}).body["id"] == silence["id"]
        assert [each["comment"] for each in service.get("/api/silences").body] == ["Longer"]
        assert send(service.port, "DELETE", f"/api/silences/{silence['id']}").status == 200
        assert service.get("/api/silences").body == []
        assert [each["status"]["state"] for each in service.get("/api/silences?state=all").body] == ["expired"]
        assert send(service.port, "DELETE", "/api/silences/none").status == 404


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"matchers": DOCS}, "`endsAt`"),
        ({"matchers": [], "endsAt": LATER}, "matchers"),
        ({"matchers": DOCS, "endsAt": "soon"}, "endsAt"),
        ({"matchers": DOCS, "endsAt": "2999-01-01T00:00:00"}, "time zone"),
        ({"matchers": DOCS, "endsAt": 1000}, "in the past"),
        ({"matchers": DOCS, "endsAt": time.time() * 1000}, "endsAt"),
        ({"matchers": DOCS, "startsAt": "3000-01-01T00:00:00Z", "endsAt": LATER}, "not after startsAt"),
        ({"matchers": [{"name": "servce", "value": "docs"}], "endsAt": LATER}, "'servce'"),
        ({"matchers": [{"name": "tool", "value": "(", "isRegex": True}], "endsAt": LATER}, "regular expression"),
        ({"matchers": [{"name": "tool", "value": ".*", "isRegex": True}], "endsAt": LATER}, "everything"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_silence_is_refused_with_its_cause(service, body, cause):
    refused = service.post("/api/silences", body)
    assert refused.status == 400
    assert cause in refused.body["detail"]
    assert service.get("/api/silences").body == []


def test_the_routes_need_the_token_and_refuse_other_pages():
    routes = [("GET", "/api/silences"), ("POST", "/api/silences"), ("DELETE", "/api/silences/x")]
    routes += [("POST", "/api/incidents/x/acknowledge"), ("POST", "/api/incidents/x/dismiss")]
    foreign = {"Authorization": "Bearer s3cret", "Origin": "https://elsewhere.test"}
    with running("sidecar", "--token", "s3cret") as service:
        for method, path in routes:
            assert send(service.port, method, path).status == 401
            assert send(service.port, method, path, headers=foreign).status == 403
