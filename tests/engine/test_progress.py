import uuid
from itertools import pairwise

import pytest

from tests.story import Story

PAGE = (
    "The harbour authority publishes berth tariffs each quarter, with separate schedules for bulk and container cargo. "
    * 2
)
NAMES = "Ann Bob Cyd Dee Eli Fay Gus Hal Ivy Jon Kit Lou Max Ned Oli Pam".split()


def test_the_same_call_warns_then_is_critical_and_says_what_it_wasted():
    story = Story()
    story.model(usd=1.0)
    story.tool("status", '{"job": 1, "full": true}', "pending")
    for repeat in range(1, 16):
        story.model(1000, usd=0.01)
        story.tool("status", '{"full":true,"job":1}', "pending")
        assert story.alerts().get("redundant_work") == (
            None if repeat < 4 else "WARNING" if repeat < 15 else "CRITICAL"
        )
    entry = story.entry("redundant_work")
    assert (entry.wasted_tokens, entry.wasted_usd, set(entry.evidence.repeating_steps)) == (15_000, 0.15, {"status"})
    story.tool("deploy", "{}", "done")
    story.tool("notify", "{}", "done")
    story.model(1000, usd=2.0)
    assert story.entry("redundant_work").wasted_usd == story.summary().wasted_usd == 0.15


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f'{{"ok": true, "id": {7000 + n}}}',
        lambda n: f"created {uuid.UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)}",
        lambda n: f"checked at 2027-01-02T10:{n:02}:07Z, took {n * 13} ms",
        lambda n: f"request req_{'xKq7ZtR2mW9vLp4hJs8n'[n:][:10]} queued",
    ],
)
def test_ids_clocks_and_numbers_make_no_result_new(result):
    story = Story()
    for n in range(8):
        story.tool("insert", "{}", result(n))
    assert story.alerts() == {"redundant_work": "WARNING"}


def test_new_calls_are_progress_unless_they_bring_back_something_substantial_again():
    for result, expected in (("ok", {}), (PAGE, {"redundant_work": "WARNING"})):
        story = Story()
        for n in range(10):
            story.tool("search", f"query {n}", result)
        assert story.alerts() == expected


def test_records_that_differ_only_in_their_figures_are_new():
    story = Story()
    for n in range(15):
        story.tool("quote", f"stock {n}", f'{{"open": {n}.10, "high": {n}.95, "low": {n}.02, "note": "{PAGE}"}}')
    assert story.alerts() == {}


def test_a_reworded_task_with_a_reworded_answer_is_a_repeat():
    story = Story()
    verbs = zip(
        "add sum total compute calculate tally count".split(),
        "comes amounts sums adds equals totals makes".split(),
        strict=True,
    )
    for verb, other in verbs:
        story.call(
            "boss", "maths", f"Please {verb} the two invoice amounts for March", f"It {other} to 1,284.50 euros in all"
        )
    assert story.alerts() == {"redundant_work": "WARNING"}


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        ("Send the welcome mail and starter pack to {name}", "Sent the welcome mail and starter pack to {name}"),
        ("Check the totals and tax lines of invoice {n}", "The totals and tax lines are right, approved by {name}"),
    ],
)
def test_tasks_from_one_template_are_no_repeats(task, answer):
    story = Story()
    for n, name in enumerate(NAMES):
        story.call("boss", "clerk", task.format(n=n, name=name), answer.format(n=n, name=name))
    assert story.alerts() == {}


@pytest.mark.parametrize(("seconds", "usd", "alarmed"), [(300, 0.01, False), (2, 0.001, True), (60, 0.4, True)])
def test_only_slow_and_cheap_polling_is_no_loop(seconds, usd, alarmed):
    story = Story()
    for _ in range(12):
        story.model(usd=usd)
        story.tool("status", "{}", "running", after=seconds)
    assert bool(story.alerts()) == alarmed


def test_sleeping_between_checks_is_no_loop():
    story = Story()
    for _ in range(20):
        story.tool("sleep", "60", "", after=60, duration=60)
        story.tool("status", "{}", "running")
    assert story.alerts() == {}


def test_an_allowed_tool_may_repeat():
    story = Story(allow_tools=["heartbeat"])
    for _ in range(30):
        story.tool("heartbeat", "{}", "ok")
    assert story.alerts() == {}


def test_the_same_error_a_dozen_times_alerts_whatever_came_between():
    story = Story()
    for n in range(12):
        assert story.alerts() == {}
        story.tool("edit", f"patch {n}", "ok")
        story.tool("shell", f"run {n}", f"connection refused on port {40000 + n}", failed=True)
    assert story.alerts()["cascade_failure"] == "WARNING"


def test_fewer_failures_each_time_are_not_the_same_error():
    story = Story()
    for n in range(30, 0, -1):
        story.tool("edit", f"patch {n}", "ok")
        story.tool("shell", "pytest", f"{n} failed", failed=True)
    assert story.alerts() == {}


def test_progress_turns_laps_into_a_notice_up_to_the_ceiling():
    story = Story()
    for lap in range(100):
        assert lap % 33 or story.alerts() == {}
        story.handoff("boss", "worker")
        story.tool("fetch", f"item {lap}", "ok")
        story.handoff("worker", "boss")
        assert lap != 20 or "cyclic_delegation" in story.notices()
    assert story.alerts() == {"cyclic_delegation": "WARNING"}


def test_a_ceiling_never_trips_the_breaker():
    story = Story(prevent_cyclic_delegation=True, prevent_max_rotations=3, ceiling_laps=10)
    for lap in range(12):
        story.ring("ab", 1)
        story.tool("fetch", f"item {lap}", "ok")
    assert (story.alerts(), story.verdict()) == ({"cyclic_delegation": "WARNING"}, None)


def test_a_loop_after_much_progress_is_caught_as_soon_as_any():
    story = Story()
    for lap in range(40):
        story.ring(["boss", "worker"], 1)
        story.tool("fetch", f"item {lap}", "ok")
    story.ring(["boss", "critic"], 5)
    assert story.entry("cyclic_delegation").topology.occurrence_count == 5


def test_only_a_new_prompt_is_a_users_turn():
    for prompts, alarmed in ((NAMES, False), (["go on"] * 16, True)):
        story = Story()
        for prompt in prompts:
            story.user(prompt)
            story.ring("ab", 1)
        assert bool(story.alerts()) == alarmed


def test_a_prompt_that_is_reported_late_wipes_no_counts_of_its_own_run():
    story = Story()
    began = story.now
    story.ring("ab", 4)
    story.user("fix it", at=began)
    story.ring("ab", 1)
    assert story.alerts() == {"cyclic_delegation": "WARNING"}


def test_turns_whose_prompts_come_with_their_root_spans_do_not_add_up():
    story = Story()
    for prompt in NAMES:
        began = story.now + 0.5
        story.ring("ab", 4)
        story.user(prompt, at=began)
        story.end()
    assert story.alerts() == {}


def test_handoffs_reported_late_do_not_count_against_the_progress_since():
    story = Story()
    began = story.now
    for n in range(20):
        story.tool("fetch", f"item {n}", "ok")
    for n in range(19):
        story.ring("ab", 1, at=began + n + 0.5, after=0)
    assert story.alerts() == {}


def test_one_teams_finished_tasks_do_not_hide_anothers_loop():
    story = Story()
    for n in range(15):
        story.ring(["boss", "worker"], 1, task=f"task-{n}")
        story.ring("xy", 1)
    cycle = story.entry("cyclic_delegation")
    assert (cycle.severity, set(cycle.topology.agents_involved)) == ("CRITICAL", {"x", "y"})
    assert not [entry for entry in story.summary().alerts if "boss" in entry.topology.agents_involved]


def test_one_task_that_keeps_coming_back_is_a_loop():
    story = Story()
    story.ring("ab", 7, task="same")
    assert story.alerts() == {"cyclic_delegation": "WARNING"}


def test_without_content_one_tool_twenty_times_warns_and_says_what_is_missing():
    story = Story()
    for _ in range(20):
        assert story.alerts() == {}
        story.tool("shell")
    assert "content capture" in story.entry("tool_chain").evidence.missing


def test_without_content_calls_and_dollars_have_limits():
    story = Story()
    for n in range(150):
        story.tool("ab"[n % 2])
    assert story.alerts() == {"tool_chain": "WARNING"}
    story = Story()
    for usd, severity in ((4.5, None), (0.5, "WARNING"), (20, "CRITICAL")):
        story.model(usd=usd)
        assert story.alerts().get("cost_velocity") == severity


def test_an_unpriced_model_is_not_free():
    story = Story()
    story.model(2_000_000, usd=None)
    summary = story.summary()
    assert (summary.usd, summary.unpriced_models, story.entry("cost_velocity").wasted_usd) == (None, ["m"], None)


def test_one_new_call_among_many_repeats_is_no_way_out():
    story = Story(prevent=["redundant_work"])
    for n in range(24):
        story.model(usd=0.1)
        story.tool("list", "same" if n != 11 else "other", "[]")
    assert (story.entry("redundant_work").wasted_usd, bool(story.verdict())) == (2.3, True)


def test_a_task_that_keeps_coming_back_is_not_covered_by_those_that_finish():
    story = Story()
    for n in range(12):
        story.ring(["boss", "good"], 1, task=f"task-{n}")
        story.ring(["boss", "bad"], 1, task="stuck")
    assert "cyclic_delegation" in story.alerts()


def test_each_task_may_be_sent_back_once():
    story = Story()
    for n in range(30):
        story.ring(["boss", "worker"], 2, task=f"task-{n}")
    assert story.alerts() == {}


def test_a_short_outage_is_no_cascade_but_a_long_one_is():
    story = Story()
    for n in range(12):
        assert story.alerts() == {}
        story.tool("fetch", "page", f"429 Too Many Requests (request {9000 + n})", failed=True)
    assert story.alerts() == {"cascade_failure": "WARNING"}


def test_a_task_about_something_that_an_earlier_answer_mentioned_is_new():
    story = Story()
    for topic, mentioned in pairwise(NAMES):
        story.call("boss", "clerk", f"Look into the file of {topic}", f"Notes on {topic}: ask {mentioned} as well")
    assert story.alerts() == {}
