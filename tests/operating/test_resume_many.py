import threading
import time

import pytest

from tests.operating.rig import send_steps, spend, stop, verdicts
from tests.service import running

RESUME = "/api/conversations/resume"


@pytest.fixture(scope="module")
def service():
    with running("serve", "--prevent-cyclic-delegation", "--prevent=budget_exceeded", "--budget-tokens=500") as service:
        yield service


def listed(service, query=""):
    return {each["id"]: each for each in service.get(f"/api/stops{query}").body["stops"]}


def test_stops_are_listed_and_resumed_by_id_and_by_each_filter(service):
    stop(service, "hand-1", "hand-2", "hand-3")
    service.ingest("a", "b", sessionId="running")
    for id, agents in (("loop-1", "ab"), ("loop-2", "ab"), ("other-loop", "xy")):
        service.ring(agents, 15, sessionId=id)
    spend(service, "v1", dimensions=[["version", "1"]])
    spend(service, "v2", dimensions=[["version", "2"]])
    spend(service, "v2", "billing")
    stops = listed(service)
    assert (stops["hand-1"]["failure_class"], stops["hand-1"]["by_hand"]) == ("manual_stop", True)
    assert listed(service, "?service=shop&version=1").keys() == {"v1"}
    reply = service.post(RESUME, {"ids": ["hand-1", "running", "nobody", "hand-1"]}).body
    assert reply == {
        "ok": True,
        "resumed": ["hand-1"],
        "not_stopped": ["running"],
        "unknown": ["nobody"],
        "paused": False,
    }
    for body, resumed in (
        ({"cause": stops["loop-1"]["cause"]}, ["loop-2", "loop-1"]),
        ({"failure_class": "cyclic_delegation"}, ["other-loop"]),
        ({"version": "1"}, ["v1"]),
        ({"service": "nobody"}, []),
        ({"ids": ["v2"], "service": "billing"}, ["v2"]),
        ({"service": "shop"}, ["v2"]),
        ({"all": True}, ["hand-3", "hand-2"]),
    ):
        assert service.post(RESUME, body).body["resumed"] == resumed
    assert (listed(service), set(verdicts(service, *stops))) == ({}, {200})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "give ids"),
        ({"all": False}, "give ids"),
        ({"all": "yes"}, "$.all"),
        ({"all": True, "service": "shop"}, "neither"),
        ({"ids": "x"}, "$.ids"),
        ({"ids": [1]}, "$.ids[0]"),
        ({"ids": ["x"] * 10_001}, "10000"),
        ({"ids": ["x"], "cause": "y"}, "no filter but service"),
        ({"sevrice": "shop"}, "'sevrice' is none of"),
        ({"service": None}, "service must be text"),
        ({"failure_class": "loop"}, "cyclic_delegation"),
        (b"[]", "not a JSON object"),
    ],
)
def test_a_bad_body_names_its_cause(service, body, cause):
    reply = service.post(RESUME, body)
    assert (reply.status, cause in reply.body["detail"]) == (400, True)


def test_intake_goes_on_while_thousands_are_resumed():
    with running("serve", "--prevent=budget_exceeded", "--budget-tokens=5", "--no-console") as service:
        step = {"kind": "model", "time": time.time(), "service": "s", "agent": "a", "model": "m", "input_tokens": 9}
        send_steps(service, [step | {"conversation": f"c{number}"} for number in range(3000)])
        replies = []
        resuming = threading.Thread(target=lambda: replies.append(service.post(RESUME, {"all": True})))
        resuming.start()
        while resuming.is_alive():
            service.ingest("a", "b")
        assert len(replies[0].body["resumed"]) == 3000
        lines = (service.run_dir / "timeline.jsonl").read_text().splitlines()
        resumes = [at for at, line in enumerate(lines) if '"event":"stop"' in line]
        assert any('"event":"steps"' in line for line in lines[resumes[0] : resumes[-1]])
