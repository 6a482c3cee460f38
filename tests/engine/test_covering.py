"""One alert for one cause."""

import pytest

from engine.findings import CRITICAL, WARNING, Finding, Trigger
from exporters.alert_records import line_of
from tests.story import Story

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def told(story):
    alerts = [(change.kind, change.state.alert) for change in story.changes if change.state]
    return [(kind, alert.finding.trigger.failure_class) for kind, alert in alerts if alert.severity >= WARNING]


def tool_loop(story, calls, usd=0.1, **model):
    for _ in range(calls):
        story.model(5000, usd=usd, trace=TRACE, **model)
        story.tool("status", "{}", "pending")


def find(story, failure_class, severity, agent="agent", **more):
    """As a detector would."""
    trigger = Trigger(failure_class, "judged", "{agent} is stuck", advice="Try another way.")
    finding = Finding(trigger, (failure_class,), severity, (agent,), 5, 4, 15, **more)
    story.model(1, agent=agent)
    story.engine._lifecycle.report(story.engine.store.subjects["c"], finding, story.now, story.engine.views.rules)
    story.wait(1)


def test_what_comes_with_a_tool_loop_is_evidence_on_its_one_alert():
    story = Story()
    tool_loop(story, 25, context_window=5500)
    story.wait(200, every=1)
    (entry,) = story.summary().alerts
    assert (entry.failure_class, entry.severity) == ("redundant_work", "CRITICAL")
    for symptom in ("tokens in the window", "a minute", "tool calls since", "a prompt of"):
        assert any(symptom in summary for summary in entry.evidence.covers)
    assert {failure_class for _, failure_class in told(story)} == {"redundant_work", "context_cliff"}
    assert told(story)[-1] == ("resolved", "redundant_work")
    assert story.changes[-1].incident_level == 0


def test_a_symptom_that_fired_before_its_cause_is_evidence_from_then_on():
    story = Story()
    story.model(usd=6.0)
    assert story.alerts() == {"cost_velocity": "WARNING"}
    find(story, "redundant_work", CRITICAL)
    story.model(usd=20.0)
    assert story.alerts() == {"redundant_work": "CRITICAL"}
    story.wait(200)
    assert story.life("cost_velocity") == ["fired", "resolved"]


def test_a_symptom_that_is_worse_than_its_cause_is_not_hidden():
    story = Story()
    find(story, "redundant_work", WARNING)
    story.model(usd=6.0)
    assert (story.alerts(), story.life("cost_velocity")) == ({"redundant_work": "WARNING"}, [])
    story.model(usd=20.0)
    assert story.alerts() == {"redundant_work": "WARNING", "cost_velocity": "CRITICAL"}
    assert story.life("cost_velocity") == ["fired"]


def test_a_symptom_that_outlasts_its_cause_is_told():
    story = Story()
    find(story, "redundant_work", WARNING)
    story.model(usd=6.0)
    for _ in range(10):
        story.model(after=10, announced=("build",), said=None)
    assert story.life("cost_velocity") == ["fired"]
    assert story.entry("cost_velocity").active


@pytest.mark.parametrize("calls", [False, True])
@pytest.mark.parametrize("laps", [6, 12, 20])
def test_a_loop_of_agents_is_one_alert(calls, laps):
    story = Story()
    for source, target in ["ab", "ba"] * laps:
        story.model(3000, agent=source, trace=TRACE)
        story.call(source, target, "review it", "looks fine") if calls else story.handoff(source, target)
    assert list(story.alerts()) == ["cyclic_delegation"]
    assert story.summary().incidents[0].severity == story.alerts()["cyclic_delegation"]
    assert {failure_class for _, failure_class in told(story)} <= {"cyclic_delegation", "redundant_work"}


def test_a_cycle_is_as_severe_as_the_verdict_on_its_agents_but_trips_by_its_laps():
    story = Story(prevent_cyclic_delegation=True)
    story.ring("ab", 6, trace=TRACE)
    find(story, "redundant_work", CRITICAL, agent="a")
    assert (story.alerts(), story.verdict()) == ({"cyclic_delegation": "CRITICAL"}, None)
    assert told(story) == [("fired", "cyclic_delegation"), ("escalated", "cyclic_delegation")]


def test_a_cycle_of_nested_calls_is_one_alert_while_it_deepens_and_unwinds():
    story, edges = Story(), ["ab", "ba"] * 15
    for source, target in edges:
        story.handoff(source, target, call=True, running=True, trace=TRACE)
    for source, target in reversed(edges):
        story.wait(4)
        story.returned(source, target, "review it", "looks fine")
    assert story.alerts() == {"cyclic_delegation": "CRITICAL"}


def test_a_cycle_does_not_cover_another_agents_trouble():
    story = Story()
    story.ring("ab", 6, trace=TRACE)
    find(story, "redundant_work", WARNING, agent="z")
    assert set(story.alerts()) == {"cyclic_delegation", "redundant_work"}


def test_without_a_trace_a_cycle_has_the_alerts_of_the_original_sidecar():
    story = Story()
    story.ring("ab", 12)
    assert story.alerts() == {"cyclic_delegation": "WARNING", "resource_exhaustion": "CRITICAL"}
    assert story.life("repetitive_delegation") == ["fired", "fired"]


def test_an_alert_stays_the_same_when_repeats_turn_into_failures():
    story = Story(prevent=["cascade_failure"])
    find(story, "redundant_work", WARNING)
    first = story.entry("redundant_work").event_id
    find(story, "cascade_failure", WARNING)
    assert story.entry("cascade_failure").event_id == first
    find(story, "cascade_failure", CRITICAL)
    find(story, "redundant_work", CRITICAL)
    assert [kind for kind, _ in told(story)] == ["fired", "escalated", "tripped"]
    assert (story.alerts(), story.verdict().failure_class) == ({"cascade_failure": "CRITICAL"}, "cascade_failure")


def test_budgets_and_enforced_signals_alert_beside_a_cause():
    story = Story(budget_usd=1, token_velocity_enforce=True, token_velocity_threshold=100_000)
    tool_loop(story, 25)
    assert set(story.alerts()) == {"redundant_work", "budget_exceeded", "token_velocity"}


@pytest.mark.parametrize("signal", ["token_velocity", "cost_velocity", "resource_exhaustion", "repetitive_delegation"])
def test_a_covered_signal_still_trips_the_breaker_and_then_shows(signal):
    story = Story(prevent=[signal])
    story.model(trace=TRACE)
    find(story, "redundant_work", CRITICAL)
    for _ in range(15):
        story.model(5000, usd=0.1)
        story.handoff("agent", "helper")
    assert (story.verdict().failure_class, story.entry(signal).event_type) == (signal, "prevention")
    assert story.life(signal)[:2] == ["fired", "tripped"]


def test_evidence_score_and_advice_reach_the_entry_and_the_log_as_text():
    story = Story()
    find(story, "redundant_work", WARNING, evidence=("4 of 5 calls to \x1b[31m{x} repeated",), score=0.8125)
    entry = story.entry("redundant_work")
    assert (entry.evidence.signs, entry.evidence.score) == (("4 of 5 calls to \x1b[31m{x} repeated",), 0.812)
    assert entry.advice == "Try another way."
    assert "4 of 5 calls to \\x1b[31m{x} repeated" in line_of(story.changes[-1])
