from collections import Counter

import pytest

from engine.inputs import Stop
from exporters.entries import entry_of
from tests.story import Story

NO_RATES = {"per_edge_limit": 10**9, "global_limit": 10**9}


def repeat(story, calls, usd, arguments="{}"):
    for _ in range(calls):
        story.model(usd=usd)
        story.tool("status", arguments, "pending")


def work(story, pages):
    for page in pages:
        story.model(usd=0.1)
        story.tool("read", page, f"all about {page}")


BETWEEN = {
    "quiet and progress": lambda story: (story.wait(100), work(story, ["ants", "bees"])),
    "steady progress": lambda story: work(story, ["ants", "bees", "cows", "dogs", "eels"]),
    "a user's turn": lambda story: story.user("Try the other job"),
    "a resume": lambda story: [story.engine.apply(Stop(story.now, "c", stopped)) for stopped in (True, False)],
}


@pytest.mark.parametrize("between", BETWEEN)
def test_a_second_loop_is_a_second_incident(between):
    story = Story()
    repeat(story, 20, 0.05)
    BETWEEN[between](story)
    repeat(story, 6, 0.004, '{"job": "other"}')
    summary = story.summary()
    second, first = summary.incidents
    assert [(each.id, each.active, each.severity) for each in (first, second)] == [
        ("c", False, "CRITICAL"),
        ("c#2", True, "WARNING"),
    ]
    assert (first.wasted_usd >= 0.95, second.wasted_usd) == (True, 0.02)
    assert first.wasted_usd + second.wasted_usd == pytest.approx(summary.wasted_usd)
    assert first.spend_curve[-1][2] <= summary.usd - second.wasted_usd + 1e-9
    repeats = [entry for entry in summary.alerts if entry.failure_class == "redundant_work"]
    assert [entry.topology.occurrence_count for entry in repeats] == [19, 5]
    assert len({entry.event_id for entry in summary.alerts}) == len(summary.alerts)


def test_a_loop_that_is_only_interrupted_stays_one_incident_with_all_its_waste():
    story = Story()
    for page in ("ants", "bees", "cows"):
        repeat(story, 6, 0.05)
        work(story, [page])
    (incident,) = story.summary().incidents
    assert incident.wasted_usd == pytest.approx(story.summary().wasted_usd)
    assert incident.wasted_usd > 1


def test_a_loop_beside_a_team_that_does_well_stays_one_incident():
    story = Story()
    for lap in range(30):
        story.ring("ab", 1)
        for task in range(4):
            story.ring(["lead", "worker"], 1, task=f"{lap}-{task}", after=0.1)
    assert [incident.severity for incident in story.summary().incidents] == ["CRITICAL"]


def test_a_budget_stays_one_incident_through_the_users_turns():
    story = Story(budget_usd=1)
    for question in ("ants", "bees", "cows"):
        story.user(question)
        story.model(usd=1.5)
        story.wait(200)
    assert len(story.summary().incidents) == 1


def test_only_the_latest_incident_shows_the_stop():
    story = Story(prevent_cyclic_delegation=True)
    for _ in range(2):
        story.engine.apply(Stop(story.now, "c", False))
        story.ring("ab", 15)
    assert {each.id: bool(each.conversation.stop) for each in story.summary().incidents} == {"c": False, "c#2": True}


def test_a_cycle_that_has_resolved_covers_nothing_that_comes_later():
    story = Story(**NO_RATES)
    story.ring("ab", 16)
    story.wait(100)
    assert story.alerts() == {"cyclic_delegation": "CRITICAL"}
    for _ in range(20):
        story.handoff("a", "b")
    entry = story.entry("repetitive_delegation")
    assert (entry.severity, entry.active, entry.topology.agents_involved) == ("CRITICAL", True, ["a", "b"])
    assert not story.changes[-1].state.covered_by
    story.wait(1000)
    assert story.alerts() == {"cyclic_delegation": "CRITICAL", "repetitive_delegation": "CRITICAL"}


def test_a_cycle_does_not_cover_what_was_over_before_it_began():
    story = Story(**NO_RATES)
    for _ in range(12):
        story.handoff("a", "b")
    story.wait(100)
    for _ in range(5):
        story.handoff("b", "a")
    assert story.alerts() == {"cyclic_delegation": "WARNING", "repetitive_delegation": "WARNING"}


@pytest.mark.parametrize(("every", "seconds"), [(25, 1), (5, 15)])
def test_an_error_that_keeps_coming_between_progress_is_one_incident(every, seconds):
    story = Story(ceiling_calls=10**6)
    for n in range(1500):
        if n % every:
            story.tool("read", f"page {n:b}x", f"text {n:b}x", after=0)
        else:
            story.tool("deploy", f"try {n}", "HTTP 403 Forbidden", failed=True, after=0)
        story.wait(seconds)
    assert (len(story.summary().incidents), "cascade_failure" in story.alerts()) == (1, True)


def test_a_budget_that_is_still_exceeded_does_not_resolve_with_its_incident():
    story = Story(budget_usd=0.1)
    for question in ("ants", "bees", "cows"):
        story.user(question)
        repeat(story, 6, 0.05, question)
    assert (len(story.summary().incidents), story.life("budget_exceeded")) == (3, ["fired"])
    fired = next(change for change in story.changes if change.state.alert.finding.key == ("budget_exceeded",))
    assert entry_of(fired.state, "session").event_id == story.entry("budget_exceeded").event_id


def test_open_incidents_do_not_push_each_other_out_of_a_table_full_of_stops():
    story = Story({"max_incidents": 40})
    for n in range(39):
        story.model(conversation=f"stopped-{n}")
        story.engine.apply(Stop(story.now, f"stopped-{n}", True))
    for _ in range(14):
        for id in "xy":
            story.ring("ab", 1, conversation=id)
    assert {incident.id for incident in story.summary().incidents if incident.active} == {"x", "y"}
    assert story.life("cyclic_delegation").count("fired") <= 3


def test_only_the_latest_incidents_of_a_conversation_keep_all_their_alerts():
    story = Story(per_edge_limit=1)
    for turn in range(12):
        story.user(f"question {turn}")
        for edge in [*range(15)] * 2:
            story.handoff(f"a{edge}", "b")
    summary = story.summary()
    assert Counter(len(incident.event_ids) for incident in summary.incidents) == {15: 10, 10: 2}
    assert summary.evicted["alerts"] == 10
