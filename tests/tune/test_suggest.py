"""Each suggestion is checked apart from its own proof: pasted, read by the config reader, and played live."""

import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.steps import ModelCall
from loopsight.tune.edits import rules_of
from loopsight.tune.suggest import suggest
from tests.story import Story
from tests.tune.histories import pasted, recorded, recorded_runs, settings_of

RUNS = recorded_runs()
NO_CEILINGS = {"cost_velocity_enabled": False, "tool_chain_enabled": False, "stuck_score": 1e6}


def tried(folder, tell, **rules):
    """The suggestion for the story's first incident, and the configuration with it pasted in."""
    with recorded(folder / "before", **rules) as story:
        tell(story)
        found = suggest(story.database, story.incidents()[0], story.configuration)
    if not found.config:
        return found, None
    configuration = pasted(found.config, story.configuration, folder)
    with recorded(folder / "after", **settings_of(configuration)) as again:
        tell(again)
        assert again.incidents() == [], found
    return found, configuration


def polling(story, tool="job_status", agent="poller", times=12):
    for _ in range(times):
        story.tool(tool, {"job": 1}, "still pending", agent=agent)


def refused(story, tool="get_order", agent="auditor"):
    for order in range(14):
        story.tool(tool, {"order": order}, "HTTP 403 Forbidden", failed=True, agent=agent)


def shell_work(story):
    for word in "alpha beta gamma delta epsilon zeta eta".split():
        story.tool("shell", f"cat {word}", f"The contents of {word} are these: {word[::-1]}")
    polling(story, "shell", "agent", 7)


def spending(story, calls=10):
    for call in range(calls):
        story.model(tokens=3000, usd=0.3, dimensions=(("version", "1:2"),))
        story.tool("read", f"file {'x' * call}", f"text {'y' * call}")


def two_spenders(story):
    for story.conversation in ("one", "two"):
        spending(story, 2)
    story.wait(5, every=1)


def stalled(story, answers=True):
    story.model(announced=("deploy",))
    story.wait(1234, every=10)
    if answers:
        story.tool("deploy", "v1", "done")


def storm(story, runs=40, calls=0):
    for run in range(runs):
        story.conversation = f"run-{run}"
        story.user("Check the inbox")
        for call in range(2 * calls):
            story.tool("read", f"file {'x' * call}", f"text {'y' * call}", after=0.1)
        story.model(tokens=50_000, usd=0.2, output_tokens=5)
        story.wait(60, every=5)


def full_context(story):
    story.step(ModelCall, model="m", input_tokens=930, context_window=1000, usd=0.0001)


def one_way(story):
    for _ in range(30):
        story.handoff("a", "b")


@pytest.mark.parametrize(
    ("tell", "rules", "expected"),
    [
        (polling, {}, ("allow_tools", ["job_status"], "agent", "poller")),
        (polling, {"allow_tools": ["beat"]}, ("allow_tools", ["beat", "job_status"], "agent", "poller")),
        (polling, {"services": {"b": {"allow_tools": ("x",)}}}, ("allow_tools", ["job_status"], "service", "svc")),
        (refused, {}, ("normal_errors", ["get_order: HTTP 403"], "agent", "auditor")),
        (lambda story: story.ring(["a", "b"], 20), {}, ("allow_loops", [["a", "b"]], "service", "svc")),
        (lambda story: story.ring(["a"], 20), {}, ("allow_loops", [["a", "a"]], "service", "svc")),
        (one_way, {}, ("allow_loops", [["a", "b"]], "service", "svc")),
        (spending, {"budget_usd": 1}, ("budget_usd", 3.0, "service", "svc")),
        (spending, {"agent_budget_tokens": 9000}, ("agent_budget_tokens", 30_000, "agent", "agent")),
        (spending, {"service_budget_usd": 1}, ("service_budget_usd", 3.0, "service", "svc")),
        (
            spending,
            {"dimension_budget_usd": ["version=1"]},
            ("dimension_budget_usd", ["version=1", "version:1:2=3"], "all", None),
        ),
        (spending, {"token_velocity_enforce": True}, ("token_velocity_threshold", 31_000, "agent", "agent")),
        (spending, {"cost_velocity_enforce": True}, ("cost_velocity_threshold", 1.6, "agent", "agent")),
        (
            spending,
            {"tool_chain_enforce": True, "tool_chain_threshold": 5},
            ("tool_chain_threshold", 11, "agent", "agent"),
        ),
        (two_spenders, {"token_velocity_enforce": True}, ("token_velocity_threshold", 13_000, "all", None)),
        (stalled, {}, ("stall_after", 1300, "agent", "agent")),
        (full_context, {}, ("context_share", 0.94, "agent", "agent")),
        (storm, {}, ("storm_usd", 7.2, "agent", "agent")),
    ],
)
def test_the_narrowest_setting_is_offered(tmp_path, tell, rules, expected):
    found, _ = tried(tmp_path, tell, **rules)
    assert (found.outcome, found.setting, found.value, found.scope, found.name) == ("proven", *expected)
    assert found.no_longer_caught


@pytest.mark.parametrize("tell", [polling, refused, shell_work, lambda story: story.ring(["a", "b"], 20)])
def test_other_loops_of_the_same_service_and_agent_are_still_caught(tmp_path, tell):
    found, configuration = tried(tmp_path, tell)
    agent = found.name if found.scope == "agent" else "a"
    for other in (lambda story: polling(story, "shell", agent, 40), lambda story: story.ring([agent, "c"], 6)):
        other(story := Story(**settings_of(configuration)))
        assert story.alerts()


@pytest.mark.parametrize("name", RUNS)
def test_every_recorded_incident_gets_a_setting_that_keeps_it_quiet(tmp_path, name):
    steps = RUNS[name]()
    with recorded(tmp_path / "before") as story:
        story.play(steps)
        configuration = story.configuration
        for id in (ids := story.incidents()):
            found = suggest(story.database, id, configuration)
            assert found.outcome == "proven" or (found.outcome == "already_quiet" and id != ids[0])
            configuration = pasted(found.config or "", configuration, tmp_path)
    with recorded(tmp_path / "after", **settings_of(configuration)) as again:
        again.play(steps if ids else steps[:1])
        assert again.incidents() == []


NAMES = st.text(min_size=1, max_size=20) | st.lists(
    st.sampled_from([*"*?[]:,;#&!|>'\"%@ \n\x85\u2028\\", "null", "~", "<<", "${HOME}", "403", ": timeout", "a", "😀"]),
    min_size=1,
    max_size=5,
).map("".join)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(NAMES, NAMES, NAMES, st.sampled_from([polling, refused, lambda story, *agents: story.ring(agents, 9)]))
def test_any_names_survive_being_pasted(tool, agent, service, loop):
    def tell(story):
        story.service = service
        loop(story, tool, agent)

    others = {"someone": {"budget_usd": None, "stall_after": 1e-05, "prevent": ("tool_chain",)}}
    with tempfile.TemporaryDirectory() as folder:
        found, configuration = tried(Path(folder), tell, services=others, agents={"else": {"stuck_score": 2.0}})
    assert (found.outcome, found.setting in ("allow_tools", "normal_errors", "allow_loops")) == ("proven", True)
    assert all(line.isprintable() for line in found.config.split("\n"))
    assert (configuration.services["someone"], rules_of(configuration, "", "else").stuck_score) == (
        others["someone"],
        2,
    )
    polling(story := Story(**settings_of(configuration)), "another tool", agent)
    assert story.alerts()


def test_a_run_that_is_still_silent_has_no_setting(tmp_path):
    found, _ = tried(tmp_path, lambda story: stalled(story, answers=False))
    assert (found.outcome, found.setting) == ("no_setting", None)
    assert "not been heard from" in found.summary


def test_it_says_when_the_settings_already_do_or_the_steps_are_gone(tmp_path):
    with recorded(tmp_path) as story:
        polling(story)
        [id] = story.incidents()
        assert suggest(story.database, "unknown", story.configuration) is None
        assert suggest(story.database, id, Story(allow_tools=["job_*"]).configuration).outcome == "already_quiet"
        story.database.read_here(lambda connection: connection.execute("DELETE FROM chunks"))
        assert suggest(story.database, id, story.configuration).outcome == "steps_gone"


@pytest.mark.parametrize(
    ("tell", "rules", "setting"),
    [
        (lambda story: polling(story, times=12_000), {"tool_chain_enabled": False}, "allow_tools"),
        (lambda story: spending(story, 6000), {"budget_usd": 100, **NO_CEILINGS}, "budget_usd"),
        (lambda story: spending(story, 6000), {"service_budget_usd": 100, **NO_CEILINGS}, "service_budget_usd"),
        (partial(storm, runs=150, calls=40), {}, "storm_usd"),
    ],
)
def test_what_is_too_long_to_replay_gets_a_setting_that_is_not_called_proven(tmp_path, tell, rules, setting):
    found, _ = tried(tmp_path, tell, **rules)
    assert (found.outcome, found.setting) == ("unproven", setting)
