"""Budgets of a UTC day, for a service and for each value of a dimension, and how long their stops last."""

import random
from datetime import UTC, datetime

import pytest

from engine.budgets.days import date_of, day_of
from engine.inputs import Configuration, Configure, Stop
from engine.steps import RunEnd
from tests.story import Story

DAY = 86_400
MIDNIGHT = 1_800_057_600.0
STOPS = {"prevent": ["budget_exceeded"], "cost_velocity_enabled": False}
ACME, OTHER = (("tenant", "acme"),), (("tenant", "other"),)
DAILY = {"budget-svc": {"service_budget_usd": 100}, "budget:tenant=acme": {"dimension_budget_usd": ["tenant=100"]}}


def stop(story, id, stopped=True):
    story.engine.apply(Stop(story.now, id, stopped))
    story.changes += story.engine.take_changes()


def dimensions_of_groups(story):
    views = story.engine.views
    subjects = [views.incident(head, story.now).conversation for head in views.incidents()]
    return [subject.dimensions for subject in subjects if subject.is_group]


def test_days_are_named_as_the_calendar_names_them():
    chance = random.Random(1)
    for time in (0, MIDNIGHT - 0.001, MIDNIGHT, *(chance.uniform(0, 2**33) for _ in range(2000))):
        assert date_of(day_of(time)) == datetime.fromtimestamp(time, UTC).date().isoformat()


@pytest.mark.parametrize("id", DAILY)
def test_a_stop_lifts_when_its_day_ends_and_its_sentence_stays_true(id):
    story = Story(**DAILY[id] | STOPS)
    story.now = MIDNIGHT - 20
    story.model(usd=60, conversation="earlier", dimensions=ACME)
    story.model(usd=50, dimensions=ACME)
    story.tool("search", conversation="new", dimensions=ACME)
    story.wait(MIDNIGHT - 0.1 - story.now)
    assert {story.verdict(each).incident for each in ("c", "earlier", "new")} == {id}
    story.wait(0.1)
    assert not any(map(story.verdict, ("c", "earlier", "new")))
    assert story.life("budget_exceeded") == ["fired", "tripped", "resumed", "resolved"]
    assert story.changes[-2].lifting == "day_ended"
    story.wait(DAY)
    story.model(usd=99, dimensions=ACME)
    entry, who = story.entry("budget_exceeded"), "the service" if id == "budget-svc" else "tenant acme"
    assert (entry.summary, entry.active) == (f"On 2027-01-15 (UTC) {who} spent $110.00 (budget $100.00)", False)
    story.model(usd=2, dimensions=ACME)
    assert "On 2027-01-17 (UTC)" in story.verdict().reason
    assert [incident.wasted_usd for incident in story.summary().incidents] == [101, 110]


@pytest.mark.parametrize("prevent", [[], ["budget_exceeded"]])
@pytest.mark.parametrize("id", DAILY)
def test_a_stop_by_hand_does_not_lift(id, prevent):
    story = Story(**DAILY[id], prevent=prevent)
    story.model(usd=110, dimensions=ACME)
    stop(story, id)
    story.wait(2 * DAY, every=3600)
    story.model(usd=1, dimensions=ACME)
    assert story.verdict().incident == id
    stop(story, id, False)
    assert not story.verdict()


def test_a_conversations_own_stop_outlasts_the_day():
    story = Story(service_budget_usd=100, budget_usd=50, **STOPS)
    story.model(usd=110)
    story.wait(DAY)
    assert story.verdict().incident == "c"


def test_a_services_stop_covers_a_conversation_that_is_not_yet_known_and_a_resume_lets_one_go_until_it_spends():
    story = Story(service_budget_usd=100, **STOPS)
    story.model(usd=110)
    assert [bool(story.engine.views.verdict("new", service)) for service in ("svc", "x", None)] == [True, False, False]
    stop(story, "c", False)
    assert not story.verdict()
    story.model()
    assert story.verdict()


def test_each_value_has_its_own_budget_across_services():
    story = Story(
        dimension_budget_usd=["tenant=50", "tenant:acme=200"], dimension_budget_tokens=["version:2=5"], **STOPS
    )
    for story.service in "xy":
        for name, dimensions in (("acme", ACME), ("other", OTHER), ("nobody", (("version", "1"),))):
            story.model(usd=30, conversation=story.service + name, dimensions=dimensions)
    assert [id for id in ("xacme", "yacme", "xother", "yother", "xnobody") if story.verdict(id)] == ["xother", "yother"]
    story.model(usd=0.01, dimensions=(("version", "2"),))
    assert story.verdict().reason.endswith("version 2 used 100 tokens (budget 5)")
    assert dimensions_of_groups(story) == [(("version", "2"),), OTHER]


def test_a_value_that_only_the_end_of_a_run_states_is_charged_for_the_run_once():
    story = Story(dimension_budget_usd=["tenant=50"], **STOPS)
    for run in "abc":
        assert not story.verdict("a")
        story.model(usd=10, conversation=run)
        story.model(usd=10, conversation=run)
        story.step(RunEnd, conversation=run, dimensions=ACME)
        story.step(RunEnd, conversation=run, dimensions=ACME)
    assert story.verdict("c").reason.endswith("tenant acme spent $60.00 (budget $50.00)")


def test_a_value_stays_text():
    story = Story(dimension_budget_tokens=["tenant=5"])
    story.model(dimensions=(("tenant", "${count}:{0}"),))
    assert "tenant ${count}:{0} used 100 tokens" in story.entry("budget_exceeded").summary


@pytest.mark.parametrize(("entry", "active"), [("tenant:acme=200", False), ("tenant:other=200", True)])
def test_raising_a_values_budget_resolves_its_alert(entry, active):
    story = Story(dimension_budget_usd=["tenant=50"])
    story.model(usd=60, dimensions=ACME)
    rules = story.configuration.rules.changed({"dimension_budget_usd": ["tenant=50", entry]})
    story.engine.apply(Configure(story.now, Configuration(rules)))
    assert story.entry("budget_exceeded").active == active


def test_a_cycle_across_conversations_has_the_dimensions_that_they_share():
    story = Story()
    for n in range(30):
        story.handoff(*("ab", "ba")[n % 2], conversation=f"c{n}", dimensions=(*ACME, ("version", str(n % 2))))
    assert dimensions_of_groups(story) == [ACME]


def test_a_storm_has_the_dimensions_that_its_conversations_share():
    story = Story()
    for n in range(30):
        story.conversation, dimensions = f"c{n}", (*ACME, ("version", str(n % 2)))
        story.user("check the inbox")
        story.tool("inbox", "{}", "empty")
        story.model(tokens=50_000, usd=1.0, dimensions=dimensions)
        story.wait(60, every=10)
    assert dimensions_of_groups(story) == [ACME]


def test_a_flood_of_incidents_pushes_out_no_stop():
    story = Story({"max_incidents": 64}, budget_usd=1)
    for n in range(56):
        story.model(conversation=f"stopped-{n}", after=0)
        stop(story, f"stopped-{n}")
    for n in range(500):
        story.model(usd=2, conversation=f"other-{n}", after=0)
    assert all(story.verdict(f"stopped-{n}") for n in range(56))


def test_a_flood_of_stops_pushes_out_the_idlest_automatic_ones_and_says_so():
    story = Story({"max_incidents": 64}, budget_usd=1, **STOPS)
    story.model(conversation="by hand")
    stop(story, "by hand")
    for n in range(500):
        story.model(usd=2, conversation=f"c{n}")
    lifted = [change.conversation_id for change in story.changes if change.lifting == "pushed_out"]
    assert lifted == [f"c{n}" for n in range(500) if not story.verdict(f"c{n}")] == [f"c{n}" for n in range(438)]
    assert story.verdict("by hand")
    assert story.summary().evicted["stops"] == 438
    story.model(usd=0.01, conversation="c0")
    assert story.verdict("c0")
