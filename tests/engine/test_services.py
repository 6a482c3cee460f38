"""Which services' steps belong to one conversation."""

import pytest

from engine.conversation_ids import is_plainly_unique
from engine.inputs import Stop
from tests.service import running
from tests.story import Story

UNIQUE = [
    "3f2b8c1e-9a4d-4e7b-b1c2-0d5e6f7a8b9c",
    "4bf92f3577b34da6a3ce929d0e0e4736",
    "01ARZ3NDEKTSV4RRFFQ69G5FAV",
    "conv_5j66UpCpwteGg4YSxUnt7lPY",
    "user:7:3F2B8C1E-9A4D-4E7B-B1C2-0D5E6F7A8B9C",
]
ANYONES = [
    "1",
    "default",
    "thread-1",
    "ticket-20270104",
    "CustomerSupportChat2027",
    "00000000-0000-0000-0000-000000000001",
]


@pytest.mark.parametrize("id", UNIQUE + ANYONES)
def test_services_are_joined_only_by_an_id_that_is_plainly_unique(id):
    story = Story()
    for story.service in "vwxyz":
        story.ring("ab", 1, conversation=id)
    summary = story.summary()
    assert is_plainly_unique(id) == (id in UNIQUE)
    assert (summary.conversation_count, len(summary.alerts)) == ((1, 1) if id in UNIQUE else (5, 0))
    assert {row.id for row in summary.conversations} == {id}


def test_a_shared_trace_joins_services_for_their_later_traces_too():
    story = Story()
    for lap in range(5):
        for story.service, hop in (("front", "ab"), ("back", "ba"), ("other", "xy")):
            story.handoff(*hop, conversation="1", trace="aa" if not lap and hop != "xy" else f"{lap}{hop}")
    assert (story.summary().conversation_count, story.alerts()) == (2, {"cyclic_delegation": "WARNING"})


def test_a_stop_reaches_one_service_if_that_is_named_and_else_all():
    story = Story()
    for story.service in "xy":
        story.ring("ab", 5, conversation="1", after=0)
    assert len({entry.event_id for entry in story.summary().alerts}) == 2

    def refused():
        return [bool(story.engine.views.verdict("1", service)) for service in ("x", "y", "z", None)]

    story.engine.apply(Stop(story.now, "1", True, "y"))
    assert refused() == [False, True, False, True]
    story.engine.apply(Stop(story.now, "1", True))
    assert refused() == [True, True, False, True]
    story.engine.apply(Stop(story.now, "1", False))
    assert refused() == [False] * 4


def test_a_conversation_named_like_a_group_stays_apart_from_it():
    story = Story(service_budget_usd=1)
    story.model(usd=2, conversation="budget-svc")
    assert [(row.id, row.usd) for row in story.summary().conversations] == [("budget-svc", 2)]


def test_the_api_takes_the_service():
    with running("sidecar") as sidecar:
        sidecar.ingest("a", "b", sessionId="1")
        assert sidecar.post("/api/conversations/1/stop?service=other").status == 404
        assert sidecar.post("/api/conversations/1/stop?service=oma_sidecar").status == 200
        verdicts = [sidecar.get(f"/api/conversations/1/verdict{query}") for query in ("", "?service=other")]
        assert [verdict.status for verdict in verdicts] == [409, 200]
        assert sidecar.post("/api/verdicts?service=other", {"ids": ["1"]}).body["stopped"] == {}


def test_a_shared_trace_joins_services_that_had_each_used_the_id():
    story = Story()
    for story.service, trace in (("front", "aa"), ("back", "bb")):
        story.model(conversation="ticket-42", trace=trace)
    for _ in range(5):
        for story.service, hop in (("front", "ab"), ("back", "ba")):
            story.handoff(*hop, conversation="ticket-42", trace="cc")
    assert story.alerts() == {"cyclic_delegation": "WARNING"}
