"""How an incident ends: by recovery, by quiet, by a stop, or by a change of settings."""

import pytest
from msgspec import structs

from engine.findings import CRITICAL, WARNING
from engine.inputs import Configure, Stop
from loopsight.storage.snapshot import Snapshot
from tests.engine.test_covering import TRACE, find, tool_loop
from tests.story import Story, restored


def work(story):
    for page in ("ants", "bees", "cows", "dogs", "eels", "figs", "gnus", "hens", "ibis", "jays", "kiwis", "larks"):
        story.model()
        story.tool("read", page, f"all about {page}")


def change(story, **rules):
    story.configuration = structs.replace(story.configuration, rules=story.configuration.rules.changed(rules))
    story.engine.apply(Configure(story.now, story.configuration))
    story.wait(0)


def state(story):
    (incident,) = story.summary().incidents
    return incident.active, incident.outcome


def stop(story, stopped=True):
    story.engine.apply(Stop(story.now, "c", stopped))


ENDINGS = {
    "progress": (work, "recovered"),
    "progress and then a user's turn": (lambda story: (work(story), story.user("Thanks")), "recovered"),
    "silence": (lambda story: None, "quiet"),
    "giving up": (Story.end, "quiet"),
    "a user's turn": (lambda story: (story.user("Stop that"), story.model()), "quiet"),
    "a stop": (stop, "stopped"),
    "progress after a resume": (lambda story: (stop(story), stop(story, False), work(story)), "stopped"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_incident_says_how_it_ended_also_once_it_is_forgotten_or_restored(ending):
    story, (then, outcome) = Story(), ENDINGS[ending]
    tool_loop(story, 8)
    assert state(story) == (True, None)
    then(story)
    story.wait(30_000, every=1000)
    story.engine = restored(Snapshot(story.engine), story.configuration)
    assert (state(story), story.entry("redundant_work").outcome) == ((False, outcome), outcome)
    assert [change.state.outcome for change in story.changes if change.kind == "resolved"] == [outcome]


def test_a_run_that_ends_after_progress_resolves_at_once():
    story = Story()
    tool_loop(story, 8)
    work(story)
    assert state(story) == (True, "recovered")
    story.end()
    assert state(story) == (False, "recovered")


def test_progress_before_a_relapse_is_no_recovery():
    story = Story()
    find(story, "redundant_work", WARNING)
    story.tool("read", "ants", "all about ants")
    find(story, "redundant_work", WARNING)
    story.wait(100)
    assert state(story) == (False, "quiet")


def test_a_run_that_is_still_over_its_budget_is_not_shown_as_recovered():
    story = Story(budget_usd=0.5)
    tool_loop(story, 8)
    work(story)
    assert state(story) == (True, None)


def test_progress_is_no_recovery_from_a_budget_or_from_another_teams_loop():
    budget, teams = Story(budget_usd=1), Story()
    budget.model(usd=2.0)
    work(budget)
    teams.ring("ab", 6)
    teams.ring(["lead", "worker"], 1, task="1")
    assert state(budget) == state(teams) == (True, None)


@pytest.mark.parametrize("trace", ["", TRACE])
@pytest.mark.parametrize("calls", [False, True])
def test_a_loop_that_is_allowed_while_open_resolves_and_is_not_stopped(trace, calls):
    def laps(count):
        for source, target in ["ab", "ba"] * count:
            story.model(3000, agent=source, trace=trace)
            story.call(source, target, "review it", "looks fine") if calls else story.handoff(source, target)

    story = Story()
    laps(17)
    change(story, allow_loops=[["a", "b"]], prevent=["cyclic_delegation", "token_velocity", "resource_exhaustion"])
    assert state(story) == (False, "allowed")
    laps(30)
    assert (state(story), story.verdict()) == ((False, "allowed"), None)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"budget_usd": 1}, {"budget_usd": 100}),
        ({"budget_usd": 1}, {"budget_usd": None}),
        ({"agent_budget_tokens": 1}, {"agent_budget_tokens": 10**6}),
        ({"token_velocity_enforce": True}, {"token_velocity_enforce": False}),
        ({"token_velocity_enforce": True}, {"token_velocity_threshold": 10**6}),
        ({"unproven_usd": 1}, {"cost_velocity_enabled": False}),
    ],
)
def test_an_alert_resolves_when_its_setting_is_loosened(before, after):
    story = Story(**before)
    story.model(50_000, usd=2.0)
    change(story, resolve_after=90)
    assert state(story) == (True, None)
    change(story, **after)
    assert state(story) == (False, "allowed")


def test_an_alert_that_is_backed_only_as_a_warning_stays_open_as_one():
    story = Story()
    story.ring("ab", 16, trace=TRACE)
    change(story, critical_threshold=50, prevent_cyclic_delegation=True)
    story.ring("ab", 5)
    assert (story.summary().conversations[0].severity, story.verdict()) == ("WARNING", None)
    assert story.life("cyclic_delegation") == ["fired", "escalated"]


def test_a_verdict_from_before_a_change_trips_nothing_until_it_is_confirmed():
    story = Story()
    find(story, "redundant_work", CRITICAL)
    change(story, prevent=["redundant_work", "token_velocity"])
    story.model(50_000)
    assert story.verdict() is None
    find(story, "cascade_failure", WARNING)
    assert (story.verdict(), story.entry("cascade_failure").active) == (None, True)
    story.model(50_000)
    assert story.verdict().failure_class == "token_velocity"


def test_allowing_one_loop_leaves_other_trouble_and_an_earlier_stop_in_place():
    story = Story(prevent_cyclic_delegation=True)
    story.ring("xy", 6, trace=TRACE)
    story.ring("ab", 15)
    change(story, allow_loops=[["a", "b"]])
    assert [entry.topology.agents_involved for entry in story.summary().alerts if entry.active] == [["y", "x"]]
    assert story.verdict().rotations == 15
